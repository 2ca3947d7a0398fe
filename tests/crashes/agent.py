"""What the servers run: a model and tools that write down all that they do.

The records are lines of JSON in the file that CRASH_RECORDS names. After SIGUSR1 the process
kills itself as soon as it has written the next one.
"""

import hashlib
import json
import os
import random
import secrets
import signal
import time

import trio

import midturn
from midturn import AssistantMessage, Text, ToolContext, UserMessage
from midturn.testing import Script, call

TOOLS = ["plain", "plain", "threaded", "repeatable", "guarded", "guarded", "delegate"]
LONGEST_HISTORY = 30

_doom = []


def digest(messages):
    """It also raises if they are not a valid history."""
    return hashlib.sha256(midturn.dumps(messages)).hexdigest()[:16]


def record(**fields):
    descriptor = os.open(os.environ["CRASH_RECORDS"], os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, json.dumps(fields).encode() + b"\n")
    os.close(descriptor)
    if _doom:
        os.kill(os.getpid(), signal.SIGKILL)


def _begin(context):
    record(kind="began", call=context.call_id)
    context.progress("working")
    return random.Random(context.call_id).choice([0, 0.005, 0.03, 0.1])


def _end(context):
    record(kind="ended", call=context.call_id)
    return f"result of {context.call_id}"


async def plain(context: ToolContext) -> str:
    """Have an effect."""
    await trio.sleep(_begin(context))
    return _end(context)


def threaded(context: ToolContext) -> str:
    """Have an effect, in a thread."""
    time.sleep(_begin(context))
    return _end(context)


repeatable = midturn.tool(plain, name="repeatable", idempotent=True)
guarded = midturn.tool(plain, name="guarded", approval=True)


class Model:
    """A turn's id decides its steps. No two responses share a word or a call id.

    `name` is new each time that a session loads, so the log shows which owner wrote each step.
    """

    def __init__(self):
        self.name = secrets.token_hex(4)

    async def respond(self, request, reply):
        messages = request.messages
        record(kind="request", turn=request.turn_id, history=digest(messages))
        step = [message.role for message in reversed(messages)].index("user") // 2
        chance, attempt = random.Random(f"{request.turn_id} {step}"), secrets.token_hex(4)
        reply.model = self.name
        for word in range(chance.randint(1, 6)):
            await trio.sleep(chance.choice([0, 0.002, 0.02]))
            reply.text(f"{attempt}-{word} ")
        for number in range(chance.choice([0, 1, 1, 3]) if step < 2 else 0):
            name = chance.choice(TOOLS)
            id = reply.call(name, f"{request.turn_id}.{attempt}.{number}")
            reply.arguments(id, '{"prompt": "Go."}' if name == "delegate" else "{}")
            await trio.sleep(chance.choice([0, 0.005]))


def _delegated(request):
    return call("plain") if request.last_message.role == "user" else "Done."


async def _compact(messages):
    await trio.sleep(0.02)
    return [UserMessage(f"Summary {digest(messages)}"), AssistantMessage([Text("Noted.")])]


async def configure(id, owner, metadata):
    child = midturn.AgentConfig(Script(_delegated), tools=[plain])
    delegate = midturn.subagent(child, "delegate", "Hand work on.")
    return midturn.AgentConfig(
        Model(),
        tools=[plain, threaded, repeatable, guarded, delegate],
        compaction=midturn.Compaction(
            _compact, after_turn=True, when=lambda messages: len(messages) > LONGEST_HISTORY
        ),
    )


if "CRASH_RECORDS" in os.environ:
    signal.signal(signal.SIGUSR1, lambda *_: _doom.append(True))
