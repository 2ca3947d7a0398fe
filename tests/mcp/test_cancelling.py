import gc
import os
import random
import signal

import pytest
import trio

import midturn
from tests.mcp.servers import (
    PLAIN,
    agent_with,
    ask,
    children,
    first,
    listening,
    result_of,
    send,
    use,
)
from tests.support import abort_of

every_server = pytest.mark.parametrize(
    "toolset", ["stdio", "http", "stdio-sdk", "http-sdk"], indirect=True
)


def descriptors():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


@every_server
async def test_a_cancel_in_a_blocking_call_reaches_the_server_once_and_the_next_call_works(toolset):
    async with agent_with(toolset()) as agent:
        turn = send(agent, "wait", label="turn")
        await first(turn, "tool:progress")
        turn.cancel()
        [result] = (await abort_of(turn)).messages[1].results
        assert result.status == "interrupted"
        assert "waiting" in result.text
        assert await ask(agent, "cancellations", at_least=1) == ["turn"]

        turn = send(agent, "wait", label="call")
        assert agent.cancel_call((await first(turn, "tool:progress")).call_id)
        assert (await result_of(turn)).status == "interrupted"
        assert await ask(agent, "cancellations", at_least=2) == ["turn", "call"]


async def test_a_time_out_reaches_the_server_as_one_cancellation(toolset, mock_clock):
    async with agent_with(toolset(timeout=60)) as agent:
        turn = send(agent, "wait", label="slow")
        await first(turn, "tool:progress")
        mock_clock.jump(60)
        result = await result_of(turn)
        assert result.status == "error"
        assert "timed out after 60 s" in result.text
        assert await ask(agent, "cancellations", at_least=1) == ["slow"]


async def test_no_cancel_waits_for_a_server_that_has_frozen(toolset, mock_clock):
    async with agent_with(toolset()) as agent:
        pid = (await ask(agent, "about"))["pid"]
        os.kill(pid, signal.SIGSTOP)
        # The clock stands still, so a wait that only a deadline ends would last for ever.
        for _ in range(3):
            turn = send(agent, "echo", more_than_a_pipe_holds="x" * 2**18)
            await first(turn, "tool:started")
            await trio.testing.wait_all_tasks_blocked()
            turn.cancel()
            await abort_of(turn)
        os.kill(pid, signal.SIGCONT)
        assert (await use(agent, "echo")).status == "ok"


async def test_a_cancel_during_set_up_commits_nothing_and_leaves_no_process(tmp_path):
    os.mkfifo(fifo := tmp_path / "started")
    before = children()
    mute = midturn.mcp.stdio(["sh", "-c", 'echo > "$0"; exec sleep 600', fifo])
    async with agent_with(mute) as agent:
        turn = send(agent, "echo")
        await trio.Path(fifo).read_text()
        assert children() > before
        turn.cancel()
        assert (await abort_of(turn)).turn is None
        assert children() == before
        assert agent.messages == ()


async def remains():
    gc.collect()
    await trio.testing.wait_all_tasks_blocked()
    return children(), trio.lowlevel.current_statistics().tasks_living, descriptors()


async def test_a_cancelled_request_is_closed_even_if_the_server_keeps_it_open(mock_clock):
    with listening(PLAIN) as server:
        async with agent_with(midturn.mcp.http(server.url)) as agent:
            turn = send(agent, "wait", label="for ever")
            await first(turn, "tool:progress")
            before = descriptors()
            turn.cancel()
            assert await ask(agent, "cancellations", at_least=1) == ["for ever"]
            await trio.testing.wait_all_tasks_blocked()
            assert descriptors() < before


async def test_a_cancel_in_the_tls_handshake_closes_the_socket():
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"https://127.0.0.1:{listener.socket.getsockname()[1]}/mcp"
    async with listener, agent_with(midturn.mcp.http(url)) as agent:
        turn = send(agent, "echo")
        async with await listener.accept() as stream:
            assert await stream.receive_some()
            turn.cancel()
            assert await stream.receive_some() == b""


async def cancel_at_random(agent, rng, within):
    turn = send(agent, "wait", label="")
    with trio.move_on_after(within * rng.random() ** 2):
        await turn.result()
    for _ in range(rng.randrange(30)):
        await trio.lowlevel.checkpoint()
    turn.cancel()
    await abort_of(turn)


async def test_150_cancels_at_random_moments_leave_no_process_task_or_descriptor(toolset, caplog):
    async with agent_with(toolset()) as agent:
        await use(agent, "echo")  # Load the SDK.
    before, seen = await remains(), set()
    for rng in map(random.Random, range(10)):
        async with agent_with(toolset()) as agent:
            for count, seconds in (3, 0.15), (12, 0.005):  # In the set-up, and then in calls.
                for _ in range(count):
                    await cancel_at_random(agent, rng, within=seconds)
                assert (await use(agent, "echo")).status == "ok"
        seen |= {getattr(event, "status", event.type) for event in agent.events}
    assert await remains() == before
    assert seen >= {"turn:dropped", "interrupted"}
    assert not caplog.records
