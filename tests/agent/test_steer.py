"""clear(), the three-call playbook, and the race between stop and clear."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn.testing import Pause, call
from tests.support import abort_of, echo, gated, outline, scripted


def playbook(agent, text):
    agent.stop()
    agent.clear()
    return agent.send(text)


def clear_first(agent, text):
    agent.clear()
    agent.stop()
    return agent.send(text)


every_steer = pytest.mark.parametrize("steer", [playbook, clear_first, midturn.Agent.steer])


def prompts(agent):
    return [message.text for message in agent.messages if message.role == "user"]


async def test_clear_returns_how_many_sends_it_dropped():
    async with scripted("A") as agent:
        assert agent.clear() == 0
        for prompt in "abc":
            agent.send(prompt)
        assert (agent.clear(), agent.clear()) == (2, 0)


async def test_each_cleared_handle_raises_an_agent_abort_error_having_committed_nothing():
    async with scripted("A") as agent:
        _, *queued = [agent.send(prompt) for prompt in "abc"]
        agent.clear()
        assert all(handle.done for handle in queued)
        for handle in queued:
            error = await abort_of(handle)
            assert isinstance(error, midturn.AgentAbortError)
            assert (error.reason, error.turn, error.messages) == (None, None, ())
    assert prompts(agent) == ["a"]


async def test_clear_leaves_the_active_turn_alone_even_before_it_has_run():
    async with scripted(call("echo", text="x"), "A", tools=[echo]) as agent:
        handle = agent.send("a")
        assert (agent.active, agent.clear()) == (handle, 0)
        assert (await handle.result()).text == "A"


@every_steer
async def test_a_steer_winds_up_the_turn_drops_the_queue_and_is_the_very_next_turn(steer):
    slow = gated()
    async with scripted(call("slow"), "Blue.", tools=[slow]) as agent:
        running, queued = agent.send("a"), agent.send("b")
        await slow.pause.reached()
        steered = steer(agent, "c")
        assert (agent.active, agent.queued, queued.done) == (running, (steered,), True)
        slow.pause.release()
        assert (await running.result()).stopped == "stop"
        assert (await steered.result()).text == "Blue."


@every_steer
async def test_the_steered_turn_sees_the_tools_that_already_finished(steer):
    slow = gated()
    async with scripted(call("slow"), "ok", tools=[slow]) as agent:
        agent.send("a")
        await slow.pause.reached()
        steer(agent, "b")
        slow.pause.release()
    seen = outline(agent.script.requests[-1].messages)
    assert seen == ["user: a", "assistant: slow()", "tool: done", "user: b"]


@every_steer
async def test_the_same_steer_is_safe_on_an_idle_agent(steer):
    async with scripted(call("echo", text="x"), "A", tools=[echo]) as agent:
        result = await steer(agent, "a").result()
    assert (result.text, result.stopped) == ("A", None)


async def test_steer_now_cancels_instead_of_stopping():
    pause = Pause()
    async with scripted(["Half", pause], "B") as agent:
        running = agent.send("a")
        await pause.reached()
        agent.steer("b", now=True)
        assert (await abort_of(running)).partial.text == "Half"
    assert outline(agent.messages) == [
        "user: a",
        "assistant: Half <cut>",
        "user: b",
        "assistant: B",
    ]


async def test_steer_without_clear_joins_the_back_of_the_queue():
    async with scripted(lambda _: "ok") as agent:
        agent.send("a")
        agent.send("b")
        agent.steer("c", clear=False)
    assert prompts(agent) == ["a", "b", "c"]


@pytest.mark.parametrize("bad", [{"prompt": " "}, {"prompt": "c", "settings": {"heat": 1}}])
async def test_a_steer_with_bad_input_stops_and_drops_nothing(bad):
    async with scripted(call("echo", text="x"), "A", "B", tools=[echo]) as agent:
        running, queued = agent.send("a"), agent.send("b")
        with pytest.raises(midturn.ConfigError):
            agent.steer(**bad)
        assert [(await handle.result()).text for handle in (running, queued)] == ["A", "B"]


async def test_no_callback_can_come_between_the_parts_of_a_steer():
    seen = []
    async with scripted(lambda _: "ok") as agent:
        agent.send("a")
        agent.send("b")
        agent.on(lambda event: event.type == "turn:stopping" and seen.append(agent.queued))
        steered = agent.steer("c")
    assert seen == [(steered,)]


async def test_with_a_gap_after_clear_the_turn_can_finish_and_the_stop_hits_a_later_send():
    first, second = Pause(), gated()
    async with scripted([first, "A"], call("slow"), tools=[second]) as agent:
        agent.send("a")
        agent.clear()
        missed = agent.send("b")
        first.release()
        await second.pause.reached()
        agent.stop()
        second.pause.release()
        assert (await missed.result()).stopped == "stop"


async def test_with_a_gap_after_clear_the_turn_can_make_another_request():
    slow, second = gated(), Pause()
    async with scripted(call("slow"), [second, "A"], tools=[slow]) as agent:
        agent.send("a")
        await slow.pause.reached()
        agent.clear()
        slow.pause.release()
        await wait_all_tasks_blocked()
        agent.stop()
        second.release()
    assert len(agent.script.requests) == 2


async def test_with_a_gap_after_stop_the_turn_can_finish_and_pull_in_a_queued_send():
    async with scripted("A", "B") as agent:
        running = agent.send("a")
        agent.send("b")
        agent.stop()
        await running.result()
        assert agent.clear() == 0
    assert prompts(agent) == ["a", "b"]


async def test_a_steer_while_two_calls_are_streaming_follows_both_results():
    pause = Pause()
    reply = [call("echo", text="1"), pause, call("echo", text="2")]
    async with scripted(reply, "ok", tools=[echo]) as agent:
        agent.send("a")
        await pause.reached()
        agent.steer("b")
        pause.release()
    assert outline(agent.messages)[1:4] == ["assistant: echo() echo()", "tool: 1 2", "user: b"]


@pytest.mark.parametrize("moment", ["step:completed", "turn:completed", "session:waiting"])
async def test_a_steer_at_the_moment_the_turn_completes_runs_once_as_the_next_turn(moment):
    def steer_once(event):
        if event.type == moment:
            unsubscribe()
            agent.steer("b")

    async with scripted("A", "B") as agent:
        unsubscribe = agent.on(steer_once)
        agent.send("a")
        await wait_all_tasks_blocked()
    assert outline(agent.messages) == ["user: a", "assistant: A", "user: b", "assistant: B"]


async def test_a_steer_cancelled_at_any_tick_is_either_in_history_or_dropped_with_its_prompt():
    fates = set()
    for ticks in range(12):
        slow = gated()
        async with scripted(call("slow"), [Pause()], tools=[slow]) as agent:
            agent.send("a")
            await slow.pause.reached()
            steered = agent.steer("b")
            slow.pause.release()
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            assert steered.cancel()
            dropped = (await abort_of(steered)).turn is None
        assert (steered.prompt, prompts(agent)) == ("b", ["a"] if dropped else ["a", "b"])
        fates.add(dropped)
    assert fates == {True, False}


async def test_a_second_send_waits_until_every_call_of_the_batch_has_a_result():
    slow = gated()
    async with scripted(
        [call("echo", text="x"), call("slow")], "A", "B", tools=[echo, slow]
    ) as agent:
        agent.send("a")
        await slow.pause.reached()
        agent.send("b")
        await wait_all_tasks_blocked()
        assert (len(agent.script.requests), outline(agent.messages)) == (1, ["user: a"])
        slow.pause.release()
    assert prompts(agent) == ["a", "b"]
