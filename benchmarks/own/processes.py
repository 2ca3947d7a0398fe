"""Wall time from `cancel()` until a tool's process group is gone and its turn has settled."""

import midturn
from benchmarks.own.cancel import time_cancel
from benchmarks.own.figures import Figure
from benchmarks.plan import expect
from midturn.testing import Script, call

GRACE_MS = 100


async def shell(line: str, context: midturn.ToolContext) -> None:
    await context.run_process(["sh", "-c", line])


async def slowest_ms(line: str, count: int) -> float:
    model = Script(lambda _: call("shell", line=line))
    config = midturn.AgentConfig(model, tools=[shell], grace=GRACE_MS / 1000)
    samples = []
    for _ in range(count):
        async with midturn.stream(config, "Go.") as handle:
            async for event in handle.events():
                if event.type == "tool:progress":
                    break
            seconds, abort = await time_cancel(handle)
        expect("status", abort.messages[-1].results[0].status, "interrupted")
        samples.append(seconds * 1000)
    return max(samples)


async def measure(count: int) -> list[Figure]:
    line = "sh -c 'echo up; exec sleep 100' & wait"
    cooperative = await slowest_ms(line, count)
    stubborn = await slowest_ms(f"trap '' TERM; {line}", count)
    return [
        Figure("Cancel of a process and its child, slowest", "ms", cooperative, 50),
        Figure("The same if they ignore TERM, beyond the grace", "ms", stubborn - GRACE_MS, 100),
    ]
