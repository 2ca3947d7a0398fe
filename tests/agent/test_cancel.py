"""cancel(): stop now, and what survives."""

from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn import Reasoning, Usage
from midturn.testing import Pause, call
from tests.support import abort_of, echo, gated, outline, scripted, types


async def test_cancel_ends_the_turn_at_once_and_its_result_raises_an_abort():
    pause = Pause()
    async with scripted([pause, "never"]) as agent:
        handle = agent.send("a")
        await pause.reached()
        assert handle.cancel() is True
        assert (agent.active, handle.done) == (handle, False)
        with pytest.raises(midturn.AgentAbortError):
            await handle.result()
        assert (agent.active, handle.cancel()) == (None, False)


async def test_cancel_is_local_to_its_handle_so_other_sends_carry_on():
    pause = Pause()
    async with scripted([pause], "C") as agent:
        active, queued, last = (agent.send(prompt) for prompt in "abc")
        await pause.reached()
        queued.cancel()
        assert (queued.done, active.done, agent.queued) == (True, False, (last,))
        assert agent.cancel() is True
        assert (await last.result()).text == "C"


async def test_the_abort_error_holds_reason_usage_partial_messages_and_turn():
    pause, reason = Pause(), {"why": "timeout", "after_ms": 5000}
    first = [call("echo", text="x"), Usage(10, 2)]
    async with scripted(first, ["Half an ", "essay", Usage(20, 3), pause], tools=[echo]) as agent:
        handle = agent.send("a")
        await pause.reached()
        handle.cancel(reason)
        error = await abort_of(handle)
    assert error.reason is reason
    assert error.usage == Usage(30, 5)
    assert error.partial == midturn.AssistantMessage([midturn.Text("Half an essay")], True)
    assert outline(error.messages) == [
        "assistant: echo()",
        "tool: x",
        "assistant: Half an essay <cut>",
    ]
    assert (error.turn.status, error.turn.text) == ("cancelled", "Half an essay")


async def test_the_first_reason_wins():
    async with scripted() as agent:
        handle = agent.send("a")
        assert (handle.cancel("first"), handle.cancel("second")) == (True, True)
        assert (await abort_of(handle)).reason == "first"


async def test_a_send_cancelled_while_queued_is_dropped_and_nothing_commits():
    async with scripted("A") as agent:
        agent.send("a")
        handle = agent.send("b")
        handle.cancel("why")
    assert types(agent.events, handle) == ["turn:queued", "turn:dropped"]
    assert outline(agent.messages) == ["user: a", "assistant: A"]


@pytest.mark.parametrize("let_it_begin", [False, True])
async def test_a_send_cancelled_before_or_during_set_up_is_dropped_with_no_request(let_it_begin):
    @asynccontextmanager
    async def blocked():
        await trio.sleep_forever()
        yield []

    async with scripted(toolsets=[blocked]) as agent:
        handle = agent.send("a")
        if let_it_begin:
            await wait_all_tasks_blocked()
        handle.cancel()
        assert (await abort_of(handle)).turn is None
    assert (agent.messages, agent.script.requests) == ((), [])


async def test_after_turn_user_the_message_stays_and_the_turn_is_cancelled():
    async with scripted() as agent:
        agent.on(lambda event: event.type == "turn:user" and agent.cancel())
        error = await abort_of(agent.send("a"))
    assert (error.turn.status, outline(agent.messages)) == ("cancelled", ["user: a"])
    assert agent.script.requests == []


async def test_a_cancel_during_compaction_before_the_turn_does_not_unwind_the_transcript():
    pause = Pause()
    compaction = midturn.Compaction(lambda _: pause.wait(), before_turn=True)
    async with scripted(compaction=compaction) as agent:
        handle = agent.send("a")
        await pause.reached()
        handle.cancel()
        turn = (await abort_of(handle)).turn
    assert (turn.status, turn.parts) == ("cancelled", (midturn.CompactionPart("cancelled"),))
    assert outline(agent.messages) == ["user: a"]


async def test_after_a_cancel_mid_answer_the_next_request_holds_the_prompt_and_partial_answer():
    pause = Pause()
    async with scripted([Reasoning("hm"), "Once", call("echo", text="x"), pause], "more") as agent:
        handle = agent.send("story")
        await pause.reached()
        agent.cancel()
        await agent.run("go on")
        error = await abort_of(handle)
    seen = agent.script.requests[-1].messages
    assert outline(seen) == ["user: story", "assistant: Once <cut>", "user: go on"]
    assert seen[1].parts == error.partial.parts[:2]
    assert error.partial.calls[0].arguments == {"text": "x"}
    assert error.turn.parts[-1].status == "not_started"


@pytest.mark.parametrize("streamed", [[], [Reasoning("hm")], [" \n"], [call("echo", text="x")]])
async def test_a_cut_step_with_no_real_text_commits_nothing(streamed):
    pause = Pause()
    async with scripted([*streamed, pause]) as agent:
        handle = agent.send("a")
        await pause.reached()
        handle.cancel()
        error = await abort_of(handle)
    assert outline(agent.messages) == ["user: a"]
    assert (error.partial is None) == (not streamed)


async def test_a_blocked_tool_gets_exactly_one_interrupted_result_which_the_model_sees():
    slow = gated()
    async with scripted(call("slow"), "B", tools=[slow]) as agent:
        agent.send("a")
        await slow.pause.reached()
        agent.cancel()
        assert (await agent.run("unrelated")).text == "B"
    (result,) = agent.script.requests[-1].messages[2].results
    assert result.status == "interrupted"
    assert "interrupted" in result.text


async def test_a_finished_call_keeps_its_real_result_and_ran_once():
    bookings, slow = [], gated()

    async def book() -> str:
        bookings.append("seat")
        return "booked"

    async with scripted([call("book"), call("slow")], "B", tools=[book, slow]) as agent:
        agent.send("a")
        await slow.pause.reached()
        await agent.steer("b", now=True).result()
    assert outline(agent.script.requests[-1].messages)[2] == "tool: booked <interrupted>"
    assert bookings == ["seat"]


async def test_results_say_what_started_with_its_progress_and_what_never_did():
    pause = Pause()

    async def write(context: midturn.ToolContext) -> str:
        context.progress("wrote notes.txt")
        await pause.wait()

    reply = [call("write"), call("echo", text="x")]
    async with scripted(reply, tools=[write, echo], max_parallel_calls=1) as agent:
        agent.send("a")
        await pause.reached()
        agent.cancel()
    started, waiting = agent.messages[-1].results
    assert (started.status, waiting.status) == ("interrupted", "not_started")
    for words in "started", "interrupted", "effects are unknown", "wrote notes.txt":
        assert words in started.text
    assert "never started" in waiting.text


@pytest.mark.parametrize("moment", ["step:completed", "tool:started"])
async def test_a_cancel_between_a_calls_announcement_and_its_start_means_it_never_runs(moment):
    slow = gated()
    slow.pause.release()
    async with scripted(call("slow"), tools=[slow]) as agent:
        agent.on(lambda event: event.type == moment and agent.cancel())
        handle = agent.send("a")
    assert outline(agent.messages)[-1] == "tool: <not_started>"
    assert types(agent.events, handle)[-2:] == ["tool:finished", "turn:cancelled"]


async def test_a_tool_that_swallows_the_cancel_keeps_its_value_but_the_turn_is_cancelled():
    async def stubborn() -> str:
        agent.cancel()
        try:
            await trio.sleep_forever()
        except trio.Cancelled:  # noqa: ASYNC103 - the fault under test
            return "ok"  # noqa: ASYNC104

    async with scripted(call("stubborn"), "never", tools=[stubborn]) as agent:
        error = await abort_of(agent.send("a"))
    assert outline(error.messages) == ["assistant: stubborn()", "tool: ok"]
    assert len(agent.script.requests) == 1


@pytest.mark.parametrize("raised", [ValueError("late"), midturn.ToolFatalError("late")])
async def test_what_a_tool_raises_after_the_cancel_is_an_interruption(raised):
    async def clumsy() -> str:
        agent.cancel("why")
        raise raised

    async with scripted(call("clumsy"), tools=[clumsy]) as agent:
        assert (await abort_of(agent.send("a"))).reason == "why"
    assert outline(agent.messages)[-1] == "tool: <interrupted>"


async def test_a_tool_that_was_woken_and_then_cancelled_keeps_its_result_and_ends_the_turn():
    slow = gated()
    async with scripted(call("slow"), "never", tools=[slow]) as agent:
        agent.send("a")
        await slow.pause.reached()
        slow.pause.release()
        agent.cancel()
    assert outline(agent.messages)[-1] == "tool: done"
    assert len(agent.script.requests) == 1


async def test_output_and_errors_that_follow_a_cancel_change_nothing_but_usage():
    class Deaf:
        async def respond(self, request, reply):
            reply.text("heard")
            agent.cancel("why")
            reply.text(" unheard")
            reply.arguments(reply.call("echo"), "{}")
            reply.report(Usage(5, 7))
            raise RuntimeError("late")

    async with midturn.open_agent(midturn.AgentConfig(Deaf())) as agent:
        error = await abort_of(agent.send("a"))
    assert (error.reason, error.usage) == ("why", Usage(5, 7))
    assert error.partial.parts == (midturn.Text("heard"),)


async def test_stop_and_cancel_on_an_idle_agent_report_nothing_to_do_and_arm_nothing():
    async with scripted(call("echo", text="x"), "A", tools=[echo]) as agent:
        assert (agent.stop(), agent.cancel()) == (False, False)
        assert (await agent.run("a")).text == "A"


async def test_cancelling_a_finished_turn_leaves_the_running_one_untouched():
    pause = Pause()
    async with scripted("A", [pause, "B"]) as agent:
        old, new = agent.send("a"), agent.send("b")
        await pause.reached()
        assert old.cancel() is False
        pause.release()
        assert ((await old.result()).text, (await new.result()).text) == ("A", "B")


async def test_a_step_cut_before_its_usage_shows_as_an_estimate_on_top_of_the_reported():
    pause = Pause()
    first = [call("echo", text="x"), Usage(10, 2)]
    async with scripted(first, ["twelve chars", pause], tools=[echo]) as agent:
        handle = agent.send("a")
        await pause.reached()
        agent.cancel()
        usage = (await abort_of(handle)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.estimated_output_tokens) == (10, 2, 3)
    assert usage.estimated_input_tokens > midturn.estimate_tokens(agent.messages[:3])


async def test_input_tokens_reported_before_the_text_survive_a_cancel_and_are_not_estimated():
    pause = Pause()
    async with scripted([Usage(5, 0), Usage(50, 1), "eight ch", pause]) as agent:
        handle = agent.send("a")
        await pause.reached()
        agent.cancel()
        error = await abort_of(handle)
    assert error.usage == agent.events[-2].usage == Usage(50, 1, estimated_output_tokens=2)


async def test_cancelling_the_caller_of_run_cancels_the_turn_and_finds_its_work_committed(
    autojump_clock,
):
    async with scripted(["Half", Pause()]) as agent:
        with trio.move_on_after(5) as scope:
            await agent.run("a")
        assert scope.cancelled_caught
        assert (agent.active, outline(agent.messages)[-1]) == (None, "assistant: Half <cut>")


async def test_cancelling_a_waiter_leaves_the_turn_running(autojump_clock):
    pause = Pause()
    async with scripted([pause, "A"]) as agent:
        handle = agent.send("a")
        with trio.move_on_after(5):
            await handle.result()
        pause.release()
        assert (await handle.result()).text == "A"
