"""Every short sequence of control calls, at every tick of one small script.

The script is two sends. The first makes two calls and then answers; the second just answers.
"""

import concurrent.futures
import multiprocessing
from collections.abc import Callable, Iterator
from typing import TypeAlias

import attrs
import trio
import trio.testing

from midturn.verify.ledger import Finding, Violation
from midturn.verify.puppets import Stage
from midturn.verify.replay import Recipe
from midturn.verify.steps import INTERRUPTIONS, Step, step
from midturn.verify.theatre import PuppetWorld

_CALLS = (*INTERRUPTIONS, "clear")

# Each control call, with the number of ticks that come before it.
Schedule: TypeAlias = tuple[tuple[int, str], ...]


@attrs.define
class Search:
    schedules: int = 0
    finding: Finding | None = None


def search(depth: int, *, workers: int = 1, on_progress: Callable[[int], object] = id) -> Search:
    """Try every schedule of up to `depth` calls. `on_progress` gets each count of new ones."""
    total = Search()
    firsts = trio.run(_visit, (), total, clock=trio.testing.MockClock()) if depth else []
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(workers, spawn) as pool:
        for part in (pool.map if workers > 1 else map)(_search_from, firsts, [depth] * len(firsts)):
            total.schedules += part.schedules
            total.finding = total.finding or part.finding
            on_progress(part.schedules)
            if total.finding:
                pool.shutdown(cancel_futures=True)
                break
    return total


def _search_from(first: Schedule, depth: int) -> Search:
    found = Search()

    async def main() -> None:
        pending = [first]
        for schedule in pending:  # Shortest first, so a failure needs no shrinking.
            longer = await _visit(schedule, found)
            if found.finding:
                break
            if len(schedule) < depth:
                pending += longer

    trio.run(main, clock=trio.testing.MockClock())
    return found


async def _visit(schedule: Schedule, found: Search) -> list[Schedule]:
    """Run a schedule, and return it with each further call at each tick that is left."""
    recipe = Recipe([], stage={"automatic": True})
    world = PuppetWorld(Stage(**recipe.stage))
    ticks_left = 0

    def steps() -> Iterator[Step]:
        nonlocal ticks_left
        gaps = [gap for gap, _ in schedule] + [0]
        yield step("send", ticks=0)
        for name, gap in zip(["send", *(name for _, name in schedule)], gaps, strict=True):
            yield step(name, ticks=gap)
        while world.pilot.model.line:
            ticks_left += 1
            yield step("wait", ticks=1)

    def next_step(remaining: Iterator[Step] = steps()) -> Step | None:  # noqa: B008
        if upcoming := next(remaining, None):
            recipe.steps.append(upcoming)
        return upcoming

    found.schedules += 1
    try:
        await world.play(next_step)
    except Violation as violation:
        found.finding = recipe.finding(violation)
    return [(*schedule, (gap, name)) for gap in range(ticks_left + 1) for name in _CALLS]
