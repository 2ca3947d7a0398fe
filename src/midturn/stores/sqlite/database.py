"""The database file: its schema, its lock, and the refusal of files that are not ours."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from midturn.core.errors import StoreError

APPLICATION_ID = int.from_bytes(b"mtrn")
VERSION = 1
BUSY_SECONDS = 0.25
OLDEST_SQLITE = 3, 33  # For UPDATE FROM.

# A session's state is 0 if it is idle, 1 if it is busy, 2 if it was suspended while busy, and 3
# if it was unloaded while it waited for an approval.
# All that a person or a model wrote is in `records`, for the reason that erasing.py gives. A record
# is an event (with a seq), a receipt (with a hash for its key), or the owner, metadata or title.
SCHEMA = f"""
BEGIN;
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner_hash BLOB NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    state INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX sessions_by_owner ON sessions (owner_hash, id);
CREATE INDEX busy_sessions ON sessions (id) WHERE state;
CREATE TABLE records (
    session INTEGER,
    seq INTEGER,
    type TEXT,
    is_delta INTEGER,
    key BLOB,
    fingerprint BLOB,
    data TEXT
);
CREATE UNIQUE INDEX events ON records (session, seq) WHERE seq IS NOT NULL;
CREATE INDEX events_but_deltas ON records (session, seq) WHERE NOT is_delta;
CREATE UNIQUE INDEX records_by_key ON records (session, key) WHERE key IS NOT NULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


def connect(path: Path, options: str = "mode=rw", wait: float = BUSY_SECONDS) -> sqlite3.Connection:
    """A connection that any one thread at a time may use, with transactions left to the caller."""
    uri = f"{path.as_uri()}?{options}"
    return sqlite3.connect(
        uri, timeout=wait, uri=True, isolation_level=None, check_same_thread=False
    )


@contextlib.contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield the one connection that writes, having made the file if there was none."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and midturn needs 3.33 or later. "
            "Use a newer build of Python, or PostgreSQL."
        )
    if path.is_dir() or (path.exists() and not path.is_file()):
        raise StoreError(f"{path} is not a file. Name a database file, such as chat.db.")
    with _locked(path):
        _create_privately(path)
        if path.stat().st_size:
            # Read as if it could not change, a stranger's file is not recovered or checkpointed.
            with contextlib.closing(connect(path, "mode=ro&immutable=1")) as connection:
                # A crash in mid-checkpoint leaves the file shorter than its header says, which
                # without its WAL looks like damage. This has SQLite read the header all the same.
                connection.execute("PRAGMA writable_schema = ON")
                _check_is_ours(path, connection)
        with contextlib.closing(connect(path)) as connection:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            if connection.execute("PRAGMA page_count").fetchone() == (0,):
                connection.executescript(SCHEMA)  # Before WAL, so that the header is in the file.
            _check_is_ours(path, connection)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8388608"
            )
            # This syncs what a killed process had written, and ends an erasure that it had begun.
            empty_wal(connection)
            yield connection


@contextlib.contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


def empty_wal(connection: sqlite3.Connection) -> bool:
    """Returns `False` if a reader, such as a backup, is in the way."""
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _create_privately(path: Path) -> None:
    # Only a new file is opened here: closing one would release this process's locks on it.
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if not path.stat().st_size:
        path.chmod(0o600)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock on a file beside the database, which leaves that open to backups."""
    lock = path.with_name(f"{path.name}-lock")
    is_new = not lock.exists()
    _create_privately(lock)
    with contextlib.closing(connect(lock, wait=0)) as connection:
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise StoreError(
                f"{path} is in use by another midturn. Stop that one, or talk to its server."
            ) from None
        try:
            yield
        except NotOursError:
            if is_new:
                lock.unlink()
            raise


class NotOursError(StoreError):
    pass


def _check_is_ours(path: Path, connection: sqlite3.Connection) -> None:
    try:
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
            raise
        application = version = 0
    if application != APPLICATION_ID:
        raise NotOursError(f"{path} is not a midturn database, and was left as it is.")
    if version > VERSION:
        raise NotOursError(
            f"{path} has format version {version}, and this midturn reads up to {VERSION}. "
            "Upgrade midturn to open it."
        )
