"""One module for each library. To add a peer, write its `Contender` and pin it in `peers.py`."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias

Job: TypeAlias = Callable[[], Awaitable[Any]]
Tool: TypeAlias = Callable[[int], Awaitable[str]]
OnText: TypeAlias = Callable[[str], object]

Say: TypeAlias = Callable[[str, OnText], Awaitable[None]]
"""Run one turn on a prompt, pass on its text as it comes, and keep the turn in the history."""


class Contender(Protocol):
    def __init__(self, url: str, tools: list[Tool], *, lean: bool) -> None:
        """Make a provider for all conversations. If `lean`, favour size over speed."""

    def run(self, main: Job) -> Any:
        """Start an event loop, and return what `main` does."""

    async def gather(self, jobs: Iterable[Job]) -> None:
        """Run the jobs at once."""

    def conversation(self, history: list[str]) -> AbstractAsyncContextManager[Say]:
        """Open a conversation whose earlier messages, the user's first, have these texts."""
