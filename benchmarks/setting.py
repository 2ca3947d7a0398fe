"""The machine and the versions that a run's figures belong to."""

import json
import os
import platform
import re
import ssl
import subprocess
from pathlib import Path

LIST_PACKAGES = """
import json
from importlib.metadata import distributions
print(json.dumps({found.name.lower(): found.version for found in distributions()}))
"""


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else []
    processor = models[0] if models else platform.machine()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}; "
        f"{platform.python_implementation()} {platform.python_version()}, {ssl.OPENSSL_VERSION}"
    )


def packages(python: str) -> dict[str, str]:
    return json.loads(subprocess.check_output([python, "-c", LIST_PACKAGES]))
