import asyncio
import dataclasses
import itertools

import anyio
import pytest

import midturn
from midturn import aio
from midturn.testing import Pause, Script, call
from tests.aio.support import Slow, on_asyncio, scripted, spin
from tests.support import abort_of, outline


@on_asyncio
async def test_controls_are_plain_and_the_handles_are_the_engines_own():
    pause = Pause()
    async with scripted(["Hel", pause, "lo"], "Blue.") as agent:
        first, second = agent.send("One"), agent.send("Two")
        assert (agent.active, agent.queued) == (first, (second,))
        assert type(first) is midturn.Handle
        await pause.reached()
        third = agent.steer("Three", now=True)
        assert second.done
        assert (await abort_of(first)).partial.text == "Hel"
        assert (await third.result()).text == "Blue."
    assert outline(agent.messages)[1:] == [
        "assistant: Hel <cut>",
        "user: Three",
        "assistant: Blue.",
    ]


@on_asyncio
async def test_any_number_of_tasks_read_one_turn():
    async def listed(iterator):
        return [item async for item in iterator]

    async with scripted(list("abc")) as agent:
        handle = agent.send("Go")
        texts, events, result = await asyncio.gather(
            listed(handle.text_stream()), listed(handle.events()), handle.result()
        )
        assert "".join(texts) == result.text == "abc"
        assert events == await listed(handle.events())
        assert (events[0].type, events[-1].type) == ("turn:queued", "turn:completed")


@on_asyncio
async def test_generate_and_stream_give_typed_answers_and_leaving_a_stream_cancels_it():
    @dataclasses.dataclass
    class Point:
        x: int

    config = midturn.AgentConfig(Script('{"x": 1}', ["Hel", Pause()]))
    assert (await aio.generate(config, midturn.Instruct("Go", output=Point))).value == Point(1)
    async with aio.stream(config, "Go") as handle:
        assert await anext(handle.text_stream()) == "Hel"
    assert (await abort_of(handle)).partial.text == "Hel"


@on_asyncio
async def test_runs_that_are_gathered_are_sent_in_order():
    async with scripted(lambda request: request.last_message.text) as agent:
        for _ in range(10):
            await asyncio.gather(*map(agent.run, "abc"))
    assert "".join(message.text for message in agent.messages[::2]) == "abc" * 10


@on_asyncio
async def test_a_callback_may_call_controls_and_wake_asyncio_tasks():
    queue = asyncio.Queue()
    async with scripted(["Hel", Pause()]) as agent:
        agent.on(lambda event: event.type == "text:delta" and agent.cancel())
        agent.on(queue.put_nowait)
        agent.send("Go")
        while (await queue.get()).type != "turn:cancelled":
            pass


async def by_cancel(slow, run):
    task = asyncio.create_task(run)
    await slow.began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def by_timeout(slow, run):
    async def expire():
        await slow.began.wait()
        timeout.reschedule(0)

    expiring = asyncio.create_task(expire())
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            await run
    await expiring


async def by_wait_for(slow, run):
    task = asyncio.create_task(run)
    await slow.began.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(task, 0.001)


async def by_task_group(slow, run):
    with pytest.RaisesGroup(KeyError):
        async with asyncio.TaskGroup() as group:
            group.create_task(run)
            await slow.began.wait()
            raise KeyError


async def by_anyio(slow, run):
    async with anyio.create_task_group() as group:
        group.start_soon(lambda: run)
        await slow.began.wait()
        group.cancel_scope.cancel()


WAYS = [by_cancel, by_timeout, by_wait_for, by_task_group, by_anyio]


@pytest.mark.parametrize("cancel", WAYS)
@on_asyncio
async def test_cancelling_the_task_in_run_cancels_the_turn_and_waits_for_its_commit(cancel):
    slow = Slow()
    async with scripted(call("slow"), "Again.", tools=[slow]) as agent:
        await cancel(slow, agent.run("Go"))
        assert slow.cleaned
        assert outline(agent.messages)[-1] == "tool: <interrupted>"
        assert asyncio.current_task().cancelling() == 0
        assert (await agent.run("Go")).text == "Again."


@pytest.mark.parametrize("cancel", WAYS)
@on_asyncio
async def test_cancelling_the_task_that_holds_an_agent_cancels_its_sends(cancel):
    slow, handles = Slow(), []

    async def hold():
        async with scripted(call("slow"), tools=[slow]) as agent:
            handles.extend([agent.send("One"), agent.send("Two")])
            await asyncio.Event().wait()

    await cancel(slow, hold())
    assert slow.cleaned
    assert [(await abort_of(handle)).turn is None for handle in handles] == [False, True]


@on_asyncio
async def test_repeated_cancels_neither_cut_a_clean_up_nor_end_the_wait_for_it():
    slow = Slow(holds=True)
    config = midturn.AgentConfig(Script(call("slow")), tools=[slow])
    task = asyncio.create_task(aio.generate(config, "Go"))
    await slow.began.wait()
    for _ in range(3):
        task.cancel("because")
        await slow.cancelled.wait()
        await spin()
    assert not task.done()
    slow.may_end.set()
    with pytest.raises(asyncio.CancelledError, match="because"):
        await task
    assert slow.cleaned


@on_asyncio
async def test_run_waits_for_its_commit_though_a_second_cancel_comes_as_it_cancels_the_turn():
    slow = Slow()
    async with scripted(call("slow"), tools=[slow]) as agent:
        task = asyncio.create_task(agent.run("Go"))
        agent.on(lambda event: event.type == "turn:cancelling" and task.cancel())
        await slow.began.wait()
        task.cancel()
        await asyncio.wait([task])
        assert (task.cancelled(), agent.active) == (True, None)


@on_asyncio
async def test_cancelling_a_waiter_leaves_the_turn_running():
    pause = Pause()
    async with scripted([pause, "Done."]) as agent:
        handle = agent.send("Go")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(handle.result(), 0.001)
        pause.release()
        assert (await handle.result()).text == "Done."


@on_asyncio
async def test_a_read_that_is_cancelled_at_any_instant_loses_nothing():
    words = [f"{number} " for number in range(60)]
    async with scripted([item for word in words for item in (word, "", "", "", "")]) as agent:
        texts, read, cut = agent.send("Go").text_stream(), [], 0
        for iterations in itertools.cycle(range(8)):
            task = asyncio.ensure_future(anext(texts, None))
            await spin(iterations)
            task.cancel()
            await asyncio.wait([task])
            if task.cancelled():
                cut += 1
            elif task.result() is None:
                break
            else:
                read.append(task.result())
    assert cut
    assert "".join(read) == "".join(words)


@on_asyncio
async def test_a_task_cancelled_at_any_instant_ends_cancelled_with_its_toolset_closed():
    held = []

    class Toolset:
        async def __aenter__(self):
            await asyncio.sleep(0)
            held.append(self)
            return []

        async def __aexit__(self, *_):
            held.remove(self)

    async def use():
        async with scripted(list("abc"), toolsets=[Toolset]) as agent:
            await agent.run("Go")

    for iterations in itertools.count():
        task = asyncio.create_task(use())
        await spin(iterations)
        if not task.cancel():
            break
        await asyncio.wait([task])
        assert task.cancelled()
        assert not held
    assert iterations > 5


@on_asyncio
async def test_leaving_normally_waits_for_the_sends():
    async with scripted("One.", "Two.") as agent:
        handles = [agent.send("Go"), agent.send("Go")]
    assert [(await handle.result()).text for handle in handles] == ["One.", "Two."]


@on_asyncio
async def test_leaving_by_an_exception_raises_it_alone_and_begins_no_request():
    script = Script("Never.")
    for _ in range(10):
        with pytest.raises(KeyError):  # noqa: PT012
            async with aio.open_agent(midturn.AgentConfig(script)) as agent:
                handle = agent.send("Go")
                raise KeyError
        assert handle.done
    assert not script.requests


@on_asyncio
async def test_an_error_in_opening_comes_out_as_itself():
    with pytest.raises(midturn.ConfigError, match="ANTHROPIC_API_KEY"):
        async with aio.open_agent(midturn.AgentConfig("anthropic:model")):
            pass


@on_asyncio
async def test_signals_work_before_anything_is_open():
    timeout, signal = midturn.Signal.timeout(0.001), midturn.Signal()
    await timeout.wait()
    assert isinstance(timeout.reason, TimeoutError)
    await asyncio.gather(signal.wait(), asyncio.to_thread(signal.abort, "now"))
    assert signal.reason == "now"
    with pytest.raises(midturn.AbortError) as raised:
        await aio.generate(
            midturn.AgentConfig(Script(Pause())), "Go", signal=midturn.Signal.timeout(0.01)
        )
    assert isinstance(raised.value.reason, TimeoutError)
