"""A signal on a send is the same as cancelling it."""

import gc
import threading
import weakref

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import midturn
from midturn import Signal
from midturn.testing import Pause, call
from tests.support import abort_of, echo, gated, outline, scripted, types


def in_another_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


async def test_aborting_a_signal_is_the_same_as_cancelling_its_handle():
    runs = []
    for use_signal in True, False:
        pause, signal = Pause(), Signal()
        async with scripted(["Half", pause], "B") as agent:
            handle = agent.send("a", signal=signal, id="a")
            agent.send("b", id="b")
            await pause.reached()
            (signal.abort if use_signal else handle.cancel)("why")
            assert agent.events[-1].type == "turn:cancelling"
        runs.append(agent.events)
    assert runs[0] == runs[1]


async def test_a_signal_that_is_already_aborted_fails_the_send_before_anything_commits():
    signal = Signal()
    signal.abort("early")
    async with scripted("B") as agent:
        handle = agent.send("a", signal=signal)
        assert (handle.done, agent.active) == (True, None)
        following = agent.send("b")
        assert (agent.active, agent.clear()) == (following, 0)
        assert (await abort_of(handle)).reason == "early"
    assert outline(agent.messages) == ["user: b", "assistant: B"]


async def test_one_signal_cancels_all_its_sends_and_no_other():
    signal = Signal()
    async with scripted("C") as agent:
        shared = [agent.send(prompt, signal=signal) for prompt in "ab"]
        other = agent.send("c")
        signal.abort("why")
        assert [(await abort_of(handle)).reason for handle in shared] == ["why", "why"]
        assert (await other.result()).text == "C"


async def test_cancelling_a_send_does_not_abort_its_signal():
    signal = Signal()
    async with scripted() as agent:
        agent.send("a", signal=signal).cancel()
    assert not signal.aborted


async def test_a_timeout_caps_the_whole_send_tool_loop_included(autojump_clock):
    async def nap() -> str:
        await trio.sleep(12)
        return "rested"

    async with scripted(lambda _: call("nap"), tools=[nap]) as agent:
        error = await abort_of(agent.send("a", signal=Signal.timeout(30)))
        assert trio.current_time() == 30
    assert isinstance(error.reason, TimeoutError)
    assert outline(error.messages)[1::2] == ["tool: rested", "tool: rested", "tool: <interrupted>"]


async def test_a_timeout_counts_from_its_creation_and_expires_a_queued_send(autojump_clock):
    pause, signal = Pause(), Signal.timeout(10)
    async with scripted([pause, "A"]) as agent:
        agent.send("a")
        await trio.sleep(4)
        error = await abort_of(agent.send("b", signal=Signal.any(Signal(), signal)))
        assert (trio.current_time(), error.turn, error.reason) == (10, None, signal.reason)
        pause.release()


async def test_a_deadline_that_has_passed_prevents_the_next_effect_before_its_timer_runs(
    mock_clock,
):
    async def busy() -> str:
        mock_clock.jump(10)
        return "done"

    async with scripted([call("busy"), call("busy")], tools=[busy]) as agent:
        await abort_of(agent.send("a", signal=Signal.timeout(5)))
    assert outline(agent.messages)[-1] == "tool: done <not_started>"


async def test_an_abort_from_another_thread_wakes_a_blocked_turn():
    signal, slow = Signal(), gated()
    async with scripted(call("slow"), tools=[slow]) as agent:
        handle = agent.send("a", signal=signal)
        await slow.pause.reached()
        in_another_thread(lambda: signal.abort("afar"))
        assert (await abort_of(handle)).reason == "afar"


async def test_an_abort_from_another_thread_is_heeded_before_the_next_effect():
    signal = Signal()
    async with scripted(call("echo", text="x"), tools=[echo]) as agent:
        agent.on(lambda e: e.type == "step:completed" and in_another_thread(signal.abort))
        handle = agent.send("a", signal=signal)
    assert "tool:started" not in types(agent.events, handle)


async def test_a_signal_keeps_no_send_alive_and_leaves_no_timer_running():
    signal = Signal.timeout(1000)
    tasks = trio.lowlevel.current_statistics().tasks_living
    async with midturn.open_agent(midturn.AgentConfig(midturn.testing.Script("A"))) as agent:
        prompt = midturn.Instruct("a")
        await agent.run(prompt, signal=signal)
        await wait_all_tasks_blocked()
        reference = weakref.ref(prompt)
        del prompt
        gc.collect()
        assert reference() is None
        assert trio.lowlevel.current_statistics().tasks_living == tasks


async def test_a_tools_signal_aborts_at_the_cancel_so_it_can_be_forwarded():
    contexts, pause = [], Pause()

    async def fetch(context: midturn.ToolContext) -> str:
        contexts.append(context)
        await pause.wait()

    async with scripted(call("fetch"), tools=[fetch]) as agent:
        agent.send("a")
        await pause.reached()
        assert not contexts[0].signal.aborted
        agent.cancel("why")
        assert contexts[0].signal.reason == "why"


async def test_an_async_tool_that_ignores_the_signal_is_cancelled_all_the_same():
    slow = gated()
    async with scripted(call("slow"), tools=[slow]) as agent:
        handle = agent.send("a", signal=(signal := Signal()))
        await slow.pause.reached()
        signal.abort()
        assert outline((await abort_of(handle)).messages)[-1] == "tool: <interrupted>"


async def test_a_cpu_bound_tool_stops_by_polling_the_signal():
    def crunch(context: midturn.ToolContext) -> str:
        context.progress("crunching")
        while not context.signal.aborted:
            pass
        raise RuntimeError("aborted")

    async with scripted(call("crunch"), tools=[crunch], grace=60) as agent:
        agent.on(lambda event: event.type == "tool:progress" and agent.cancel())
        agent.send("a")
    assert outline(agent.messages)[-1] == "tool: <interrupted>"


async def test_only_a_signal_is_taken_as_one():
    async with scripted() as agent:
        with pytest.raises(TypeError, match=r"midturn\.Signal"):
            agent.send("a", signal=trio.Event())
