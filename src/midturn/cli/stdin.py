"""Making one prompt from the argument and piped input."""

import os
import select
import sys

from midturn.cli.text import warn
from midturn.core.errors import ConfigError

MAX_BYTES = 16 * 2**20
FIRST_BYTE_SECONDS = 3


def read_prompt(argument: str | None, *, patient: bool) -> str:
    piped = _read_input(patient=patient or argument is None)
    # As in the shell's $(...). echo's line end can change a small model's answer.
    text = _decode(piped, "The input").rstrip("\r\n")
    parts = [_decode(os.fsencode(argument or ""), "The prompt"), text]
    prompt = "\n\n".join(part for part in parts if part.strip())
    if not prompt:
        raise ConfigError("The prompt is blank. Give a PROMPT, or pipe in some text.")
    return prompt


def _read_input(*, patient: bool) -> bytes:
    if sys.stdin is None or (sys.stdin.isatty() and not patient):
        return b""
    # A slow command's pipe looks just like one that a parent left open and will never write to.
    if not patient and not select.select([sys.stdin], [], [], FIRST_BYTE_SECONDS)[0]:
        warn(
            f"No input came in {FIRST_BYTE_SECONDS} s, so the prompt goes alone. "
            "Pass --stdin to wait for input, or </dev/null not to."
        )
        return b""
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ConfigError(f"The input is over {MAX_BYTES // 2**20} MiB. Pipe in a part of it.")
    return data


def _decode(data: bytes, what: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{what} is not UTF-8 text (at byte {error.start}). Convert it, with iconv for example."
        ) from None
