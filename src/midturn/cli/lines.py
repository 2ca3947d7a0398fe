"""Fitting text to the terminal's width, measured in cells."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from prompt_toolkit.utils import get_cwidth

from midturn.cli.text import one_line, printable, revealed

Style: TypeAlias = Literal[
    "answer", "user", "tool", "note", "warning", "error", "question", "added", "removed"
]


class Line(NamedTuple):
    style: Style
    text: str


def wrap(text: str, width: int) -> list[str]:
    """Break text into rows. More text changes only the last, so the others can be printed."""
    return [row for line in printable(text).expandtabs(4).split("\n") for row in _rows(line, width)]


def exact_rows(line: str, width: int) -> list[str]:
    """Break one line into rows that lose nothing, not even the spaces at their ends."""
    rows, used = [""], 0
    for character in revealed(line):
        used += (cells := get_cwidth(character))
        if used > width:
            rows.append("")
            used = cells
        rows[-1] += character
    return [row.rstrip(" ").ljust(len(row), "␣") for row in rows]


def clip(text: str, width: int) -> str:
    """Make text one row, with an ellipsis if it does not fit."""
    text, used = one_line(text), 0
    for index, character in enumerate(text):
        used += get_cwidth(character)
        if used >= width and (used > width or index + 1 < len(text)):
            return text[:index] + "…"
    return text


def _rows(line: str, width: int) -> Iterator[str]:
    start = word = used = 0
    for index, character in enumerate(line):
        cells = get_cwidth(character)
        if character != " " and index > start:
            if line[index - 1] == " " or cells == 2:  # Scripts of wide characters use no spaces.
                word = index
            if used + cells > width:
                end = word if word > start else index
                yield line[start:end].rstrip()
                start, used = end, get_cwidth(line[end:index])
        used += cells
    yield line[start:]
