"""Run the benchmarks, print the tables, and save them with every sample."""

import argparse
import sys
from pathlib import Path

from benchmarks import compare, peers, setting
from benchmarks.lab import ROOT, Lab, open_lab
from benchmarks.own.figures import Figure, Growth
from benchmarks.plan import WrongResultError
from benchmarks.report import Report


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, at smaller sizes")
    parser.add_argument("--only", choices=["peers", "own"], help="run only one half")
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / ".nox" / "results",
        help="the folder for results.json and results.md (default: .nox/results)",
    )
    return parser.parse_args()


def own_figures(lab: Lab, *, quick: bool) -> tuple[list[Figure], list[Growth]]:
    print("Measuring midturn alone", file=sys.stderr)
    found = lab.run(sys.executable, "benchmarks.own", "10" if quick else "1")
    return [Figure(**one) for one in found["figures"]], [Growth(**one) for one in found["growths"]]


def measure(*, quick: bool, only: str | None) -> Report:
    pythons = {"midturn": sys.executable}
    comparisons, figures, growths = [], [], []
    with open_lab() as lab:
        if only != "own":
            pythons |= {peer: peers.install(peer) for peer in peers.PEERS}
            rounds = 1 if quick else 5
            comparisons = compare.compare(lab, pythons, compare.rows(quick=quick), rounds)
        if only != "peers":
            figures, growths = own_figures(lab, quick=quick)
    packages = {name: setting.packages(python) for name, python in pythons.items()}
    return Report(quick, setting.machine(), packages, comparisons, figures, growths)


def main() -> None:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True, exist_ok=True)
    try:
        report = measure(quick=arguments.quick, only=arguments.only)
    except WrongResultError as error:
        sys.exit(str(error))
    (arguments.out / "results.json").write_text(report.as_json(), "utf-8")
    (arguments.out / "results.md").write_text(report.as_markdown(), "utf-8")
    print(report.as_markdown())
    print(f"Saved in {arguments.out}", file=sys.stderr)


if __name__ == "__main__":
    main()
