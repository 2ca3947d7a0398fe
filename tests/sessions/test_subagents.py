"""A sub-agent's work is in its session's log, so a restart loses none of it."""

import functools
import math
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

import midturn
from midturn import Usage
from midturn.loop.run import enclosing_run
from midturn.sessions import host
from midturn.testing import Pause, Script, call
from tests.sessions.support import begin, counted, end_of, running, seen, slow_toolset
from tests.support import outline, until

DELEGATE = call("helper", prompt="p")


def helper(*replies, name="helper", **config):
    return midturn.subagent(midturn.AgentConfig(Script(*replies), **config), name, "")


def requests_of(subagent):
    return [outline(request.messages) for request in subagent.function.config.model.requests]


async def waiting_call(store, guarded, **options):
    """Leave a session whose sub-agent waits for an approval."""
    tools = [helper([call("act"), Usage(5, 7)], tools=[guarded])]
    async with running(store, DELEGATE, tools=tools, **options) as old:
        session, response = await begin(old)
        [asked] = await until(response, "tool:waiting")
    return session, asked.call_id


@pytest.mark.parametrize("crash", [False, True])
async def test_a_sub_agents_approval_goes_on_waiting_through_many_restarts(store, crash):
    guarded = midturn.tool(act := counted(), approval=True)
    session, call_id = await waiting_call(store, guarded, crash=crash)
    for starts in 2, 3, 4:
        tools = [helper(tools=[guarded])]
        async with running(store, tools=tools, crash=crash) as between:
            await seen(await between.get(session.id), "tool:started", starts)
    resumed = helper(["found it", Usage(1, 1)], tools=[guarded])
    async with running(store, "ok", tools=[resumed]) as new:
        await (await new.get(session.id)).approve(call_id, turn_id="t")
        turn, _ = await end_of(new, session)
    part = turn.parts[0]
    assert (turn.status, part.status, part.text) == ("completed", "ok", "found it")
    assert requests_of(resumed) == [["user: p", "assistant: act()", "tool: act done"]]
    assert (act.runs, turn.usage, part.children[0].usage) == (1, Usage(6, 8), Usage(6, 8))


async def test_a_decision_reaches_a_sub_agent_whose_toolset_is_not_open_yet(store):
    guarded = midturn.tool(act := counted(), approval=True)
    session, call_id = await waiting_call(store, guarded)
    toolset = slow_toolset(helper("found it", tools=[guarded], max_result_chars=400))
    async with running(store, "ok", toolsets=[toolset]) as new:
        await (await new.get(session.id)).deny(call_id, turn_id="t", reason="no " * 1000)
        toolset.pause.release()
        turn, _ = await end_of(new, session)
    denied = turn.parts[0].children[0].parts[0]
    assert (turn.parts[0].text, denied.status, act.runs) == ("found it", "denied", 0)
    assert "size limit" in denied.text  # That of its own config.


async def test_a_cancel_before_the_sub_agent_is_taken_up_ends_it_and_counts_its_usage(store):
    session, _ = await waiting_call(store, midturn.tool(counted(), approval=True))
    async with running(store, toolsets=[slow_toolset()]) as new:
        await (await new.get(session.id)).cancel()
        turn, events = await end_of(new, session)
    child = turn.parts[0].children[0]
    assert (turn.status, child.status) == ("cancelled", "cancelled")
    assert (child.parts[0].status, turn.usage) == ("not_started", Usage(5, 7))
    assert [e.event.type for e in events if e.type == "tool:child"][-1] == "turn:cancelled"


async def test_a_sub_agent_that_is_cancelled_before_it_goes_on_tells_what_it_had_done(store):
    tools = [counted("pay"), midturn.tool(counted(), approval=True)]
    async with running(
        store, DELEGATE, tools=[helper(call("pay"), call("act"), tools=tools)]
    ) as old:
        session, response = await begin(old)
        await until(response, "tool:waiting")
    async with running(store, tools=[helper(tools=tools)], recover=False) as new:
        await (await new.get(session.id)).cancel()
        turn, _ = await end_of(new, session)
    assert turn.parts[0].status == "interrupted"
    assert turn.parts[0].text.count("pay({}): ok. pay done") == 1


@pytest.mark.parametrize("queued", [False, True])
async def test_a_cancel_in_a_shutdowns_grace_ends_its_turn_before_the_shutdown(store, queued):
    tools = [helper(call("slow"), tools=[slow := counted("slow", holds=True)])]
    async with running(store, DELEGATE, tools=tools) as old:
        session, response = await begin(old)
        if queued:
            await session.send("b")
        await slow.pause.reached()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(old.suspend, 3600)
            await trio.testing.wait_all_tasks_blocked()
            await response.cancel()
    stored = [kind for commit in old.tap.commits for kind in commit]
    assert stored[-1] == ("turn:cancelled" if queued else "session:waiting")


async def test_a_sub_agent_that_the_config_has_lost_is_ended(store):
    session, _ = await waiting_call(store, midturn.tool(counted(), approval=True))
    async with running(store, "ok", tools=[namesake := counted("helper")]) as new:
        turn, _ = await end_of(new, session)
    assert (turn.parts[0].status, namesake.runs, turn.usage) == ("interrupted", 0, Usage(5, 7))


async def test_a_sub_agents_cut_call_is_abandoned_and_its_finished_one_is_kept(store):
    tools = [quick := counted("quick"), slow := counted("slow", holds=True)]
    first = helper([call("quick"), call("slow")], tools=tools)
    async with running(store, DELEGATE, tools=[first], crash=True) as old:
        session, response = await begin(old)
        await until(response, "tool:finished")
        await slow.pause.reached()
    async with running(store, "ok", tools=[second := helper("half", tools=tools)]) as new:
        turn, _ = await end_of(new, session)
    assert requests_of(second)[0][-1] == "tool: quick done <abandoned>"
    assert (turn.parts[0].text, quick.runs, slow.runs) == ("half", 1, 1)


async def test_the_cut_response_of_a_sub_agents_sub_agent_is_requested_again(store):
    def tools(*outer, inner):
        return [helper(*outer, tools=[helper(inner, name="inner")])]

    before = tools(call("inner", prompt="q"), inner=["Hel", Pause()])
    async with running(store, DELEGATE, tools=before, crash=True) as old:
        session, response = await begin(old)
        await until(response, "text:delta")
    async with running(store, "ok", tools=tools("relayed", inner="Hello")) as new:
        turn, _ = await end_of(new, session)
    part = turn.parts[0]
    innermost = part.children[0].parts[0].children[0]
    assert (part.text, innermost.text) == ("relayed", "Hello")
    assert turn.usage == innermost.usage != Usage()


@pytest.mark.parametrize(
    ("reply", "status", "text"),
    [("found it", "ok", "found it"), (midturn.ModelError("no luck"), "error", "no luck")],
)
async def test_a_sub_agent_that_had_ended_gives_its_answer_with_no_request(
    store, reply, status, text
):
    @asynccontextmanager
    async def slow_to_close():
        yield []
        await closing.wait()

    closing, first = Pause(), helper([Usage(5, 7), reply], toolsets=[slow_to_close])
    async with running(store, DELEGATE, tools=[first], crash=True) as old:
        session, response = await begin(old)
        await until(response, "turn:completed" if status == "ok" else "turn:failed")
        old.node.close()
        closing.release()
    async with running(store, "ok", tools=[second := helper()]) as new:
        turn, _ = await end_of(new, session)
    assert (turn.parts[0].status, requests_of(second), turn.usage) == (status, [], Usage(5, 7))
    assert text in turn.parts[0].text


async def test_a_sub_agent_that_had_timed_out_tells_what_it_had_done(store):
    @asynccontextmanager
    async def slow_to_close():
        yield []
        await closing.wait()

    async def time_out() -> str:
        [timed] = enclosing_run().parent.calls.values()
        timed._scope.deadline = -math.inf
        await trio.sleep_forever()

    closing, tools = Pause(), [counted("pay"), time_out]
    first = helper(call("pay"), call("time_out"), tools=tools, toolsets=[slow_to_close])
    async with running(store, DELEGATE, tools=[first], crash=True) as old:
        session, response = await begin(old)
        await until(response, "turn:cancelled")
        old.node.close()
        closing.release()
    async with running(store, "ok", tools=[helper(tools=tools)]) as new:
        turn, _ = await end_of(new, session)
    assert "pay({}): ok" in turn.parts[0].text


async def test_a_sub_agents_time_out_keeps_its_session_loaded_to_fire(store, monkeypatch):
    monkeypatch.setattr(host, "UNANSWERED_SECONDS", 0.01)
    asking = helper(call("act"), tools=[midturn.tool(counted(), approval=True)])
    async with running(
        store, DELEGATE, "ok", tools=[midturn.tool(asking, timeout=0.3)]
    ) as sessions:
        _, response = await begin(sessions)
        with trio.fail_after(60):
            assert "timed out" in (await response.result()).parts[0].text


async def test_crashes_in_a_sub_agents_set_up_count_against_the_turn(store):
    session = None
    for _ in range(3):
        tools = [helper(toolsets=[toolset := slow_toolset()])]
        async with running(store, DELEGATE, tools=tools, crash=True) as sessions:
            session = session or (await begin(sessions))[0]
            await toolset.pause.reached()
            await (await sessions.get(session.id)).clear()  # Answered once all before is stored.
    async with running(store, tools=tools) as last:
        turn, _ = await end_of(last, session)
    assert turn.error.kind == "crash"


async def test_a_tool_that_wraps_a_sub_agent_is_not_run_again(store):
    act = counted(holds=True)
    inner = helper([call("act"), Usage(5, 7)], tools=[act])

    @functools.wraps(inner)
    async def wrapper(prompt, context):
        await before()
        return await inner(prompt, context)

    before = counted()
    async with running(store, DELEGATE, tools=[wrapper], crash=True) as old:
        session, _ = await begin(old)
        await act.pause.reached()
    async with running(store, "ok", tools=[wrapper]) as new:
        turn, _ = await end_of(new, session)
    part = turn.parts[0]
    assert (part.status, part.children[0].status) == ("abandoned", "cancelled")
    assert (part.children[0].parts[0].status, turn.usage) == ("abandoned", Usage(5, 7))
    assert (before.runs, act.runs) == (1, 1)


async def test_a_shutdown_does_not_wait_for_a_sub_agent_that_waits_for_approval(store):
    tools = [helper(call("act"), tools=[midturn.tool(counted(), approval=True)])]
    async with running(store, DELEGATE, tools=tools) as old:
        _, response = await begin(old)
        await until(response, "tool:waiting")
        with trio.fail_after(60):
            await old.suspend(grace=3600)


async def test_a_shutdown_waits_for_a_sub_agents_call_and_lets_it_begin_no_more(store):
    tools = [slow := counted("slow", holds=True)]
    first = helper(call("slow"), "too soon", tools=tools)
    other = counted("other", holds=True)
    async with running(store, [DELEGATE, call("other")], tools=[first, other]) as old:
        session, response = await begin(old)
        await slow.pause.reached()
        await other.pause.reached()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(old.suspend, 3600)
            await trio.testing.wait_all_tasks_blocked()
            slow.pause.release()
            await until(response, "tool:finished")
            other.pause.release()
    async with running(store, "ok", tools=[helper("found it", tools=tools), other]) as new:
        turn, _ = await end_of(new, session)
    assert [part.text for part in turn.parts] == ["found it", "other done", "ok"]
    assert (turn.parts[0].children[0].parts[0].status, len(requests_of(first))) == ("ok", 1)
