"""`python -m benchmarks.worker URL CONTENDER WORKLOAD` runs one trial and prints its figures.

It runs in the contender's environment, so it needs nothing but the standard library.
"""

import importlib
import json
import re
import resource
import sys
import time
from pathlib import Path

from benchmarks.plan import Plan
from benchmarks.workload import Trial, Workload


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux ru_maxrss would count the parent's memory too.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def main(url: str, contender: str, encoded_workload: str) -> None:
    plan, *sizes = json.loads(encoded_workload)
    began = time.process_time()
    module = importlib.import_module(f"benchmarks.contenders.{contender}")
    trial = Trial(module.Contender, url, Workload(Plan(*plan), *sizes))
    ready = time.process_time() - began
    figures = trial.contender.run(trial.run)
    figures |= {"ready": ready, "total": time.process_time() - began, "peak": peak_bytes()}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
