"""Watching every point at which an agent's tasks wait."""

import contextlib
import sysconfig
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TypeAlias

import attrs
import trio
import trio.testing
from trio.lowlevel import Task

from midturn.runtime.nursery import open_nursery

PATIENCE_SECONDS = 10.0
# Real seconds that a thread, a process or a server gets before a mock clock moves on without it.
OUTSIDE_SECONDS = 2.0

_THREADS = {"trio._threads", "midturn.runtime.threads"}
_PROCESSES = {"trio._subprocess", "midturn.runtime.processes"}
# A toolset waits on these for as long as it is held, so they count only inside a turn.
_FAR_ENDS = {*_PROCESSES, "trio._socket", "midturn.transport.connection", "midturn.mcp.connection"}
_MIDTURN = str(Path(__file__).parent.parent)
_VERIFY = str(Path(__file__).parent)
_LIBRARIES = (_MIDTURN, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))

# Which child of which task waited, and for which time. Unlike a count of all waits, it does not
# change when threads or sockets let two tasks overtake each other.
Key: TypeAlias = tuple[tuple[int, ...], int]


@attrs.frozen
class Checkpoint:
    key: Key
    place: str
    waits_for_process: bool


class StuckError(AssertionError):
    pass


class Watcher(trio.abc.Instrument):
    """Follows the current task and its descendants, and calls back each time one of those waits.

    While one waits for a thread, a process or a server, a mock clock may not jump past that work.
    """

    def __init__(self) -> None:
        self.on_checkpoint: Callable[[Checkpoint], None] = lambda _: None
        self._root = trio.lowlevel.current_task()
        self._clock = trio.lowlevel.current_clock()
        self._threshold: float | None = None
        self._paths: dict[Task, tuple[int, ...]] = {self._root: ()}
        self._children: Counter[Task] = Counter()
        self._waits: Counter[Task] = Counter()
        self._in_threads: set[Task] = set()
        self._on_far_ends: set[Task] = set()
        self._until_inside = trio.CancelScope()

    def __enter__(self) -> "Watcher":
        trio.lowlevel.add_instrument(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        trio.lowlevel.remove_instrument(self)
        self._in_threads.clear()
        self._on_far_ends.clear()
        self._pace_clock()

    @property
    def is_waiting_outside(self) -> bool:
        return bool(self._in_threads) or any(map(_is_part_of_a_turn, self._on_far_ends))

    def let_clock_jump(self) -> None:
        """From now on, skip the time that tasks sleep. Sockets get a millisecond."""
        self._threshold = 0.001
        if isinstance(self._clock, trio.testing.MockClock):
            self._clock.autojump_threshold = OUTSIDE_SECONDS
        self._pace_clock()

    async def wait_until_idle(self) -> None:
        await trio.testing.wait_all_tasks_blocked()
        while self.is_waiting_outside:
            with trio.CancelScope() as self._until_inside:
                return await trio.testing.wait_all_tasks_blocked(OUTSIDE_SECONDS)
            await trio.testing.wait_all_tasks_blocked()
        return None

    @contextlib.asynccontextmanager
    async def watchdog(self) -> AsyncIterator[None]:
        """Raise `StuckError` if a turn neither moves nor sleeps for a long time."""
        async with open_nursery() as nursery:
            nursery.start_soon(self._bark_if_stuck)
            yield
            nursery.cancel_scope.cancel()

    async def _bark_if_stuck(self) -> None:
        self._paths.pop(trio.lowlevel.current_task())
        # Three looks span the whole patience, whenever the turn came to rest.
        seen: deque[dict[Task, int]] = deque(maxlen=3)
        while True:
            tasks = [task for task in self._paths if _is_part_of_a_turn(task)]
            seen.append({task: self._waits[task] for task in tasks})
            is_still = seen.count(seen[-1]) == seen.maxlen
            if tasks and is_still and not any(map(_is_sleeping, tasks)):
                raise StuckError(f"the turn is stuck at {_place(tasks[-1])}")
            await trio.sleep(PATIENCE_SECONDS / 2)

    def task_spawned(self, task: Task) -> None:
        parent = _parent(task)
        if parent in self._paths:
            self._paths[task] = (*self._paths[parent], self._children[parent])
            self._children[parent] += 1

    def task_exited(self, task: Task) -> None:
        self._paths.pop(task, None)
        self._in_threads.discard(task)
        self._on_far_ends.discard(task)
        self._pace_clock()

    def after_task_step(self, task: Task) -> None:
        if task not in self._paths:
            return
        modules = {frame.f_globals.get("__name__") for frame, _ in task.iter_await_frames()}
        for tasks, kinds in (self._in_threads, _THREADS), (self._on_far_ends, _FAR_ENDS):
            (tasks.add if modules & kinds else tasks.discard)(task)
        self._pace_clock()
        self._waits[task] += 1
        if _is_part_of_a_turn(task):
            key = self._paths[task], self._waits[task]
            self.on_checkpoint(Checkpoint(key, _place(task), bool(modules & _PROCESSES)))

    def _pace_clock(self) -> None:
        if not (outside := self.is_waiting_outside):
            self._until_inside.cancel()
        if not isinstance(clock := self._clock, trio.testing.MockClock):
            return
        if outside and self._threshold is None:
            self._threshold = clock.autojump_threshold
            clock.autojump_threshold = max(self._threshold, OUTSIDE_SECONDS)
        elif not outside and self._threshold is not None:
            clock.autojump_threshold, self._threshold = self._threshold, None


def _parent(task: Task) -> Task | None:
    return task.parent_nursery.parent_task if task.parent_nursery else None


def _is_part_of_a_turn(task: Task | None) -> bool:
    return task is not None and (
        task.name.endswith(".run_turn") or _is_part_of_a_turn(_parent(task))
    )


def _is_sleeping(task: Task) -> bool:
    return any(frame.f_code is trio.sleep_until.__code__ for frame, _ in task.iter_await_frames())


def _place(task: Task) -> str:
    """The innermost await in the user's code or, failing that, in the engine."""
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in task.iter_await_frames()]
    own = [place for place in places if not place.startswith(_LIBRARIES)]
    engine = [p for p in places if p.startswith(_MIDTURN) and not p.startswith(_VERIFY)]
    return (own or engine or places)[-1]
