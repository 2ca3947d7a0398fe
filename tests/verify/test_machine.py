import re
import subprocess
import sys
from pathlib import Path

import pytest

from midturn.verify import INVARIANTS, Violation, replay, step
from midturn.verify.explore import explore
from tests.verify.faults import BUDGET, FAULTS, SEED

ROOT = Path(__file__).parents[2]
DOCUMENTED = dict(
    re.findall(
        r"^\| (.+?)(?: \(`.+`\))? \| ([a-z-]+) \| \d+ \|$",
        (ROOT / "docs/verification.md").read_text("utf-8"),
        re.MULTILINE,
    )
)


def test_the_engine_keeps_every_invariant_and_each_is_really_exercised():
    exploration = explore(examples=400, seed=1)
    assert exploration.finding is None
    assert exploration.exercised.keys() == set(INVARIANTS)
    assert min(exploration.exercised.values()) >= 50


def test_the_same_seed_gives_the_same_run():
    first, again, other = [], [], []
    for seed, run in (3, first), (3, again), (4, other):
        run.append(explore(examples=20, seed=seed, on_example=run.append).exercised)
    assert first == again != other


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.what)
def test_a_planted_fault_is_caught_and_shrunk_to_a_test_that_fails_only_with_it(fault):
    with fault.planted():
        finding = explore(examples=BUDGET, seed=SEED).finding
        assert finding is not None
        exec(finding.test, pasted := {})
        (test,) = [value for name, value in pasted.items() if name.startswith("test_")]
        with pytest.raises(Violation, match=finding.invariant):
            test()
    test()
    assert finding.length <= 12
    assert fault.what in DOCUMENTED


def test_the_planted_faults_cover_every_invariant_and_every_fault_of_the_recorded_system():
    assert set(DOCUMENTED.values()) == set(INVARIANTS)
    assert len({fault.recorded for fault in FAULTS} - {""}) == 15


def test_a_replay_gives_the_timeline_of_controls_events_and_effects():
    timeline = replay([step("send"), step("model", "text"), step("cancel")])
    assert timeline[-4:] == ["text:delta a", "> cancel", "turn:cancelling a", "turn:cancelled a"]


def test_the_machine_alone_covers_the_branches_of_the_queue_turn_step_and_batch(tmp_path):
    (tmp_path / "run.py").write_text(
        "from midturn.verify.explore import explore\n"
        "assert explore(examples=200, seed=2).finding is None"
    )
    coverage = [sys.executable, "-m", "coverage"]
    files = "*/core/queue.py", "*/loop/turn.py", "*/loop/step.py", "*/loop/batch.py"
    measure = ["run", "--branch", f"--include={','.join(files)}", "run.py"]
    subprocess.run([*coverage, *measure], cwd=tmp_path, check=True)
    for file in files:
        report = ["report", "-m", f"--include={file}", "--fail-under=95"]
        subprocess.run([*coverage, *report], cwd=tmp_path, check=True)
