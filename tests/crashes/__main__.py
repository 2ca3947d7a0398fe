"""`python -m tests.crashes --kills 200`: kill a real server again and again, and check it all."""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

import trio
from tqdm import tqdm

from tests.crashes import chaos
from tests.crashes.checker import report, violations


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.crashes", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="every tenth is a double one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--store", help="an empty store (default: a new SQLite file)")
    arguments = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="midturn-crashes-"))
    store = arguments.store or folder / "sessions.db"
    blows = [chaos.kill if n % 10 else chaos.kill_twice for n in range(1, arguments.kills + 1)]
    run = functools.partial(chaos.run, seed=arguments.seed, nodes=arguments.nodes)
    evidence = trio.run(run, folder, store, tqdm(blows, "Kills", disable=None))
    found = violations(evidence)
    sys.stdout.write(report(evidence.tally(), found, f"{len(blows)} kills", folder))
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
