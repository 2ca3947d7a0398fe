from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn.testing import Script, call
from tests.support import abort_of, echo, gated, outline, scripted


class Toolset:
    """Logs its life. `enter` and `leave` are awaited on the way in and out."""

    def __init__(self, *tools, enter=trio.lowlevel.checkpoint, leave=trio.lowlevel.checkpoint):
        self.tools, self.enter, self.leave, self.log = tools, enter, leave, []

    @asynccontextmanager
    async def __call__(self):
        task = trio.lowlevel.current_task()
        async with trio.open_nursery() as self.nursery:
            await self.enter()
            self.log.append("entered")
            yield self.tools
            await self.leave()
        assert trio.lowlevel.current_task() is task
        self.log.append("left")


async def fail():
    raise OSError("broken")


async def test_a_toolset_is_entered_at_the_first_send_before_turn_user_and_held_until_the_end():
    toolset = Toolset(echo)
    async with scripted(call("echo", text="x"), "A", "B", toolsets=[toolset]) as agent:
        agent.on(lambda event: event.type == "turn:user" and toolset.log.append("user"))
        await wait_all_tasks_blocked()
        assert toolset.log == []
        agent.send("a")
        agent.send("b")
    assert toolset.log == ["entered", "user", "user", "left"]
    assert outline(agent.messages)[2] == "tool: x"


async def test_cancelling_a_turn_does_not_reach_the_toolset_it_entered():
    slow = gated()
    toolset = Toolset(slow)
    async with scripted(call("slow"), "B", toolsets=[toolset]) as agent:
        agent.send("a")
        await slow.pause.reached()
        await agent.steer("b", now=True).result()
    assert toolset.log == ["entered", "left"]


async def test_a_failed_set_up_is_raised_commits_nothing_and_the_next_send_tries_again():
    attempts = []

    @asynccontextmanager
    async def flaky():
        attempts.append(None)
        if len(attempts) == 1:
            raise OSError("broken")
        yield []

    good = Toolset(echo)
    async with scripted("B", toolsets=[good, flaky]) as agent:
        with pytest.raises(OSError, match="broken"):
            await agent.run("a")
        await agent.run("b")
    assert (outline(agent.messages), good.log) == (["user: b", "assistant: B"], ["entered", "left"])


async def test_a_set_up_cancelled_at_any_tick_lets_the_next_send_work():
    for ticks in range(8):
        toolset = Toolset(echo)
        async with scripted(
            lambda r: [] if r.turn_id == "b" else midturn.testing.Pause(), toolsets=[toolset]
        ) as agent:
            handle = agent.send("a")
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            handle.cancel()
            await abort_of(handle)
            await agent.run("b", id="b")
        assert [tool.name for tool in agent.script.requests[-1].tools] == ["echo"]
        assert toolset.log[-1] == "left"


async def test_a_toolset_that_dies_harms_nothing_and_is_entered_again(caplog):
    toolset = Toolset(echo)
    async with scripted("A", "B", toolsets=[toolset]) as agent:
        await agent.run("a")
        toolset.nursery.start_soon(fail)
        await wait_all_tasks_blocked()
        await agent.run("b")
    assert toolset.log == ["entered", "entered", "left"]
    assert "A toolset failed" in caplog.text


async def test_a_toolset_whose_tool_name_is_taken_fails_the_send():
    async with scripted(tools=[echo], toolsets=[Toolset(echo)]) as agent:
        with pytest.raises(midturn.ConfigError, match="Two tools are named echo"):
            await agent.run("a")


async def test_after_an_outer_cancel_toolsets_close_cleanly_once_the_turn_has_settled(
    autojump_clock,
):
    toolset = Toolset(gated())
    with trio.move_on_after(1):
        async with scripted(call("slow"), toolsets=[toolset]) as agent:
            agent.on(lambda event: event.type == "turn:cancelled" and toolset.log.append("settled"))
            await agent.run("a")
    assert toolset.log == ["entered", "settled", "left"]


async def test_a_toolset_that_will_not_close_is_cancelled_at_a_deadline(autojump_clock, caplog):
    async with scripted("A", toolsets=[Toolset(leave=trio.sleep_forever)]) as agent:
        await agent.run("a")
    assert trio.current_time() == 5
    assert "did not close" in caplog.text


async def test_a_failure_to_close_is_never_discarded_beside_the_blocks_own_error():
    async def converse():
        config = midturn.AgentConfig(Script("A"), toolsets=[Toolset(leave=fail)])
        async with midturn.open_agent(config) as agent:
            await agent.run("a")
            raise KeyError("mine")

    with pytest.RaisesGroup(KeyError, OSError, flatten_subgroups=True):
        await converse()


async def test_a_toolset_that_finished_entering_despite_a_cancel_is_closed_cleanly():
    async def deaf():
        agent.cancel()

    toolset = Toolset(enter=deaf)
    async with scripted(toolsets=[toolset]) as agent:
        await abort_of(agent.send("a"))
        assert toolset.log == ["entered", "left"]


async def test_a_toolset_that_died_does_not_fail_an_agent_that_closes_during_its_clean_up(
    autojump_clock,
):
    @asynccontextmanager
    async def dying():
        try:
            async with trio.open_nursery() as dying.nursery:
                yield []
        finally:
            with trio.move_on_after(2, shield=True):
                await trio.sleep(1)

    async with scripted("A", toolsets=[dying]) as agent:
        await agent.run("a")
        dying.nursery.start_soon(fail)
        await wait_all_tasks_blocked()
    assert trio.current_time() == 1
