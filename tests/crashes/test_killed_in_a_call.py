"""A real server is killed after a call has had its effect, and before its result is stored."""

import pytest
import trio

import midturn
from tests.crashes.nodes import PATIENCE
from tests.providers.streams import Mock, answer
from tests.server.speak import Chat, types_of
from tests.sessions.support import counted, running, seen


@pytest.fixture
async def killed(rig, store):
    """The chat whose turn "a" was cut. The gate is closed, so a second run would be an error."""
    async with rig.serving(store) as node:
        chat = await Chat.create(node.http())
        await chat.send("a", "hold")
        async with await rig.gate.accept():
            await node.end()
    await rig.gate.aclose()
    return chat


async def test_after_a_restart_the_turn_ends_once_and_the_next_send_works(rig, store, killed):
    async with rig.serving(store) as node:
        chat = Chat(node.http(), killed.path)
        chat.http.timeout = PATIENCE
        await chat.until("a")
        await chat.send("b")
        log = await chat.until("b")
    ends = [(event["type"], event["turn_id"]) for event in log if "waiting" in event]
    assert ends == [("turn:completed", "a"), ("turn:completed", "b")]
    [result] = [event for event in log if event["type"] == "tool:finished"]
    assert (result["status"], types_of(log).count("tool:started")) == ("abandoned", 1)
    assert "outcome is unknown" in result["text"]


async def test_a_strict_server_takes_the_summary_request_and_the_send_after_it(store, killed):
    mock, hold = Mock(answer("Resumed."), answer("In short."), answer("Next.")), counted("hold")

    async def append_a_summary(messages):
        asking = [*messages, midturn.UserMessage("Sum up.")]
        return [*asking, *(await midturn.generate(mock.config(), asking)).messages]

    config = mock.config(tools=[hold], compaction=midturn.Compaction(append_a_summary))
    async with running(store, configure=config) as sessions:
        session = await sessions.get(killed.id)
        with trio.fail_after(PATIENCE):
            await session.compact()
            assert await (await session.send("b")).value() == "Next."
        assert await seen(session, "compaction:completed")
    requests = [body["messages"] for body in mock.bodies]
    assert [messages[-1]["content"] for messages in requests[1:]] == ["Sum up.", "b"]
    for messages in requests:
        assert [message["role"] for message in messages[:3]] == ["user", "assistant", "tool"]
    assert hold.runs == 0
