"""The harness accepts right work and refuses wrong work. No time is asserted."""

import json
import sys
from contextlib import asynccontextmanager

import pytest

from benchmarks import compare
from benchmarks.contenders.midturn import Contender
from benchmarks.lab import open_lab
from benchmarks.own.figures import Figure, Growth
from benchmarks.plan import Plan, WrongResultError
from benchmarks.report import Report
from benchmarks.workload import Trial, Workload, result_of


@pytest.fixture(scope="module")
def lab():
    with open_lab() as lab:
        yield lab


@pytest.fixture
def url(lab, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.authority))
    return lab.url


class Forgetful(Contender):
    def conversation(self, history):
        return super().conversation(history[2:])


class Garbling(Contender):
    def conversation(self, history):
        return super().conversation([text.upper() for text in history])


class Lossy(Contender):
    @asynccontextmanager
    async def conversation(self, history):
        async with super().conversation(history) as say:
            yield lambda prompt, on_text: say(prompt, lambda t: on_text(t.replace("fox", "")))


class Buffering(Contender):
    @asynccontextmanager
    async def conversation(self, history):
        async def say_at_the_end(prompt, on_text):
            pieces = []
            await say(prompt, pieces.append)
            on_text("".join(pieces))

        async with super().conversation(history) as say:
            yield say_at_the_end


class Idle(Contender):
    def __init__(self, url, tools, *, lean):
        async def work(index: int) -> str:
            """Give the right result without calling the real tool."""
            return result_of(index)

        super().__init__(url, [work], lean=lean)


@pytest.mark.parametrize("together", [False, True])
async def test_midturn_passes_the_checks(url, together):
    workload = Workload(Plan(steps=2, calls=3), 3, turns=2, history=4, together=together)
    figures = await Trial(Contender, url, workload).run()
    assert set(figures) == ({"whole"} if together else {"whole", "turn", "delta"})


@pytest.mark.parametrize(
    ("cheat", "workload", "complaint"),
    [
        (Forgetful, Workload(history=4), r"text: got '\[3 messages.*wanted '\[5 messages"),
        (Garbling, Workload(history=4), "text"),
        (Lossy, Workload(), "text"),
        (Buffering, Workload(Plan(pause_ms=1)), "streaming"),
        (Idle, Workload(Plan(steps=1, calls=2)), "tool calls"),
    ],
)
async def test_wrong_work_is_caught(url, cheat, workload, complaint):
    with pytest.raises(WrongResultError, match=f"Wrong {complaint}"):
        await Trial(cheat, url, workload).run()


def test_a_worker_gives_every_figure_that_a_row_asks_for(lab):
    figures = lab.run(sys.executable, "benchmarks.worker", "midturn", json.dumps(Workload(turns=2)))
    assert {row.figure for row in compare.rows(quick=False)} <= set(figures)


def test_a_worker_that_fails_fails_the_run(lab):
    with pytest.raises(WrongResultError, match="No module named"):
        lab.run(sys.executable, "benchmarks.worker", "nobody", json.dumps(Workload()))


def test_own_figures_pass_their_checks(lab):
    found = lab.run(sys.executable, "benchmarks.own", "100")
    assert found["figures"]
    assert found["growths"]


def test_the_report_judges_by_the_best_peer_and_says_what_was_missed():
    samples = {"midturn": [1, 2, 9], "slow": [40, 40, 40], "fast": [7, 8, 30]}
    report = Report(
        quick=False,
        machine="A machine",
        packages={},
        comparisons=[compare.Comparison("Turn", "ms", target, samples) for target in (4, 5)],
        figures=[Figure("Cancel", "ms", 1.5, limit=1)],
        growths=[Growth("Clear", "µs/send", (10, 100), small=1, large=10)],
    )
    markdown = report.as_markdown()
    assert "| Turn, ms | 2.00 (1.00 to 9.00) |" in markdown
    assert "| 4.00 | 4 | met |" in markdown
    assert "| 4.00 | 5 | **missed** |" in markdown
    assert "| 1.50 | under 1 | **missed** |" in markdown
    assert "| 10.0 | under 2 | **missed** |" in markdown
    assert [row["met"] for row in json.loads(report.as_json())["comparisons"]] == [True, False]
