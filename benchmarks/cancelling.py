"""Wall time from a contender's own cancel until the turn has settled and its socket is closed."""

import random
import statistics
import time
from functools import partial

import anyio

from benchmarks import witness
from benchmarks.contenders import Contender
from benchmarks.plan import PATIENCE, Plan, expect
from benchmarks.workload import Workload

# Any faster and most peers would fall behind, which would time their backlog and not their cancel.
BYSTANDER = Plan(5000, pause_ms=50, hang=True)
# One that does fall behind gets slower with each cancel, so no more are begun after this long.
BUDGET_SECONDS = 5


class Trial:
    """`turns` turns are cancelled, one at a time, while `conversations` others stream."""

    def __init__(self, kind: type[Contender], url: str, workload: Workload) -> None:
        self.contender = kind(url, [], lean=workload.lean)
        self._url, self._workload = url, workload
        self._draw = random.Random(0)
        self._cancels: list[tuple[Plan, float, float]] = []
        self._over = False

    async def run(self) -> dict[str, float]:
        """Return median seconds. Whatever takes longer than `PATIENCE` counts as that."""
        crowd = [anyio.Event() for _ in range(self._workload.conversations)]

        async def cancel_each() -> None:
            for streaming in crowd:
                await streaming.wait()
            deadline = time.monotonic() + BUDGET_SECONDS
            while len(self._cancels) < self._workload.turns and time.monotonic() < deadline:
                await self._cancel_one()
            self._over = True

        await self.contender.gather([cancel_each, *[partial(self._stand_by, e) for e in crowd]])
        settled, closed = [], []
        for plan, began, ended in self._cancels:
            settled.append(min(ended - began, PATIENCE))
            closed_at = await witness.closed_at(self._url, plan)
            closed.append(PATIENCE if closed_at is None else min(closed_at - began, PATIENCE))
        samples = {"settled": settled, "closed": closed, "cancel": map(max, settled, closed)}
        return {name: statistics.median(seconds) for name, seconds in samples.items()}

    async def _stand_by(self, streaming: anyio.Event) -> None:
        outlived = False

        def on_text(_: str) -> None:
            nonlocal outlived
            streaming.set()
            if self._over and not outlived:
                outlived = True
                conversation.cancel()

        async with self.contender.conversation([]) as conversation:
            await conversation.say(BYSTANDER.prompt, on_text)
        expect("other stream", "live" if outlived else "ended", "live")

    async def _cancel_one(self) -> None:
        plan, streaming, times = witness.tagged(self._workload.plan), anyio.Event(), []

        async def speak() -> None:
            await conversation.say(plan.prompt, lambda _: streaming.set())
            times.append(time.perf_counter())

        async def interrupt() -> None:
            await streaming.wait()
            await anyio.sleep(self._draw.uniform(2, 6) * plan.pause_ms / 1000)
            expect("turn", "ended" if times else "running", "running")
            times.append(time.perf_counter())
            conversation.cancel()

        async with self.contender.conversation([]) as conversation:
            await self.contender.gather([speak, interrupt])
        self._cancels.append((plan, *times))
        await anyio.sleep(plan.pause_ms / 1000)  # So that a late close does not wait on the next.
