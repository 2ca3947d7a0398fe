"""One replacement in a text, and its diff, with no I/O. The model sees only LF and no BOM."""

import difflib
import re
from collections import defaultdict
from typing import Self

import attrs

BOM = "\ufeff"
CONTEXT_LINES = 3

_NEWLINE = r"(?:\r\n|(?<!\r)\n)"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def plain(text: str) -> str:
    return text.replace("\r\n", "\n")


@attrs.frozen
class Edit:
    """`old`, between `before` and `after`, becomes `new`."""

    before: str
    old: str
    new: str
    after: str

    @classmethod
    def find(cls, text: str, old: str, new: str) -> Self:
        if not new.isascii() and _NOT_UTF8.search(text):
            raise ValueError("The file is not UTF-8, so only ASCII can be added. Use the shell.")
        if not old:
            if text.removeprefix(BOM):
                raise ValueError("The file already has text. Give the part to replace as `old`.")
            return cls(text, "", new, "")
        pattern = re.compile(_NEWLINE.join(map(re.escape, plain(old).split("\n"))))
        if (found := pattern.search(text)) is None:
            raise ValueError(
                "`old` is not in the file. Read the file and copy the text exactly, "
                "with any trailing spaces and lone carriage returns."
            )
        if pattern.search(text, found.start() + 1):
            raise ValueError("`old` is in the file more than once. Include more of the text.")
        return cls(text[: found.start()], found[0], plain(new), text[found.end() :])

    def result(self) -> str:
        """A line that is kept keeps its ending. New ones end as the first edited one does."""
        kept = defaultdict(list)
        for line in _lines(self.old):
            kept[plain(line)].append(line)
        usual = re.search(_NEWLINE, self.old + self.after) or re.search(_NEWLINE, self.before)
        lines = [
            kept[line].pop(0) if kept[line] else line.replace("\n", usual[0] if usual else "\n")
            for line in _lines(self.new)
        ]
        return "".join([self.before, *lines, self.after])

    def diff(self) -> str:
        above = plain(self.before).removeprefix(BOM).split("\n")
        head = "\n".join(above[-CONTEXT_LINES - 1 :])
        tail = "".join(_lines(plain(self.after))[: CONTEXT_LINES + 1])
        was, now = _lines(head + plain(self.old) + tail), _lines(head + self.new + tail)
        # With this much context there is one hunk. Its three lines of heading count from `head`.
        rows = list(difflib.unified_diff(was, now, n=len(was)))[3:]
        body = [row if row.endswith("\n") else f"{row}\n\\ no newline at the end\n" for row in rows]
        return f"@@ line {max(1, len(above) - CONTEXT_LINES)}\n{''.join(body)}".removesuffix("\n")


def _lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this breaks only at LF."""
    return re.findall(r".*\n|.+", text)
