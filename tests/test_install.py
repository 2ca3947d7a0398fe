"""The chat works when installed outside the checkout, with no extra."""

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


def test_the_local_model_names_its_missing_extra(midturn):
    assert "the `local` extra" in complaint(midturn("chat", "Hi", "--model", "local"), 2)
