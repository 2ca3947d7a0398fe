"""The store's contract on SQLite. One process has every session, so it has no inbox."""

import contextlib
import itertools
import logging
import queue
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from midturn.core.errors import StoreError
from midturn.stores import Location
from midturn.stores.contract import (
    PAGE_BYTES,
    Lease,
    Listener,
    Posted,
    Receipt,
    Row,
    SessionInfo,
    Write,
)
from midturn.stores.sqlite.database import connect, empty_wal, open_database

T = TypeVar("T")

logger = logging.getLogger("midturn")

READERS = 4
ROWS_PER_STATEMENT = 128
IDLE, BUSY, SUSPENDED = range(3)

_SESSIONS = """
    SELECT id, owner, metadata, created_at, updated_at, title,
        (SELECT coalesce(max(seq), 0) FROM events WHERE session = number), state, number
    FROM sessions
"""
_OF_SESSION = "session = (SELECT number FROM sessions WHERE id = ?)"


@contextlib.asynccontextmanager
async def open_sqlite(location: Location) -> AsyncIterator["SqliteStore"]:
    store = SqliteStore(location)
    try:
        await trio.to_thread.run_sync(store.open)
        yield store
    finally:
        with trio.move_on_after(10, shield=True):
            await store.close()


class SqliteStore:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._resources = contextlib.ExitStack()
        self._readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        self._reading = trio.CapacityLimiter(READERS)
        self._writing = trio.CapacityLimiter(1)
        self._closed = False
        self._epochs = itertools.count(1)
        self._leases: dict[str, tuple[int, int]] = {}  # The epoch, and the session's number.

    def open(self) -> None:
        try:
            path = Path(self._location).expanduser().resolve()
            self._writer = self._resources.enter_context(open_database(path))
            for _ in range(READERS):
                reader = self._resources.enter_context(contextlib.closing(connect(path)))
                reader.execute("PRAGMA cache_size = -512")
                self._readers.put(reader)
        except (OSError, sqlite3.Error, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"Cannot open the database {self._location}: {cause}.") from None

    async def close(self) -> None:
        self._closed = True
        for _ in range(READERS):  # Wait for those that are reading.
            await self._reading.acquire_on_behalf_of(object())
        await trio.to_thread.run_sync(self._resources.close, limiter=self._writing)

    async def create(self, session: SessionInfo) -> None:
        metadata = msgspec.json.encode(session.metadata).decode()
        values = session.id, session.owner, metadata, session.created_at, session.updated_at
        insert = "INSERT INTO sessions (id, owner, metadata, created_at, updated_at) VALUES "
        await self._write(lambda db: db.execute(insert + "(?, ?, ?, ?, ?)", values))

    async def info(self, id: str) -> SessionInfo | None:
        found = await self._select(f"{_SESSIONS} WHERE id = ?", id)
        return _info(found[0]) if found else None

    async def list(self, owner: str | None, before: str | None, limit: int) -> list[SessionInfo]:
        whose = "?1 IS NULL" if owner is None else "owner = ?1"
        query = f"{_SESSIONS} WHERE {whose} AND id < ?2 ORDER BY id DESC LIMIT ?3"
        return [_info(row) for row in await self._select(query, owner, before or "~", limit)]

    async def read(
        self, id: str, after: int, until: int, *, deltas: bool = True, backwards: bool = False
    ) -> Sequence[Row]:
        query = f"""
            SELECT seq, type, is_delta, CAST(data AS BLOB)
            FROM events {"" if deltas else "INDEXED BY events_but_deltas"}
            WHERE {_OF_SESSION} AND seq > ? AND seq <= ? {"" if deltas else "AND NOT is_delta"}
            ORDER BY seq {"DESC" if backwards else ""}
        """

        def page(db: sqlite3.Connection) -> Sequence[Row]:
            rows, size = [], 0
            with contextlib.closing(db.execute(query, (id, after, until))) as cursor:
                for seq, type_, is_delta, data in cursor:
                    rows.append(Row(seq, type_, bool(is_delta), data))
                    if (size := size + len(data)) > PAGE_BYTES:
                        break
            return rows

        return await self._read(page)

    async def receipt(self, id: str, key: bytes) -> Receipt | None:
        query = f"SELECT key, fingerprint, answer FROM receipts WHERE {_OF_SESSION} AND key = ?"
        found = await self._select(query, id, key)
        return Receipt(*found[0]) if found else None

    async def claim(self, id: str) -> Lease | None:
        for row in await self._select(f"{_SESSIONS} WHERE id = ?", id):
            epoch, _ = self._leases[id] = next(self._epochs), row[-1]
            return Lease(_info(row), epoch, crashed=row[-2] == BUSY)
        return None

    async def commit(self, writes: Sequence[Write]) -> set[str]:
        def commit(db: sqlite3.Connection | None) -> set[str]:
            numbers = [self._number(write.id, write.epoch) for write in writes]
            held = {number: write for number, write in zip(numbers, writes, strict=True) if number}
            if db is not None:
                _commit(db, held)
            for write in held.values():
                if write.release:
                    del self._leases[write.id]
            return {write.id for write in writes} - {write.id for write in held.values()}

        if any(write.rows or write.receipts or write.busy for write in writes):
            return await self._write(commit)
        return commit(None)

    async def erase(self, lease: Lease) -> bool:
        def erase(db: sqlite3.Connection) -> bool:
            if not (number := self._number(lease.session.id, lease.epoch)):
                return False
            with _transaction(db):
                db.execute("DELETE FROM events WHERE session = ?", [number])
                db.execute("DELETE FROM receipts WHERE session = ?", [number])
                db.execute("DELETE FROM sessions WHERE number = ?", [number])
            del self._leases[lease.session.id]
            if not empty_wal(db):
                logger.warning("Another program is reading, so the WAL still has a deleted session")
            return True

        return await self._write(erase)

    async def ask(self, id: str, command: bytes) -> bytes | None:
        return None  # Only a session that does not exist cannot be claimed.

    async def inbox(self, id: str) -> Sequence[Posted]:
        return ()

    async def watch(self, listener: Listener) -> None:
        try:
            busy = await self._select("SELECT id FROM sessions WHERE state")
        except StoreError as error:
            return logger.error("Sessions will be recovered only as they are used: %s", error)
        for (id,) in busy:
            listener.needs_owner(id)
        return None

    def _number(self, id: str, epoch: int) -> int:
        """The session's number in the tables, or 0 if this lease is gone."""
        current, number = self._leases.get(id, (0, 0))
        return number if epoch == current else 0

    async def _select(self, query: str, *values: object) -> Sequence[Any]:
        return await self._read(lambda db: db.execute(query, values).fetchall())

    async def _read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def borrow() -> T:
            reader = self._readers.get()
            try:
                return work(reader)
            finally:
                self._readers.put(reader)

        return await self._in_thread(borrow, self._reading, "read")

    async def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        return await self._in_thread(lambda: work(self._writer), self._writing, "written")

    async def _in_thread(self, work: Callable[[], T], limiter: trio.CapacityLimiter, how: str) -> T:
        if self._closed:
            raise StoreError("The database is closed.")
        try:
            return await trio.to_thread.run_sync(work, limiter=limiter)
        except sqlite3.Error as error:
            raise StoreError(f"The database cannot be {how}: {error}.") from error


def _info(row: Sequence[Any]) -> SessionInfo:
    id, owner, metadata, created_at, updated_at, title, cursor, state, _ = row
    plain = msgspec.json.decode(metadata)
    return SessionInfo(id, owner, plain, created_at, updated_at, title, cursor, state != IDLE)


@contextlib.contextmanager
def _transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _commit(db: sqlite3.Connection, writes: dict[int, Write]) -> None:
    now = time.time()
    changes = [
        (number, write.busy and (SUSPENDED if write.release else BUSY), write.title)
        for number, write in writes.items()
        if write.busy is not None
    ]
    events = [(number, *row) for number, write in writes.items() for row in write.rows]
    receipts = [(number, *row) for number, write in writes.items() for row in write.receipts]
    update = """
        UPDATE sessions SET updated_at = ?1, state = column2, title = coalesce(column3, title)
        FROM (VALUES {}) WHERE number = column1
    """
    with _transaction(db):
        _run(db, "INSERT OR IGNORE INTO events VALUES {}", "(?,?,?,?,CAST(? AS TEXT))", events)
        _run(db, "INSERT OR IGNORE INTO receipts VALUES {}", "(?,?,?,?)", receipts)
        _run(db, update, "(?,?,?)", changes, now)


def _run(
    db: sqlite3.Connection, statement: str, row: str, rows: Sequence[Sequence[Any]], *first: Any
) -> None:
    """Unlike `executemany`, this does not have to win back the GIL after every row."""
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        some = rows[start : start + ROWS_PER_STATEMENT]
        values = [*first, *itertools.chain.from_iterable(some)]
        db.execute(statement.format(",".join([row] * len(some))), values)
