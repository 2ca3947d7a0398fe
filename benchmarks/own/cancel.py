"""Wall time from calling `cancel()` until `result()` has raised, over TLS."""

import statistics
import time

import trio

import midturn
from benchmarks.contenders.midturn import as_messages, config_for
from benchmarks.own.figures import Figure
from benchmarks.plan import Plan, WrongResultError, expect, filler

LIMIT_MS = 1


async def time_cancel(handle: midturn.Handle[str]) -> tuple[float, midturn.AbortError]:
    began = time.perf_counter()
    handle.cancel()
    try:
        await handle.result()
    except midturn.AbortError as abort:
        return time.perf_counter() - began, abort
    raise WrongResultError("The turn ended before it was cancelled.")


async def cancel_stream(agent: midturn.Agent, plan: Plan, after_words: int) -> float:
    handle, text, words = agent.send(plan.prompt), "", 0
    async for piece in handle.text_stream():
        text += piece
        words += piece.count(" ")
        if words >= after_words:
            break
    seconds, abort = await time_cancel(handle)
    expect("partial text", abort.partial.text[: len(text)], text)
    return seconds


async def mid_stream(url: str, count: int, history: int = 0) -> list[float]:
    plan = Plan(1000, pause_ms=1, hang=True)
    async with midturn.open_agent(config_for(url), messages=as_messages(filler(history))) as agent:
        return [await cancel_stream(agent, plan, 5) for _ in range(count)]


async def late_in_stream(url: str, count: int, deltas: int) -> list[float]:
    config, samples = config_for(url), []
    for _ in range(count):
        async with midturn.open_agent(config) as agent:
            samples.append(await cancel_stream(agent, Plan(deltas, hang=True), deltas))
    return samples


async def mid_tool(url: str, count: int) -> list[float]:
    async def work(index: int) -> str:
        """Never finish."""
        await trio.sleep_forever()

    samples = []
    async with midturn.open_agent(config_for(url, [work])) as agent:
        for _ in range(count):
            handle = agent.send(Plan(steps=1, calls=3).prompt)
            await wait_for_calls(handle, 3)
            seconds, abort = await time_cancel(handle)
            statuses = [result.status for result in abort.messages[-1].results]
            expect("results", statuses, ["interrupted"] * 3)
            samples.append(seconds)
    return samples


async def wait_for_calls(handle: midturn.Handle[str], count: int) -> None:
    async for event in handle.events():
        count -= isinstance(event, midturn.events.ToolStarted)
        if not count:
            return


async def measure(url: str, count: int, size: int) -> list[Figure]:
    cases = {
        "mid-stream": await mid_stream(url, count),
        "with 3 calls running": await mid_tool(url, count),
        f"after {size:,} messages": await mid_stream(url, count, history=size),
        f"after {size:,} deltas": await late_in_stream(url, count, size),
    }
    figures = []
    for case, samples in cases.items():
        cuts = statistics.quantiles(samples, n=100, method="inclusive")
        for label, seconds in ("median", cuts[49]), ("p99", cuts[98]):
            name = f"Cancel to settled, {case}, {label}"
            figures.append(Figure(name, "ms", seconds * 1000, LIMIT_MS))
    return figures
