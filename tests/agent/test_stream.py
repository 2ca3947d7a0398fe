"""The same loop with no agent."""

import pytest
import trio

import midturn
from midturn import AgentConfig, AssistantMessage, Text, Usage, UserMessage
from midturn.testing import Pause, Script, call
from tests.support import abort_of, echo, outline


async def test_cancelling_a_stream_raises_a_plain_abort_with_reason_usage_and_partial():
    pause = Pause()
    config = AgentConfig(Script(["Half", Usage(3, 1), pause]))
    async with midturn.stream(config, "a") as handle:
        await pause.reached()
        handle.cancel("timeout")
        error = await abort_of(handle)
    assert type(error) is midturn.AbortError
    assert (error.reason, error.usage, error.partial.text) == ("timeout", Usage(3, 1), "Half")
    assert str(error) == "The send was cancelled: timeout"


def test_one_except_clause_catches_both_kinds_of_abort():
    assert issubclass(midturn.AgentAbortError, midturn.AbortError)


async def test_leaving_a_stream_cancels_it():
    pause = Pause()
    async with midturn.stream(AgentConfig(Script(["Half", pause])), "a") as handle:
        await pause.reached()
    assert (await abort_of(handle)).partial.text == "Half"


async def test_max_steps_caps_a_streams_requests_and_keeps_everything():
    script = Script(lambda _: call("echo", text="x"))
    result = await midturn.generate(AgentConfig(script, tools=[echo], max_steps=3), "a")
    assert (result.stopped, len(script.requests), len(result.messages)) == ("max_steps", 3, 6)


async def test_generate_answers_messages_and_can_go_on_from_tool_results():
    script = Script(call("echo", text="x"), "done")
    config = AgentConfig(script, tools=[echo], max_steps=1)
    messages = [UserMessage("a"), AssistantMessage([Text("A")]), UserMessage("b")]
    messages += (await midturn.generate(config, messages)).messages
    result = await midturn.generate(config, messages)
    assert script.requests[-1].messages == tuple(messages)
    assert outline(result.messages) == ["assistant: done"]


@pytest.mark.parametrize("messages", [[], [AssistantMessage([Text("A")])], [{"role": "user"}]])
async def test_messages_that_await_no_answer_are_refused(messages):
    with pytest.raises(midturn.HistoryError, match="must end with a UserMessage"):
        await midturn.generate(AgentConfig(Script()), messages)


async def test_generate_raises_its_abort_as_itself(autojump_clock):
    with pytest.raises(midturn.AbortError, match="timed out after 2 s"):
        await midturn.generate(AgentConfig(Script(Pause())), "a", signal=midturn.Signal.timeout(2))


async def test_a_cancel_flows_into_a_generate_that_a_tool_is_waiting_for():
    pause = Pause()
    inner = Script([pause, call("echo", text="x")], "never")

    async def delegate() -> str:
        return (await midturn.generate(AgentConfig(inner, tools=[echo]), "sub")).text

    async with midturn.stream(
        AgentConfig(Script(call("delegate")), tools=[delegate]), "a"
    ) as handle:
        await pause.reached()
        pause.release()
        handle.cancel()
        assert outline((await abort_of(handle)).messages)[-1] == "tool: <interrupted>"
    assert len(inner.requests) == 1


async def test_a_timeout_around_generate_cancels_it(autojump_clock):
    with trio.move_on_after(1) as scope:
        await midturn.generate(AgentConfig(Script(Pause())), "a")
    assert scope.cancelled_caught
