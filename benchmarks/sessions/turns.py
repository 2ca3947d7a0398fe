"""The rate of turns, and the time from a cancel to `turn:cancelled` at the client."""

import random
import time
from collections.abc import Callable

import trio

from benchmarks.plan import Plan, expect
from benchmarks.sessions.agent import deltas_of
from midturn.client import Client, ClientSession

TURN = Plan(20)
# Fifty deltas a second, as a fast hosted model gives, for longer than any run.
STREAM = Plan(5000, pause_ms=20, hang=True)


async def take_turns(session: ClientSession, count: int) -> float:
    """Return the turns a second. Each is read to its end before the next is sent."""
    answer, began = "".join(deltas_of(TURN)), time.perf_counter()
    for _ in range(count):
        response = await session.send(TURN.prompt)
        expect("text", "".join([text async for text in response.text_stream()]), answer)
    return count / (time.perf_counter() - began)


async def stream_and_cancel(session: ClientSession, when: Callable) -> float:
    """Read a stream while `when()` is awaited, then cancel it. Returns the seconds that took."""
    response, texts = await session.send(STREAM.prompt), []
    streaming = trio.Event()

    async def read() -> None:
        nonlocal ended
        async for text in response.text_stream():
            texts.append(text)
            streaming.set()
        ended = time.perf_counter()

    ended = 0.0
    async with trio.open_nursery() as nursery:
        nursery.start_soon(read)
        await streaming.wait()
        await when()
        began = time.perf_counter()
        expect("answer", await response.cancel(), "accepted")
    turn = await response.result()
    expect("turn", (turn.status, turn.text), ("cancelled", "".join(texts)))
    return ended - began


async def cancel_alone(client: Client, count: int) -> list[float]:
    session = await client.create_session()
    return [await stream_and_cancel(session, trio.lowlevel.checkpoint) for _ in range(count)]


async def cancel_among(client: Client, sessions: int, seconds: float) -> list[float]:
    """All stream at once. Each is cancelled once, at a random time, and then streams again."""
    draw, samples = random.Random(0), []
    streaming, all_streaming, all_cancelled = 0, trio.Event(), trio.Event()

    async def its_moment() -> None:
        nonlocal streaming
        if (streaming := streaming + 1) == sessions:
            all_streaming.set()
        await all_streaming.wait()
        await trio.sleep(draw.uniform(0, seconds))

    async def converse(session: ClientSession) -> None:
        samples.append(await stream_and_cancel(session, its_moment))
        if len(samples) == sessions:
            all_cancelled.set()
        await stream_and_cancel(session, all_cancelled.wait)

    async with trio.open_nursery() as nursery:
        for session in [await client.create_session() for _ in range(sessions)]:
            nursery.start_soon(converse, session)
    return samples
