"""To show that the checks can fail."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from midturn.loop.run import Run
from midturn.verify import INVARIANTS, SESSION_INVARIANTS, Violation
from tests.verify.faults import FAULTS
from tests.verify.hunt import ALL, PAGE, hunt, with_tables
from tests.verify.planting import Fault, read_witnesses
from tests.verify.session_faults import SESSION_FAULTS

ROOT = Path(__file__).parents[2]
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
    page = PAGE.read_text("utf-8")
    assert with_tables(page, WITNESSES) == page
    assert list(WITNESSES) == [fault.what for fault in ALL]


def test_the_hunt_rebuilds_a_lost_witness_and_its_row_and_goes_on_after_a_stale_fault(tmp_path):
    for name in "tests/verify", "docs":
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    page, witnesses = tmp_path / "docs/verification.md", tmp_path / "tests/verify/witnesses.json"
    stale, lost = FAULTS[0].what, "A send that was aborted beforehand takes the active place"
    for file in page, witnesses:
        file.write_text(re.sub(rf".*{lost}.*\n", "", file.read_text("utf-8")), "utf-8")
    with (tmp_path / "tests/verify/faults.py").open("a") as file:
        file.write("FAULTS[0] = Fault(FAULTS[0].what, Run.cancel, 'no such words', '')\n")

    command = [sys.executable, "-m", "tests.verify.hunt", "--jobs", "1", stale, lost]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    first, _, last = run.stdout.splitlines()
    assert first.startswith(f"FAILED {stale}: LookupError")
    assert (run.returncode, last) == (1, "1 of 2 faults were caught.")
    assert list(json.loads(witnesses.read_bytes())) == list(WITNESSES)
    assert f"| {lost} (`dead-head`) | one-active | 1 |" in page.read_text("utf-8")


def test_a_fault_whose_code_has_changed_says_that_it_is_stale():
    stale = Fault("A cancel is lost", Run.cancel, "no such words", "pass")
    with (
        pytest.raises(LookupError, match=r"'A cancel is lost' is stale: Run\.cancel"),
        stale.planted(),
    ):
        pass
