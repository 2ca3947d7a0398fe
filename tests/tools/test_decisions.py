"""Approving, denying and cancelling single calls."""

import functools

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn import AgentConfig, tool
from midturn.testing import Script, call
from tests.support import abort_of, echo, gated, outline, scripted, types, until

guarded = tool(echo, name="guarded", approval=True)
ASK = call("guarded", text="ran")


async def test_a_call_waits_for_approval_while_its_siblings_run():
    async with scripted([ASK, call("echo", text="x")], "A", tools=[guarded, echo]) as agent:
        handle = agent.send("a")
        (waiting,) = await until(handle, "tool:waiting")
        await wait_all_tasks_blocked()
        assert (waiting.name, waiting.arguments) == ("guarded", {"text": "ran"})
        assert types(agent.events).count("tool:finished") == 1
        assert [agent.approve(waiting.call_id), agent.approve(waiting.call_id)] == [True, False]
        assert agent.deny(waiting.call_id) is False
        assert outline((await handle.result()).messages)[1] == "tool: ran x"
    mine = [
        event.type for event in agent.events if getattr(event, "call_id", "") == waiting.call_id
    ]
    assert mine[2:] == ["tool:waiting", "tool:decided", "tool:started", "tool:finished"]


async def test_a_denial_tells_the_model_why_and_the_turn_goes_on():
    async with scripted(ASK, "A", tools=[guarded]) as agent:
        agent.on(lambda e: e.type == "tool:waiting" and agent.deny(e.call_id, "Not on Fridays."))
        assert (await agent.run("a")).text == "A"
    (result,) = agent.messages[2].results
    assert (result.status, "Not on Fridays." in result.text) == ("denied", True)


async def test_a_late_approval_after_a_cancel_is_stale_and_starts_nothing():
    async with scripted(ASK, "never", tools=[guarded]) as agent:
        handle = agent.send("a")
        (waiting,) = await until(handle, "tool:waiting")
        agent.cancel()
        assert agent.approve(waiting.call_id) is False
        await abort_of(handle)
        assert (agent.approve(waiting.call_id), agent.approve("unknown")) == (False, False)
    assert (outline(agent.messages)[-1], len(agent.script.requests)) == ("tool: <not_started>", 1)


async def test_a_cancel_just_after_an_approval_still_prevents_the_call():
    async with scripted(ASK, tools=[guarded]) as agent:
        agent.on(lambda e: e.type == "tool:waiting" and agent.approve(e.call_id) and agent.cancel())
        await abort_of(agent.send("a"))
    assert outline(agent.messages)[-1] == "tool: <not_started>"


async def test_a_queued_yes_is_an_ordinary_message_and_the_approval_stays_pending():
    async with scripted(ASK, "A", "B", tools=[guarded]) as agent:
        handle, yes = agent.send("a"), agent.send("yes")
        (waiting,) = await until(handle, "tool:waiting")
        await wait_all_tasks_blocked()
        assert (agent.queued, agent.deny(waiting.call_id)) == ((yes,), True)
    assert outline(agent.messages)[2:] == [
        "tool: <denied>",
        "assistant: A",
        "user: yes",
        "assistant: B",
    ]


async def test_an_approval_cannot_cross_to_a_later_turn_whose_model_uses_the_same_id():
    same = midturn.ToolCall("call_0", "guarded", {"text": "ran"})
    async with scripted(same, same, tools=[guarded]) as agent:
        await until(agent.send("a"), "tool:waiting")
        await until(agent.steer("b"), "tool:waiting")
        assert agent.approve("call_0") is False
        agent.stop()


@pytest.mark.parametrize("already_waiting", [True, False])
async def test_a_stop_withdraws_approvals(already_waiting):
    async with scripted(ASK, tools=[guarded]) as agent:
        handle = agent.send("a")
        if already_waiting:
            await until(handle, "tool:waiting")
        agent.stop()
        assert (await handle.result()).stopped == "stop"
    assert outline(agent.messages)[-1] == "tool: <not_started>"
    assert ("tool:waiting" in types(agent.events)) == already_waiting


async def test_a_call_approved_before_a_stop_runs():
    async with scripted(ASK, tools=[guarded]) as agent:
        agent.on(lambda e: e.type == "tool:waiting" and agent.approve(e.call_id) and agent.stop())
        await agent.run("a")
    assert outline(agent.messages)[-1] == "tool: ran"


async def test_leaving_the_agent_withdraws_approvals_for_the_active_and_queued_sends():
    async with scripted(ASK, "A", ASK, "B", tools=[guarded]) as agent:
        await until(agent.send("a"), "tool:waiting")
        agent.send("b")
    assert outline(agent.messages)[2::4] == ["tool: <not_started>"] * 2


async def test_a_stream_denies_calls_that_need_approval():
    result = await midturn.generate(AgentConfig(Script(ASK, "A"), tools=[guarded]), "a")
    assert outline(result.messages)[1] == "tool: <denied>"


async def pay(amount: int, to: str = "shop") -> str:
    return "paid"


@pytest.mark.parametrize(
    "rule",
    [
        lambda amount: amount > 100,
        lambda to, amount: to == "shop" and amount > 100,
        lambda **arguments: arguments["amount"] > 100,
        lambda arguments: arguments["amount"] > 100,
    ],
)
async def test_approval_may_be_a_function_of_the_arguments(rule):
    script = Script([call("pay", amount=5), call("pay", amount=500)], "A")
    result = await midturn.generate(AgentConfig(script, tools=[tool(pay, approval=rule)]), "a")
    assert outline(result.messages)[1] == "tool: paid <denied>"


@pytest.mark.parametrize(("rule", "status"), [(lambda: 1 / 0, "error"), (lambda: None, "denied")])
async def test_a_rule_that_fails_or_forgets_to_answer_lets_nothing_run(rule, status):
    config = AgentConfig(Script(call("pay", amount=5), "A"), tools=[tool(pay, approval=rule)])
    assert outline((await midturn.generate(config, "a")).messages)[1] == f"tool: <{status}>"


@pytest.mark.parametrize(
    "rule", ["yes", echo, lambda total, where: True, lambda total: total, lambda total=0: total]
)
def test_a_rule_that_could_not_be_called_is_refused_at_once(rule):
    with pytest.raises(midturn.DefinitionError, match="approval must be"):
        tool(pay, approval=rule)


async def test_nobody_is_asked_to_approve_invalid_arguments():
    async with scripted(call("guarded", text=5), "A", tools=[guarded]) as agent:
        await agent.run("a")
    assert "tool:waiting" not in types(agent.events)


async def test_cancel_call_interrupts_one_call_and_the_turn_goes_on():
    first, second = gated("first"), gated("second")
    async with scripted([call("first"), call("second")], "A", tools=[first, second]) as agent:
        handle = agent.send("a")
        target, _ = await until(handle, "tool:started", 2)
        assert [agent.cancel_call(target.call_id) for _ in range(2)] == [True, True]
        await until(handle, "tool:finished")
        assert agent.cancel_call(target.call_id) is False
        second.pause.release()
        assert (await handle.result()).text == "A"
    assert outline(agent.messages)[2] == "tool: <interrupted> done"
    assert types(agent.events).count("tool:cancelling") == 1


async def test_a_callback_on_the_completed_step_can_cancel_a_call_before_it_starts():
    def veto(event):
        for asked in event.message.calls if event.type == "step:completed" else ():
            assert agent.cancel_call(asked.id)

    async with scripted(call("echo", text="x"), "A", tools=[echo]) as agent:
        agent.on(veto)
        assert outline((await agent.run("a")).messages)[1] == "tool: <not_started>"


async def test_cancel_call_while_awaiting_approval_means_it_never_started():
    async with scripted(ASK, "A", tools=[guarded]) as agent:
        handle = agent.send("a")
        (waiting,) = await until(handle, "tool:waiting")
        assert (agent.cancel_call(waiting.call_id), agent.approve(waiting.call_id)) == (True, False)
        assert outline((await handle.result()).messages)[1] == "tool: <not_started>"


async def test_the_transcript_shows_a_call_as_waiting_until_it_is_decided():
    transcript = midturn.Transcript()
    async with scripted(ASK, "A", tools=[guarded]) as agent:
        agent.on(transcript.apply)
        (waiting,) = await until(agent.send("a"), "tool:waiting")
        assert transcript.turns[0].parts[0].status == "waiting"
        agent.approve(waiting.call_id)
        assert transcript.turns[0].parts[0].status == "requested"


async def test_decisions_from_another_thread_name_from_thread():
    async with scripted() as agent:
        for decide in agent.approve, agent.deny, agent.cancel_call:
            with pytest.raises(midturn.MisuseError, match="from_thread"):
                await trio.to_thread.run_sync(decide, "id")


async def test_a_tool_keeps_its_approval_when_it_is_wrapped():
    @functools.wraps(guarded)
    async def logged(**arguments):
        return await guarded(**arguments)

    for wrapped in logged, functools.partial(tool(pay, name="guarded", approval=True), amount=1):
        arguments = {"text": "ran"} if wrapped is logged else {}
        config = AgentConfig(Script(call("guarded", **arguments), "A"), tools=[wrapped])
        assert outline((await midturn.generate(config, "a")).messages)[1] == "tool: <denied>"
