"""The chat's harmless tools, with wording that the tiny local model can follow."""

import datetime
import random
from typing import Annotated

import trio
from msgspec import Meta

from midturn.tools.context import ToolContext

SYSTEM = "You are a helpful assistant."
EXAMPLES = ["Tell me a long story.", "Count down from 20.", "Roll a die with 12 sides."]


async def countdown(seconds: Annotated[int, Meta(ge=1, le=600)], ctx: ToolContext) -> str:
    """Count down from a number of seconds."""
    for left in range(seconds, 0, -1):
        ctx.progress(f"{left} s left")
        await trio.sleep(1)
    return f"The countdown from {seconds} has finished."


def roll_die(sides: Annotated[int, Meta(ge=2, le=1000)] = 6) -> str:
    """Roll a die."""
    return f"The die shows {random.randint(1, sides)}."


def get_time() -> str:
    """Get the current date and time."""
    return f"It is {datetime.datetime.now():%H:%M on %A %d %B %Y}."


TOOLS = (countdown, roll_die, get_time)
