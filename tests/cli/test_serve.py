"""`midturn serve` as a real process: its start, its refusals and its secrets."""

import contextlib
import signal
import socket
import sqlite3
import sys

import pytest
import trio

from midturn.local import LocalModel
from tests.cli.command import MIDTURN, complaint, run
from tests.crashes import gated
from tests.crashes.nodes import TOKEN, running
from tests.server.speak import Chat, connected, head, read_until, types_of

KEY = "sk-key-of-the-tests-0123456789abcdef"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "server.log"


@pytest.fixture
def database(tmp_path):
    return tmp_path / "chat.db"


def refused(database, *arguments, status, **variables):
    """No request goes to this model, since the command must end first."""
    model = "--base-url", "http://127.0.0.1:1"
    command = "serve", *model, "--port", "0", "--store", database, *arguments
    return complaint(run(*command, **variables), status)


async def test_with_no_token_and_no_store_it_makes_both(log, tmp_path, server):
    variables = {"MIDTURN_TOKEN": "", "XDG_DATA_HOME": str(tmp_path / "data")}
    async with running(log, "--base-url", server.url, **variables) as node:
        url, _, token = node.link.partition("/#token=")
        assert (url, len(token)) == (node.url, 32)
        assert (await node.http().get("/v1/sessions")).status_code == 401
        chat = await Chat.create(node.http(token))
        assert (await chat.run("a"))[-3]["message"]["parts"][0]["text"] == "Hello."
    database = tmp_path / "data/midturn/sessions.db"
    assert log.read_text() == f"Sessions are kept in {database}.\n"
    assert (database.stat().st_mode & 0o777, database.parent.stat().st_mode & 0o777) == (
        0o600,
        0o700,
    )


@pytest.mark.model
async def test_with_no_arguments_the_local_model_answers(log, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    await LocalModel().start()  # Downloaded by now, so that the command can run offline.
    async with running(log, XDG_DATA_HOME=str(tmp_path)) as node:
        chat = await Chat.create(node.http())
        await chat.run("a", "Roll a 12-sided die.")
        [turn] = (await chat.snapshot())["turns"]
        assert await node.end(signal.SIGTERM) == 0
    assert (turn["status"], turn["parts"][0]["status"]) == ("completed", "ok")
    assert turn["text"]
    assert "The local model is ready." in log.read_text()


@pytest.mark.model
async def test_a_local_model_that_cannot_start_is_reported_and_the_server_goes_on(log, database):
    async with running(log, "--store", database, MIDTURN_CACHE_DIR=str(log.parent)) as node:
        chat = await Chat.create(node.http())
        assert types_of(await chat.run("a"))[-2] == "turn:failed"
    assert "The local model could not start." in log.read_text()


async def test_no_token_or_key_reaches_the_log_the_database_or_a_reader(log, database, server):
    server.play((500, f"Bad key {KEY}."), (401, f"Incorrect API key provided: {KEY}."))
    arguments = "--model", "chat:any", "--store", database
    variables = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": server.url}
    async with running(log, *arguments, **variables) as node:
        chat = await Chat.create(node.http())
        events = await chat.run("a")
        assert (await node.http("a-wrong-token").get(f"{chat.path}?{TOKEN}")).status_code == 401
        async with connected(node.url) as stream:
            await stream.send_all(head("GET", "/", "broken header", token=TOKEN))
            await read_until(stream, b"400")
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert types_of(events)[-3:-1] == ["step:retrying", "turn:failed"]
    written = b"".join([file.read_bytes() for file in log.parent.iterdir()])
    assert b"Incorrect API key" in written
    for secret in KEY, TOKEN, "a-wrong-token":
        assert secret.encode() not in written + f"{events} {node.link}".encode()


async def test_a_second_process_on_the_same_file_is_refused_and_the_first_goes_on(log, database):
    async with running(log, gated.REFERENCE, "--store", database) as node:
        (link := database.with_name("link.db")).symlink_to(database)
        for path in database, link:
            assert "in use by another midturn" in refused(path, status=1)
        assert types_of(await (await Chat.create(node.http())).run("a"))[-2] == "turn:completed"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not a midturn database"),
        ("CREATE TABLE notes (text)", "not a midturn database"),
        (f"PRAGMA application_id = {int.from_bytes(b'mtrn')}; PRAGMA user_version = 99", "Upgrade"),
    ],
    ids=["text", "another program's", "newer"],
)
def test_a_file_that_it_cannot_use_is_refused_untouched(database, script, message):
    if script is None:
        database.write_text("My notes.\n" * 100)
    else:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.executescript(script)
    before = database.read_bytes()
    assert message in refused(database, status=1)
    assert {file: file.read_bytes() for file in database.parent.iterdir()} == {database: before}


def test_a_port_in_use_is_refused_before_the_store_is_opened(database):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}: Address already in use" in refused(database, "--port", port, status=2)
    assert not database.exists()


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--port", "70000"], {}, "0 to 65535"),
        (["--origin", "example.com"], {}, "An origin looks like"),
        (["missing:config"], {}, "Cannot load missing:config"),
        ([], {"MIDTURN_TOKEN": "sécret"}, "A token is printable ASCII"),
    ],
)
def test_a_wrong_option_is_one_line_and_makes_no_file(database, arguments, variables, message):
    assert message in refused(database, *arguments, status=2, **variables)
    assert not database.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="It needs prlimit.")
async def test_it_holds_more_streams_than_the_soft_limit_on_open_files(log, database):
    program = ["prlimit", "--nofile=64:", *MIDTURN]
    async with (
        running(log, gated.REFERENCE, "--store", database, program=program) as node,
        contextlib.AsyncExitStack() as stack,
    ):
        chat = await Chat.create(node.http())
        streams = [await stack.enter_async_context(connected(node.url)) for _ in range(200)]
        with trio.fail_after(60):
            for stream in streams:
                await stream.send_all(head("GET", f"{chat.path}/events", token=TOKEN))
                await read_until(stream, b"200")
        await chat.send("a")
        for stream in streams:
            await read_until(stream, b"session:waiting")
