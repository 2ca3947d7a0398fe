"""Undo, regenerate and barge-in."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import midturn
from midturn import (
    AssistantMessage,
    Opaque,
    Text,
    ToolCall,
    ToolMessage,
    ToolResult,
    UserMessage,
    truncate,
)
from midturn.testing import Pause, call
from tests.invariants import is_paired
from tests.support import abort_of, echo, outline, scripted, types


async def test_undo_is_a_slice_of_history_as_it_is_when_the_turn_opens():
    async with scripted("A", "B", "B again") as agent:
        agent.send("a")
        agent.send("b")
        result = await agent.run("b", rewrite=lambda messages: messages[:-2])
    assert outline(agent.messages) == ["user: a", "assistant: A", "user: b", "assistant: B again"]
    assert outline(result.messages) == ["assistant: B again"]


async def test_a_send_cancelled_before_the_commit_line_rewrites_nothing():
    async with scripted("A") as agent:
        await agent.run("a")
        handle = agent.send("b", rewrite=lambda _: [agent.cancel()][1:])
        assert (await abort_of(handle)).turn is None
    assert outline(agent.messages) == ["user: a", "assistant: A"]


@pytest.mark.parametrize(
    ("rewrite", "error"),
    [
        (lambda m: m[:2], midturn.HistoryError),
        (lambda _: None, midturn.HistoryError),
        (lambda _: 1 / 0, ZeroDivisionError),
    ],
)
async def test_a_rewrite_that_fails_or_is_invalid_fails_its_send_and_changes_nothing(
    rewrite, error
):
    async with scripted(call("echo", text="x"), "A", tools=[echo]) as agent:
        await agent.run("a")
        before, handle = agent.messages, agent.send("b", rewrite=rewrite)
        with pytest.raises(error):
            await handle.result()
    assert (agent.messages, types(agent.events, handle)) == (before, ["turn:queued", "turn:failed"])


async def test_an_async_rewrite_is_refused_at_the_call():
    async with scripted() as agent:
        with pytest.raises(TypeError, match="plain function"):
            agent.send("a", rewrite=echo)


async def test_barge_in_keeps_only_the_words_heard_and_every_call():
    pause = Pause()
    async with scripted(
        ["Checking. ", call("echo", text="x")], ["It is sunny and", pause], "B", tools=[echo]
    ) as agent:
        agent.send("a")
        await pause.reached()
        agent.steer("wait", now=True, rewrite=lambda m: truncate(m, len("Checking. It is")))
    assert outline(agent.script.requests[-1].messages) == [
        "user: a",
        "assistant: Checking.  echo()",
        "tool: x",
        "assistant: It is <cut>",
        "user: wait",
    ]


EARLIER = UserMessage("a"), AssistantMessage([Text("untouched")]), UserMessage("b")
TURN = (
    AssistantMessage([Text("one "), Opaque("p", {}), Text("two "), ToolCall("1", "look", {})]),
    ToolMessage([ToolResult("1", "ok", "seen")]),
    AssistantMessage([Text("three"), Opaque("p", {"quote": "three"})]),
)


@given(st.integers(0, 20))
def test_truncate_leaves_a_valid_history_with_exactly_the_text_heard(heard):
    cut = truncate([*EARLIER, *TURN], heard)
    assert (cut[:3], cut[4], is_paired(cut)) == (EARLIER, TURN[1], True)
    assert "".join(message.text for message in cut[3::2]) == "one two three"[:heard]
    assert (cut == (*EARLIER, *TURN)) == (b"three" in midturn.dumps(cut)) == (heard >= 13)
    assert truncate(cut, heard) == cut


@pytest.mark.parametrize("heard", [0, 3, 8])
async def test_truncate_counts_from_the_start_of_a_turn_that_was_corrected(heard):
    async with scripted("Seven", "[7, 8]", "Yes.") as agent:
        await agent.run(midturn.Instruct("Count.", output=list[int], retries=1))
        await agent.run("wait", rewrite=lambda messages: truncate(messages, heard))
    said = [message.text for message in agent.messages[:-1] if message.role == "assistant"]
    assert "".join(said) == "Seven[7, 8]"[:heard]


def test_truncate_takes_only_a_count():
    assert truncate([], 0) == ()
    with pytest.raises(midturn.ConfigError, match="count of characters"):
        truncate(EARLIER, -1)


async def test_a_rewrite_with_no_message_to_go_with_is_refused():
    config = midturn.AgentConfig(midturn.testing.Script())
    with pytest.raises(midturn.ConfigError, match="rewrite goes with"):
        await midturn.generate(config, [*EARLIER, *TURN[:2]], rewrite=list)
