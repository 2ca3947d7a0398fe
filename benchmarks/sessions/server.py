"""A real `midturn serve`, held to one core."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.lab import INHERITED
from benchmarks.scratch import ROOT


class Server(NamedTuple):
    """`link` has the token, and `start_seconds` runs from the spawn until it was printed."""

    link: str
    pid: int
    start_seconds: float

    def megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6


@contextmanager
def serving(store: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "midturn", "serve", "benchmarks.sessions.agent:config"]
    core, began = min(os.sched_getaffinity(0)), time.perf_counter()
    with subprocess.Popen(
        [*command, "--store", store, "--port", "0"],
        cwd=ROOT,
        env={name: os.environ[name] for name in INHERITED if name in os.environ},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, {core}),
    ) as process:
        try:
            (link,) = re.findall(r"http://\S+", process.stdout.readline())
            yield Server(link, process.pid, time.perf_counter() - began)
        finally:
            process.terminate()
