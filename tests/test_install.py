"""Installed outside the checkout with no extra, the chat works and the rest says what it lacks."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.command import complaint, run
from tests.cli.server import serving

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).parent.parent


def wheel(folder):
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", "-q", "--no-deps", "-w", folder, CHECKOUT], check=True)
    [built] = folder.glob("midturn-*.whl")
    return built


def git_url(folder):
    """A repository of the files as they are now, so that uncommitted changes are tested too."""
    git = ["git", "--git-dir", folder / ".git", "--work-tree", CHECKOUT]
    author = ["-c", "user.name=Test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", "init", "-q", folder], check=True)
    subprocess.run([*git, "add", "."], cwd=CHECKOUT, check=True)
    subprocess.run([*git, *author, "commit", "-q", "--no-gpg-sign", "-m", "Copy"], check=True)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def midturn(request, tmp_path_factory):
    venv = tmp_path_factory.mktemp("venv")
    source = request.param(tmp_path_factory.mktemp("source"))
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", source], cwd=venv, check=True)
    return lambda *arguments: run(
        *arguments, program=[venv / "bin/midturn"], cwd=venv, PYTHONPATH=""
    )


def test_the_installed_chat_answers(midturn):
    with serving() as server:
        process = midturn("chat", "Hi", "--base-url", server.url)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"Hello.\n", b"")


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("local", "chat Hi"),
        ("mcp", "chat Hi --base-url {url} --mcp true"),
        ("postgres", "chat Hi --base-url {url} --store postgresql:///unused?host=/nowhere"),
        ("server", "serve --port 0"),
        ("verify", "verify"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(midturn, extra, command):
    with serving() as server:
        process = midturn(*command.format(url=server.url).split())
    assert f"pip install '.[{extra}]'" in complaint(process, 2)
