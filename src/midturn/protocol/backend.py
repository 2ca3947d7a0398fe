"""What `Session` and `MessageResponse` need of the other side, in process or over HTTP."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, TypeVar

from midturn.core.events import Event
from midturn.protocol.commands import Command
from midturn.protocol.wire import Snapshot

R = TypeVar("R")


class Stream(Protocol):
    """A session's events from a cursor on. One that is dropped closes itself."""

    async def receive(self) -> Sequence[Event]:
        """Wait for more events. Cancelling this loses none."""

    def close(self) -> None: ...


class Backend(Protocol):
    async def command(self, id: str, command: Command[R], key: str | None = None) -> R:
        """Return the receipt once it is stored, or raise `SessionError`."""

    async def snapshot(self, id: str, before: int | None, limit: int) -> Snapshot: ...

    def follow(self, id: str, after: int, until: str | None) -> Stream:
        """`until` names a turn after whose last event nothing more is wanted."""

    def start_soon(self, function: Callable[[], Awaitable[None]]) -> None:
        """Run a task that its caller's cancellation does not reach."""
