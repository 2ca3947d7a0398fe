"""Results, streams, events and callbacks."""

import pytest
import trio
from trio.testing import assert_checkpoints, wait_all_tasks_blocked

import midturn
from midturn import ModelError, Reasoning, Usage
from midturn.testing import Pause, call
from tests.support import echo, outline, scripted, types


async def test_a_tool_turn_emits_its_events_in_order():
    async with scripted([Reasoning("hm"), call("echo", text="x")], "A", tools=[echo]) as agent:
        handle = agent.send("a", id="t1")
    assert " ".join(types(agent.events)) == (
        "turn:queued turn:user turn:started "
        "step:started reasoning:delta tool:requested tool:arguments step:completed "
        "tool:started tool:finished step:started text:delta step:completed "
        "turn:completed session:waiting"
    )
    assert [event async for event in handle.events()] == agent.events[:-1]
    assert {event.turn_id for event in agent.events[:-1]} == {"t1"}


async def test_only_the_end_that_empties_the_agent_says_it_is_waiting():
    async with scripted("A", "B") as agent:
        agent.send("a")
        agent.send("b")
    assert [e.waiting for e in agent.events if e.type == "turn:completed"] == [False, True]
    assert types(agent.events).count("session:waiting") == 1


async def test_a_result_holds_the_last_text_and_the_whole_turn():
    replies = ["Looking. ", call("echo", text="x"), Usage(1, 2, 3, 4, 5)], ["Found.", Usage(10, 20)]
    async with scripted(*replies, tools=[echo]) as agent:
        result = await agent.run("a")
    assert (result.ok, result.value, result.text, result.partial) == (
        True,
        "Found.",
        "Found.",
        None,
    )
    assert (result.usage, result.messages) == (Usage(11, 22, 3, 4, 5), agent.messages[1:])
    assert (result.turn.prompt, result.turn.text) == ("a", "Looking. Found.")


async def test_text_stream_gives_all_that_came_since_the_last_item():
    first, second = Pause(), Pause()
    async with scripted(["a", "b", first, "c", "d", second]) as agent:
        handle = agent.send("go")
        texts = handle.text_stream()
        await first.reached()
        assert await anext(texts) == "ab"
        first.release()
        await second.reached()
        assert await anext(texts) == "cd"
        handle.cancel()
        assert [text async for text in texts] == []
        assert [text async for text in handle.text_stream()] == ["abcd"]


async def test_a_cancelled_read_loses_nothing_and_an_abandoned_one_leaves_the_turn_running():
    pause = Pause()
    async with scripted(["a", pause, "b"]) as agent:
        handle = agent.send("go")
        texts = handle.text_stream()
        await pause.reached()
        with trio.CancelScope() as scope:
            scope.cancel()
            await anext(texts)
        assert await anext(texts) == "a"
        del texts
        pause.release()
        assert (await handle.result()).text == "ab"


async def test_every_read_of_a_finished_turn_is_a_checkpoint():
    async with scripted("A") as agent:
        handle = agent.send("a")
    for read in handle.result, handle.events().__anext__, handle.text_stream().__anext__:
        with assert_checkpoints():
            await read()


async def test_any_number_of_tasks_may_wait_for_one_result():
    texts = []

    async def wait():
        texts.append((await handle.result()).text)

    async with scripted("A") as agent, trio.open_nursery() as nursery:
        handle = agent.send("a")
        for _ in range(3):
            nursery.start_soon(wait)
    assert texts == ["A"] * 3


async def test_a_model_error_cannot_pass_for_an_empty_answer():
    error = ModelError("overloaded")
    async with scripted(
        call("echo", text="x"), ["Half", Usage(9, 1), error], "B", tools=[echo]
    ) as agent:
        handle = agent.send("a")
        result = await handle.result()
        texts = handle.text_stream()
        assert await anext(texts) == "Half"
        with pytest.raises(ModelError):
            await anext(texts)
        assert (await agent.run("b")).text == "B"
    for name in "text", "value":
        with pytest.raises(ModelError):
            getattr(result, name)
    assert (result.ok, result.error, result.usage) == (False, error, Usage(9, 1))
    assert (result.partial.text, result.turn.text, result.turn.status) == ("Half", "Half", "failed")
    assert outline(result.messages) == ["assistant: echo()", "tool: x"]
    assert "overloaded" in repr(result)


async def test_a_request_refused_outright_costs_nothing():
    async with scripted(ModelError("bad key")) as agent:
        assert (await agent.run("a")).usage == Usage()


async def test_a_providers_bug_is_raised_and_logged_and_finished_steps_are_kept(caplog):
    async with scripted(call("echo", text="x"), KeyError("bug"), "B", tools=[echo]) as agent:
        with pytest.raises(KeyError):
            await agent.run("a")
        assert (await agent.run("b")).text == "B"
    assert outline(agent.messages)[1:3] == ["assistant: echo()", "tool: x"]
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


async def test_what_a_callback_raises_is_logged_and_changes_nothing(caplog):
    async with scripted(call("echo", text="x"), "A", tools=[echo]) as agent:
        agent.on(lambda _: 1 / 0)
        assert (await agent.run("a")).text == "A"
    assert len(caplog.records) == len(agent.events)


async def test_callbacks_see_events_in_one_order_even_when_they_call_controls():
    later = []
    async with scripted("A") as agent:
        agent.on(lambda event: event.type == "text:delta" and agent.cancel())
        agent.on(later.append)
        agent.send("a")
    assert later == agent.events
    assert types(later)[4:7] == ["text:delta", "turn:cancelling", "turn:cancelled"]


async def test_a_callback_runs_only_once_the_whole_change_is_made():
    seen = []
    async with scripted("A") as agent:
        for prompt in "abc":
            agent.send(prompt)
        agent.on(lambda event: event.type == "turn:dropped" and seen.append(agent.queued))
        agent.clear()
    assert seen == [(), ()]


async def test_a_callback_that_sends_at_each_end_does_not_recurse_without_bound():
    aborted = midturn.Signal()
    aborted.abort()
    async with midturn.open_agent(midturn.AgentConfig(midturn.testing.Script())) as agent:
        sends = iter(range(5000))
        agent.on(
            lambda e: (
                e.type == "turn:dropped"
                and next(sends, None) is not None
                and agent.send("a", signal=aborted)
            )
        )
        agent.send("a", signal=aborted)
        assert next(sends, None) is None


async def test_unsubscribing_takes_effect_at_once_and_may_be_repeated():
    seen = []
    async with scripted("A") as agent:
        agent.on(lambda event: event.type == "turn:user" and unsubscribe())
        unsubscribe = agent.on(seen.append)
        await agent.run("a")
        unsubscribe()
    assert types(seen) == ["turn:queued"]


async def test_an_async_callback_is_refused_since_it_would_never_run():
    async with scripted() as agent:
        with pytest.raises(TypeError, match="plain function"):
            agent.on(wait_all_tasks_blocked)
