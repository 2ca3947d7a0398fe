"""One answer with --store, --resume and --url, through the real command."""

import re
import signal
import socket
import sqlite3
import urllib.parse

import pytest

from midturn.cli import main
from midturn.cli.program import make_parser
from tests.cli.command import complaint, midturn_serve, run, spawned
from tests.cli.server import END, Gate, call, serving

ID = "18df" + "0" * 28


@pytest.fixture
def stored(server, tmp_path):
    return ["chat", "--base-url", server.url, "--store", str(tmp_path / "chat.db")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A real `midturn serve`: its model, its link and its store."""
    store = str(tmp_path_factory.mktemp("site") / "site.db")
    with (
        serving() as model,
        midturn_serve("--base-url", model.url, "--store", store, "--tools", "code") as (_, link),
    ):
        yield model, link, store


@pytest.fixture
def refused(capsys):
    """Run the command in this process, and return its status and its one line."""

    def refused(*arguments):
        status = main(["chat", *arguments])
        printed = capsys.readouterr()
        [line] = printed.err.splitlines()
        assert not printed.out
        return status, line

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.stdin", None)
        yield refused


def said(request):
    return [message["content"] for message in request["messages"][1:]]


@pytest.mark.parametrize(
    ("arguments", "resume", "words"),
    [
        (["Hi"], None, ["Hi"]),
        (["--resume"], "", []),
        (["--resume", ID, "Go on"], ID, ["Go on"]),
        (["--resume", ID[:8]], ID[:8], []),
        (["--resume", "Go on"], "", ["Go on"]),
        (["--resume", "decade"], "", ["decade"]),
        (["--resume", "42"], "", ["42"]),
        (["--resume", "mine:bot", "--stdin", "Go on"], "", ["mine:bot", "Go on"]),
        (["mine:bot", "--resume", "Go on"], "", ["mine:bot", "Go on"]),
        (["--stdin", "mine:bot", "--resume", "Go on"], "", ["mine:bot", "Go on"]),
    ],
)
def test_only_what_looks_like_an_id_is_taken_for_one(arguments, resume, words):
    parsed = make_parser().parse_args(["chat", *arguments])
    assert (parsed.resume, parsed.words) == (resume, words)


def test_a_conversation_goes_on_from_one_command_to_the_next(server, stored):
    server.play("First.", "Other.", "Second.")
    first = run(*stored, "One")
    id = re.search(r"--resume (\w+)$", complaint(first, 0))[1]
    run(*stored, piped=b"Elsewhere")
    second = run("chat", "--base-url", server.url, "--resume", id, "Two", MIDTURN_STORE=stored[-1])
    assert (first.stdout, second.stdout, second.stderr) == (b"First.\n", b"Second.\n", b"")
    assert said(server.requests[2]) == ["One", "First.", "Two"]


def test_a_word_that_is_no_id_is_remarked_on_unless_the_command_fails(server, stored):
    server.play("First.", "Second.", (400, "No."))
    assert "no session to resume" in complaint(run(*stored, "--resume", "hi"), 2)
    run(*stored, "One")
    assert "taken as a prompt" in complaint(run(*stored, "--resume", "hi"), 0)
    assert "HTTP 400" in complaint(run(*stored, "--resume", "hi"), 1)


def test_ctrl_c_suspends_the_turn_and_the_next_prompt_waits_for_it(server, stored):
    server.play(["Once", Gate()], [call("shell", command="ls"), END], "Story told.", "Next.")
    with spawned(*stored, "Story") as process:
        assert process.stdout.read(4) == b"Once"
        process.send_signal(signal.SIGINT)
        assert b"The turn is suspended" in process.stderr.read()
        assert (process.wait(), process.stdout.read()) == (130, b"\n")
    again = run(*stored, "--tools", "code", "--resume", "And then?")
    assert (again.returncode, again.stdout) == (0, b"Next.\n")
    assert b"waits for an earlier turn" in again.stderr
    assert b"Denied a call to shell" in again.stderr
    assert said(server.requests[-1])[-2:] == ["Story told.", "And then?"]


def test_a_servers_link_or_token_gives_an_answer_with_approvals_denied(site):
    model, link, _ = site
    url, token = link.split("#token=")
    model.play(["Trying.", call("shell", command="ls"), END], "I could not.", (400, "No\x1b[2J."))
    first = run("chat", "--url", link, "Go", MIDTURN_TOKEN="another server's")
    assert (first.returncode, first.stdout) == (0, b"Trying.\n\nI could not.\n")
    assert b"Denied a call to shell" in first.stderr
    assert token.encode() not in first.stderr
    second = run("chat", "--url", url, "--resume", piped=b"Again", MIDTURN_TOKEN=token)
    assert "HTTP 400: No" in complaint(second, 1)
    assert said(model.requests[-1])[-2:] == ["I could not.", "Again"]


def test_an_answer_outlives_its_server_and_says_which_text_is_void(server, stored):
    server.play(["Once", Gate()], "Long ago.")
    options, token = stored[1:], {"MIDTURN_TOKEN": "secret"}
    with (
        midturn_serve(*options, **token) as (first, url),
        spawned("chat", "--url", url, "Story", **token) as chat,
    ):
        assert chat.stdout.read(4) == b"Once"
        first.kill()
        first.wait()
        with midturn_serve(*options, port=urllib.parse.urlsplit(url).port, **token):
            assert (chat.stdout.read(), chat.wait()) == (b"\n\nLong ago.\n", 0)
        assert b"A restart cut the last paragraph" in chat.stderr.read()


def test_a_wrong_token_an_unknown_session_and_a_store_in_use_are_one_line_each(site, refused):
    model, link, store = site
    url, asked = link.partition("#")[0], len(model.requests)
    for wrong in url, f"{url}#token=guess":
        status, line = refused("--url", wrong, "Hi")
        assert (status, "token is missing or wrong" in line, "guess" in line) == (2, True, False)
    unknown = refused("--url", link, "--resume", ID, "Hi")
    assert unknown == (2, "midturn: There is no such session at that server.")
    status, line = refused("--base-url", model.url, "--store", store, "Hi")
    assert (status, "in use by another midturn" in line) == (1, True)
    assert len(model.requests) == asked


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--store", "notes.db"], 1, "not a midturn database"),
        (["--store", "absent.db", "--resume"], 2, "absent.db does not exist"),
        (["--store", "empty.db", "--resume"], 2, "no session to resume in empty.db"),
        (["--store", "empty.db", "--resume", ID[:-1]], 2, "no such session in empty.db"),
        (["--store", "empty.db", "--resume", ""], 2, "is empty"),
        (["--store", "empty.db", "--url", "http://127.0.0.1:1"], 2, "not allowed with"),
        (["--url", "http://127.0.0.1:1"], 2, "Give --base-url to midturn serve"),
    ],
)
def test_a_wrong_store_is_one_line(
    server, refused, tmp_path, monkeypatch, arguments, status, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.db").touch()
    notes = sqlite3.connect("notes.db")
    notes.execute("CREATE TABLE notes (text)")
    notes.close()
    got, line = refused("Hi", "--base-url", server.url, *arguments)
    assert (got, cause in line) == (status, True), line
    assert not server.requests
    assert not (tmp_path / "absent.db").exists()


def test_what_only_a_server_can_honour_is_refused_before_anything_is_loaded(refused):
    options = ["absent:config", "Hi", "--system", "", "--mcp", "x"]
    status, line = refused("--url", "http://127.0.0.1:1", *options)
    assert (status, "MODULE:CONFIG and --system and --mcp" in line) == (2, True)


def test_a_server_that_is_not_there_is_one_line(refused):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        status, line = refused("--url", f"{url}/#token=secret", "Hi")
    assert (status, f"No answer came from {url} (" in line) == (1, True)
