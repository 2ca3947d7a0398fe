"""Have the machines find each planted fault from nothing.

The shrunk steps go to witnesses.json, and the tables in docs/verification.md are made from those.
"""

import argparse
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from midturn.verify import Violation
from midturn.verify.explore import explore
from midturn.verify.machines import EngineMachine
from midturn.verify.sessions.machine import SessionMachine
from tests.verify.faults import FAULTS
from tests.verify.planting import read_witnesses, write_witnesses
from tests.verify.session_faults import SESSION_FAULTS

ALL = FAULTS + SESSION_FAULTS
BUDGET = 2000
PAGE = Path(__file__).parents[2] / "docs/verification.md"
HEAD = "| Planted fault | Caught as | Steps |\n|---|---|---|\n"


def hunt(fault):
    with fault.planted():
        machine = SessionMachine if fault in SESSION_FAULTS else EngineMachine
        found = explore(machine, examples=BUDGET, seed=0)
    assert found.finding, f"{fault.what!r} was not caught in {BUDGET} examples"
    return found


def with_tables(page, witnesses):
    """The page with the engine's table, and then the sessions', made anew."""

    def row(fault):
        invariant, recipe = witnesses[fault.what]
        tag = f" (`{fault.recorded}`)" if fault.recorded else ""
        return f"| {fault.what}{tag} | {invariant} | {len(recipe.steps)} |\n"

    def table(faults):
        return HEAD + "".join(row(fault) for fault in faults if fault.what in witnesses)

    before, between, after = re.split(rf"{re.escape(HEAD)}(?:\|.*\n)*", page)
    return before + table(FAULTS) + between + table(SESSION_FAULTS) + after


def _witness_of(index):
    """Runs in a worker, since planting changes the whole process."""
    found = hunt(ALL[index])
    try:
        found.recipe.run()
    except Violation as error:
        raise AssertionError(f"this fails with no fault: {error}\n{found.finding.test}") from None
    return found.finding.invariant, found.recipe, found.examples + 1


def _keep(new):
    known = read_witnesses() | new
    witnesses = {fault.what: known[fault.what] for fault in ALL if fault.what in known}
    write_witnesses(witnesses)
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), witnesses), "utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.verify.hunt", description=__doc__)
    parser.add_argument("words", nargs="*", help="only faults whose description holds one of these")
    parser.add_argument("--jobs", type=int, help="how many processes (default: one for each core)")
    arguments = parser.parse_args()
    words = arguments.words or [""]
    if unknown := [each for each in words if not any(each in fault.what for fault in ALL)]:
        parser.error(f"no fault's description holds {unknown[0]!r}")
    chosen = [i for i, fault in enumerate(ALL) if any(each in fault.what for each in words)]

    missed = 0
    pool = ProcessPoolExecutor(arguments.jobs)
    try:
        for what, future in [(ALL[i].what, pool.submit(_witness_of, i)) for i in chosen]:
            if error := future.exception():
                missed += 1
                say(f"FAILED {what}: {type(error).__name__}: {error}")
            else:
                invariant, recipe, examples = future.result()
                _keep({what: (invariant, recipe)})
                say(f"{examples:6,} examples, {len(recipe.steps):2} steps, {invariant}: {what}")
    finally:
        pool.shutdown(cancel_futures=True)
    say(f"{len(chosen) - missed} of {len(chosen)} faults were caught.")
    return bool(missed)


def say(line):
    print(line, flush=True)  # noqa: T201


if __name__ == "__main__":
    sys.exit(main())
