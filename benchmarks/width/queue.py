"""Filling a long queue, and emptying it."""

import midturn
from benchmarks.own.growth import Case, Stopwatch
from benchmarks.plan import expect
from midturn.testing import Script


def config() -> midturn.AgentConfig:
    return midturn.AgentConfig(Script("Done."))


def fill(agent: midturn.Agent, size: int) -> list[midturn.Handle[str]]:
    agent.send("The active one.")
    return [agent.send("A queued one.") for _ in range(size)]


async def send(size: int, stopwatch: Stopwatch) -> None:
    async with midturn.open_agent(config()) as agent:
        with stopwatch:
            fill(agent, size)
        expect("queue length", agent.clear(), size)


async def clear(size: int, stopwatch: Stopwatch) -> None:
    async with midturn.open_agent(config()) as agent:
        handles = fill(agent, size)
        with stopwatch:
            agent.clear()
        expect("sends dropped", sum(handle.done for handle in handles), size)


async def cancel_in_reverse(size: int, stopwatch: Stopwatch) -> None:
    async with midturn.open_agent(config()) as agent:
        handles = fill(agent, size)
        with stopwatch:
            for handle in reversed(handles):
                handle.cancel()
        expect("sends dropped", sum(handle.done for handle in handles), size)


CASES = [
    Case("`send()` to a busy agent", "send", 100_000, send),
    Case("`clear()`", "send", 100_000, clear),
    Case("Cancelling queued sends, last first", "send", 100_000, cancel_in_reverse),
]
