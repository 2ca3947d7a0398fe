"""Streaming one answer to stdout."""

import os
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Self

import trio

from midturn.agent.stream import stream
from midturn.cli.text import CUT_SHORT, printable, warn
from midturn.core import events as ev
from midturn.core.errors import ConfigError
from midturn.loop.config import AgentConfig
from midturn.runtime.nursery import open_nursery


async def until_signalled(work: Callable[[], Awaitable[None]]) -> int:
    """Return the exit status. A signal unwinds the work, so that tools' processes end with us."""
    # Under nohup a hang-up stays ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    status = 0
    with trio.open_signal_receiver(signal.SIGTERM, *hang_up) as signals:
        async with open_nursery() as nursery:

            async def cancel_on_signal() -> None:
                nonlocal status
                status = 128 + await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(cancel_on_signal)
            await work()
            nursery.cancel_scope.cancel()
    return status


async def answer_in_memory(config: AgentConfig, prompt: str) -> None:
    """Raises the error if the turn fails."""
    with AnswerWriter() as writer:
        async with stream(config, prompt) as handle:
            async for event in handle.events():
                inner = ev.innermost(event)
                if isinstance(inner, ev.ToolFinished) and inner.status == "denied":
                    writer.note_denial(inner.name)
                writer.apply(event)
            result = await handle.result()
    if result.error:
        raise result.error
    note_if_cut(result.stopped)


def note_if_cut(stopped: ev.Stopped | None) -> None:
    if stopped:
        warn(f"The answer was {CUT_SHORT[stopped]}.")


class AnswerWriter:
    """Writes each step's text as a paragraph of its own, and ends the last line on leaving."""

    def __init__(self) -> None:
        if sys.stdout is None:
            raise ConfigError("Stdout is closed. To discard the answer, send it to /dev/null.")
        self._last = ""
        self._is_new_step = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_line()

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.StepStarted):
            self._is_new_step = True
        elif isinstance(event, ev.TextDelta):
            if self._is_new_step and self._last:
                self._end_line()
                self._write("\n")
            self._is_new_step = False
            self._write(event.text)
        elif isinstance(event, ev.StepAbandoned) and not self._is_new_step:
            self.note("A restart cut the last paragraph. Disregard it: it is asked for again.")

    def note(self, message: str) -> None:
        self._end_line()
        warn(message)

    def note_denial(self, name: str) -> None:
        self.note(f"Denied a call to {name}: it needs approval, and only the chat can ask.")

    def _end_line(self) -> None:
        if self._last and not self._last.endswith("\n"):
            self._write("\n")

    def _write(self, text: str) -> None:
        self._last = text or self._last
        is_terminal = os.isatty(1)
        data = (
            printable(text).encode(sys.stdout.encoding, "replace") if is_terminal else text.encode()
        )
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
