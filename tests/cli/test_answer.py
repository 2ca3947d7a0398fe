"""With a prompt or piped input, the command prints one answer."""

import contextlib
import itertools
import os
import pty
import signal
import subprocess

import pytest

from tests.cli.command import MIDTURN, complaint, environment, run
from tests.cli.server import END, Gate, call, chunk

SESSION_CODE = [f"midturn.{name}" for name in ("cli.durable", "client", "protocol", "sessions")]
HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\rd\n"


def chat(server, *arguments, **options):
    return run("chat", "--base-url", server.url, *arguments, **options)


@contextlib.contextmanager
def started(server, *arguments, **streams):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    argv = [*MIDTURN, "chat", "--base-url", server.url, *arguments]
    with subprocess.Popen(argv, env=environment(), **pipes | streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_only_the_answer_is_printed_and_the_options_reach_the_server(server):
    process = chat(server, "Hi", "--model", "qwen3:8b", "--system", "Be brief.")
    assert (process.returncode, process.stdout, process.stderr) == (0, b"Hello.\n", b"")
    [request] = server.requests
    assert request["model"] == "qwen3:8b"
    assert [message["content"] for message in request["messages"]] == ["Be brief.", "Hi"]


def test_the_answer_is_written_as_it_arrives(server):
    server.play(["One", gate := Gate(), " two", END])
    with started(server, "Count") as process:
        assert process.stdout.read(3) == b"One"
        gate.set()
        assert process.stdout.read() == b" two\n"


def test_piped_input_is_the_prompt_or_follows_it(server):
    chat(server, piped="naïve\n".encode())
    chat(server, "Summarise", piped=b" the\n\ntext \r\n")
    assert server.prompts == ["naïve", "Summarise\n\n the\n\ntext "]


def test_a_pipe_that_stays_silent_is_left_with_a_warning_unless_stdin_is_passed(server):
    with (
        started(server, "Patient", "--stdin", stdin=subprocess.PIPE) as patient,
        started(server, "Hasty", stdin=subprocess.PIPE) as hasty,
    ):
        assert hasty.stdout.read() == b"Hello.\n"
        assert b"No input came" in hasty.stderr.read()
        assert hasty.wait() == 0
        assert patient.communicate(b"late") == (b"Hello.\n", b"")
    assert server.prompts == ["Hasty", "Patient\n\nlate"]


def test_each_steps_text_is_a_paragraph_and_tool_calls_are_not_printed(server):
    server.play(["Rolling.", call("roll_die"), END], [call("get_time"), END], "Done.")
    process = chat(server, "Roll")
    assert (process.stdout, process.stderr) == (b"Rolling.\n\nDone.\n", b"")
    assert server.prompts[1].startswith("The die shows")


@pytest.mark.parametrize(
    ("reply", "said"),
    [(["Half", chunk("length")], "length limit"), ([call("get_time"), END], "limit on steps")],
)
def test_an_answer_that_was_cut_short_says_so_on_stderr(server, reply, said):
    server.play(reply)
    assert said in complaint(chat(server, "Go"), 0)


def test_a_pipe_gets_control_characters_unchanged(server):
    server.play(HOSTILE)
    assert chat(server, "Go").stdout == HOSTILE.encode()


@pytest.mark.parametrize("reply", [HOSTILE, (400, HOSTILE)])
def test_a_terminal_gets_no_control_characters(server, reply):
    server.play(reply)
    ours, theirs = pty.openpty()
    with started(server, "Go", stdin=theirs, stdout=theirs, stderr=theirs) as process:
        process.wait()
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "]0;title" in shown
    assert shown.removesuffix("\r\n").isprintable()


def test_ctrl_c_exits_quietly_with_130(server):
    server.play(["One", Gate()])
    with started(server, "Count") as process:
        assert process.stdout.read(3) == b"One"
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == b""
        assert process.wait() == 130


def test_a_closed_stdout_ends_an_endless_answer_quietly(server):
    server.play(itertools.repeat("more\n"))
    with started(server, "Go on") as process:
        assert process.stdout.readline() == b"more\n"
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 141


def test_one_answer_loads_neither_prompt_toolkit_nor_the_session_code(server):
    imports = chat(server, "Hi", PYTHONPROFILEIMPORTTIME="1").stderr
    assert b"midturn.cli.answer" in imports
    for unused in "prompt_toolkit", "sqlite3", *SESSION_CODE:
        assert unused.encode() not in imports
