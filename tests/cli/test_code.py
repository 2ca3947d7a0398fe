"""The tools of `--tools code`, on real files and processes."""

import os
from pathlib import Path

import pytest

import midturn
from midturn.cli.code import Workspace
from midturn.cli.code.files import MAX_BYTES
from midturn.core import events as ev
from midturn.testing import Script, call


@pytest.fixture
def work(tmp_path):
    (root := tmp_path.resolve() / "work").mkdir()
    return Workspace(root)


@pytest.fixture
def file(work):
    return work.root / "a"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"one\ntwo\nend\n", b"1\n2\n3\nend\n"),
        (b"one\r\ntwo\r\nend", b"1\r\n2\r\n3\r\nend"),
        (b"\xef\xbb\xbfone\r\ntwo", b"\xef\xbb\xbf1\r\n2\r\n3"),
        (b"top\none\r\ntwo\r\nend\n", b"top\n1\r\n2\r\n3\r\nend\n"),
        (b"caf\xe9\none\ntwo\n", b"caf\xe9\n1\n2\n3\n"),
    ],
)
def test_an_edit_keeps_mode_encoding_bom_and_line_endings(work, file, before, after):
    file.write_bytes(before)
    file.chmod(0o750)
    assert "one\ntwo" in work.read_file("a")
    work.edit_file("a", "one\ntwo", "1\n2\n3")
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o750)
    assert list(work.root.iterdir()) == [file]


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
def test_an_edit_by_root_leaves_a_file_its_owners(work, file):
    file.write_text("one")
    os.chown(file, 1234, 5678)
    work.edit_file("a", "one", "two")
    assert (file.read_text(), file.stat().st_uid, file.stat().st_gid) == ("two", 1234, 5678)


def test_lines_that_an_edit_only_quotes_keep_their_own_endings(work, file):
    file.write_bytes(b"a\nb\r\nc\n")
    work.edit_file("a", "a\nb\nc\n", "a\nnew\nb\nc\n")
    assert file.read_bytes() == b"a\nnew\nb\r\nc\n"


def test_a_read_only_file_is_not_replaced(work, file):
    file.write_text("old")
    file.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        work.edit_file("a", "old", "new")


def test_an_empty_old_creates_a_file_and_its_folders(work):
    assert work.edit_file("src/new.py", "", "é\n") == "Created src/new.py."
    assert (work.read_file("."), work.read_file("src/new.py")) == ("src/", "é\n")


@pytest.mark.parametrize(
    ("data", "old", "new", "said"),
    [
        (b"text", "", "x", "already has text"),
        (b"text", "other", "x", "not in the file"),
        (b"aaa", "aa", "x", "more than once"),
        (b"caf\xe9", "caf", "thé", "not UTF-8"),
        ("text".encode("utf-16"), "t", "x", "UTF-16"),
        pytest.param(b"a" + b"." * MAX_BYTES, "a", "", "is over the limit", id="big"),
        pytest.param(b"a", "a", "." * (MAX_BYTES + 1), "would be over the limit", id="growing"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why_and_changes_nothing(work, file, data, old, new, said):
    file.write_bytes(data)
    with pytest.raises(ValueError, match=said):
        work.edit_file("a", old, new)
    assert file.read_bytes() == data


def test_a_write_that_fails_leaves_the_file_as_it_was(work, file, monkeypatch):
    def full(_):
        raise OSError("No space left")

    file.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        work.edit_file("a", "old", "new")
    assert (file.read_text(), list(work.root.iterdir())) == ("old", [file])


@pytest.mark.parametrize("path", ["../secret", "{}/secret", "link", "up/secret", "loop/../link"])
def test_no_path_leaves_the_directory(work, path):
    (secret := work.root.parent / "secret").write_text("old words")
    for name, target in {"link": secret, "up": "..", "loop": "loop"}.items():
        Path(work.root, name).symlink_to(target)
    path = path.format(secret.parent)
    with pytest.raises(PermissionError, match="outside"):
        work.read_file(path)
    with pytest.raises(PermissionError, match="outside"):
        work.edit_file(path, "old", "new")
    assert "words" not in work.preview_edit(path, "old", "new")
    assert secret.read_text() == "old words"


def test_a_link_inside_is_followed_and_the_diff_names_the_real_file(work, file):
    file.write_text("old\n")
    (link := work.root / "link").symlink_to("a")
    assert work.preview_edit("link", "old", "new").startswith("edit 'a'")
    work.edit_file("link", "old", "new")
    assert (link.is_symlink(), file.read_text()) == (True, "new\n")


def test_a_pipe_is_refused_and_not_waited_for(work, file):
    os.mkfifo(file)
    with pytest.raises(ValueError, match="not a regular file"):
        work.read_file("a")


def test_a_long_file_is_read_in_pages(work, file):
    file.write_text("".join(f"{number}\n" for number in range(1, 1003)))
    assert work.read_file("a").endswith("\n1000\n[There is more: read on with first_line=1001]")
    assert work.read_file("a", 1001) == "1001\n1002\n"


def test_the_diff_shows_whole_lines_in_their_context(work, file):
    file.write_bytes(b"".join(b"line %d\r\n" % number for number in range(1, 20)))
    assert work.preview_edit("a", "e 8", "e\x0ceight").split("\n") == [
        *["edit 'a'", "@@ line 5", " line 5", " line 6", " line 7"],
        *["-line 8", "+line\x0ceight", " line 9", " line 10", " line 11"],
    ]


def test_an_edit_that_does_not_apply_yet_is_still_shown(work):
    _, warning, _, *diff = work.preview_edit("a", "old\n", "new\n").split("\n")
    assert ("will fail" in warning, diff) == (True, ["-old", "+new"])


async def test_only_reading_needs_no_approval(work, file):
    file.write_text("old")
    calls = [
        call("read_file", path="a"),
        call("edit_file", path="a", old="old", new="new"),
        call("shell", command="rm a"),
    ]
    result = await midturn.generate(midturn.AgentConfig(Script(calls, ""), tools=work.tools), "Go")
    assert [each.status for each in result.messages[1].results] == ["ok", "denied", "denied"]
    assert file.read_text() == "old"


async def test_the_shell_runs_in_the_directory_and_a_cancel_ends_it(work):
    commands = ["pwd; echo oops >&2; exit 3", "echo $$; exec sleep 600"]
    model = Script(*[call("shell", command=command) for command in commands])
    async with midturn.open_agent(midturn.AgentConfig(model, tools=work.tools)) as agent:
        async for event in agent.send("Go").events():
            if isinstance(event, ev.ToolWaiting):
                agent.approve(event.call_id)
            elif isinstance(event, ev.ToolProgress) and event.text.strip().isdigit():
                pid = int(event.text)
                agent.cancel()
        assert agent.messages[2].results[0].text == f"Exit status 3\n{work.root}\noops\n"
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
