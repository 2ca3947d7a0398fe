"""`python -m tests.verify.hunt [WORDS]` has the machines find each planted fault from nothing.

It keeps the shrunk steps in witnesses.json, and prints the tables in docs/verification.md.
With WORDS, it hunts only the faults whose description holds them.
"""
# ruff: noqa: T201

import sys

from midturn.verify.explore import explore
from midturn.verify.machines import EngineMachine
from midturn.verify.sessions.machine import SessionMachine
from tests.verify.faults import FAULTS
from tests.verify.planting import read_witnesses, write_witnesses
from tests.verify.session_faults import SESSION_FAULTS

BUDGET = 2000


def hunt(fault):
    with fault.planted():
        machine = SessionMachine if fault in SESSION_FAULTS else EngineMachine
        found = explore(machine, examples=BUDGET, seed=0)
    assert found.finding, f"{fault.what!r} was not caught in {BUDGET} examples"
    return found


def main(words=""):
    for faults in FAULTS, SESSION_FAULTS:
        print("\n| Planted fault | Caught as | Steps |\n|---|---|---|")
        for fault in faults:
            if words in fault.what:
                found = hunt(fault)
                known = read_witnesses() | {fault.what: (found.finding.invariant, found.recipe)}
                order = [each.what for each in FAULTS + SESSION_FAULTS]
                write_witnesses({what: known[what] for what in order if what in known})
            invariant, recipe = read_witnesses()[fault.what]
            tag = f" (`{fault.recorded}`)" if fault.recorded else ""
            print(f"| {fault.what}{tag} | {invariant} | {len(recipe.steps)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
