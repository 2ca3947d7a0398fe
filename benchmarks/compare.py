"""The rows of the comparison, and the interleaved rounds that fill them."""

import json
import statistics
import sys
from collections import defaultdict
from typing import NamedTuple

import attrs

from benchmarks.lab import Lab
from benchmarks.plan import Plan
from benchmarks.workload import Workload

UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "MiB": 2**20}


class Row(NamedTuple):
    """`figure` is one that the worker prints. `target` is a ratio to the best peer."""

    name: str
    workload: Workload
    figure: str
    unit: str
    target: float | None


@attrs.frozen
class Comparison:
    name: str
    unit: str
    target: float | None
    samples: dict[str, list[float]]
    ratio: float = attrs.field(init=False)

    @ratio.default
    def _best_peer_over_midturn(self) -> float:
        medians = {name: statistics.median(values) for name, values in self.samples.items()}
        ours = medians.pop("midturn")
        return min(medians.values()) / ours

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


def rows(*, quick: bool) -> list[Row]:
    repeats, agents = (2, 50) if quick else (5, 500)
    short = Workload(Plan(20), conversations=20 * repeats)
    burst = Workload(Plan(2000), conversations=repeats)
    paced = Workload(Plan(200, pause_ms=1), conversations=repeats)
    tools = Workload(Plan(20, steps=5, calls=3), conversations=4 * repeats)
    long = Workload(Plan(20), turns=2 * repeats, history=1000)
    crowd = Workload(Plan(100, pause_ms=20), conversations=agents, together=True)
    start = Workload(lean=True)
    return [
        Row("Turn of 20 deltas", short, "turn", "ms", 5),
        Row("Delta in a burst", burst, "delta", "µs", 8),
        Row("Delta paced at 1 ms", paced, "delta", "µs", 2),
        Row("Turn of 5 steps x 3 calls", tools, "turn", "ms", 5),
        Row("Turn on 1,000 messages", long, "turn", "ms", 15),
        Row(f"{agents} agents x 100 deltas", crowd, "whole", "s", 3),
        Row(f"{agents} agents, peak memory", crowd._replace(lean=True), "peak", "MiB", 1.5),
        Row("Import, up to a provider ready to use", start, "ready", "ms", 4),
        # Work that an import puts off would hide from the row above.
        Row("Import and first turn", start, "total", "ms", None),
    ]


def rounds_for(workload: Workload, rounds: int) -> int:
    """A crowd takes most of the time, so it gets fewer rounds; memory varies least of all."""
    if not workload.together:
        return rounds
    return max(1, rounds // 4) if workload.lean else rounds // 2 + 1


def compare(lab: Lab, pythons: dict[str, str], table: list[Row], rounds: int) -> list[Comparison]:
    """Give each contender each workload in a new process, one at a time, round after round."""

    def measure(name: str, workload: Workload) -> dict[str, float]:
        return lab.run(pythons[name], "benchmarks.worker", name, json.dumps(workload))

    names = list(pythons)
    for name in names:
        measure(name, Workload())  # So that no round pays for compiling or a cold disk.
    trials = defaultdict(list)
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr)
        for workload in dict.fromkeys(row.workload for row in table):
            if number < rounds_for(workload, rounds):
                for name in names:
                    trials[name, workload].append(measure(name, workload))
        names.append(names.pop(0))  # Each takes a turn at going first.

    def samples(name: str, row: Row) -> list[float]:
        return [trial[row.figure] / UNITS[row.unit] for trial in trials[name, row.workload]]

    return [
        Comparison(row.name, row.unit, row.target, {name: samples(name, row) for name in pythons})
        for row in table
    ]
