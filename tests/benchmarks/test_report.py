"""Verdicts, the sharing out of rounds, and what is saved."""

import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart
from benchmarks.compare import Comparison, Contest, Row
from benchmarks.own.figures import Figure, Growth
from benchmarks.report import Findings, Report
from benchmarks.workload import Workload

SAMPLES = {"midturn": [1, 2, 9], "agno": [40], "strands": [7, 8, 30], "sdk-loop": [1.5]}


@pytest.fixture
def report():
    own = Findings([Figure("Cancel", "ms", 1.5, 1)], [Growth("Clear", "µs/send", (10, 100), 1, 10)])
    return Report(
        quick=False,
        machine="A machine",
        comparisons=[
            Comparison("Met", "ms", 4, SAMPLES),
            Comparison("Short <of> it", "ms", 5, SAMPLES),
            Comparison("Over its limit", "ms", 4, SAMPLES, limit=2),
        ],
        interruptions={"midturn": {"Kept": "yes"}, "agno": {"Kept": "no"}},
        parts={"own": own},
    )


def test_the_report_judges_by_the_best_framework_and_says_what_was_missed(report):
    markdown = report.as_markdown()
    assert "| Met, ms | 2.00 (1.00 to 9.00) | strands: 8.00 (7.00 to 30.0) |" in markdown
    assert "| 4.00 | 4 | met | 0.750, **not ahead** |" in markdown
    assert "| 4.00 | 5 | **missed** |" in markdown
    assert "| 4.00 | 4, and under 2 ms | **missed** |" in markdown
    assert "| Met, ms | 2.00 (3) | 40.0 (1) | 8.00 (3) | 1.50 (1) |" in markdown
    assert "| Kept | yes | no |" in markdown
    assert "| 1.50 | under 1 | **missed** |" in markdown
    assert "| 10.0 | under 2 | **missed** |" in markdown
    verdicts = [row["met"] for row in json.loads(report.as_json())["comparisons"]]
    assert verdicts == [True, False, False]


def test_a_saved_report_loads_as_it_was(report):
    assert Report.from_json(report.as_json()) == report


def test_a_merge_replaces_whole_rows_in_place_and_keeps_the_others(report):
    alone, figure = Comparison("Met", "ms", 4, {"midturn": [1]}), Figure("Cancel", "ms", 0.5, 1)
    later = Report(False, "A machine", comparisons=[alone], parts={"own": Findings([figure])})
    merged = report.updated(later)
    assert merged.comparisons == [alone, *report.comparisons[1:]]
    assert merged.comparisons[0].met is None
    assert merged.parts == {"own": Findings([figure], report.parts["own"].growths)}
    assert merged.interruptions == report.interruptions


def test_the_chart_has_each_figure_and_keeps_names_as_text(report):
    svg = ElementTree.fromstring(chart.as_svg(report.comparisons[1:2]))
    assert [text.text for text in svg.findall("{*}g/{*}text")] == [
        *("Short <of> it", "4.0 times less than strands"),
        *("sdk-loop", "1.50 ms", "midturn", "2.00 ms", "strands", "8.00 ms", "agno", "40.0 ms"),
    ]


def test_later_rounds_go_to_those_who_could_change_the_verdict():
    seconds = {"midturn": 1, "agno": 5, "strands": 6, "langgraph": 9, "sdk-loop": 1.2}
    seconds["pydantic-ai"] = 20

    class FixedLab:
        def run(self, python, module, name, workload):
            return [{"turn": seconds[name]}]

    table = [Row("Turn", Workload(turns=2), "turn", "s", 5)]
    (row,) = Contest(FixedLab(), dict.fromkeys(seconds, "python"), table).in_rounds(3)
    rounds = {name: len(samples) for name, samples in row.samples.items()}
    assert (rounds.pop("pydantic-ai"), rounds.pop("langgraph")) == (1, 2)
    assert rounds == {"midturn": 3, "agno": 3, "strands": 3, "sdk-loop": 3}


def test_one_slow_sample_does_not_put_the_best_framework_out():
    seconds = {"midturn": [1] * 6, "agno": [5] * 6, "strands": [4, 9, 4, 4, 4, 4]}

    class FixedLab:
        def run(self, python, module, name, workload):
            return [{"turn": seconds[name].pop(0)}]

    table = [Row("Turn", Workload(turns=2), "turn", "s", 5)]
    (row,) = Contest(FixedLab(), dict.fromkeys(seconds, "python"), table).in_rounds(5)
    assert (row.best, row.ratio) == ("strands", 4)
