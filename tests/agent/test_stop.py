"""stop(): let the work finish."""

from typing import TypedDict

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn.testing import Pause, call
from tests.support import echo, gated, outline, scripted, types


async def test_stop_returns_false_when_nothing_is_running():
    async with scripted("hi") as agent:
        assert agent.stop() is False
        await agent.run("a")
        assert agent.stop() is False


async def test_the_batch_in_flight_runs_to_completion_and_commits_parallel_calls_included():
    first, second = gated("first", "1"), gated("second", "2")
    async with scripted([call("first"), call("second")], tools=[first, second]) as agent:
        handle = agent.send("a")
        await first.pause.reached()
        await second.pause.reached()
        assert agent.stop() is True
        second.pause.release()
        await wait_all_tasks_blocked()
        assert not handle.done
        first.pause.release()
        result = await handle.result()
    assert outline(agent.messages) == ["user: a", "assistant: first() second()", "tool: 1 2"]
    assert (result.ok, result.stopped) == (True, "stop")


async def test_a_stopped_turn_settles_without_another_request():
    async with scripted(call("echo", text="x"), "never", tools=[echo]) as agent:
        agent.on(lambda event: event.type == "tool:started" and agent.stop())
        await agent.run("a")
    assert len(agent.script.requests) == 1


@pytest.mark.parametrize("text", ["", "Looking."])
async def test_a_stopped_plain_send_gives_the_text_of_its_last_step(text):
    async with scripted([text, call("echo", text="x")], tools=[echo]) as agent:
        handle = agent.send("a")
        agent.stop()
        assert (await handle.result()).text == text


async def test_a_stopped_instruct_gives_a_parse_error_and_is_not_asked_again():
    class Answer(TypedDict):
        n: int

    async with scripted(call("echo", text="x"), tools=[echo]) as agent:
        handle = agent.send(midturn.Instruct("a", output=Answer, retries=3))
        agent.stop()
        result = await handle.result()
    assert not result.ok
    assert isinstance(result.error, midturn.ParseError)
    assert (result.stopped, result.turn.status) == ("stop", "completed")


async def test_stop_does_not_interrupt_a_request_and_its_calls_still_run():
    pause = Pause()
    async with scripted(["One", pause, " two", call("echo", text="x")], tools=[echo]) as agent:
        agent.send("a")
        await pause.reached()
        agent.stop()
        pause.release()
    assert outline(agent.messages) == ["user: a", "assistant: One two echo()", "tool: x"]


async def test_stop_does_not_interrupt_a_running_tool():
    aborted = []

    async def watchful(context: midturn.ToolContext) -> str:
        agent.stop()
        await wait_all_tasks_blocked()
        aborted.append(context.signal.aborted)
        return "whole"

    async with scripted(call("watchful"), tools=[watchful]) as agent:
        await agent.run("a")
    assert aborted == [False]
    assert outline(agent.messages)[-1] == "tool: whole"


async def test_stop_leaves_the_queue_untouched_and_is_not_remembered():
    async with scripted(call("echo", text="1"), call("echo", text="2"), "B", tools=[echo]) as agent:
        agent.send("a")
        queued = agent.send("b")
        agent.stop()
        assert agent.queued == (queued,)
        result = await queued.result()
    assert (result.text, result.stopped) == ("B", None)


async def test_a_turn_stopped_before_its_first_request_still_makes_it():
    async with scripted("whole") as agent:
        handle = agent.send("a")
        assert agent.stop() is True
        result = await handle.result()
    assert (result.text, result.stopped) == ("whole", None)


async def test_a_stop_between_announcing_a_step_and_its_request_prevents_the_request():
    async with scripted(call("echo", text="x"), "never", tools=[echo]) as agent:
        agent.on(lambda e: e.type == "step:started" and agent.script.requests and agent.stop())
        assert (await agent.run("a")).stopped == "stop"
    assert len(agent.script.requests) == 1


async def test_a_handle_stops_only_its_own_active_turn():
    pause = Pause()
    async with scripted([pause, "A"], "B") as agent:
        active, queued = agent.send("a"), agent.send("b")
        assert (queued.stop(), active.stop(), active.stop()) == (False, True, True)
        pause.release()
        await active.result()
        assert active.stop() is False
    assert types(agent.events).count("turn:stopping") == 1


class Flaky:
    def __init__(self):
        self.attempts = 0
        self.failing = Pause()

    async def respond(self, request, reply):
        self.attempts += 1
        reply.report(midturn.Usage(3))
        await self.failing.wait()
        await reply.retry(midturn.ModelError("busy"), 30)
        self.attempts += 1
        reply.report(midturn.Usage(4))
        reply.text("at last")


@pytest.mark.parametrize("during_the_wait", [True, False])
async def test_stop_ends_or_forestalls_a_retry_wait(during_the_wait, mock_clock):
    model = Flaky()
    async with midturn.open_agent(midturn.AgentConfig(model)) as agent:
        handle = agent.send("a")
        await model.failing.reached()
        model.failing.release()
        if during_the_wait:
            await wait_all_tasks_blocked()
        agent.stop()
        result = await handle.result()
        announced = "step:retrying" in types([event async for event in handle.events()])
    assert (result.ok, result.stopped, result.usage) == (True, "stop", midturn.Usage(3))
    assert (model.attempts, announced, trio.current_time()) == (1, during_the_wait, 0)


async def test_usage_adds_across_attempts(autojump_clock):
    model = Flaky()
    model.failing.release()
    result = await midturn.generate(midturn.AgentConfig(model), "a")
    assert (result.text, result.usage, trio.current_time()) == ("at last", midturn.Usage(7), 30)


async def test_max_steps_is_a_stop_and_not_an_error_so_everything_is_kept():
    async with scripted(lambda _: call("echo", text="x"), tools=[echo], max_steps=2) as agent:
        result = await agent.run("a")
    assert (result.ok, result.stopped) == (True, "max_steps")
    assert outline(result.messages) == ["assistant: echo()", "tool: x"] * 2
