"""`midturn copy`: its arguments, and what it prints."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import trio

from midturn.cli.text import warn
from midturn.core.errors import ConfigError
from midturn.stores import as_path, is_postgres, open_store
from midturn.stores.copy import Outcome, copy_sessions

_WARNINGS = {
    "different": "is different in the target, and was left as it is.",
    "in use": "is in use. Stop the servers, give their leases time to run out, and copy again.",
}


def add_to(commands: "argparse._SubParsersAction[Any]") -> None:
    parser = commands.add_parser(
        "copy",
        help="copy sessions to another store, such as from SQLite to PostgreSQL",
        description="Copy every session, with its cursors, receipts and unfinished turns. Stop "
        "the source's servers first. Nothing is overwritten, and it is safe to run again.",
    )
    for name in "source", "target":
        parser.add_argument(
            name, metavar=name.upper(), help="an SQLite file or a postgresql:// URL"
        )
    parser.add_argument("--owner", metavar="NAME", help="copy only this owner's sessions")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    source, target = _resolved(arguments.source), _resolved(arguments.target)
    if isinstance(source, Path) and not source.exists():
        raise ConfigError(f"There is no database at {arguments.source}.")
    if source == target:
        raise ConfigError("The source and the target are the same store.")
    counts = Counter[Outcome]({"copied": 0})

    def report(id: str, outcome: Outcome) -> None:
        counts[outcome] += 1
        if outcome in _WARNINGS:
            warn(f"Session {id} {_WARNINGS[outcome]}")

    async def main() -> None:
        async with open_store(source) as old, open_store(target) as new:
            await copy_sessions(old, new, report, arguments.owner)

    trio.run(main)
    print(f"Sessions: {', '.join([f'{count:,} {what}' for what, count in counts.items()])}.")
    return 1 if counts.keys() & _WARNINGS.keys() else 0


def _resolved(location: str) -> str | Path:
    return location if is_postgres(location) else Path(as_path(location)).expanduser().resolve()
