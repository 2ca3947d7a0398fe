"""Lists, snapshots and the stream of events."""

import json

import pytest
import trio

from midturn.server import events as streams
from midturn.testing import Pause
from tests.server.speak import Chat, connected, events_in, head, read_until, types_of
from tests.server.support import served

pytestmark = pytest.mark.usefixtures("no_errors_logged")


@pytest.mark.parametrize(("count", "sizes"), [(5, [2, 2, 1]), (4, [2, 2])])
async def test_sessions_are_listed_newest_first_in_pages(store, count, sizes):
    async with served(store) as server:
        ids = [(await Chat.create(server.http)).id for _ in range(count)]
        pages, params = [], {"limit": 2}
        while params.get("before", "first") is not None:
            page = (await server.http.get("/v1/sessions", params=params)).json()
            pages.append([session["session_id"] for session in page["sessions"]])
            params["before"] = page["next"]
    assert [len(page) for page in pages] == sizes
    assert [id for page in pages for id in page] == ids[::-1]


async def test_a_listed_session_has_its_title_and_says_if_it_is_busy(store):
    async with served(store, Pause()) as server:
        await (await Chat.create(server.http)).send("a", " Plan\nmy day. ")
        [listed] = (await server.http.get("/v1/sessions")).json()["sessions"]
    assert (listed["title"], listed["busy"]) == ("Plan my day.", True)


async def test_a_snapshot_has_the_text_so_far_and_the_stream_goes_on_from_its_cursor(store):
    async with served(store, ["Once ", pause := Pause(), "more."]) as server:
        chat = await Chat.create(server.http)
        assert await chat.snapshot() == {
            "session_id": chat.id,
            "cursor": 0,
            "turns": [],
            "next": None,
        }
        await chat.send("a")
        await chat.wait_for("text:delta")
        snapshot = await chat.snapshot()
        [turn] = snapshot["turns"]
        assert (turn["id"], turn["status"], turn["text"]) == ("a", "running", "Once ")
        pause.release()
        rest = await chat.until("a", after=snapshot["cursor"])
    assert [event["text"] for event in rest if event["type"] == "text:delta"] == ["more."]


async def test_a_long_transcript_comes_in_pages(store):
    async with served(store, lambda _: "Yes.") as server:
        chat = await Chat.create(server.http)
        for id in "abcde":
            await chat.run(id)
        pages = [await chat.snapshot(limit=2)]
        while pages[-1]["next"]:
            pages.append(await chat.snapshot(limit=2, before=pages[-1]["next"]))
    assert ["".join(turn["id"] for turn in page["turns"]) for page in pages] == ["de", "bc", "a"]


async def test_each_event_is_one_frame_whatever_its_text(store):
    text = "a\n\nid: 99\r\ndata: {}\u2028\0 é"
    async with served(store, text) as server:
        chat = await Chat.create(server.http)
        await chat.send("a", text)
        response = await server.http.get(f"{chat.path}/events?until=a")
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert response.headers["x-accel-buffering"] == "no"
    for seq, frame in enumerate(response.content.removesuffix(b"\n\n").split(b"\n\n"), 1):
        id, data = frame.splitlines()
        assert (id, json.loads(data.removeprefix(b"data: "))["seq"]) == (b"id: %d" % seq, seq)
    assert [event["text"] for event in events_in(response.content) if "text" in event] == [text]


async def test_any_cursor_gives_each_later_event_once_and_last_event_id_wins(store):
    async with served(store, "Yes.") as server:
        chat = await Chat.create(server.http)
        log = await chat.run("a")
        for cursor in range(len(log) - 1):
            assert await chat.until("a", after=cursor) == log[cursor:]
            headers = {"last-event-id": str(cursor)}
            response = await server.http.get(f"{chat.path}/events?until=a&after=3", headers=headers)
            assert events_in(response.content) == log[cursor:]


async def test_until_ends_the_stream_at_its_turns_last_event(store):
    async with served(store, [pause := Pause(), "One."], "Two.") as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        await chat.send("b")
        pause.release()
        assert types_of(await chat.until("b"))[-2:] == ["turn:completed", "session:waiting"]
        last = (await chat.until("a"))[-1]
    assert (last["type"], last["turn_id"]) == ("turn:completed", "a")


async def test_a_quiet_stream_sends_its_head_at_once_and_then_heartbeats(store, monkeypatch):
    async with served(store, "Yes.") as server, connected(server.url) as stream:
        chat = await Chat.create(server.http)
        monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 3600)
        async with server.http.stream("GET", f"{chat.path}/events") as response:
            assert response.status_code == 200
        monkeypatch.setattr(streams, "HEARTBEAT_SECONDS", 0.01)
        await stream.send_all(head("GET", f"{chat.path}/events?until=a"))
        await read_until(stream, b"\r\n:\n\n")
        log = await chat.run("a")
        assert events_in(await read_until(stream, b"\r\n0\r\n\r\n")) == log


async def test_head_on_a_stream_ends_at_once(store):
    async with served(store) as server, connected(server.url) as stream:
        chat = await Chat.create(server.http)
        await stream.send_all(head("HEAD", f"{chat.path}/events") + head("GET", "/healthz"))
        assert b"text/event-stream" in await read_until(stream, b'"ok"')


async def test_a_reader_that_hangs_up_changes_nothing(store):
    async with served(store, ["Once ", pause := Pause(), "more."]) as server:
        chat = await Chat.create(server.http)
        await chat.send("a")
        for _ in range(5):
            await chat.wait_for("text:delta")
        pause.release()
        await chat.until("a")
        assert await chat.statuses() == {"a": "completed"}


async def test_a_reader_that_stops_reading_holds_up_nothing_and_misses_nothing(store):
    shown = []

    def view(event):
        shown.append(event.seq)
        return event

    async with (
        served(store, lambda _: "x" * 2**20, app={"view": view}) as server,
        connected(server.url) as stalled,
    ):
        chat = await Chat.create(server.http)
        session = await server.sessions.get(chat.id)
        await stalled.send_all(head("GET", f"{chat.path}/events?until=15", "connection: close"))
        for number in range(16):
            await (await session.send("Go.", turn_id=str(number))).result()
        await trio.sleep(0.1)
        assert max(shown) < session.cursor / 2, "the server read far ahead of its reader"
        chunks = [chunk async for chunk in stalled]
    assert shown == list(range(1, session.cursor + 1))
    assert sum(map(len, chunks)) > 32 * 2**20
