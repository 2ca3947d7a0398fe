import pytest
import trio

import midturn
from midturn import AssistantMessage, Compaction, Text, ToolCall, UserMessage
from midturn.testing import Pause, call
from tests.support import abort_of, echo, outline, scripted, types

PAST = UserMessage("old"), AssistantMessage([Text("older")])


def summariser(pause=None):
    async def summarise(messages):
        if pause:
            await pause.wait()
        return [UserMessage(f"sum{len(messages)}")]

    return summarise


async def test_before_a_turn_both_functions_get_the_history_without_the_new_message():
    asked = []
    compaction = Compaction(summariser(), before_turn=True, when=lambda m: not asked.append(m))
    async with scripted("A", messages=PAST, compaction=compaction) as agent:
        await agent.run("a")
    assert asked == [PAST]
    assert outline(agent.script.requests[0].messages) == ["user: sum2", "user: a"]


async def test_after_a_turn_everything_is_compacted_but_the_result_and_transcript_are_whole():
    async with scripted("A", compaction=Compaction(summariser(), after_turn=True)) as agent:
        result = await agent.run("a")
    assert (outline(agent.messages), outline(result.messages)) == (["user: sum2"], ["assistant: A"])
    assert result.turn.parts == (Text("A"), midturn.CompactionPart("completed"))


async def test_one_that_is_not_due_leaves_no_trace():
    compaction = Compaction(summariser(), before_turn=True, after_turn=True, when=lambda _: False)
    async with scripted("A", compaction=compaction) as agent:
        await agent.run("a")
    assert "compaction:started" not in types(agent.events)


@pytest.mark.parametrize("why", ["stop", "model error", "parse error"])
async def test_nothing_is_compacted_after_a_stop_or_a_result_that_is_not_ok(why):
    reply = midturn.ModelError("down") if why == "model error" else "no"
    async with scripted(reply, compaction=Compaction(summariser(), after_turn=True)) as agent:
        agent.send(midturn.Instruct("a", output=list[int] if why == "parse error" else None))
        if why == "stop":
            agent.stop()
    assert "compaction:started" not in types(agent.events)


async def fail(_):
    raise OSError("no summary")


async def split_a_call_from_its_result(_):
    return [AssistantMessage([ToolCall("1", "echo", {})])]


async def forget_to_return(_):
    pass


@pytest.mark.parametrize(
    "compaction",
    [
        *(
            Compaction(f, before_turn=True)
            for f in (fail, split_a_call_from_its_result, forget_to_return)
        ),
        Compaction(summariser(), before_turn=True, when=lambda _: 1 / 0),
    ],
)
async def test_an_automatic_one_that_fails_is_reported_and_the_turn_goes_on(compaction):
    async with scripted("A", messages=PAST, compaction=compaction) as agent:
        assert (await agent.run("a")).text == "A"
    assert "compaction:failed" in types(agent.events)
    assert agent.messages[:2] == PAST


async def test_compact_is_queued_like_a_send_and_ignores_when():
    compaction = Compaction(summariser(), when=lambda _: False)
    async with scripted(call("echo", text="x"), "A", tools=[echo], compaction=compaction) as agent:
        agent.send("a")
        handle = agent.compact()
        assert agent.queued == (handle,)
        assert (await handle.result()).ok
    assert outline(agent.messages) == ["user: sum4"]
    assert " ".join(types(agent.events, handle)) == (
        "turn:queued turn:started compaction:started compaction:completed turn:completed"
    )


async def test_a_requested_one_that_fails_raises_and_leaves_history_alone():
    async with scripted(messages=PAST, compaction=Compaction(fail)) as agent:
        with pytest.raises(OSError, match="no summary"):
            await agent.compact().result()
    assert agent.messages == PAST


async def test_compact_needs_a_compaction():
    async with scripted() as agent:
        with pytest.raises(midturn.ConfigError, match="compaction"):
            agent.compact()


async def test_a_cancel_closes_the_summary_request_keeps_history_and_takes_the_next_send():
    pause, summary_ends = Pause(), []

    async def summarise(messages):
        config = midturn.AgentConfig(midturn.testing.Script(["In short", pause]))
        async with midturn.stream(config, [*messages, UserMessage("Sum up.")]) as summary:
            summary_ends.append(summary)
            return [UserMessage((await summary.result()).text)]

    async with scripted("A", messages=PAST, compaction=Compaction(summarise)) as agent:
        handle = agent.compact()
        await pause.reached()
        agent.cancel()
        await abort_of(handle)
        assert (summary_ends[0].done, agent.messages) == (True, PAST)
        assert (await agent.run("a")).text == "A"


async def test_a_summary_that_arrives_after_the_cancel_is_not_swapped_in():
    async def deaf(_):
        agent.cancel()
        return []

    async with scripted("A", compaction=Compaction(deaf, after_turn=True)) as agent:
        await abort_of(agent.send("a"))
    assert outline(agent.messages) == ["user: a", "assistant: A"]


@pytest.mark.parametrize("send", [midturn.Agent.send, midturn.Agent.steer])
async def test_a_message_sent_during_the_summary_follows_it_once(send):
    pause = Pause()
    async with scripted("A", messages=PAST, compaction=Compaction(summariser(pause))) as agent:
        agent.compact()
        await pause.reached()
        send(agent, "a")
        await trio.testing.wait_all_tasks_blocked()
        pause.release()
    assert outline(agent.messages) == ["user: sum2", "user: a", "assistant: A"]
