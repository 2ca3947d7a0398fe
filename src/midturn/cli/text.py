"""Text that is safe to show on a terminal."""

import re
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

# Python counts these fillers, selectors and blanks as printable, but they draw nothing.
_INKLESS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    r"\U00016fe4\U0001d159\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Replace each control character but tab and newline with a picture of it, such as ␛."""
    return text.translate(_VISIBLE)


def revealed(text: str) -> str:
    """Spell out each character that would not be seen, or could move or hide others."""
    return "".join(map(_reveal, text))


def _reveal(character: str) -> str:
    if character.isprintable() and not _INKLESS.match(character):
        return character
    return "⇥   " if character == "\t" else f"<U+{ord(character):04X}>"


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def warn(message: str) -> None:
    print(f"midturn: {one_line(message)}", file=sys.stderr)
