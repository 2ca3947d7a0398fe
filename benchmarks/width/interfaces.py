"""The other ways in and out of the engine, on a scripted model so that only the engine counts."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial

import midturn
from benchmarks.contenders.midturn import as_messages
from benchmarks.own.growth import Case, Stopwatch
from benchmarks.plan import expect, filler
from midturn.testing import Script, call

WORD = " word"


@dataclasses.dataclass
class Point:
    x: int
    y: int


def talkative(deltas: int) -> midturn.AgentConfig:
    return midturn.AgentConfig(Script([WORD] * deltas))


def text_in(events: list[midturn.Event]) -> str:
    return "".join(event.text for event in events if isinstance(event, midturn.events.TextDelta))


async def text_stream(size: int, stopwatch: Stopwatch) -> None:
    async with midturn.open_agent(talkative(size)) as agent:
        with stopwatch:
            pieces = [text async for text in agent.send("Talk.").text_stream()]
    expect("text", "".join(pieces), WORD * size)


async def events(size: int, stopwatch: Stopwatch) -> None:
    async with midturn.open_agent(talkative(size)) as agent:
        with stopwatch:
            seen = [event async for event in agent.send("Talk.").events()]
    expect("text", text_in(seen), WORD * size)


async def on(size: int, stopwatch: Stopwatch) -> None:
    seen = []
    async with midturn.open_agent(talkative(size)) as agent:
        agent.on(seen.append)
        with stopwatch:
            await agent.run("Talk.")
    expect("text", text_in(seen), WORD * size)


async def generate(size: int, stopwatch: Stopwatch) -> None:
    config = midturn.AgentConfig(Script(lambda request: str(len(request.messages))))
    messages = as_messages(filler(size + 1))
    with stopwatch:
        result = await midturn.generate(config, messages)
    expect("history length", result.text, str(size + 1))


def plain_tool(index: int) -> str:
    """Give the index back."""
    return str(index)


async def async_tool(index: int) -> str:
    """Give the index back."""
    return str(index)


async def calls(tool: Callable[[int], object], size: int, stopwatch: Stopwatch) -> None:
    script = Script([call(tool.__name__, index=index) for index in range(size)], "Done.")
    config = midturn.AgentConfig(script, tools=[tool])
    with stopwatch:
        result = await midturn.generate(config, "Work.")
    expect("results", [r.text for r in result.messages[1].results], [*map(str, range(size))])


async def steps(size: int, stopwatch: Stopwatch) -> None:
    script = Script(*[call("async_tool", index=index) for index in range(size)], "Done.")
    config = midturn.AgentConfig(script, tools=[async_tool], max_steps=size + 1)
    with stopwatch:
        result = await midturn.generate(config, "Work.")
    expect("history length", len(result.messages), 2 * size + 1)


async def typed_output(size: int, stopwatch: Stopwatch) -> None:
    points = [Point(number, -number) for number in range(size)]
    config = midturn.AgentConfig(Script(json.dumps([vars(point) for point in points])))
    with stopwatch:
        result = await midturn.generate(config, midturn.Instruct("Plot.", output=list[Point]))
    expect("value", result.value, points)


async def dumps(size: int, stopwatch: Stopwatch) -> None:
    messages = as_messages(filler(size))
    with stopwatch:
        data = midturn.dumps(messages)
    expect("history", midturn.loads(data), tuple(messages))


async def loads(size: int, stopwatch: Stopwatch) -> None:
    messages = as_messages(filler(size))
    data = midturn.dumps(messages)
    with stopwatch:
        loaded = midturn.loads(data)
    expect("history", loaded, tuple(messages))


async def transcript(size: int, stopwatch: Stopwatch) -> None:
    seen, folded = [], midturn.Transcript()
    async with midturn.open_agent(midturn.AgentConfig(Script(lambda _: [WORD] * 5))) as agent:
        agent.on(seen.append)
        for _ in range(size):
            await agent.run("Talk.")
    with stopwatch:
        for event in seen:
            folded.apply(event)
        turns = folded.turns
    expect("turns", [turn.text for turn in turns], [WORD * 5] * size)


CASES = [
    Case("`text_stream()`", "delta", 20_000, text_stream),
    Case("`events()`", "delta", 20_000, events),
    Case("`on()`", "delta", 20_000, on),
    Case("`generate()` on a history", "message", 20_000, generate),
    Case("One batch of async tools", "call", 1000, partial(calls, async_tool)),
    Case("One batch of plain tools", "call", 1000, partial(calls, plain_tool)),
    Case("One turn of many steps", "step", 2000, steps),
    Case("Typed output", "object", 20_000, typed_output),
    Case("`dumps()`", "message", 20_000, dumps),
    Case("`loads()`", "message", 20_000, loads),
    Case("`Transcript`, read at the end", "turn", 2000, transcript),
]
