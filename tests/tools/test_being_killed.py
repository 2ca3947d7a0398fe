"""What `kill -9` of the program does to the processes that it began."""

import os
import select
import subprocess
import sys

import pytest

from midturn.runtime.processes import open_pidfd

PROGRAM = """
import sys, trio, midturn
from midturn.testing import Script, call

SHELL = ["sh", "-c", "sleep 600 & read _; echo $$ $! > pids; wait"]

async def work(context: midturn.ToolContext) -> None:
    await context.run_process(SHELL, stdin=b"begin")

means = {"tools": [work]} if sys.argv[1] == "tool" else {"toolsets": [midturn.mcp.stdio(SHELL)]}
trio.run(midturn.generate, midturn.AgentConfig(Script(call("work")), **means), "Go")
"""


@pytest.mark.parametrize("kind", ["tool", "mcp"])
def test_a_process_and_its_child_end_with_a_program_that_is_killed(kind, tmp_path):
    os.mkfifo(tmp_path / "pids")
    with subprocess.Popen([sys.executable, "-c", PROGRAM, kind], cwd=tmp_path) as program:
        ends = [open_pidfd(int(pid)) for pid in (tmp_path / "pids").read_text().split()]
        ended_early = select.select(ends, [], [], 0)[0]
        program.kill()
    ended = [bool(select.select([end], [], [], 10)[0]) for end in ends]
    for end in ends:
        os.close(end)
    assert (ended_early, ended) == ([], [True, True])
