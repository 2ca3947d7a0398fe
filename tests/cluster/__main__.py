"""`python -m tests.cluster --minutes 10`: three nodes, every kind of blow, and the checker."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import trio

from tests.cluster.chaos import open_cluster
from tests.crashes.checker import report, violations
from tests.stores.servers import running_postgres


async def run(folder, postgres, seed, seconds):
    async with open_cluster(folder, postgres, postgres.url) as cluster:
        return await cluster.run(cluster.mixed(seed, seconds), seed=seed), cluster.struck


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.cluster", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="midturn-cluster-"))
    with running_postgres() as postgres:
        evidence, struck = trio.run(run, folder, postgres, arguments.seed, 60 * arguments.minutes)
        errors = [line for line in postgres.log.read_text().splitlines() if " ERROR: " in line]
    found = violations(evidence) + [("no-error", line) for line in errors]
    tally = evidence.tally() + Counter(f"blows: {name}" for name in struck)
    sys.stdout.write(report(tally, found, f"{len(struck)} blows", folder))
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
