"""Each wrong request gets an answer that names the cause, and leaves the session as it was."""

import codecs
import json

import pytest

from midturn.protocol.commands import MAX_BODY_BYTES
from midturn.server import bodies
from tests.server.speak import Chat, connected, head, read_answer, refusal
from tests.server.support import served

pytestmark = pytest.mark.usefixtures("no_errors_logged")


def nested(depth):
    return b'{"text": "Go.", "output_schema": %b{}%b}' % (b'{"not":' * depth, b"}" * depth)


BODIES = [
    ("send", b"", "`text`"),
    ("send", b'{"text": "Go.", "txt": 1}', "`txt`"),
    ("send", b'{"text": 5}', "$.text"),
    ("send", b'{"text": " \\n"}', "text"),
    ("send", b'{"text": "Go."', "not JSON"),
    ("send", b'{"text": "Go."} {}', "not JSON"),
    ("send", b"text=Go", "not JSON"),
    ("send", b'{"text": "\xff"}', "UTF-8"),
    ("send", b'{"text": "\\ud800"}', "not JSON"),
    ("send", b'{"\xff": 1}', ""),
    ("send", b'["Go."]', "`object`"),
    ("send", '{"text": "Go."}'.encode("utf-16"), "UTF-8"),
    ("send", b"null", "`object`"),
    ("send", b'{"text": "Go.", "turn_id": ""}', "$.turn_id"),
    ("send", b'{"text": "Go.", "turn_id": "%b"}' % (b"x" * 257), "$.turn_id"),
    ("send", b'{"text": "Go.", "files": ["notes.txt"]}', "$.files[0]"),
    ("send", b'{"text": "Go.", "files": [{"path": "notes.txt"}]}', "`path`"),
    ("send", b'{"text": "Go.", "files": [{"data": "?", "media_type": "a/b"}]}', "base64"),
    ("send", b'{"text": "Go.", "files": [{"data": "", "media_type": "a/b\\n"}]}', "media_type"),
    ("send", b'{"text": "Go.", "output_schema": {"type": 5}}', "output_schema"),
    ("send", b'{"text": "Go.", "output_schema": {"$ref": "other.json"}}', "$ref"),
    ("send", b'{"text": "Go.", "output_schema": {"const": 1e999}}', "range"),
    ("send", nested(63), "64 deep"),
    ("send", nested(20_000), "64 deep"),
    ("send", nested(200_000), "64 deep"),
    ("steer", b'{"text": "Go.", "now": "yes"}', "$.now"),
    ("stop", b'{"reason": "Enough."}', "`reason`"),
    ("cancel", b'{"turnId": "a"}', "`turnId`"),
    ("cancel", b'{"%b": 1}' % (b"x" * 100_000), "unknown field"),
    ("clear", b'{"turn_id": "a"}', "`turn_id`"),
    ("calls/c", b'{"action": "approve"}', "`turn_id`"),
    ("calls/c", b'{"turn_id": "a", "action": "yes"}', "$.action"),
]


async def test_a_wrong_body_is_a_400_that_names_what_is_wrong(store):
    async with served(store) as server:
        chat, wrong = await Chat.create(server.http), []
        for route, body, named in BODIES:
            response = await server.http.post(f"{chat.path}/{route}", content=body)
            if response.status_code != 400 or named not in refusal(response)[2][:400]:
                wrong.append((body[:100], response.text))
        assert wrong == []
        assert (await chat.snapshot())["cursor"] == 0
        assert "`owner`" in refusal(await server.http.post("/v1/sessions", json={"owner": "bo"}))[2]


async def test_json_may_be_64_deep(store):
    async with served(store, "1") as server:
        chat = await Chat.create(server.http)
        response = await server.http.post(f"{chat.path}/send", content=nested(62))
        assert response.status_code == 202
        await chat.until(response.json()["turn_id"])


@pytest.mark.parametrize("type_", ["application/x-www-form-urlencoded", "text/plain", None])
async def test_a_typed_or_saved_body_is_the_same_as_a_clean_one(store, type_):
    text = '{\r\n\t"turn_id": "a",\r\n\t"text": "Café"\r\n}\r\n'
    saved = [text.encode(), codecs.BOM_UTF8 + text.encode()]
    headers = {"content-type": type_} if type_ else {}
    async with served(store, "Yes.") as server:
        chat = await Chat.create(server.http)
        receipt = await chat.send("a", "Café")
        for body in saved:
            response = await server.http.post(f"{chat.path}/send", content=body, headers=headers)
            assert response.json() == receipt
        for body in b"", b"\r\n", codecs.BOM_UTF8:
            response = await server.http.post(f"{chat.path}/clear", content=body, headers=headers)
            assert response.json() == {"dropped": []}


async def test_a_wrong_cursor_page_or_key_is_a_400_that_names_it(store):
    async with served(store, "Yes.") as server:
        chat = await Chat.create(server.http)
        last = (await chat.run("a"))[-1]["seq"]

        async def message_of(method, path, **options):
            status, _, message = refusal(await server.http.request(method, path, **options))
            assert status == 400
            return message

        for wrong in str(last + 2), "-1", "1.5", "x", "1e1", "٣", "9" * 5000, "\0", "":
            assert "cursor" in await message_of(
                "GET", f"{chat.path}/events", params={"after": wrong}
            )
            for path in chat.path, "/v1/sessions":
                assert "before" in await message_of("GET", path, params={"before": wrong})
        for wrong in str(last + 1), "x":
            headers = {"last-event-id": wrong}
            assert "cursor" in await message_of("GET", f"{chat.path}/events", headers=headers)
        overridden = {"headers": {"last-event-id": "0"}, "params": {"after": "x"}}
        assert "after" in await message_of("GET", f"{chat.path}/events", **overridden)
        assert "until" in await message_of("GET", f"{chat.path}/events?until=")
        for wrong in "0", "10001", "x":
            for path in chat.path, "/v1/sessions":
                assert "limit" in await message_of("GET", path, params={"limit": wrong})
        for wrong in b"", b"k" * 257, b"\xe9":
            headers = {"idempotency-key": wrong}
            assert "Idempotency" in await message_of("POST", f"{chat.path}/clear", headers=headers)


async def test_a_wrong_path_or_method_gets_an_error_of_the_same_form(store):
    async with served(store) as server:
        chat = await Chat.create(server.http)
        for path in "/v2/sessions", "/v1/sessions/", f"{chat.path}/resume":
            assert refusal(await server.http.post(path))[:2] == (404, "not_found")
        response = await server.http.get(f"{chat.path}/send")
        assert refusal(response)[:2] == (405, "method_not_allowed")
        assert response.headers["allow"] == "POST"


async def test_a_body_that_announces_too_much_is_refused_before_it_is_sent(store):
    async with served(store) as server, connected(server.url) as stream:
        chat = await Chat.create(server.http)
        length = f"content-length: {MAX_BODY_BYTES + 1}"
        await stream.send_all(head("POST", f"{chat.path}/send", length))
        status, body = await read_answer(stream)
    assert (status, json.loads(body)["error"]["code"]) == (413, "too_large")


@pytest.mark.parametrize(("more", "status"), [(0, 202), (1, 413)])
async def test_a_chunked_body_has_the_same_limit(store, more, status):
    body = b'{"text": "Go."}'.ljust(MAX_BODY_BYTES + more)
    async with served(store, "Yes.") as server, connected(server.url) as stream:
        chat = await Chat.create(server.http)
        await stream.send_all(head("POST", f"{chat.path}/send", "transfer-encoding: chunked"))
        for piece in body[:5], body[5:]:
            await stream.send_all(b"%x\r\n%b\r\n" % (len(piece), piece))
        await stream.send_all(b"" if more else b"0\r\n\r\n")
        assert (await read_answer(stream))[0] == status


@pytest.mark.parametrize("hangs_up", [False, True])
async def test_a_body_that_breaks_off_is_never_taken_for_an_empty_one(store, monkeypatch, hangs_up):
    monkeypatch.setattr(bodies, "SILENCE_SECONDS", 60 if hangs_up else 0.05)
    asked = []
    app = {"authorize": lambda *question: asked.append(question)}
    async with served(store, app=app) as server, connected(server.url) as stream:
        session = await server.sessions.create(owner="ada")
        path = f"/v1/sessions/{session.id}/cancel"
        await stream.send_all(head("POST", path, "content-length: 20") + b"  ")
        if hangs_up:
            await stream.send_eof()
        status, body = await read_answer(stream)
    assert (status, b"broke off" in body, asked) == (400, True, [])
