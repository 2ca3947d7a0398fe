"""`midturn verify`: its options, and its report as text or JSON."""

import argparse
import contextlib
import json
import sys
import textwrap
from typing import TYPE_CHECKING, Any

import attrs

from midturn.cli.loader import load
from midturn.cli.text import printable
from midturn.core.errors import ConfigError

if TYPE_CHECKING:
    from midturn.verify.audit import Audit


def add_to(commands: "argparse._SubParsersAction[Any]") -> None:
    parser = commands.add_parser(
        "verify",
        help="check the ordering invariants on the engine, or on your agent",
        description="Drive a real agent through drawn orders of interruptions, checking every "
        "invariant. Exits 0 if all hold, 1 on a violation and 2 on misuse.",
    )
    add = parser.add_argument
    add(
        "setup", nargs="?", metavar="MODULE:SETUP", help="check the agent that this function yields"
    )
    add("--examples", metavar="N", type=int, default=300, help="runs to draw (default: 300)")
    add("--seed", metavar="S", type=int, default=0, help="the same seed gives the same run")
    add("--exhaustive", action="store_true", help="also try every short schedule (minutes)")
    add("--depth", metavar="N", type=int, default=4, help="calls in such a schedule (default: 4)")
    add("--prompt", metavar="P", action="append", help="what to send your agent; may be repeated")
    add("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if min(arguments.examples, arguments.depth) < 1:
        raise ConfigError("--examples and --depth must be 1 or more.")
    if arguments.exhaustive if arguments.setup else arguments.prompt:
        raise ConfigError("--prompt goes with MODULE:SETUP, and --exhaustive without it.")
    try:
        from midturn.verify import audit
    except ImportError as error:
        raise ConfigError(str(error)) from None

    options = {"examples": arguments.examples, "seed": arguments.seed}
    if arguments.setup:
        # The user's code may print, and that must not end up inside the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            setup = load(arguments.setup)
            report = audit.of_agent(setup, arguments.prompt or ["Hello."], **options)
    else:
        report = audit.of_engine(depth=arguments.depth * arguments.exhaustive, **options)
    print(
        json.dumps(attrs.asdict(report), indent=2) if arguments.json else printable(render(report))
    )
    return 1 if report.violations else 0


def render(report: "Audit") -> str:
    lines = [
        f"{report.examples:,} examples and {report.steps:,} steps in {report.seconds:.1f} s, "
        f"seed {report.seed}",
        "",
        f"{'Invariant':<18}{'Exercised':>10}",
        *(f"{name:<18}{count:>10,}" for name, count in report.invariants.items()),
    ]
    for race in report.races:
        story = " · ".join(line.replace(" ", "\N{NO-BREAK SPACE}") for line in race.timeline)
        wrapped = textwrap.fill(story, 96, initial_indent="  ", subsequent_indent="  ")
        lines += ["", race.name, wrapped.replace("\N{NO-BREAK SPACE}", " ")]
    if report.back_to_back:
        lines += ["", f"No queued send opened after: {'; '.join(report.back_to_back)}"]
    if report.schedules:
        lines += ["", f"Exhaustive search: {report.schedules:,} schedules"]
    for sweep in report.sweeps:
        lines += ["", sweep]
    for found in report.violations:
        lines += ["", f"VIOLATION of {found.invariant}: {found.detail}", "", found.test]
    return "\n".join(lines if report.violations else [*lines, "", "No violation."])
