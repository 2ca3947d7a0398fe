"""The real chat on a store and on a real server, driven in tmux."""

import os
import re
import signal
import urllib.parse

import httpx
import pytest

from tests.cli.command import MIDTURN, environment, midturn_serve
from tests.cli.server import END, Gate, call
from tests.cli.test_terminal import IDLE, allow
from tests.cli.tmux import open_tmux

pytestmark = pytest.mark.terminal


def kill(tmux, number):
    os.kill(int(tmux.show("@pid")), number)


def test_a_turn_goes_on_after_kill_9_and_its_question_after_a_hang_up(server, tmp_path):
    server.play(["Once upon", Gate()], ["Well.", call("shell", command="echo hi"), END], "Done.")
    argv = [*MIDTURN, "chat", "--base-url", server.url, "--tools", "code", "--store", "chat.db"]
    with open_tmux(argv, environment(), tmp_path) as tmux:
        tmux.wait_for(IDLE)
        tmux.enter("Story")
        id = re.search(r"Session (\w+)", tmux.wait_for("Once upon"))[1]
        kill(tmux, signal.SIGKILL)
    with open_tmux([*argv, "--resume"], environment(), tmp_path) as tmux:
        cut = (
            "> Story\nOnce upon\n↻ resumed after a crash\n↻ the unfinished text above is discarded"
        )
        assert f"{cut}\nWell.\n│ Question" in tmux.wait_for("allows it")
        kill(tmux, signal.SIGHUP)
        screen = tmux.wait_for("restored, status 129")
        assert "The turn is suspended" in screen
        assert id in screen.partition("--resume")[2]
    with open_tmux([*argv, "--resume", id], environment(), tmp_path) as tmux:
        allow(tmux)
        screen = tmux.wait_for(f"Done.\n{IDLE}")
        assert "> Story\nWell.\n" in screen
        assert "Once upon" not in screen
        assert '● shell(command="echo hi") → Exit status 0 hi' in screen
    assert server.prompts[:2] == ["Story", "Story"]


def test_the_chat_outlives_its_server_and_leaving_only_detaches(server, tmp_path):
    server.play(["Once upon", Gate()], ["Long ago", Gate()], ["Blue", Gate()])
    options = ["--base-url", server.url, "--store", str(tmp_path / "site.db")]
    with (
        midturn_serve(*options) as (first, link),
        open_tmux([*MIDTURN, "chat", "--url", link], environment()) as tmux,
    ):
        token, port = link.partition("#token=")[2], urllib.parse.urlsplit(link).port
        assert token not in tmux.wait_for(IDLE).replace("\n", "")
        tmux.enter("Story")
        tmux.wait_for("Once upon")
        first.kill()
        tmux.wait_for("Reconnecting.")
        tmux.press("Escape")
        tmux.wait_for("could not cancel")
        tmux.enter("A colour")
        tmux.wait_for("could not send")  # The box looks the same before Enter as after this.
        tmux.wait_for("\n> A colour\nnot connected")
        with midturn_serve(*options, port=port, MIDTURN_TOKEN=token):
            tmux.wait_for("is discarded\nLong ago\n\n> A colour\nanswering")
            tmux.press("Escape")
            tmux.wait_for("Long ago\n■ cancelled")
            tmux.press("Enter")
            tmux.wait_for("Blue")
            tmux.press("C-d")
            assert "Blue\n\nThe turn goes on at the server." in tmux.wait_for("restored, status 0")
    assert [prompt.splitlines()[-1] for prompt in server.prompts] == ["Story", "Story", "A colour"]


def test_a_server_that_comes_back_with_a_new_token_ends_the_chat_and_loses_no_text(
    server, tmp_path
):
    server.play(["Once upon", Gate()])
    options = ["--base-url", server.url, "--store", str(tmp_path / "site.db")]
    with (
        midturn_serve(*options) as (first, link),
        open_tmux([*MIDTURN, "chat", "--url", link], environment()) as tmux,
    ):
        tmux.wait_for(IDLE)
        tmux.type("Story\rhalf typ")
        tmux.wait_for("Once upon\n\n> half typ")
        first.kill()
        first.wait()
        with midturn_serve(*options, port=urllib.parse.urlsplit(link).port):
            screen = tmux.wait_for("restored, status 2")
    assert "Once upon\n■ not sent: half typ\nmidturn: The server's token is" in screen


def test_a_chat_that_is_left_unused_leaves_no_session(server, tmp_path):
    def visit(*options):
        with open_tmux([*MIDTURN, "chat", *options], environment()) as tmux:
            tmux.wait_for(IDLE)
            for command in "/clear", "/history", "/quit":
                tmux.enter(command)
            screen = tmux.wait_for("restored, status 0")
            assert "--resume" not in screen
            assert "could not" not in screen

    options = ["--base-url", server.url, "--store", str(tmp_path / "site.db")]
    visit(*options)
    with midturn_serve(*options) as (_, link):
        visit("--url", link)
        url, token = link.split("#token=")
        headers = {"authorization": f"Bearer {token}"}
        listing = httpx.get(f"{url}v1/sessions", headers=headers, trust_env=False)
        assert listing.json()["sessions"] == []
