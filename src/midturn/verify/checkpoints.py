"""Watching every point at which an agent's tasks wait."""

import sysconfig
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import TypeAlias

import attrs
import trio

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


class Checkpoints(trio.abc.Instrument):
    """Calls back each time that a descendant of the current task has begun to wait."""

    def __init__(self, callback: Callable[[Checkpoint], None]) -> None:
        self._callback = callback
        self._root = trio.lowlevel.current_task()
        self._paths: dict[trio.lowlevel.Task, tuple[int, ...]] = {self._root: ()}
        self._children: Counter[trio.lowlevel.Task] = Counter()
        self._waits: Counter[trio.lowlevel.Task] = Counter()

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        parent = task.parent_nursery.parent_task if task.parent_nursery else None
        if parent in self._paths:
            self._paths[task] = (*self._paths[parent], self._children[parent])
            self._children[parent] += 1

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._paths.pop(task, None)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if task in self._paths and task is not self._root:
            self._waits[task] += 1
            frames = list(task.iter_await_frames())
            modules = [frame.f_globals.get("__name__") for frame, _ in frames]
            key = self._paths[task], self._waits[task]
            self._callback(Checkpoint(key, _place(frames), "trio._subprocess" in modules))


def _place(frames: list[tuple[FrameType, int]]) -> str:
    """The innermost await in the user's code or, failing that, in the engine."""
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames]
    own = [place for place in places if not place.startswith(_LIBRARIES)]
    engine = [p for p in places if p.startswith(_MIDTURN) and not p.startswith(_VERIFY)]
    return (own or engine or places)[-1]
