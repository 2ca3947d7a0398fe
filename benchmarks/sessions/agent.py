"""The config that the measured server runs."""

import itertools

import trio

import midturn
from benchmarks.plan import WORDS, Plan
from midturn.providers import Reply, Request


def deltas_of(plan: Plan) -> list[str]:
    return list(itertools.islice(itertools.cycle(WORDS), plan.deltas))


class Instant:
    """Does what the prompt's `Plan` says, in the server's own process.

    Paced streams share one clock, since a `trio.sleep` costs more than all the rest of a delta.
    """

    def __init__(self) -> None:
        self._ticks: dict[int, trio.Event] = {}

    async def _wait_for_tick(self, pause_ms: int) -> None:
        async def tick() -> None:
            await trio.sleep(pause_ms / 1000)
            self._ticks.pop(pause_ms).set()

        if pause_ms not in self._ticks:
            self._ticks[pause_ms] = trio.Event()
            trio.lowlevel.spawn_system_task(tick)
        await self._ticks[pause_ms].wait()

    async def respond(self, request: Request, reply: Reply) -> None:
        plan = Plan.from_prompt(request.last_message.text)
        for text in deltas_of(plan):
            reply.text(text)
            if plan.pause_ms:
                await self._wait_for_tick(plan.pause_ms)
        if plan.hang:
            await trio.sleep_forever()
        reply.report(midturn.Usage(50, plan.deltas))


config = midturn.AgentConfig(Instant())
