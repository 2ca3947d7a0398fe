"""Time-outs, sequential tools, files, and the limits on a batch."""

import threading

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn import File, ToolContext, tool
from midturn.testing import call
from midturn.tools import results
from tests.support import echo, outline, scripted, until


async def nap(seconds: int, context: ToolContext) -> str:
    context.progress("dozing")
    await trio.sleep(seconds)
    return f"{trio.current_time():g}"


async def test_a_time_out_is_an_error_that_the_model_can_act_on(autojump_clock):
    timed = tool(nap, timeout=5, idempotent=True)
    async with scripted(
        [call("nap", seconds=9), call("nap", seconds=1)], "A", tools=[timed]
    ) as agent:
        assert (await agent.run("a")).text == "A"
    late, prompt = agent.messages[2].results
    assert (late.status, prompt.status, trio.current_time()) == ("error", "ok", 5)
    for words in "timed out after 5 s", "effects are unknown", "safe to run again", "dozing":
        assert words in late.text


async def test_a_time_out_leaves_out_the_waits_for_approval_and_for_a_place(autojump_clock):
    timed = tool(nap, timeout=5, approval=True, sequential=True)
    async with scripted([call("nap", seconds=4)] * 2, "A", tools=[timed]) as agent:
        handle = agent.send("a")
        waiting = await until(handle, "tool:waiting", 2)
        await trio.sleep(100)
        for event in reversed(waiting):
            agent.approve(event.call_id)
            await wait_all_tasks_blocked()
        assert outline((await handle.result()).messages)[1] == "tool: 104 108"


@pytest.mark.parametrize(("heeds", "status"), [(True, "error"), (False, "abandoned")])
async def test_a_plain_tool_that_times_out_gets_its_signal_and_its_grace(heeds, status, mock_clock):
    gate, reasons = threading.Event(), []

    def stuck(context: ToolContext) -> str:
        context.progress("in")
        gate.wait()
        reasons.append(context.signal.reason)
        raise RuntimeError("gave up")

    async with scripted(call("stuck"), "A", tools=[tool(stuck, timeout=5)]) as agent:
        handle = agent.send("a")
        await until(handle, "tool:progress")
        mock_clock.jump(5)
        await wait_all_tasks_blocked()
        gate.set() if heeds else mock_clock.jump(1)
        (result,) = (await handle.result()).messages[1].results
        assert [type(reason) for reason in reasons] == [TimeoutError] * heeds
        gate.set()
    assert (result.status, "timed out after 5 s" in result.text) == (status, True)


@pytest.mark.parametrize("timeout", [0, -1, "5"])
def test_a_time_out_must_be_a_length_of_time(timeout):
    with pytest.raises(midturn.DefinitionError, match="timeout"):
        tool(nap, timeout=timeout)


async def test_a_sequential_call_runs_alone_and_in_call_order(autojump_clock):
    reply = [call(name, seconds=1) for name in ("nap", "nap", "alone", "alone", "nap", "nap")]
    async with scripted(reply, "A", tools=[nap, tool(nap, name="alone", sequential=True)]) as agent:
        await agent.run("a")
    assert outline(agent.messages)[2] == "tool: 1 1 2 3 4 4"


async def test_cancelling_a_sequential_call_that_waits_does_not_let_the_next_jump_ahead(
    autojump_clock,
):
    async with scripted(
        [call("nap", seconds=5)] * 3, "A", tools=[tool(nap, sequential=True)]
    ) as agent:
        handle = agent.send("a")
        await until(handle, "tool:started")
        _, second, _ = await until(handle, "tool:requested", 3)
        agent.cancel_call(second.call_id)
    assert outline(agent.messages)[2] == "tool: 5 <not_started> 10"


PLOT = File(b"\x89PNG", "image/png", "plot.png")


@pytest.mark.parametrize(
    ("value", "text", "files"),
    [
        (PLOT, "[plot.png]", (PLOT,)),
        ({"plots": [PLOT]}, '{"plots": ["[plot.png]"]}', (PLOT,)),
        (["Two plots.", PLOT, {"n": 2}, PLOT], 'Two plots.\n{"n": 2}', (PLOT, PLOT)),
        (File(bytes(results.MAX_FILE_BYTES + 1), "image/png"), "were left out: the limit is", ()),
    ],
    ids=["alone", "nested", "among text", "too large"],
)
async def test_files_in_a_result_reach_history_and_the_transcript(value, text, files):
    async with scripted(call("draw"), "A", tools=[tool(lambda: value, name="draw")]) as agent:
        turn = (await agent.run("a")).turn
    (result,) = midturn.loads(midturn.dumps(agent.messages))[2].results
    assert (text in result.text, result.files, turn.parts[0].files) == (True, files, files)


async def test_a_model_that_asks_for_ten_thousand_calls_meets_a_limit_that_each_result_states():
    config = midturn.AgentConfig(
        midturn.testing.Script([call("echo", text="x")] * 10_000, "A"), tools=[echo]
    )
    answers = (await midturn.generate(config, "a")).messages[1].results
    assert [result.text for result in answers] == (
        ["x"] * 1000 + ["Not run: the limit is 1,000 calls in one response."] * 9000
    )


async def test_endless_progress_is_rationed_and_its_end_still_reaches_the_model():
    async def chatter(context: ToolContext) -> str:
        for number in range(100_000):
            context.progress(f"line {number}")
        agent.cancel()
        await trio.sleep_forever()

    async with midturn.open_agent(
        midturn.AgentConfig(midturn.testing.Script(call("chatter")), tools=[chatter])
    ) as agent:
        handle = agent.send("a")
    shown = [event.text async for event in handle.events() if event.type == "tool:progress"]
    assert len(shown) == results.MAX_PROGRESS_CHARS // 16
    assert "is not shown" in shown[-1]
    assert agent.messages[-1].results[0].text.endswith("line 99999\n")


def test_options_add_up_on_a_tool_that_has_some():
    twice = tool(sequential=True)(tool(echo, name="other", timeout=3))
    assert (twice.name, twice.timeout, twice.sequential) == ("other", 3, True)
