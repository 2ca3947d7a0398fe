"""Programs that use the local model, and a way to wait for their children."""

import os
import select
import subprocess
import sys
from contextlib import contextmanager

import pytest

from midturn.runtime.processes import open_pidfd

PATIENCE = 120

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="waits on a pidfd")

# It prints its server's pid, then takes a turn for each line on stdin.
HOST = """
import signal, sys, trio, midturn
from midturn.local import LocalModel, child

signal.signal(signal.SIGINT, lambda *_: None)
model = LocalModel(*sys.argv[1:])
print(child.child_for(model._path)._process.pid, flush=True)
trio.run(model.start)
print("ready", flush=True)
for line in sys.stdin:
    config = midturn.AgentConfig(model, settings={"max_tokens": 8})
    print(repr(trio.run(midturn.generate, config, line).text), flush=True)
"""


@contextmanager
def python(code, *arguments, stderr=subprocess.PIPE):
    """Run code with warnings as errors, on our import path, in a process group of its own."""
    with subprocess.Popen(
        [sys.executable, "-Werror", "-c", code, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def ending(pid):
    """The process is running on entry. Leaving waits for its end."""
    with os.fdopen(open_pidfd(pid)) as ended:
        assert not select.select([ended], [], [], 0)[0]
        yield
        assert select.select([ended], [], [], PATIENCE)[0]
