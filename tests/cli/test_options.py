"""One's own agent, other APIs, MCP servers and the code tools, through the real command."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from midturn.cli.options import split_words
from tests.cli.command import MIDTURN, complaint, environment, run
from tests.cli.server import END, call

MCP_SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]

MINE = """
import os, midturn
from midturn.testing import Script, call

print("loading")

@midturn.tool(approval=True)
def launch() -> str:
    return "Launched."

async def hang(context: midturn.ToolContext) -> None:
    await context.run_process(["sh", "-c", "echo $$ > pid; exec sleep 600"])

bot = midturn.AgentConfig("chat:mine", system="Mine.", tools=[launch], settings={"temperature": 0})
inner = midturn.AgentConfig(Script(call("launch"), "I could not."), tools=[launch])
outer = midturn.AgentConfig(
    Script(["Asking.", call("inner", prompt="Go")], "No."),
    tools=[midturn.subagent(inner, "inner", "Launches.")],
)
hanging = midturn.AgentConfig(Script(call("hang")), tools=[hang])
"""


@pytest.fixture
def chat(tmp_path, server):
    (tmp_path / "mine.py").write_text(MINE)
    program = [sys.executable, "-P", "-m", "midturn", "chat"]
    return lambda *arguments, **options: run(
        *arguments, program=program, cwd=tmp_path, OPENAI_BASE_URL=server.url, **options
    )


def tool_names(request):
    return [tool["function"]["name"] for tool in request["tools"]]


@pytest.mark.parametrize(
    ("word", "is_agent"),
    [
        *[(word, True) for word in ["here:bot", "pkg:bot", "a.b:c", "my_agnet:bot", "x:config"]],
        *[(word, False) for word in ["note:hello", "Re:x", "re:x", "docs:why", "here: why?"]],
        *[(word, False) for word in ["here.py:12", "https://example.com", "Hi"]],
    ],
)
def test_a_lone_word_is_an_agent_only_if_it_looks_like_code(word, is_agent, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "here.py", "pkg/__init__.py", "docs/index.md":
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert split_words([word]) == ((word, None) if is_agent else (None, word))


def test_a_prompt_that_could_be_a_mistyped_agent_is_sent_with_a_note(chat, server):
    assert "no note.py here" in complaint(chat("note:hello", "--base-url", server.url), 0)
    assert server.prompts == ["note:hello"]


def test_ones_own_config_is_used_as_it_is(chat, server):
    process = chat("mine:bot", piped=b"Hi")
    [request] = server.requests
    assert (process.stdout, process.stderr) == (b"Hello.\n", b"loading\n")
    assert (request["model"], tool_names(request)) == ("mine", ["launch"])
    assert [message["content"] for message in request["messages"]] == ["Mine.", "Hi"]


def test_each_option_overrides_only_its_own_part_of_a_config(chat, server):
    chat("./mine.py:bot", "--model", "chat:other", "Hi", "--tools", "code")
    chat("mine:bot", "Hi", "--system", "", "--base-url", f"{server.url}/elsewhere")
    first, second = server.requests
    assert (first["model"], first["messages"][0]["content"]) == ("other", "Mine.")
    assert tool_names(first) == ["launch", "read_file", "edit_file", "shell"]
    assert (second["model"], len(second["messages"]), second["temperature"]) == ("mine", 1, 0)
    assert server.paths == ["/v1/chat/completions", "/v1/elsewhere/chat/completions"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["mien:config"], "No module named 'mien'"),
        (["mien:bot", "Hi"], "No module named 'mien'"),
        (["mine:absent"], "no attribute 'absent'"),
        (["mine:os"], "must be an AgentConfig, not module"),
        (["mine:outer", "Hi", "--base-url", "http://127.0.0.1:1"], "needs --model"),
        (["two", "words"], "in quotes"),
        (["Hi", "--tools", "all"], "invalid choice"),
        (["Hi", "--model", "chat:m", "--mcp", "serve 'open"], "No closing quotation"),
        (["Hi", "--model", "chat:m", "--mcp", " "], "blank"),
    ],
)
def test_a_wrong_agent_or_server_is_one_line(chat, server, arguments, said):
    process = chat(*arguments)
    process.stderr = process.stderr.removeprefix(b"loading\n")
    assert said in complaint(process, 2)
    assert not server.requests


@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("m", "/chat/completions"),
        ("openai:m", "/responses"),
        ("anthropic:m", "/v1/messages"),
        ("gemini:m", "/v1beta/models/m:streamGenerateContent?alt=sse"),
    ],
)
def test_a_base_url_is_spoken_to_in_the_prefixs_api_and_gets_no_vendors_key(server, model, path):
    server.play((400, "Enough."))
    keys = {f"{vendor}_API_KEY": "secret-key" for vendor in ["OPENAI", "ANTHROPIC", "GEMINI"]}
    process = run("chat", "Hi", "--model", model, "--base-url", server.url[:-3], **keys)
    assert "Enough." in complaint(process, 1)
    assert server.paths == [path]
    assert "secret-key" not in str(server.headers[0])


def test_one_answer_denies_a_call_that_needs_approval_and_says_so(chat, server, tmp_path):
    server.play([call("shell", command="touch made"), END], "I could not.")
    process = chat("Go", "--tools", "code", "--model", "chat:m")
    assert "Denied a call to shell" in complaint(process, 0)
    assert not (tmp_path / "made").exists()


def test_one_answer_also_reports_a_sub_agents_denied_call(chat):
    process = chat("mine:outer", "Go")
    assert process.stdout == b"Asking.\n\nNo.\n"
    assert b"Denied a call to launch" in process.stderr


@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGTERM, []), (signal.SIGHUP, ["--store", "chat.db"])]
)
def test_a_signal_ends_a_tools_process_too(tmp_path, number, options):
    (tmp_path / "mine.py").write_text(MINE)
    os.mkfifo(tmp_path / "pid")
    argv = [*MIDTURN, "chat", "mine:hanging", "Go", *options]
    with subprocess.Popen(
        argv, cwd=tmp_path, env=environment(), stdin=subprocess.DEVNULL
    ) as process:
        pid = int((tmp_path / "pid").read_text())
        process.send_signal(number)
    assert process.returncode == 128 + number
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.fixture
def mcp_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        argv = [*MCP_SERVER, "Ahoy", str(listener.fileno())]
        with subprocess.Popen(argv, pass_fds=[listener.fileno()], env=environment()) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            process.kill()


def test_mcp_servers_give_their_tools_by_command_and_by_url(chat, server, mcp_url):
    server.play([call("Good_day", name="Ada"), END], [call("Ahoy", name="Bo"), END], "Done.")
    command = shlex.join([*MCP_SERVER, "Good day"])
    process = chat("Greet", "--model", "chat:m", "--mcp", command, "--mcp", mcp_url)
    assert (process.returncode, process.stdout) == (0, b"Done.\n")
    assert b"\x1b" not in process.stderr
    assert tool_names(server.requests[0]) == ["Good_day", "Ahoy"]
    assert server.prompts[1:] == ["Good day, Ada", "Ahoy, Bo"]


def test_an_mcp_server_that_cannot_start_is_named(chat, server):
    process = chat("Hi", "--model", "chat:m", "--mcp", "./absent --flag")
    assert "absent" in complaint(process, 1)
    assert not server.requests
