"""Text that is safe to show on a terminal."""

import sys

from midturn.core.events import Stopped

CUT_SHORT: dict[Stopped, str] = {
    "stop": "stopped",
    "length": "cut short by the model's length limit",
    "max_steps": "cut short by the limit on steps",
}

# One character at a time, so a sequence that is split between two deltas is no different.
_VISIBLE = (
    {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\t\n"}
    | dict.fromkeys(range(0x7F, 0xA0), "\N{REPLACEMENT CHARACTER}")
    | {ord("\r"): ""}
)


def printable(text: str) -> str:
    """Replace each control character but tab and newline with a picture of it, such as ␛."""
    return text.translate(_VISIBLE)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def warn(message: str) -> None:
    print(f"midturn: {one_line(message)}", file=sys.stderr)
