import threading
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn import AgentConfig, ToolCall, ToolContext, Usage, subagent, tool
from midturn.testing import Pause, Script, call
from tests.support import abort_of, echo, gated, outline, scripted, types, until

DELEGATE = call("helper", prompt="Go.")
guarded = tool(echo, name="guarded", approval=True)


def helper(*replies, **config):
    return subagent(AgentConfig(Script(*replies), **config), "helper", "Helps.")


async def test_a_sub_agent_is_a_tool_that_takes_a_prompt_and_gives_its_answer():
    inner = helper([call("echo", text="x"), Usage(1, 2)], ["Found.", Usage(10, 20)], tools=[echo])
    async with scripted([DELEGATE, Usage(100, 200)], "A", tools=[inner]) as agent:
        result = await agent.run("a")
    assert (inner.spec.description, list(inner.spec.parameters["properties"])) == (
        "Helps.",
        ["prompt"],
    )
    assert (outline(result.messages)[1], result.usage) == ("tool: Found.", Usage(111, 222))
    nested = [event.event for event in agent.events if event.type == "tool:child"]
    assert outline(midturn.history(nested))[::3] == ["user: Go.", "assistant: Found."]
    child = result.turn.parts[0].children[0]
    assert (child.status, child.text, child.parts[0].text) == ("completed", "Found.", "x")


async def test_a_cancel_flows_down_every_level_with_its_reason_and_usage_comes_up_once():
    pause = Pause()
    innermost = helper(["Half", Usage(1, 1), pause])
    middle = helper(
        [call("echo", text="booked"), Usage(10, 10)],
        [DELEGATE, Usage(10, 10)],
        tools=[echo, innermost],
    )
    async with scripted([DELEGATE, Usage(100, 100)], tools=[middle]) as agent:
        handle = agent.send("a")
        await pause.reached()
        agent.cancel("why")
        error = await abort_of(handle)
    assert error.usage == Usage(121, 121)
    assert [event.reason for event in await until(handle, "turn:cancelled", 3)] == ["why"] * 3
    (result,) = error.messages[1].results
    assert result.status == "interrupted"
    assert 'echo({"text": "booked"}): ok. booked' in result.text


async def test_a_stop_lets_a_sub_agent_finish():
    slow = gated()
    async with scripted(DELEGATE, tools=[helper(call("slow"), "Found.", tools=[slow])]) as agent:
        agent.send("a")
        await slow.pause.reached()
        agent.stop()
        slow.pause.release()
    assert outline(agent.messages)[-1] == "tool: Found."


async def test_a_sub_agents_failure_is_an_error_result_and_its_usage_still_counts():
    async with scripted(
        DELEGATE, "A", tools=[helper([Usage(3, 0), midturn.ModelError("down")])]
    ) as agent:
        result = await agent.run("a")
    assert (result.messages[1].results[0].text, result.usage) == (
        "SubagentError: ModelError: down",
        Usage(3, 0),
    )


async def test_a_sub_agent_that_ran_out_of_steps_says_so():
    inner = helper(["Nearly", call("echo", text="x")], tools=[echo], max_steps=1)
    async with scripted(DELEGATE, "A", tools=[inner]) as agent:
        assert "cut short by its limit: max_steps" in outline((await agent.run("a")).messages)[1]


async def test_sub_agents_approvals_are_decided_on_the_agent_even_if_their_models_share_an_id():
    def model(request):
        last = request.messages[-1]
        return (
            ToolCall("same", "guarded", {"text": "ran"})
            if last.role == "user"
            else last.results[0].status
        )

    reply = [ToolCall("same", "helper", {"prompt": "Go."}), DELEGATE]
    async with scripted(reply, "A", tools=[helper(model, tools=[guarded])]) as agent:
        handle = agent.send("a")
        first, second = await until(handle, "tool:waiting", 2)
        assert len({"same", first.call_id, second.call_id}) == 3
        assert (agent.approve(first.call_id), agent.deny(second.call_id)) == (True, True)
        assert sorted(r.text for r in (await handle.result()).messages[1].results) == [
            "denied",
            "ok",
        ]


@pytest.mark.parametrize("how", ["stop", "leave"])
async def test_a_sub_agents_approvals_are_withdrawn_with_its_parents(how):
    inner = helper(
        call("guarded", text="ran"), call("guarded", text="ran"), "Gave up.", tools=[guarded]
    )
    async with scripted(DELEGATE, "A", tools=[inner]) as agent:
        handle = agent.send("a")
        await until(handle, "tool:waiting")
        if how == "stop":
            agent.stop()
            await handle.result()
    statuses = [event.status for event in await until(handle, "tool:finished", 3)]
    assert statuses == ["not_started", "not_started", "ok"]


async def test_under_a_stream_a_sub_agents_approvals_are_denied():
    inner = helper(call("guarded", text="ran"), "Refused.", tools=[guarded])
    result = await midturn.generate(AgentConfig(Script(DELEGATE, "A"), tools=[inner]), "a")
    assert result.turn.parts[0].children[0].parts[0].status == "denied"


async def test_cancel_call_reaches_a_call_inside_a_sub_agent_which_goes_on():
    async with scripted(
        DELEGATE, "A", tools=[helper(call("slow"), "Without it.", tools=[gated()])]
    ) as agent:
        handle = agent.send("a")
        _, inner_call = await until(handle, "tool:started", 2)
        assert agent.cancel_call(inner_call.call_id)
        assert outline((await handle.result()).messages)[1] == "tool: Without it."


async def test_when_a_parent_tool_times_out_a_blocked_thread_below_is_abandoned(mock_clock):
    gate, left = threading.Event(), Pause()

    def block(context: ToolContext) -> str:
        context.progress("in")
        gate.wait()
        token.run_sync_soon(left.release)
        return "late"

    token = trio.lowlevel.current_trio_token()
    async with scripted(
        DELEGATE, "A", tools=[tool(helper(call("block"), tools=[block]), timeout=5)]
    ) as agent:
        handle = agent.send("a")
        await until(handle, "tool:progress")
        for seconds in 5, 1:
            mock_clock.jump(seconds)
            await wait_all_tasks_blocked()
        result, settled = await handle.result(), (agent.messages, types(agent.events))
        gate.set()
        await left.wait()
        await wait_all_tasks_blocked()
    assert (result.turn.parts[0].status, result.turn.parts[0].children[0].parts[0].status) == (
        "error",
        "abandoned",
    )
    assert "abandoned" in result.messages[1].results[0].text
    assert (agent.messages, types(agent.events)) == settled


async def test_a_generate_in_a_tool_is_paid_for_by_its_turn_and_one_elsewhere_is_not():
    config = AgentConfig(Script(lambda _: ["x", Usage(5, 5)]))

    async def consult() -> str:
        nursery.start_soon(midturn.generate, config, "elsewhere")
        await wait_all_tasks_blocked()
        return (await midturn.generate(config, "here")).text

    async with (
        trio.open_nursery() as nursery,
        scripted(call("consult"), "A", tools=[consult]) as agent,
    ):
        assert (await agent.run("a")).usage == Usage(5, 5)


@pytest.mark.parametrize(
    "ending", [midturn.ModelError("down"), KeyError("bug"), call("echo", text="x")]
)
async def test_however_a_sub_agent_ends_early_its_parent_learns_what_it_had_done(ending):
    inner = helper(call("echo", text="paid"), ending, tools=[echo], max_steps=2)
    async with scripted(DELEGATE, "A", tools=[inner]) as agent:
        await agent.run("a")
    assert 'echo({"text": "paid"}): ok. paid' in agent.messages[2].results[0].text


@pytest.mark.parametrize("mishap", ["cancel", "error"])
async def test_a_sub_agents_answer_survives_a_mishap_while_its_toolset_closes(mishap):
    @asynccontextmanager
    async def toolset():
        yield []
        if mishap == "error":
            raise OSError("close failed")
        agent.cancel()

    async with scripted(DELEGATE, "A", tools=[helper("Found.", toolsets=[toolset])]) as agent:
        agent.send("a")
    assert "Found." in agent.messages[2].results[0].text


async def test_a_tool_may_run_several_sub_agents_at_once():
    inner = helper(
        lambda r: call("echo", text="x") if len(r.messages) == 1 else "Found.", tools=[echo]
    )

    async def fan_out(context: ToolContext) -> None:
        async with trio.open_nursery() as nursery:
            for prompt in "abc":
                nursery.start_soon(inner, prompt, context)
                for _ in range(3):
                    await trio.lowlevel.checkpoint()

    async with scripted(call("fan_out"), "A", tools=[fan_out]) as agent:
        children = (await agent.run("a")).turn.parts[0].children
    assert [(child.prompt, child.text) for child in children] == [(p, "Found.") for p in "abc"]
