"""The store's contract on SQLite. One process has every session, so it has no inbox."""

import contextlib
import functools
import hashlib
import itertools
import logging
import queue
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from midturn.core.errors import StoreError
from midturn.runtime import threads
from midturn.runtime.backoff import Backoff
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
from midturn.stores.sqlite import erasing
from midturn.stores.sqlite.database import connect, empty_wal, open_database, transaction

T = TypeVar("T")

logger = logging.getLogger("midturn")

READERS = 4
RETRY_SECONDS = 2.0
ROWS_PER_STATEMENT = 128
IDLE, BUSY, SUSPENDED, RESTING = range(4)

_SESSIONS = """
    SELECT id,
        (SELECT data FROM records WHERE session = number AND key = 'owner'),
        (SELECT data FROM records WHERE session = number AND key = 'metadata'),
        created_at, updated_at,
        (SELECT data FROM records WHERE session = number AND key = 'title'),
        (SELECT max(seq) FROM records WHERE session = number AND seq IS NOT NULL),
        state, number
    FROM sessions
"""
_ADD_EVENTS = "INSERT OR IGNORE INTO records (session, seq, type, is_delta, data) VALUES {}"
_ADD_KEYED = "INSERT OR IGNORE INTO records (session, key, fingerprint, data) VALUES {}"
_SET_STATES = """
    UPDATE sessions SET state = column2, updated_at = column3
    FROM (VALUES {}) WHERE number = column1
"""
_OF_SESSION = "session = (SELECT number FROM sessions WHERE id = ?)"
_RECEIPTS = f"SELECT key, fingerprint, CAST(data AS BLOB) FROM records WHERE {_OF_SESSION}"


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
    trouble = None

    def __init__(self, location: Location) -> None:
        self._location = location
        self._resources = contextlib.ExitStack()
        self._readers: queue.SimpleQueue[sqlite3.Connection] = queue.SimpleQueue()
        self._reading = trio.CapacityLimiter(READERS)
        self._writing = trio.CapacityLimiter(1)
        self._closed = False
        self._wal_holds_erased = False
        self._watcher = trio.lowlevel.ParkingLot()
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
        def create(db: sqlite3.Connection) -> None:
            values = session.id, _hash(session.owner), session.created_at, session.updated_at
            with transaction(db):
                insert = "INSERT INTO sessions (id, owner_hash, created_at, updated_at) VALUES "
                number = db.execute(insert + "(?, ?, ?, ?)", values).lastrowid
                texts = {"owner": session.owner, "metadata": msgspec.json.encode(session.metadata)}
                _add_keyed(db, [(number, key, None, text) for key, text in texts.items()])

        await self._write(create)

    async def info(self, id: str) -> SessionInfo | None:
        found = await self._select(f"{_SESSIONS} WHERE id = ?", id)
        return _info(found[0]) if found else None

    async def list(self, owner: str | None, before: str | None, limit: int) -> list[SessionInfo]:
        whose = "?1 IS NULL" if owner is None else "owner_hash = ?1"
        query = f"{_SESSIONS} WHERE {whose} AND id < ?2 ORDER BY id DESC LIMIT ?3"
        found = await self._select(query, owner and _hash(owner), before or "~", limit)
        return [_info(row) for row in found]

    async def read(
        self, id: str, after: int, until: int, *, deltas: bool = True, backwards: bool = False
    ) -> Sequence[Row]:
        query = f"""
            SELECT seq, type, is_delta, CAST(data AS BLOB)
            FROM records INDEXED BY {"events" if deltas else "events_but_deltas"}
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
        found = await self._select(f"{_RECEIPTS} AND key = ?", id, key)
        return Receipt(*found[0]) if found else None

    async def receipts(self, id: str, limit: int | None = None) -> Sequence[Receipt]:
        query = f"{_RECEIPTS} AND key IS NOT NULL AND fingerprint IS NOT NULL LIMIT ?"
        found = await self._select(query, id, -1 if limit is None else limit)
        return [Receipt(*row) for row in found]

    async def claim(self, id: str) -> Lease | None:
        def claim(db: sqlite3.Connection) -> Lease | None:
            for row in db.execute(f"{_SESSIONS} WHERE id = ?", (id,)).fetchall():
                epoch, _ = self._leases[id] = next(self._epochs), row[-1]
                return Lease(_info(row), epoch, crashed=row[-2] == BUSY, rested=row[-2] == RESTING)
            return None

        # A commit under the last lease may still be on its way to the disk.
        return await (self._write if id in self._leases else self._read)(claim)

    async def commit(self, writes: Sequence[Write]) -> set[str]:
        def commit(db: sqlite3.Connection) -> set[str]:
            _commit(db, held := self._held(writes))
            return self._conclude(writes, held)

        if any(write.rows or write.receipts or write.busy is not None for write in writes):
            return await self._write(commit)
        return self._conclude(writes, self._held(writes))  # Leases alone need no disk.

    def _held(self, writes: Sequence[Write]) -> dict[int, Write]:
        """The writes whose lease still holds, by their session's number."""
        return {
            number: write for write in writes if (number := self._number(write.id, write.epoch))
        }

    def _conclude(self, writes: Sequence[Write], held: dict[int, Write]) -> set[str]:
        """End the leases that were released, and return the ids of those that were gone."""
        for write in held.values():
            if write.release:
                del self._leases[write.id]
        return {write.id for write in writes} - {write.id for write in held.values()}

    async def erase(self, lease: Lease) -> bool:
        def erase(db: sqlite3.Connection) -> int:
            if not (number := self._number(lease.session.id, lease.epoch)):
                return 0
            size = erasing.erase(db, number)
            del self._leases[lease.session.id]
            return size

        if not (size := await self._write(erase)):
            return False
        await self._empty_wal()
        with contextlib.suppress(StoreError):  # It is erased, whether or not its space is freed.
            while size > 0:  # In slices, so that other sessions' commits come between.
                size = await self._write(functools.partial(erasing.reclaim, size=size))
        return True

    async def _empty_wal(self) -> None:
        """What was erased stays in the WAL while another program, such as a backup, reads."""
        self._wal_holds_erased = True
        self._watcher.unpark_all()
        with contextlib.suppress(StoreError):
            self._wal_holds_erased = not await self._write(empty_wal)

    async def ask(self, id: str, command: bytes) -> bytes | None:
        return None  # Only a session that does not exist cannot be claimed.

    async def inbox(self, id: str) -> Sequence[Posted]:
        return ()

    async def watch(self, listener: Listener) -> None:
        for (id,) in await self._busy_sessions():
            listener.needs_owner(id)
        while True:
            if not self._wal_holds_erased:
                await self._watcher.park()
            await trio.sleep(RETRY_SECONDS)  # SQLite cannot say when that program is done.
            if self._wal_holds_erased:
                await self._empty_wal()

    async def _busy_sessions(self) -> Sequence[Any]:
        backoff = Backoff(RETRY_SECONDS, 60.0)
        while True:
            try:
                return await self._select(
                    "SELECT id FROM sessions WHERE state AND state != ?", RESTING
                )
            except StoreError as error:
                logger.error("Sessions will be recovered when the store works again. %s", error)
            await trio.sleep(backoff.next())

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
            return await threads.run_briefly(work, limiter)
        except sqlite3.Error as error:
            raise StoreError(f"The database cannot be {how}: {error}.") from error


def _info(row: Sequence[Any]) -> SessionInfo:
    id, owner, metadata, created_at, updated_at, title, cursor, state, _ = row
    plain, busy = msgspec.json.decode(metadata), state != IDLE
    return SessionInfo(id, owner, plain, created_at, updated_at, title or "", cursor or 0, busy)


def _hash(owner: str) -> bytes:
    return hashlib.sha256(owner.encode()).digest()


def _commit(db: sqlite3.Connection, writes: dict[int, Write]) -> None:
    events: list[Sequence[Any]] = []
    keyed: list[Sequence[Any]] = []
    states: list[Sequence[Any]] = []
    for number, write in writes.items():
        events += [(number, *row) for row in write.rows]
        keyed += [(number, *receipt) for receipt in write.receipts]
        if write.title is not None:
            keyed.append((number, "title", None, write.title))
        if write.busy is not None:
            released = RESTING if write.rest else SUSPENDED
            state = (released if write.release else BUSY) if write.busy else IDLE
            now = time.time() if write.updated_at is None else write.updated_at
            states.append((number, state, now))
    # One statement, as for deltas, is its own transaction, and wins back the GIL less often.
    is_one = len(events) <= ROWS_PER_STATEMENT and not (keyed or states)
    with contextlib.nullcontext() if is_one else transaction(db):
        _run(db, _ADD_EVENTS, "(?,?,?,?,CAST(? AS TEXT))", events)
        _add_keyed(db, keyed)
        _run(db, _SET_STATES, "(?,?,?)", states)


def _add_keyed(db: sqlite3.Connection, rows: Sequence[Sequence[Any]]) -> None:
    _run(db, _ADD_KEYED, "(?,?,?,CAST(? AS TEXT))", rows)


def _run(db: sqlite3.Connection, statement: str, row: str, rows: Sequence[Sequence[Any]]) -> None:
    """Unlike `executemany`, this does not have to win back the GIL after every row."""
    for start in range(0, len(rows), ROWS_PER_STATEMENT):
        some = rows[start : start + ROWS_PER_STATEMENT]
        values = list(itertools.chain.from_iterable(some))
        db.execute(statement.format(",".join([row] * len(some))), values)
