"""A whole turn with each provider: the request is encoded, and the answer comes from memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import midturn
from benchmarks.own.decoders import APIS, Api, open_model, save
from benchmarks.own.growth import Case, Stopwatch
from benchmarks.plan import expect
from benchmarks.width.inputs import picture, pieces, prose, wide_tools, worked_history

TLS_RECORD = 16_384


@asynccontextmanager
async def open_agent(
    api: Api, reads: list[bytes], messages: Any = (), tools: Any = ()
) -> AsyncIterator[midturn.Agent]:
    async with (
        open_model(api, reads) as model,
        midturn.open_agent(midturn.AgentConfig(model, tools=tools), messages=messages) as agent,
    ):
        yield agent


async def time_turns(
    api: Api, stopwatch: Stopwatch, *prompts: str | midturn.Instruct[str], **start: Any
) -> None:
    async with open_agent(api, api.write(pieces(20), call=False), **start) as agent:
        with stopwatch:
            texts = {(await agent.run(prompt)).text for prompt in prompts}
    expect("text", texts, {"".join(pieces(20))})


async def turns(api: Api, size: int, stopwatch: Stopwatch) -> None:
    await time_turns(api, stopwatch, *[prose(100)] * size)


async def history(api: Api, size: int, stopwatch: Stopwatch) -> None:
    await time_turns(api, stopwatch, "Go on.", messages=worked_history(size), tools=[save])


async def file(api: Api, size: int, stopwatch: Stopwatch) -> None:
    await time_turns(api, stopwatch, midturn.Instruct("Look.", files=[picture(size)]))


async def tools(api: Api, size: int, stopwatch: Stopwatch) -> None:
    await time_turns(api, stopwatch, *["Choose."] * 10, tools=wide_tools(size))


async def time_answer(api: Api, reads: list[bytes], wanted: str, stopwatch: Stopwatch) -> None:
    async with open_agent(api, reads) as agent:
        with stopwatch:
            texts = [text async for text in agent.send("Talk.").text_stream()]
    expect("text", "".join(texts), wanted)


async def deltas(api: Api, size: int, stopwatch: Stopwatch) -> None:
    await time_answer(api, api.write(pieces(size), call=False), "".join(pieces(size)), stopwatch)


async def long_delta(api: Api, size: int, stopwatch: Stopwatch) -> None:
    text = prose(1000 * size)
    body = b"".join(api.write([text], call=False))
    reads = [body[start : start + TLS_RECORD] for start in range(0, len(body), TLS_RECORD)]
    await time_answer(api, reads, text, stopwatch)


CASES = [
    Case(f"{name} with `{api.provider.__name__}`", item, size, partial(job, api))
    for name, item, size, job in [
        ("Turns of one conversation", "turn", 200, turns),
        ("Non-ASCII deltas", "delta", 10_000, deltas),
        ("One long delta", "1,000 characters", 1000, long_delta),
        ("A first turn on a history of calls", "earlier turn", 2000, history),
        ("A file", "KiB", 10_000, file),
        ("Ten turns with large schemas", "tool", 100, tools),
    ]
    for api in APIS
]
