from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import midturn
from midturn.local.cache import build_once, cache_directory, tiny_model
from tests.local.processes import PATIENCE, python

# It writes half of the file, and the rest when its stdin ends.
BUILDER = """
import pathlib, sys
from midturn.local.cache import build_once

def build(draft):
    draft.write_text("half")
    print("halfway", flush=True)
    sys.stdin.read()
    draft.write_text("theirs")

build_once(pathlib.Path(sys.argv[1]), build)
"""


def ours(draft):
    assert not list(draft.parent.iterdir())
    draft.write_text("ours")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "model.gguf"


def names_beside(path):
    return sorted(file.name for file in path.parent.iterdir())


def test_a_file_is_built_only_once(path):
    build_once(path, ours)
    build_once(path, lambda draft: draft.write_text("again"))
    assert path.read_text() == "ours"


def test_a_failed_build_leaves_nothing_but_the_lock(path):
    def fail(draft):
        draft.write_text("half")
        raise OSError("The disk is full.")

    with pytest.raises(OSError, match="full"):
        build_once(path, fail)
    assert names_beside(path) == ["model.lock"]


def test_a_killed_build_is_started_over(path):
    with python(BUILDER, path) as builder:
        assert builder.stdout.readline() == "halfway\n"
        builder.kill()
    assert not path.exists()
    build_once(path, ours)
    assert path.read_text() == "ours"
    assert names_beside(path) == ["model.gguf", "model.lock"]


def test_a_second_process_waits_for_the_first_and_uses_its_file(path):
    with ThreadPoolExecutor() as threads, python(BUILDER, path) as builder:
        assert builder.stdout.readline() == "halfway\n"
        second = threads.submit(build_once, path, ours)
        assert builder.communicate(timeout=PATIENCE) == ("", "")
        second.result()
    assert path.read_text() == "theirs"


@pytest.mark.parametrize(
    ("own", "xdg", "expected"),
    [
        ("", "", "/me/.cache/midturn"),
        ("", "/xdg", "/xdg/midturn"),
        ("~/big", "/xdg", "/me/big"),
        ("/from/a/crlf/file\r", "", "/from/a/crlf/file"),
    ],
)
def test_the_cache_follows_the_environment(monkeypatch, own, xdg, expected):
    monkeypatch.setenv("HOME", "/me")
    monkeypatch.setenv("XDG_CACHE_HOME", xdg)
    monkeypatch.setenv("MIDTURN_CACHE_DIR", own)
    assert cache_directory() == Path(expected)


def test_a_cache_that_cannot_be_written_names_the_variable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MIDTURN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(midturn.ModelError, match="Set MIDTURN_CACHE_DIR"):
        tiny_model()
