"""Planting a fault as an edit to one function's source, and the steps that are known to show it."""

import contextlib
import inspect
import json
import textwrap
from pathlib import Path

import attrs

from midturn.verify.replay import Recipe
from midturn.verify.steps import Step

WITNESSES = Path(__file__).with_name("witnesses.json")


@attrs.frozen
class Fault:
    """`recorded` is the tag of the same fault in the recorded scenarios, if they show it."""

    what: str
    function: object
    old: str
    new: str
    recorded: str = ""

    @contextlib.contextmanager
    def planted(self):
        function = inspect.unwrap(self.function)
        source = textwrap.dedent(inspect.getsource(function))
        if self.old not in source:
            raise LookupError(
                f"The planted fault {self.what!r} is stale: {function.__qualname__} no longer "
                f"holds {self.old!r}. Make the same mistake in the new code."
            )
        made = {}
        exec(source.replace(self.old, self.new, 1), function.__globals__, made)
        mutant = inspect.unwrap(made[function.__name__])
        original, function.__code__ = function.__code__, mutant.__code__
        try:
            yield
        finally:
            function.__code__ = original


def read_witnesses():
    """By fault, the invariant that it breaks and a recipe that shows it."""
    return {
        what: (invariant, Recipe([Step(r, tuple(a), *pace) for r, a, *pace in steps], stage=stage))
        for what, (invariant, stage, steps) in json.loads(WITNESSES.read_text("utf-8")).items()
    }


def write_witnesses(witnesses):
    lines = [
        f"{json.dumps(what)}: "
        + json.dumps([invariant, recipe.stage, [attrs.astuple(step) for step in recipe.steps]])
        for what, (invariant, recipe) in witnesses.items()
    ]
    WITNESSES.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
