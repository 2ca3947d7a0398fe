"""Streaming one answer to stdout."""

import os
import sys

from midturn.agent.stream import stream
from midturn.cli.text import CUT_SHORT, printable, warn
from midturn.core import events as ev
from midturn.core.errors import ConfigError
from midturn.loop.config import AgentConfig


async def answer(config: AgentConfig, prompt: str) -> None:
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
        finally:
            if last and not last.endswith("\n"):
                _write("\n")
        result = await handle.result()
    if result.error:
        raise result.error
    if result.stopped:
        warn(f"The answer was {CUT_SHORT[result.stopped]}.")


def _write(text: str) -> None:
    data = printable(text).encode(sys.stdout.encoding, "replace") if os.isatty(1) else text.encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
