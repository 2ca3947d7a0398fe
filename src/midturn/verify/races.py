"""Witnesses, found and shrunk by Hypothesis, of each window that a checkpoint opens."""

import random
from collections.abc import Callable
from typing import Any

import attrs
import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from midturn.verify.machines import SETTINGS
from midturn.verify.replay import replay
from midturn.verify.steps import Step, step

_SEND = step("send", ticks=0)
_TICK = step("wait", ticks=1)
_SHOWN = (
    *(">", "set-up", "turn:user", "compaction:started", "request"),
    *("turn:completed", "turn:cancelled", "turn:dropped"),
)


@attrs.frozen
class Run:
    """A first send, what came `before` the first call, and the `gap` before the second."""

    race: "Race"
    before: tuple[Step, ...]
    gap: tuple[Step, ...]

    def timeline(self) -> list[str]:
        first, *rest = (step(*call, ticks=0) for call in self.race.calls)
        steps = [_SEND, *self.before, first, *self.gap, *rest]
        return replay(steps, automatic=True, **self.race.stage)

    def window(self) -> tuple[list[str], list[str], list[str]]:
        """The timeline before the first call, between the two, and after the last."""
        lines = self.timeline()
        controls = [index for index, line in enumerate(lines) if line.startswith(">")]
        first = controls[1 + self.before.count(_SEND)]
        return lines[:first], lines[first + 1 : controls[-1]], lines[controls[-1] + 1 :]


@attrs.frozen(eq=False)
class Race:
    name: str
    calls: list[Any]
    """The arguments of `step` for each control call."""
    shows: Callable[[Run], bool]
    stage: dict[str, Any] = attrs.Factory(dict)
    has_gap: bool = False


@attrs.frozen
class Witness:
    name: str
    timeline: list[str]


def _sends(lines: list[str], event: str) -> set[str]:
    return {line.split()[-1] for line in lines if line.startswith(event)}


def _asks_again(run: Run) -> bool:
    before, between, _ = run.window()
    return bool(_sends(before, "request") & _sends(between, "request"))


def _stop_hits_a_later_send(run: Run) -> bool:
    before, between, after = run.window()
    finished = _sends(before, "turn:queued") & _sends(between, "turn:completed")
    return bool(finished and _sends(between, "turn:queued") & _sends(after, "turn:stopping"))


def _queued_send_opens(run: Run) -> bool:
    before, between, after = run.window()
    queued = sorted(_sends(before, "turn:queued") - _sends(before, "turn:completed"))[1:]
    return bool(set(queued) & _sends(between + after, "turn:user"))


def _cancel_gives(*, last_seen: str, then: str) -> Callable[[Run], bool]:
    def shows(run: Run) -> bool:
        before, _, after = run.window()
        return before[-1].startswith(last_seen) and bool(after) and then in after

    return shows


def _is_a_tick_early(run: Run) -> bool:
    a_tick_later = attrs.evolve(run, before=(*run.before, _TICK))
    return "turn:dropped a" in run.timeline() and "turn:cancelled a" in a_tick_later.timeline()


def _is_a_tick_late(run: Run) -> bool:
    return run.before[-1:] == (_TICK,) and _is_a_tick_early(
        attrs.evolve(run, before=run.before[:-1])
    )


_CANCEL = [("cancel", 0)]

WINDOWS = [
    Race(f"{first} … {second}: {what}", [(first,), (second,)], shows, has_gap=True)
    for first, second, what, shows in [
        ("clear", "stop", "the turn makes another request", _asks_again),
        ("clear", "stop", "the stop hits a send that the clear missed", _stop_hits_a_later_send),
        ("stop", "clear", "a queued send opens", _queued_send_opens),
    ]
]
# These must have no witness.
BACK_TO_BACK = [
    Race(", ".join(names), [(name,) for name in names], _queued_send_opens)
    for names in [("stop", "clear", "send"), ("clear", "stop", "send"), ("steer",)]
]
COMMIT_LINE = [
    Race(
        "cancel while queued: dropped",
        _CANCEL,
        _cancel_gives(last_seen="turn:queued b", then="turn:dropped b"),
    ),
    Race(
        "cancel in set-up: dropped",
        _CANCEL,
        _cancel_gives(last_seen="set-up", then="turn:dropped a"),
        {"toolset": True},
    ),
    Race("cancel one tick before turn:user: dropped", _CANCEL, _is_a_tick_early, {"toolset": True}),
    Race("cancel one tick after turn:user: cancelled", _CANCEL, _is_a_tick_late, {"toolset": True}),
    Race(
        "cancel in compaction: cancelled",
        _CANCEL,
        _cancel_gives(last_seen="compaction", then="turn:cancelled a"),
        {"compaction": "before"},
    ),
]


def find_witness(race: Race, *, seed: int, examples: int = 2000) -> Witness | None:
    moves = st.lists(st.sampled_from([_TICK, _TICK, _TICK, _SEND]), max_size=16).map(tuple)
    try:
        run = hypothesis.find(
            st.builds(Run, st.just(race), moves, moves if race.has_gap else st.just(())),
            race.shows,
            settings=hypothesis.settings(SETTINGS, max_examples=examples, derandomize=False),
            random=random.Random(seed),
        )
    except NoSuchExample:
        return None
    return Witness(race.name, [line for line in run.timeline() if line.startswith(_SHOWN)])
