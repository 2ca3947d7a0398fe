import contextlib
import os
import subprocess
import sys

import pytest
import trio

from midturn.mcp import pipes, stdio
from tests.mcp.servers import PLAIN, agent_with, ask, first, send, use
from tests.support import is_running


async def test_a_server_gets_its_directory_and_no_provider_key_unless_given(monkeypatch, tmp_path):
    for name in "OPENAI_API_KEY", "GEMINI_API_KEY", "COLOUR":
        monkeypatch.setenv(name, "ours")
    async with agent_with(stdio(PLAIN, env={"GEMINI_API_KEY": "given"}, cwd=tmp_path)) as agent:
        about = await ask(agent, "about")
    assert "OPENAI_API_KEY" not in about["env"]
    assert (about["env"]["GEMINI_API_KEY"], about["env"]["COLOUR"]) == ("given", "ours")
    assert about["cwd"] == str(tmp_path.resolve())


async def test_a_server_is_outside_the_process_group_that_ctrl_c_reaches():
    async with agent_with(stdio(PLAIN)) as agent:
        assert os.getsid((await ask(agent, "about"))["pid"]) != os.getsid(0)


@pytest.mark.parametrize("manner", ["willing", "stubborn"])
@pytest.mark.parametrize("ending", ["return", "cancel", ValueError, KeyboardInterrupt])
async def test_a_server_and_its_children_end_with_the_agent(manner, ending, monkeypatch):
    monkeypatch.setattr(pipes, "GRACE_SECONDS", 0.05)
    with contextlib.suppress(ValueError, KeyboardInterrupt), trio.CancelScope() as scope:
        async with agent_with(stdio([*PLAIN, manner])) as agent:
            pids = (await ask(agent, "about"))["pid"], await ask(agent, "spawn")
            running = [*map(is_running, pids)]
            if ending != "return":
                await first(send(agent, "wait", label=""), "tool:progress")
            if ending == "cancel":
                scope.cancel()
            elif ending != "return":
                raise ending
    assert running == [True, True]
    assert not any(map(is_running, pids))


async def test_a_server_may_finish_its_own_way_when_its_input_ends(tmp_path, mock_clock):
    async with agent_with(
        stdio(["sh", "-c", '"$@"; touch saved', "sh", *PLAIN], cwd=tmp_path)
    ) as agent:
        await use(agent, "echo")
    assert (tmp_path / "saved").exists()


async def test_of_two_agents_on_one_toolset_the_first_can_close_first_from_another_task(toolset):
    shared, close_first = toolset(), trio.Event()

    async def hold_first(task_status):
        async with agent_with(shared) as agent:
            task_status.started(await use(agent, "echo"))
            await close_first.wait()
        closed.set()

    closed = trio.Event()
    async with trio.open_nursery() as nursery:
        assert (await nursery.start(hold_first)).status == "ok"
        async with agent_with(shared) as second:
            pid = (await ask(second, "about"))["pid"]
            close_first.set()
            await closed.wait()
            assert (await ask(second, "about"))["pid"] == pid


def test_the_sdk_is_imported_at_the_first_send_and_off_trios_thread():
    code = """if True:
        import sys, threading, trio, midturn

        def spy(event, arguments):
            if event == "import" and arguments[0] == "mcp.types":
                print(threading.current_thread() is threading.main_thread())

        config = midturn.AgentConfig(
            midturn.testing.Script("Hi"), toolsets=[midturn.mcp.stdio(sys.argv[1:])]
        )
        print("mcp" in sys.modules)
        sys.addaudithook(spy)
        trio.run(midturn.generate, config, "Hello")
    """
    printed = subprocess.check_output([sys.executable, "-c", code, *PLAIN], text=True)
    assert printed.split() == ["False", "False"]
