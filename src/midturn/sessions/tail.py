"""The end of a session's stored log, and the readers that follow it."""

from collections.abc import Sequence

import trio

from midturn.core.errors import SessionError
from midturn.protocol.commands import not_found
from midturn.stores.contract import Row, Store

KEPT_BYTES = 16 * 2**10


class Tail:
    """It keeps only the newest rows. A reader that falls behind reads the store."""

    def __init__(self, id: str, store: Store) -> None:
        self.id = id
        self.cursor = 0
        self._store = store
        self._rows: list[Row] = []
        self._size = 0
        self._ending: SessionError | None = None
        self._readers = trio.lowlevel.ParkingLot()

    def advance(self, cursor: int) -> None:
        if cursor > self.cursor:
            self.cursor = cursor
            self._readers.unpark_all()

    def publish(self, rows: Sequence[Row]) -> None:
        """Only rows that have been synced come here."""
        if self._rows and self._rows[-1].seq + 1 != rows[0].seq:
            self.forget_rows()
        self._rows += rows
        self._size += sum([len(row.data) for row in rows])
        old = 0
        while self._size > KEPT_BYTES:
            self._size -= len(self._rows[old].data)
            old += 1
        del self._rows[:old]
        self.advance(rows[-1].seq)

    def forget_rows(self) -> None:
        self._rows, self._size = [], 0

    def end(self, why: SessionError) -> None:
        self._ending = why
        self._readers.unpark_all()

    async def read(self, after: int) -> Sequence[Row]:
        """Wait for the rows that follow a cursor."""
        if after < self.cursor or self._ending:
            await trio.lowlevel.checkpoint()
        while after >= self.cursor and not self._ending:
            await self._readers.park()
        if (rows := self._rows) and rows[0].seq <= after + 1 <= rows[-1].seq:
            return rows[after + 1 - rows[0].seq :]
        if self._ending:
            raise SessionError(self._ending.code, self._ending.message)
        if stored := await self._store.read(self.id, after, self.cursor):
            return stored
        raise not_found()
