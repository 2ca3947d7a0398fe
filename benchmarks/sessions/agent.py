"""The config that the measured server runs."""

import itertools

import trio

import midturn
from benchmarks.plan import WORDS, Plan
from midturn.providers import Reply, Request


def deltas_of(plan: Plan) -> list[str]:
    return list(itertools.islice(itertools.cycle(WORDS), plan.deltas))


class Instant:
    """Does what the prompt's `Plan` says, in the server's own process."""

    async def respond(self, request: Request, reply: Reply) -> None:
        plan = Plan.from_prompt(request.last_message.text)
        for text in deltas_of(plan):
            reply.text(text)
            if plan.pause_ms:
                await trio.sleep(plan.pause_ms / 1000)
        if plan.hang:
            await trio.sleep_forever()
        reply.report(midturn.Usage(50, plan.deltas))


config = midturn.AgentConfig(Instant())
