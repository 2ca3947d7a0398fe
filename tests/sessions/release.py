"""What format-1.db holds. `python -m tests.sessions.release PATH` writes it in today's format.

A kept database is never written again: a new format gets a new file beside it.
"""

import sys

import trio

import midturn
from midturn.testing import Pause, Script, call
from tests.sessions.support import running
from tests.support import echo, until

FILE = midturn.File(bytes(range(256)), "image/png", "plan.png")
FIRST_PROMPT = midturn.Instruct("Look at this", files=[FILE])
FINISHED = [
    ("completed", "Seen \0 🙂"),
    ("completed", ""),
    ("cancelled", "Once upon"),
    ("dropped", ""),
    ("failed", "half"),
    ("completed", "x[1]"),
]
HISTORY = [
    "user: summary",
    "user: a story",
    "assistant: Once upon <cut>",
    "user: fail",
    "user: a list",
    "assistant: x",
    "user: The answer does not fit the schema: JSON is malformed: invalid character (byte 0)\n"
    "Answer again, with only the JSON.",
    "assistant: [1]",
    "user: now",
]


async def endless(context: midturn.ToolContext) -> str:
    context.progress("working")
    await trio.sleep_forever()


def config_for(script):
    helper = midturn.subagent(midturn.AgentConfig(Script("from the helper")), "helper", "")
    return midturn.AgentConfig(
        script,
        tools=[echo, endless, helper, midturn.tool(echo, name="guarded", approval=True)],
        compaction=midturn.Compaction(lambda _: [midturn.UserMessage("summary")]),
    )


async def write(path):
    waits = midturn.ToolCall("waits", "guarded", {"text": "b"})
    script = Script(
        [midturn.Reasoning("hm"), call("echo", text="a"), call("helper", prompt="p")],
        ["Seen \0 🙂", midturn.Usage(10, 2)],
        ["Once upon", Pause()],
        ["half", midturn.ModelError("overloaded")],
        "x",
        "[1]",
        ["cut", Pause()],
        [call("echo", text="a"), call("endless"), waits],
    )
    async with running(path, configure=config_for(script), crash=True) as sessions:
        finished = await sessions.create(owner="ada", metadata={"plan": "pro"})
        await finished.send(FIRST_PROMPT, turn_id="first")
        await finished.compact()
        await until(await finished.send("a story"), "text:delta")
        await finished.send("never", turn_id="dropped")
        await finished.clear(key="clear")
        await finished.cancel(reason="enough")
        await finished.send("fail")
        await (
            await finished.send(midturn.Instruct("a list", output=list[int], retries=1))
        ).result()

        in_step = await sessions.create(owner="ada")
        await until(await in_step.send("a"), "text:delta")
        await in_step.send("queued")

        in_call = await sessions.create(owner="ada")
        response = await in_call.send("a", turn_id="calls")
        for event_type in "tool:finished", "tool:progress", "tool:waiting":
            await until(response, event_type)


if __name__ == "__main__":
    trio.run(write, sys.argv[1])
