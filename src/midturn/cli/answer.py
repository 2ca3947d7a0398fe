"""Streaming one answer to stdout."""

import os
import signal
import sys

import trio

from midturn.agent.stream import stream
from midturn.cli.text import CUT_SHORT, printable, warn
from midturn.core import events as ev
from midturn.core.errors import ConfigError
from midturn.loop.config import AgentConfig
from midturn.runtime.nursery import open_nursery


async def answer(config: AgentConfig, prompt: str) -> int:
    """Return the exit status. SIGTERM is a cancel, so that tools' processes end with us."""
    with trio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_nursery() as nursery:

            async def cancel_on_signal() -> None:
                await anext(signals)
                nursery.cancel_scope.cancel()

            nursery.start_soon(cancel_on_signal)
            await _write_answer(config, prompt)
            nursery.cancel_scope.cancel()
            return 0
    return 128 + signal.SIGTERM


async def _write_answer(config: AgentConfig, prompt: str) -> None:
    """Write each step's text as a paragraph of its own. Raises the error if the turn fails."""
    if sys.stdout is None:
        raise ConfigError("Stdout is closed. To discard the answer, send it to /dev/null.")
    last = gap = ""
    async with stream(config, prompt) as handle:
        try:
            async for event in handle.events():
                if isinstance(event, ev.StepStarted) and last:
                    gap = "\n" if last.endswith("\n") else "\n\n"
                elif isinstance(event, ev.TextDelta):
                    last, gap = gap + event.text, ""
                    _write(last)
                elif name := _denied(event):
                    if last and not last.endswith("\n"):
                        _write(last := "\n")
                    warn(f"Denied a call to {name}: it needs approval, and only the chat can ask.")
        finally:
            if last and not last.endswith("\n"):
                _write("\n")
        result = await handle.result()
    if result.error:
        raise result.error
    if result.stopped:
        warn(f"The answer was {CUT_SHORT[result.stopped]}.")


def _denied(event: ev.Event) -> str | None:
    event = ev.innermost(event)
    return event.name if isinstance(event, ev.ToolFinished) and event.status == "denied" else None


def _write(text: str) -> None:
    data = printable(text).encode(sys.stdout.encoding, "replace") if os.isatty(1) else text.encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
