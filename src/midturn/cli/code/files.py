"""Text files that go back to disk with every byte that was not edited."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

MAX_BYTES = 2**20


def read(file: Path) -> str:
    """Bytes that are not UTF-8 become lone surrogates, which `write` turns back."""
    if file.exists() and not file.is_file():
        raise ValueError("That is not a regular file.")
    with file.open("rb") as stream:
        data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"The file is over the limit of {MAX_BYTES:,} bytes. Use the shell.")
    if b"\0" in data:
        raise ValueError("The file has NUL bytes: it is binary, UTF-16 or UTF-32. Use the shell.")
    return data.decode(errors="surrogateescape")


def write(file: Path, text: str) -> None:
    """Whatever stops this, the file is either as it was or whole."""
    data = text.encode(errors="surrogateescape")
    if len(data) > MAX_BYTES:
        raise ValueError(f"The file would be over the limit of {MAX_BYTES:,} bytes.")
    # A rename would not mind, and `access` alone lets root through.
    if file.exists() and not (os.access(file, os.W_OK) and file.stat().st_mode & 0o222):
        raise PermissionError("The file is read-only.")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".midturn-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                _copy_owners(file, draft)
                shutil.copymode(file, draft)
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _copy_owners(file: Path, draft: Path) -> None:
    """Each as far as the system allows: a group's member may set the group, and root the user."""
    old = file.stat()
    for user, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(draft, user, group)
