"""An agent for tests, whose events are recorded and checked against the invariants."""

from contextlib import asynccontextmanager
from pathlib import Path

import pytest

import midturn
from midturn.testing import Pause, Script
from tests.invariants import Observer


@asynccontextmanager
async def scripted(*replies, messages=(), **config):
    """Yield an agent with `.script` and `.events`. Leaving checks the invariants."""
    script = Script(*replies)
    async with midturn.open_agent(
        midturn.AgentConfig(script, **config), messages=messages
    ) as agent:
        observer = Observer(agent)
        agent.script, agent.events = script, observer.events
        yield agent
    observer.check()


class gated:  # noqa: N801
    """An async tool that holds at its own `.pause`."""

    def __init__(self, name="slow", result="done"):
        self.__name__, self.result, self.pause = name, result, Pause()

    async def __call__(self) -> str:
        await self.pause.wait()
        return self.result


async def echo(text: str) -> str:
    """Return the text."""
    return text


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


async def abort_of(handle):
    with pytest.raises(midturn.AbortError) as raised:
        await handle.result()
    return raised.value


def outline(messages):
    """Each message as one short string."""
    lines = []
    for message in messages:
        if message.role == "tool":
            words = [r.text if r.status == "ok" else f"<{r.status}>" for r in message.results]
        elif message.role == "assistant":
            words = [message.text, *(f"{call.name}()" for call in message.calls)]
            words += ["<cut>"] * message.interrupted
        else:
            words = [message.text]
        lines.append(f"{message.role}: {' '.join(filter(None, words))}")
    return lines


def types(events, handle=None):
    return [e.type for e in events if handle is None or getattr(e, "turn_id", None) == handle.id]


async def until(handle, event_type, count=1):
    """Return the turn's first `count` events of a type, a sub-agent's included."""
    found = []
    async for event in handle.events():
        while event.type == "tool:child":
            event = event.event
        found += [event] * (event.type == event_type)
        if len(found) == count:
            return found
    raise AssertionError(f"the turn ended with {len(found)} of {event_type}")
