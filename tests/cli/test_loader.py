import pytest

from tests.cli.command import complaint, run

AGENT = "import midturn, words\nconfig = midturn.AgentConfig(midturn.testing.Script(words.HI))\n"


@pytest.mark.parametrize("folder", ["../agents", "{}/agents"])
def test_an_agent_outside_the_current_directory_loads_with_its_neighbours(tmp_path, folder):
    for name in "agents", "here":
        (tmp_path / name).mkdir()
    (tmp_path / "agents/bot.py").write_text(AGENT)
    (tmp_path / "agents/words.py").write_text("HI = 'Hello.'")
    process = run("chat", f"{folder.format(tmp_path)}/bot.py:config", "Hi", cwd=tmp_path / "here")
    assert (process.stdout, process.stderr) == (b"Hello.\n", b"")


def test_an_error_in_the_agents_file_names_its_line(tmp_path):
    (tmp_path / "bot.py").write_text("import os\n\nkey = os.environ['NO_SUCH_VARIABLE']\n")
    said = complaint(run("chat", "bot:config", "Hi", cwd=tmp_path), 2)
    assert "KeyError: 'NO_SUCH_VARIABLE' (bot.py, line 3)" in said
