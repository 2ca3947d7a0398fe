"""`python -m benchmarks.worker URL CONTENDER WORKLOAD...` prints the figures of each trial.

It runs in the contender's environment, so a trial may use only the standard library and anyio.
"""

import contextlib
import importlib
import json
import re
import resource
import sys
import time
from pathlib import Path

from benchmarks.plan import Plan
from benchmarks.workload import Workload


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux ru_maxrss would count the parent's memory too.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def measure(url: str, contender: str, encoded_workload: str) -> dict[str, object]:
    plan, *sizes = json.loads(encoded_workload)
    workload = Workload(Plan(*plan), *sizes)
    trials = importlib.import_module(f"benchmarks.{workload.trial}")
    began = time.process_time()
    module = importlib.import_module(f"benchmarks.contenders.{contender.replace('-', '_')}")
    trial = trials.Trial(module.Contender, url, workload)
    ready = time.process_time() - began
    figures = trial.contender.run(trial.run)
    return figures | {"ready": ready, "total": time.process_time() - began, "peak": peak_bytes()}


if __name__ == "__main__":
    url, contender, *workloads = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):  # Some peers log there.
        found = [measure(url, contender, workload) for workload in workloads]
    print(json.dumps(found))
