"""Timing a job at two sizes, to show whether its cost grows faster than it does."""

import gc
import resource
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from benchmarks.own.figures import Growth


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Stopwatch:
    """Counts the CPU time of a `with` block, and of the processes that end in it."""

    def __enter__(self) -> None:
        gc.collect()
        self._began = cpu_seconds()

    def __exit__(self, *_: object) -> None:
        self.seconds = cpu_seconds() - self._began


Job: TypeAlias = Callable[[int, Stopwatch], Awaitable[None]]


class Case(NamedTuple):
    """`job(size, stopwatch)` handles `size` items, times the part that matters, and checks it."""

    name: str
    item: str
    size: int
    job: Job


async def measure(case: Case, shrink: int) -> Growth:
    async def cost(size: int) -> float:
        stopwatch = Stopwatch()
        await case.job(size, stopwatch)
        return stopwatch.seconds / size * 1e6

    large = max(20, case.size // shrink)
    small = large // 10
    await cost(small)  # Warms up.
    return Growth(
        case.name, f"µs/{case.item}", (small, large), await cost(small), await cost(large)
    )
