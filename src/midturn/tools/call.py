"""Running one call, and telling the model the truth about how it ended."""

import inspect
import logging
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import trio

from midturn.core import events as ev
from midturn.core.errors import ToolFatalError, describe
from midturn.core.messages import CallStatus, ToolCall, well_formed
from midturn.core.schema import to_json
from midturn.runtime.nursery import is_cancelled
from midturn.runtime.signal import Signal
from midturn.runtime.threads import ThreadJob, thread_slots
from midturn.tools.context import ToolContext
from midturn.tools.definition import ToolTable

logger = logging.getLogger("midturn")

MAX_PROGRESS_CHARS = 4000

_UNFINISHED: dict[CallStatus, str] = {
    "not_started": "This call never started, so it had no effect.",
    "interrupted": "This call started and was interrupted before it finished. "
    "Its effects are unknown.",
    "abandoned": "This call started and was interrupted, but did not stop and may still be "
    "running. Its outcome is unknown.",
}


class Host(Protocol):
    """What a call needs of its turn."""

    id: str
    signal: Signal

    def emit(self, event: ev.TurnEvent) -> None: ...
    async def gate(self) -> None: ...


class Call:
    """One call. At every instant its status and text are what to say if it ended now."""

    def __init__(
        self, asked: ToolCall, tools: ToolTable, host: Host, *, grace: float, max_chars: int
    ) -> None:
        self._asked = asked
        self._tools = tools
        self._host = host
        self._grace = grace
        self._max_chars = max_chars
        self._status: CallStatus = "not_started"
        self._text = ""
        self._progress = ""
        self._finished = False
        self.signal = Signal.any(host.signal)
        self.fatal: ToolFatalError | None = None

    async def run(self) -> None:
        """Only `Cancelled` and the like come out; a tool's own errors become its result."""
        try:
            await self._attempt()
        except* Exception as errors:  # noqa: BLE001 - the model is told, and may try again
            self._failed(errors)
        finally:
            self.finish()

    def finish(self) -> None:
        if self._finished:
            return
        self._finished = True
        text = _UNFINISHED.get(self._status, self._text)
        if self._status in _UNFINISHED and self._progress:
            text += f" Its progress so far:\n{self._progress}"
        text = well_formed(_shortened(text, self._max_chars))
        asked = self._asked
        self._host.emit(ev.ToolFinished(self._host.id, asked.id, asked.name, self._status, text))

    async def _attempt(self) -> None:
        asked, tools = self._asked, self._tools.by_name
        await self._host.gate()
        if asked.name not in tools:
            known = ", ".join(tools) or "none"
            return self._refuse(f"There is no tool named {asked.name!r}. The tools are: {known}.")
        if asked.unparsed is not None:
            return self._refuse(
                "The arguments are not a valid JSON object, so the call did not run. "
                f"Make it again. They were: {_shortened(asked.unparsed, 500)}"
            )
        tool = tools[asked.name]
        try:
            function = tool.bind(asked.arguments, self._context)
        except msgspec.ValidationError as error:
            return self._refuse(f"The arguments are invalid, so the call did not run: {error}")
        if tool.is_async:
            await self._announce()
            self._status = "interrupted"
            return self._returned(await _unprotected(function))
        async with thread_slots():
            await self._host.gate()
            await self._announce()
            return await self._run_in_thread(function)

    async def _announce(self) -> None:
        self._host.emit(ev.ToolStarted(self._host.id, self._asked.id, self._asked.name))
        await self._host.gate()

    async def _run_in_thread(self, function: Callable[[], Any]) -> None:
        # A thread takes a moment to wake, so it checks once more before it acts.
        job = ThreadJob(lambda: job if self.signal.aborted else function())
        self._status = "abandoned"
        try:
            await job.run()
        except trio.Cancelled:
            self.signal.abort()
            with trio.move_on_after(self._grace, shield=True):
                await job.join()
            raise
        finally:
            if job.done:
                self._status = "not_started" if job.value is job else "interrupted"
                if (
                    job.error is None
                    and job.value is not job
                    and not inspect.isawaitable(job.value)
                ):
                    self._returned(job.value)
        if job.error is not None:
            raise job.error
        if inspect.isawaitable(awaitable := job.value):  # A plain wrapper around an async tool.
            self._returned(await _unprotected(lambda: awaitable))

    def _returned(self, value: object) -> None:
        try:
            self._text = value if isinstance(value, str) else to_json(value)
        except (TypeError, ValueError, RecursionError):
            self._text = repr(value)  # The call did its work, so the model must not repeat it.
        self._status = "ok"

    def _refuse(self, text: str) -> None:
        self._status, self._text = "error", text

    def _failed(self, errors: ExceptionGroup[Exception]) -> None:
        logger.debug("The tool %s raised", self._asked.name, exc_info=errors)
        if self.signal.aborted or is_cancelled():
            return
        self._refuse(describe(errors))
        fatal: BaseException | None = errors.subgroup(ToolFatalError)
        while isinstance(fatal, BaseExceptionGroup):
            fatal = fatal.exceptions[0]
        if isinstance(fatal, ToolFatalError):
            self.fatal = fatal

    def _context(self) -> ToolContext:
        return ToolContext(self._asked.id, self.signal, self._on_progress)

    @trio.lowlevel.enable_ki_protection
    def _on_progress(self, text: str) -> None:
        if not self._finished:
            line = text if text.endswith("\n") else text + "\n"
            self._progress = (self._progress + line)[-MAX_PROGRESS_CHARS:]
            self._host.emit(ev.ToolProgress(self._host.id, self._asked.id, text))


@trio.lowlevel.disable_ki_protection
async def _unprotected(function: Callable[[], Any]) -> object:
    """Run users' code where Ctrl-C can break into it."""
    return await function()


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head, tail = text[: limit - limit // 4], text[len(text) - limit // 4 :]
    return f"{head}\n[{len(text) - limit:,} characters were cut here to fit the size limit]\n{tail}"
