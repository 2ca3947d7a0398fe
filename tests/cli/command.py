"""Running the command as a real process."""

import os
import subprocess
import sys

from tests.cli.server import PATIENCE

MIDTURN = [sys.executable, "-m", "midturn"]


def environment(**variables):
    """Ours, without anything that could send a request beyond loopback."""
    ends = ("_API_KEY", "_BASE_URL", "_PROXY")
    kept = {name: value for name, value in os.environ.items() if not name.upper().endswith(ends)}
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return kept | offline | {"HF_ENDPOINT": "http://127.0.0.1:1"} | variables


def run(*arguments, piped=b"", program=MIDTURN, cwd=None, **variables):
    return subprocess.run(
        [*program, *arguments],
        input=piped,
        capture_output=True,
        cwd=cwd,
        env=environment(**variables),
        timeout=PATIENCE,
    )


def complaint(process, status):
    """The one line that a failed command wrote."""
    [line] = process.stderr.decode().splitlines()
    assert line.startswith("midturn: ")
    assert process.returncode == status
    return line
