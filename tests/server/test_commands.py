"""The routes that change a session."""

import base64
import contextlib

import pytest
import trio

import midturn
from midturn.protocol import commands
from midturn.testing import Pause, call
from tests.server.speak import Chat, refusal, types_of
from tests.server.support import served

pytestmark = pytest.mark.usefixtures("no_errors_logged")

NOTHING = 200, {"status": "no_active_turn"}


def accepted(turn_id, **more):
    return 202, {"status": "accepted", "turn_id": turn_id, **more}


@midturn.tool(approval=True)
async def refund() -> str:
    """Pay it back."""
    return "Paid."


async def test_a_send_to_an_idle_session_is_answered_once_its_start_is_stored(store):
    async with served(store, "One.", Pause()) as server:
        chat = await Chat.create(server.http)
        cursor = (await chat.run("a"))[-1]["seq"]
        assert await chat.send("b") == {"turn_id": "b", "cursor": cursor, "state": "started"}
        assert (await chat.statuses())["b"] == "running"
        assert (await chat.wait_for("turn:queued", turn_id="b"))["seq"] == cursor + 1
        assert (await chat.send("c"))["state"] == "queued"


async def test_a_send_that_waits_for_set_up_is_queued_and_a_guarded_cancel_reaches_it(store):
    @contextlib.asynccontextmanager
    async def slow():
        await trio.sleep_forever()
        yield []

    async with served(store, toolsets=[slow]) as server:
        chat = await Chat.create(server.http)
        assert (await chat.send("a"))["state"] == "queued"
        assert await chat.post("cancel", turn_id="a") == accepted("a")
        assert types_of(await chat.until("a"))[-2:] == ["turn:dropped", "session:waiting"]


async def test_a_send_carries_inline_files_and_a_schema_and_may_leave_its_id_to_the_server(store):
    file = {"data": base64.b64encode(b"\0\xff").decode(), "media_type": "image/png", "name": "x"}
    async with served(store, "7") as server:
        chat = await Chat.create(server.http)
        _, sent = await chat.post("send", text="Go.", files=[file], output_schema={"maximum": 5})
        *_, last, _ = await chat.until(sent["turn_id"])
    assert server.script.requests[0].messages[0].files == (
        midturn.File(b"\0\xff", "image/png", "x"),
    )
    assert last["error"]["kind"] == "parse"


async def test_only_the_end_that_empties_the_session_is_followed_by_waiting(store):
    async with served(store, [pause := Pause(), "One."], "Two.") as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await chat.send("b")
        pause.release()
        events = await chat.until("b")
    assert [event["waiting"] for event in events if "waiting" in event] == [False, True]
    assert types_of(events).index("session:waiting") == len(events) - 1


@pytest.mark.parametrize(
    ("options", "dropped", "ends"),
    [
        ({}, ["b"], ["completed", "dropped", "completed"]),
        ({"now": True}, ["b"], ["cancelled", "dropped", "completed"]),
        ({"clear": False}, [], ["completed", "completed", "completed"]),
    ],
)
async def test_a_steer_stops_clears_and_sends(store, options, dropped, ends):
    async with served(store, [pause := Pause(), "One."], "Two.", "Three.") as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await chat.send("b")
        await pause.reached()
        status, receipt = await chat.post("steer", text="No.", turn_id="c", **options)
        assert (status, receipt["state"], receipt["dropped"]) == (202, "queued", dropped)
        pause.release()
        first, *_ = await chat.until("c", after=receipt["cursor"])
        assert (first["type"], first["turn_id"]) == ("turn:queued", "c")
        assert list((await chat.statuses()).values()) == ends


@pytest.mark.parametrize("route", ["cancel", "stop"])
async def test_a_command_for_an_ended_or_unknown_turn_touches_no_other(store, route):
    async with served(store, "One.", [pause := Pause(), "Two."]) as server:
        chat = await Chat.create(server.http)
        assert await chat.post(route) == NOTHING
        await chat.run("a")
        await chat.send("b")
        await chat.send("c")
        assert await chat.post(route, turn_id="a", clear=True) == NOTHING
        assert await chat.post(route, turn_id="unknown") == NOTHING
        assert await chat.post("clear") == (200, {"dropped": ["c"]})
        pause.release()
        assert not {"turn:stopping", "turn:cancelling"} & set(types_of(await chat.until("b")))


async def test_a_stop_lets_the_batch_finish_and_can_clear_the_queue(store):
    pause = Pause()

    async def work() -> str:
        """Work."""
        await pause.wait()
        return "Done."

    async with served(store, call("work"), tools=[work]) as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await chat.send("b")
        await pause.reached()
        assert await chat.post("stop", clear=True) == accepted("a", dropped=["b"])
        pause.release()
        *_, result, last, _ = await chat.until("a")
    assert (result["text"], last["stopped"]) == ("Done.", "stop")


async def test_a_cancel_is_answered_before_clean_up_and_accepted_until_the_turn_ends(store):
    working, cleaning = Pause(), Pause()

    async def work() -> None:
        """Work."""
        try:
            await working.wait()
        finally:
            with trio.move_on_after(60, shield=True):
                await cleaning.wait()

    async with served(store, call("work"), tools=[work]) as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await working.reached()
        assert await chat.post("cancel", reason="Enough.") == accepted("a")
        await cleaning.reached()
        assert await chat.post("cancel", turn_id="a", reason="Again.") == accepted("a")
        cleaning.release()
        *_, last, _ = await chat.until("a")
        assert (last["type"], last["reason"]) == ("turn:cancelled", "Enough.")
        assert await chat.post("cancel", turn_id="a") == NOTHING


async def test_a_compaction_is_queued_like_a_send(store):
    async def forget(messages):
        return []

    async with served(store, "One.", compaction=midturn.Compaction(forget)) as server:
        chat = await Chat.create(server.http)
        cursor = (await chat.run("a"))[-1]["seq"]
        receipt = {"turn_id": "c", "cursor": cursor, "state": "started"}
        assert await chat.post("compact", turn_id="c") == (202, receipt)
        assert "compaction:completed" in types_of(await chat.until("c"))


async def test_a_session_with_no_compaction_says_so(store):
    async with served(store) as server:
        chat = await Chat.create(server.http)
        status, _, message = refusal(await server.http.post(f"{chat.path}/compact"))
    assert (status, "no compaction" in message) == (400, True)


@pytest.mark.parametrize(
    ("action", "result"), [("approve", "ok"), ("deny", "denied"), ("cancel", "not_started")]
)
async def test_a_call_is_decided_once_and_only_in_its_own_turn(store, action, result):
    asked = midturn.ToolCall("odd/id:1 ?", "refund", {})
    route = "calls/odd%2Fid:1%20%3F"
    async with served(store, asked, "Done.", tools=[refund]) as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await chat.wait_for("tool:waiting")
        assert (await chat.post(route, turn_id="other", action=action))[0] == 409
        for _ in range(2):
            answer = await chat.post(route, "key", turn_id="a", action=action)
            assert answer == (202, {"status": "accepted"})
        assert (await chat.wait_for("tool:finished"))["status"] == result
        status, late = await chat.post(route, turn_id="a", action=action)
        assert (status, late["error"]["code"]) == (409, "stale")


async def test_a_repeated_send_gets_the_same_receipt_also_after_a_restart(store):
    async with served(store, "One.") as server:
        chat = await Chat.create(server.http)
        receipt = await chat.send("a")
        assert await chat.send("a") == receipt
        await chat.until("a")
    async with served(store) as server:
        chat = Chat(server.http, chat.path)
        assert await chat.send("a") == receipt
        for route, text in ("send", "Other."), ("steer", "Go."):
            status, answer = await chat.post(route, turn_id="a", text=text)
            assert (status, answer["error"]["code"]) == (409, "conflict")
        assert await chat.statuses() == {"a": "completed"}


async def test_sends_that_race_under_one_id_make_one_turn(store):
    async with served(store, "One.") as server:
        chat, receipts = await Chat.create(server.http), []

        async def send():
            receipts.append(await chat.post("send", "key", text="Go."))

        async with trio.open_nursery() as nursery:
            for _ in range(10):
                nursery.start_soon(send)
        assert receipts == [receipts[0]] * 10
        assert list(await chat.statuses()) == [receipts[0][1]["turn_id"]]


async def test_a_repeat_under_its_key_drops_and_cancels_nothing_newer(store):
    async with served(store, lambda _: Pause()) as server:
        chat = await Chat.create(server.http)
        assert await chat.post("cancel", "early") == NOTHING
        await chat.send("a")
        await chat.send("b")
        assert await chat.post("clear", "once") == (200, {"dropped": ["b"]})
        await chat.send("c")
        assert await chat.post("clear", "once") == (200, {"dropped": ["b"]})
        assert await chat.post("cancel", "early") == NOTHING
        assert (await chat.post("stop", "once"))[0] == 409
        assert await chat.statuses() == {"a": "running", "b": "dropped", "c": "queued"}


async def test_a_full_queue_refuses_a_send_until_there_is_room(store, monkeypatch):
    monkeypatch.setattr(commands, "MAX_QUEUED_SENDS", 2)
    async with served(store, lambda _: Pause()) as server:
        chat = await Chat.create(server.http)
        for id in "abc":
            await chat.send(id)
        response = await server.http.post(f"{chat.path}/send", json={"text": "Go.", "turn_id": "d"})
        assert refusal(response)[:2] == (429, "queue_full")
        assert response.headers["retry-after"] == "1"
        assert await chat.post("cancel", turn_id="b") == accepted("b")
        await chat.send("d")


async def test_a_delete_cancels_the_work_and_ends_its_streams(store):
    async with served(store, pause := Pause()) as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await pause.reached()
        async with server.http.stream("GET", f"{chat.path}/events") as stream:
            response = await server.http.delete(chat.path)
            assert (response.status_code, response.content) == (204, b"")
            assert b"turn:cancelled" in await stream.aread()
        assert refusal(await server.http.delete(chat.path))[0] == 404
        assert (await server.http.get("/v1/sessions")).json() == {"sessions": [], "next": None}


async def test_once_the_sessions_are_suspended_commands_and_health_get_503(store):
    async with served(store) as server:
        chat = await Chat.create(server.http)
        assert (await server.http.get("/healthz")).json() == {"status": "ok"}
        await server.sessions.suspend()
        assert refusal(await server.http.get("/healthz"))[:2] == (503, "unavailable")
        status, _, message = refusal(await server.http.post(f"{chat.path}/cancel"))
        assert (status, "safe to repeat" in message) == (503, True)
