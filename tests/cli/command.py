"""Running the command as a real process."""

import contextlib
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


@contextlib.contextmanager
def spawned(*arguments, **variables):
    """A process that is killed when the block ends."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*MIDTURN, *arguments], env=environment(**variables), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def midturn_serve(*arguments, port=0, **variables):
    """Yield the process and the link that it prints."""
    with spawned("serve", "--port", str(port), *arguments, **variables) as process:
        yield process, process.stdout.readline().split()[-1].decode()


def complaint(process, status):
    """The one line that a failed command wrote."""
    [line] = process.stderr.decode().splitlines()
    assert line.startswith("midturn: ")
    assert process.returncode == status
    return line
