"""What Python allocates for an idle agent, with the task that holds it open."""

import gc
import tracemalloc

import trio

import midturn
from benchmarks.contenders.midturn import config_for
from benchmarks.own.figures import Figure
from benchmarks.plan import Plan, expect

LIMIT_KIB = 10


async def idle_bytes(config: midturn.AgentConfig, agents: int, turns: int) -> float:
    async def _hold(task_status: trio.TaskStatus[None]) -> None:
        async with midturn.open_agent(config) as agent:
            for _ in range(turns):
                await agent.run(Plan().prompt)
            expect("history length", len(agent.messages), 2 * turns)
            task_status.started()
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        await nursery.start(_hold)  # The first pays for what all share.
        tracemalloc.start()
        for _ in range(agents):
            await nursery.start(_hold)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        nursery.cancel_scope.cancel()
    return held / agents


async def measure(url: str, agents: int) -> list[Figure]:
    config = config_for(url)
    return [
        Figure(name, "KiB", await idle_bytes(config, agents, turns) / 1024, LIMIT_KIB)
        for name, turns in [("Idle agent, new", 0), ("Idle agent, after one turn", 1)]
    ]
