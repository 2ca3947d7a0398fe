"""SIGTERM and Ctrl-C suspend a real server's turns, and never cancel them."""

import contextlib
import signal
import sys

import httpx
import pytest
import trio

from tests.crashes.nodes import TOKEN
from tests.server.speak import Chat, connected, head, read_until, types_of

IMPATIENT = """
import midturn.cli, midturn.server.serving
midturn.server.serving.GRACE_SECONDS = 0.2
raise SystemExit(midturn.cli.main())
"""


async def wait_until_draining(node):
    """Nothing announces it but the health route, which is there to be polled."""
    while (await node.http().get("/healthz")).status_code == 200:  # noqa: ASYNC110
        await trio.sleep(0.01)


def results_in(events):
    return [(e["name"], e["status"]) for e in events if e["type"] == "tool:finished"]


async def test_sigterm_lets_a_running_call_finish_and_begins_nothing_new(rig, store):
    async with rig.serving(store) as node:
        chat = await Chat.create(node.http())
        await chat.send("a", "hold twice")
        await chat.send("b")
        async with chat.http.stream("GET", f"{chat.path}/events") as reader:
            async with await rig.gate.accept():
                node.process.terminate()
                await wait_until_draining(node)
                await chat.send("c")
            seen = await reader.aread()
        assert await node.wait() == 0
    assert (seen.count(b"tool:started"), seen.count(b"step:started")) == (1, 1)
    assert b'"status":"ok","text":"Held."' in seen

    async with rig.serving(store) as node:
        await (await rig.gate.accept()).aclose()
        chat = Chat(node.http(), chat.path)
        events = await chat.until("c")
        assert results_in(events) == [("hold", "ok"), ("hold_next", "ok")]
        assert [event["crashed"] for event in events if "crashed" in event] == [False]
        assert await chat.statuses() == dict.fromkeys("abc", "completed")


async def test_a_cancel_still_reaches_a_call_that_sigterm_waits_for(rig, store):
    async with rig.serving(store) as node:
        chat = await Chat.create(node.http())
        await chat.send("a", "hold")
        async with await rig.gate.accept():
            node.process.terminate()
            await wait_until_draining(node)
            assert (await chat.post("cancel"))[0] == 202
            assert await node.wait() == 0
    async with rig.serving(store) as node:
        events = await Chat(node.http(), chat.path).until("a")
    assert results_in(events) == [("hold", "interrupted")]
    assert types_of(events)[-2] == "turn:cancelled"


@pytest.mark.parametrize("cause", ["the end of its time", "a second SIGTERM", "Ctrl-C"])
async def test_a_call_that_is_cut_is_abandoned_and_its_turn_goes_on(rig, store, cause):
    options = {"program": [sys.executable, "-c", IMPATIENT]} if "time" in cause else {}
    number, status = (signal.SIGINT, 130) if cause == "Ctrl-C" else (signal.SIGTERM, 0)
    async with rig.serving(store, **options) as node:
        chat = await Chat.create(node.http())
        await chat.send("a", "hold")
        async with await rig.gate.accept():
            if "second" in cause:
                node.process.terminate()
                await wait_until_draining(node)
            with trio.fail_after(20):
                assert await node.end(number) == status
    async with rig.serving(store) as node:
        events = await Chat(node.http(), chat.path).until("a")
    assert results_in(events) == [("hold", "abandoned")]
    assert types_of(events)[-2] == "turn:completed"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
async def test_a_signal_ends_it_in_time_whatever_readers_do_and_cancels_nothing(
    rig, store, number, status
):
    async with rig.serving(store) as node, contextlib.AsyncExitStack() as stack:
        chat = await Chat.create(node.http())
        await chat.send("large", "say a lot")
        await chat.send("a", "hold in mid-sentence")
        await chat.send("b")
        await stack.enter_async_context(await rig.gate.accept())
        for request, marker in [
            (head("GET", f"{chat.path}/events", token=TOKEN), b"xxx"),
            (head("GET", chat.path, token=TOKEN), b"xxx"),
            (head("POST", f"{chat.path}/send", "content-length: 9", token=TOKEN), b""),
            (head("POST", f"{chat.path}/send", "content-length: 9", token=""), b"401"),
            (b"GET /hea", b""),
        ]:
            stream = await stack.enter_async_context(connected(node.url))
            await stream.send_all(request)
            await read_until(stream, marker)
        cursor = (await chat.snapshot())["cursor"]
        with trio.fail_after(10):
            assert await node.end(number) == status

    async with rig.serving(store) as node:
        await (await rig.gate.accept()).aclose()
        chat = Chat(node.http(), chat.path)
        events = await chat.until("b", after=cursor)
        turns = (await chat.snapshot(limit=2))["turns"]
    assert [name for name in types_of(events) if name != "text:delta"][:2] == [
        "turn:resumed",
        "step:abandoned",
    ]
    assert [(turn["status"], turn["text"]) for turn in turns] == [
        ("completed", "Once more."),
        ("completed", "Done."),
    ]


async def test_ctrl_c_never_answers_a_command_with_an_error_that_forbids_a_repeat(rig, store):
    statuses = set()

    async def send(chat):
        with contextlib.suppress(httpx.TransportError):
            while True:
                statuses.add((await chat.post("send", text="Go."))[0])

    async with rig.serving(store) as node, trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(send, chat := await Chat.create(node.http()))
        await chat.wait_for("turn:completed")
        assert await node.end(signal.SIGINT) == 130
    assert {202} <= statuses <= {202, 503}
