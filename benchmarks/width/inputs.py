"""Inputs unlike those of the comparison, which the code is tuned on."""

import dataclasses
import itertools
import random
from typing import Literal

import midturn

# Two, three and four bytes a character, what JSON must escape, and a line break that SSE lacks.
PIECES = (" żółć", " 你好，世界", " 🦊🚀", ' "a\\b"\n', " привет\t", " مرحبا", "\u2028é")  # noqa: RUF001


def pieces(count: int) -> list[str]:
    return list(itertools.islice(itertools.cycle(PIECES), count))


def prose(characters: int) -> str:
    whole = "".join(PIECES)
    return (whole * (characters // len(whole) + 1))[:characters]


def picture(kibibytes: int) -> midturn.File:
    return midturn.File(random.Random(0).randbytes(1024 * kibibytes), "image/png", "żółć.png")


def worked_history(turns: int) -> list[midturn.Message]:
    """Each turn has a call, its result and an answer."""
    messages = []
    for number in range(turns):
        call = midturn.ToolCall(f"call_{number}", "save", {"text": prose(100)})
        messages += [
            midturn.UserMessage(f"{number} {prose(100)}"),
            midturn.AssistantMessage([call]),
            midturn.ToolMessage([midturn.ToolResult(call.id, "ok", prose(500))]),
            midturn.AssistantMessage([midturn.Text(prose(200))]),
        ]
    return messages


def wide_tools(count: int) -> list[midturn.Tool]:
    """Each has types of its own: 30 fields, of which ten are lists of objects."""

    def wide_tool(number: int) -> midturn.Tool:
        line = dataclasses.make_dataclass(f"Line{number}", [("name", str), ("amount", float)])
        kinds = [list[line], Literal["niski", "średni", "高"], int | None] * 10
        fields = [(f"field_{index}", kind) for index, kind in enumerate(kinds)]
        form = dataclasses.make_dataclass(f"Form{number}", fields)

        async def submit(form: form) -> None: ...

        return midturn.tool(submit, name=f"submit_{number}", description=prose(300))

    return [wide_tool(number) for number in range(count)]
