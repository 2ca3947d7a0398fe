"""A second Ctrl-C, which `asyncio.run` raises wherever the thread is."""

import asyncio
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import midturn
from midturn import aio
from midturn.testing import Script

CONFIG = midturn.AgentConfig(Script(lambda _: "Hi."))


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_second_ctrl_c_anywhere_in_a_turn_ends_the_program_in_good_order(loop):
    command = [sys.executable, "-m", "tests.aio.pressing", loop]
    run = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) > 50
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(("where", "needed"), [("task", 2), ("callback", 3)])
def test_code_that_blocks_the_loop_can_still_be_interrupted(where, needed):
    presses, passed = [], []

    def block(_=None):
        while len(presses) < needed:
            presses.append(where)
            signal.raise_signal(signal.SIGINT)
            passed.append(where)

    async def main():
        async with aio.open_agent(CONFIG) as agent:
            if where == "task":
                block()
            agent.on(block)
            await agent.run("Go")

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
    assert (len(presses), len(passed)) == (needed, needed - 1)


def test_each_run_of_a_runner_keeps_its_first_ctrl_c():
    async def main():
        await aio.generate(CONFIG, "Go")
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Event().wait()

    with asyncio.Runner() as runner:
        for _ in range(3):
            runner.run(main())
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_two_interrupts_come_out_as_one_and_not_as_a_group():
    def interrupt(_):
        raise KeyboardInterrupt

    async def main():
        async with aio.open_agent(CONFIG) as agent:
            handle = agent.send("Go")
            agent.on(interrupt)
            try:
                await handle.result()
            finally:
                interrupt(None)

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
