"""The caller's side of one send."""

from collections.abc import AsyncIterator, Awaitable
from typing import Any, Generic, Self, TypeVar

import trio
from trio.lowlevel import in_trio_task

from midturn.agent.home import Home
from midturn.core import events as ev
from midturn.core.errors import AbortError, AgentAbortError, ModelError, ToolFatalError
from midturn.core.prompt import Instruct
from midturn.core.result import Result
from midturn.loop.run import Run
from midturn.runtime.crossing import checkpoint, on_trio
from midturn.runtime.waiters import Waiters

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Handle(Generic[T_co]):
    """Controls exactly one send, and reads what comes of it."""

    def __init__(self, run: Run, prompt: str | Instruct[Any] | None, home: Home) -> None:
        self._run = run
        self._prompt = prompt
        self._home = home

    @property
    def id(self) -> str:
        """The `turn_id` of this send's events."""
        return self._run.id

    @property
    def prompt(self) -> str | Instruct[Any] | None:
        """What was sent, or `None` for a compaction."""
        return self._prompt

    @property
    def done(self) -> bool:
        """Whether this send has ended, in any way."""
        return self._run.ended

    def cancel(self, reason: object = None) -> bool:
        """Cancel this send now, queued or active. Returns `False` if it has ended."""
        self._home.check_thread()
        return self._run.cancel(reason)

    @trio.lowlevel.enable_ki_protection
    def stop(self) -> bool:
        """End this turn at its next batch boundary. Returns `False` unless it is active."""
        self._home.check_thread()
        return self._run.stop()

    @on_trio
    async def result(self) -> Result[T_co]:
        """Wait for the end. Cancelling the wait leaves the turn running.

        Raises `AbortError` after a cancel, and `ToolFatalError` or an unexpected error as it was.
        """
        run = self._run
        self._home.check_can_wait_for(run)
        await run.settled.wait()
        messages = tuple(run.messages)
        if run.cancelling:
            # If what ended the turn has cancelled the waiter too, that is the news.
            await trio.lowlevel.checkpoint_if_cancelled()
            kind = AgentAbortError if self._home.is_agent else AbortError
            abort = kind(run.reason, usage=run.usage, partial=run.partial, messages=messages)
            if isinstance(abort, AgentAbortError) and run.opened:
                abort.turn = run.turn()
            raise abort
        if not isinstance(run.failure, ModelError | None):
            raise _failure_of(run, run.failure)
        error = run.failure or run.parse_error
        return Result(
            run.value, run.text, error, run.stopped, run.usage, messages, run.partial, run.turn()
        )

    def events(self) -> AsyncIterator[ev.TurnEvent]:
        """This turn's events, from its first to its last. Any number of readers may ask."""
        self._home.check_thread()
        return _Events(self._run, self._home, self._run.events, self._run.readers)

    def text_stream(self) -> AsyncIterator[str]:
        """This turn's text from its start; each item is all that has come since the last.

        It ends quietly on a cancel, and raises the error if the turn fails.
        """
        self._home.check_thread()
        return _Texts(self._run, self._home, self._run.texts, self._run.text_readers)

    def __repr__(self) -> str:
        return f"<Handle {self.id} after {self._run.events[-1].type}>"


def _failure_of(run: Run, failure: Exception) -> Exception:
    if isinstance(failure, ToolFatalError):
        failure.usage, failure.messages = run.usage, tuple(run.messages)
    return failure


class _Reader(Generic[T]):
    """A class and not a generator, so that abandoning one is silent."""

    def __init__(self, run: Run, home: Home, items: list[T], waiters: Waiters) -> None:
        self._run = run
        self._home = home
        self._items = items
        self._waiters = waiters
        self._position = 0
        self._checked = False

    def __aiter__(self) -> Self:
        return self

    def _wait_for_news(self) -> Awaitable[None]:
        """Wait until there is an item to read, or there will be no more."""
        if self._position < len(self._items) or self._run.ended:
            return checkpoint()
        return self._waiters.wait() if self._checked and in_trio_task() else self._check_and_wait()

    @on_trio
    async def _check_and_wait(self) -> None:
        if not self._checked:
            self._home.check_can_wait_for(self._run)
            self._checked = True
        await self._wait_for_news()  # Some may have come on the way from asyncio.


class _Events(_Reader[ev.TurnEvent]):
    async def __anext__(self) -> ev.TurnEvent:
        events = self._items
        while True:
            await self._wait_for_news()
            if self._position < len(events):
                self._position += 1
                return events[self._position - 1]
            if self._run.ended:
                raise StopAsyncIteration


class _Texts(_Reader[str]):
    async def __anext__(self) -> str:
        run, texts = self._run, self._items
        while True:
            await self._wait_for_news()
            start, self._position = self._position, len(texts)
            if start < self._position:
                return "".join(texts[start:])
            if run.ended:
                if run.failure is not None and not run.cancelling:
                    raise _failure_of(run, run.failure)
                raise StopAsyncIteration
