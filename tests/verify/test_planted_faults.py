"""To show that the checks can fail."""

import re
from pathlib import Path

import pytest

from midturn.loop.run import Run
from midturn.verify import INVARIANTS, SESSION_INVARIANTS, Violation
from tests.verify.faults import FAULTS
from tests.verify.hunt import hunt
from tests.verify.planting import Fault, read_witnesses
from tests.verify.session_faults import SESSION_FAULTS

ALL = FAULTS + SESSION_FAULTS
WITNESSES = read_witnesses()
# To find them all from nothing takes many minutes, so that is left to tests.verify.hunt.
SAMPLE = [*FAULTS[::8], *SESSION_FAULTS[1::10]]


def named(fault):
    return fault.what


def shows(recipe, fault):
    with fault.planted():
        try:
            recipe.run()
        except Violation:
            return True
    return False


@pytest.mark.parametrize("fault", ALL, ids=named)
def test_a_planted_fault_breaks_an_invariant_in_a_few_steps_that_pass_without_it(fault):
    _, recipe = WITNESSES[fault.what]
    if not shows(recipe, fault):  # A change to the code has moved a tick.
        recipe = hunt(fault).recipe
        assert shows(recipe, fault)
    recipe.run()
    assert len(recipe.steps) <= 12


@pytest.mark.parametrize("fault", SAMPLE, ids=named)
def test_a_planted_fault_is_found_and_shrunk_to_a_test_that_fails_only_with_it(fault):
    finding = hunt(fault).finding
    exec(finding.test, pasted := {})
    (test,) = [value for name, value in pasted.items() if name.startswith("test_")]
    with fault.planted(), pytest.raises(Violation, match=finding.invariant):
        test()
    test()
    assert finding.length <= 12


def test_the_planted_faults_cover_every_invariant_and_every_fault_of_the_recorded_system():
    def broken_by(faults):
        return {WITNESSES[fault.what][0] for fault in faults}

    assert broken_by(FAULTS) == set(INVARIANTS)
    assert broken_by(SESSION_FAULTS) >= set(SESSION_INVARIANTS) - set(INVARIANTS)
    assert len({fault.recorded for fault in FAULTS} - {""}) == 15


def test_the_documented_tables_are_the_witnesses():
    page = (Path(__file__).parents[2] / "docs/verification.md").read_text("utf-8")
    rows = re.findall(r"^\| (.+?)(?: \(`.+`\))? \| ([a-z-]+) \| (\d+) \|$", page, re.MULTILINE)
    assert rows == [(what, name, str(len(r.steps))) for what, (name, r) in WITNESSES.items()]
    assert list(WITNESSES) == [fault.what for fault in ALL]


def test_a_fault_whose_code_has_changed_says_that_it_is_stale():
    stale = Fault("A cancel is lost", Run.cancel, "no such words", "pass")
    with (
        pytest.raises(LookupError, match=r"'A cancel is lost' is stale: Run\.cancel"),
        stale.planted(),
    ):
        pass
