"""Every failure is one line that names its cause, with no traceback and no key."""

import itertools
import socket
import sys

import pytest

from midturn.cli import main
from midturn.cli.options import model_string
from midturn.cli.stdin import MAX_BYTES
from tests.cli.command import complaint, run

KEY = "sk-proj-0123456789abcdefghijklmnopqrstuv"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "required"),
        (["chat", "Hi", "--model", "gpt-4o"], "PREFIX:NAME"),
        (["chat", "Hi", "--model", KEY], "not a model string"),
        (["chat", "Hi", "--api-key", KEY], "unrecognized arguments: --api-key"),
        (["chat", "Hi", "--base-url", KEY], "base URL is not valid"),
    ],
)
def test_a_wrong_argument_is_named_but_never_quoted_if_it_may_be_a_key(arguments, said):
    line = complaint(run(*arguments), 2)
    assert said in line
    assert KEY[:12] not in line


@pytest.mark.parametrize(
    ("arguments", "piped", "said"),
    [
        ([], b"", "blank"),
        ([" "], b" \n", "blank"),
        (["Read"], b"ok\xff\xfe", "The input is not UTF-8 text (at byte 2)"),
        ([b"caf\xe9"], b"", "The prompt is not UTF-8"),
        pytest.param([], b"y" * (MAX_BYTES + 1), "over 16 MiB", id="huge"),
    ],
)
def test_a_prompt_that_is_blank_undecodable_or_huge_is_never_sent(server, arguments, piped, said):
    assert said in complaint(run("chat", "--base-url", server.url, *arguments, piped=piped), 2)
    assert not server.requests


@pytest.mark.parametrize(
    ("reply", "said", "printed"),
    [
        ((401, "Who are you?"), "No API key was sent", b""),
        ((500, "Out of\nmemory"), "HTTP 500: Out of memory", b""),
        (["Half a"], "ended before the model had finished", b"Half a\n"),
        (itertools.chain([b"data: "], itertools.repeat(b"x" * 2**20)), "over 16 MiB", b""),
    ],
)
def test_a_failed_request_is_one_line_after_whatever_was_printed(server, reply, said, printed):
    server.play(reply)
    process = run("chat", "Hi", "--base-url", server.url)
    assert said in complaint(process, 1)
    assert process.stdout == printed


def test_a_refused_connection_says_what_to_check():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1"
        assert "the server is running" in complaint(run("chat", "Hi", "--base-url", url), 1)


def test_a_key_that_the_server_quotes_is_hidden(server):
    server.play((401, f"Incorrect key {KEY}"))
    process = run("chat", "Hi", "--model", "chat:m", OPENAI_BASE_URL=server.url, OPENAI_API_KEY=KEY)
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "Incorrect key [secret]" in complaint(process, 1)


def test_a_providers_bug_is_one_line_though_the_engine_logs_it(server):
    broken = (
        "import midturn.cli, midturn.providers\n"
        "midturn.providers.ChatCompletions.encode = lambda *_: 1 / 0\n"
        "raise SystemExit(midturn.cli.main())"
    )
    process = run("chat", "Hi", "--base-url", server.url, program=[sys.executable, "-c", broken])
    assert "ZeroDivisionError" in complaint(process, 1)


def test_the_default_model_names_its_missing_extra():
    without = "import sys, midturn.cli; sys.modules['xllamacpp'] = None; exit(midturn.cli.main())"
    process = run("chat", "Hi", program=[sys.executable, "-c", without])
    assert "the `local` extra" in complaint(process, 2)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (None, "chat:default"),
        ("llama", "chat:llama"),
        ("mistral", "chat:mistral"),
        ("qwen3:8b", "chat:qwen3:8b"),
        ("ollama:qwen3", "ollama:qwen3"),
        ("local", "local"),
    ],
)
def test_with_a_base_url_a_model_needs_no_prefix_and_no_name(given, meant):
    assert model_string(given, "http://127.0.0.1:1/v1") == meant


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["--version"], "midturn 0."), (["--help"], "chat"), (["chat", "--help"], "--base-url U")],
)
def test_help_and_version_are_printed(arguments, said, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert said in capsys.readouterr().out
