"""A slow store or a slow reader changes when things are seen, and not what happens."""

import pytest
import trio

from midturn.testing import Pause, call
from tests.sessions.support import counted, running, seen
from tests.support import types


@pytest.mark.parametrize("sender", ["stays", "goes away"])
async def test_a_response_that_ends_during_a_slow_write_settles_after_it_and_is_stored_once(
    store, sender
):
    async with running(store, [first := Pause(), "Hel", last := Pause(), "lo"]) as sessions:
        session = await sessions.create()
        response = await session.send("a")
        await first.reached()
        await seen(session, "step:started")
        held = sessions.tap.hold()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(response.result)
            first.release()
            await held.reached()
            last.release()
            await trio.testing.wait_all_tasks_blocked(0.05)
            final = sessions.tap.hold()
            held.release()
            await final.reached()
            await trio.testing.wait_all_tasks_blocked(0.05)
            assert nursery.child_tasks, "the result came before the write"
            if sender == "goes away":
                nursery.cancel_scope.cancel()
            final.release()
        turn = await response.result()
    assert (turn.status, turn.text) == ("completed", "Hello")
    stored = [row for commit in sessions.tap.commits for row in commit]
    assert stored[stored.index("step:started") + 1 :] == [
        *("text:delta", "text:delta", "step:completed", "turn:completed", "session:waiting")
    ]


async def test_a_slow_reader_gets_nothing_of_a_cancelled_call_after_its_result(store):
    ahead, act = counted("ahead", holds=True), counted()
    reply = [call("ahead"), call("act")]
    async with running(store, reply, "Next.", tools=[ahead, act], max_parallel_calls=1) as sessions:
        session = await sessions.create()
        response = await session.send("a")
        slow, read = session.events(0), []
        while getattr(announced := await anext(slow), "name", None) != "act":
            pass
        await ahead.pause.reached()
        await response.cancel()
        ahead.pause.release()
        assert await (await session.send("b")).value() == "Next."
        while types(read).count("turn:completed") == 0:
            read.append(await anext(slow))
        await slow.aclose()
    own = [event for event in read if getattr(event, "call_id", None) == announced.call_id]
    assert (announced.type, own[-1].status, act.runs) == ("tool:requested", "not_started", 0)
    assert [name for name in types(own) if name != "tool:arguments"] == ["tool:finished"]
    assert read.index(own[-1]) < types(read).index("turn:cancelled")
    assert [event.seq - announced.seq for event in read] == list(range(1, len(read) + 1))
