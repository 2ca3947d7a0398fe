"""`python -m benchmarks.aio` prints what a turn costs on trio, and what asyncio's bridge adds.

Each loop does the same turns against the mock model over TLS, in interleaved rounds.
"""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from types import ModuleType

import trio
import uvloop

import midturn
from benchmarks.lab import open_lab
from benchmarks.plan import Plan, expect

ROUNDS = 7
TURNS = 100

TALK = Plan(deltas=20)
WORK = Plan(deltas=20, steps=1, calls=3)


async def work(index: int) -> str:
    """Do a piece of work."""
    return str(index)


async def run(agent: midturn.Agent) -> str:
    return (await agent.run(TALK.prompt)).text


async def text_stream(agent: midturn.Agent) -> str:
    return "".join([text async for text in agent.send(TALK.prompt).text_stream()])


async def events(agent: midturn.Agent) -> str:
    handle = agent.send(TALK.prompt)
    return "".join([event.text async for event in handle.events() if event.type == "text:delta"])


async def tools(agent: midturn.Agent) -> str:
    return (await agent.run(WORK.prompt)).text


Turn = Callable[[midturn.Agent], Awaitable[str]]
# The last column says whether opening and closing the agent count.
CASES: dict[str, tuple[Turn, bool]] = {
    "`agent.run`, 20 deltas": (run, False),
    "`text_stream`, 20 deltas": (text_stream, False),
    "`events`, 20 deltas": (events, False),
    "3 async calls, then 20 deltas": (tools, False),
    "A new agent for the turn": (run, True),
}


async def measure(library: ModuleType, url: str, turns: int) -> dict[str, float]:
    """Each case's median, in milliseconds."""
    model = midturn.providers.ChatCompletions("mock", base_url=url, api_key="none")
    config = midturn.AgentConfig(model, tools=[work])
    medians = {}
    for name, (turn, is_whole) in CASES.items():
        times = []
        for _ in range(turns):
            opening = time.perf_counter()
            async with library.open_agent(config) as agent:
                began = time.perf_counter()
                text = await turn(agent)
                ended = time.perf_counter()
            times.append(time.perf_counter() - opening if is_whole else ended - began)
            expect("text", text.partition("]")[2], "".join(TALK.answer([])[1:]))
        medians[name] = statistics.median(times) * 1000
    return medians


def compare(url: str, rounds: int, turns: int) -> dict[str, dict[str, float]]:
    loops = {
        "trio": lambda: trio.run(measure, midturn, url, turns),
        "asyncio": lambda: asyncio.run(measure(midturn.aio, url, turns)),
        "uvloop": lambda: uvloop.run(measure(midturn.aio, url, turns)),
    }
    taken = [{name: loop() for name, loop in loops.items()} for _ in range(rounds)]
    return {
        case: {name: statistics.median(each[name][case] for each in taken) for name in loops}
        for case in CASES
    }


def main() -> None:
    with open_lab() as lab:
        figures = lab.run(sys.executable, "benchmarks.aio", str(ROUNDS), str(TURNS))
    print("| Turn, ms | trio | asyncio | uvloop |\n|---|---|---|---|")
    for case, times in figures.items():
        base = times.pop("trio")
        cells = [f"{ms:.2f} ({ms - base:+.2f})" for ms in times.values()]
        print(f"| {case} | {base:.2f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        print(json.dumps(compare(sys.argv[1], *map(int, sys.argv[2:]))))
