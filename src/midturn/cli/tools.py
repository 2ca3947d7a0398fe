"""The chat's harmless tools.

The tiny local model is swayed by their wording and order, so run the model tests after a change.
"""

import datetime
import random
from typing import Annotated

import trio
from msgspec import Meta

from midturn.tools.context import ToolContext

SYSTEM = "You are a helpful assistant."
EXAMPLES = ["Count down from 10.", "Roll a 12-sided die.", "Tell me a story about a lighthouse."]


async def countdown(seconds: Annotated[int, Meta(ge=1, le=600)], ctx: ToolContext) -> str:
    """Count down from a number of seconds."""
    for left in range(seconds, 0, -1):
        ctx.progress(f"{left} s left")
        await trio.sleep(1)
    return f"The countdown from {seconds} has finished."


def roll_die(sides: Annotated[int, Meta(ge=2, le=1000)] = 6) -> str:
    """Roll a die with a number of sides."""
    return f"The die shows {random.randint(1, sides)}."


def get_time() -> str:
    """Get the current date and time."""
    return f"It is {datetime.datetime.now():%H:%M on %A %d %B %Y}."


TOOLS = (countdown, roll_die, get_time)
