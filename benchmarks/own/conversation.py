"""Whether a turn costs more late in a conversation than early."""

import midturn
from benchmarks.contenders.midturn import as_messages
from benchmarks.own.figures import Growth
from benchmarks.own.growth import Stopwatch
from benchmarks.plan import Plan, expect, filler
from midturn.providers import ChatCompletions, Request
from midturn.testing import Script

HTTP_TURNS = 20


class CountingModel(ChatCompletions):
    bytes_sent = 0

    def encode(self, request: Request) -> bytes:
        body = super().encode(request)
        self.bytes_sent += len(body)
        return body


async def time_turns(agent: midturn.Agent, count: int) -> float:
    before, prompt, stopwatch = len(agent.messages), Plan().prompt, Stopwatch()
    with stopwatch:
        for _ in range(count):
            await agent.run(prompt)
    expect("history length", len(agent.messages), before + 2 * count)
    return stopwatch.seconds


async def scripted(turns: int) -> Growth:
    tenth = turns // 10
    async with midturn.open_agent(midturn.AgentConfig(Script(lambda _: "Yes."))) as agent:
        first, *_, last = [await time_turns(agent, tenth) / tenth * 1e6 for _ in range(10)]
    name = f"One conversation with `Script`, first and last {tenth:,} turns"
    return Growth(name, "µs/turn", (tenth, turns), first, last)


async def over_http(url: str, turns: int) -> Growth:
    """Each request must carry the whole history, so here the item is a byte sent."""

    async def cost(earlier_turns: int) -> float:
        model = CountingModel("mock", base_url=url, api_key="none")
        messages = as_messages(filler(2 * earlier_turns))
        async with midturn.open_agent(midturn.AgentConfig(model), messages=messages) as agent:
            await time_turns(agent, 1)  # In a real conversation, earlier turns encoded these.
            model.bytes_sent = 0
            return await time_turns(agent, HTTP_TURNS) / model.bytes_sent * 1e9

    name, tenth = "A turn over TLS, by turns before it", turns // 10
    return Growth(name, "ns/byte sent", (tenth, turns), await cost(tenth), await cost(turns))
