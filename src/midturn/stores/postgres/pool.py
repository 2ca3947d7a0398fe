"""A bounded number of connections, and their failures as `StoreError`."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterator

import attrs
import psycopg
import trio

from midturn.core.errors import StoreError
from midturn.stores.postgres.address import Address
from midturn.stores.postgres.connection import STATEMENT_SECONDS, Connection, Rows, Value

logger = logging.getLogger("midturn")

ABANDONED_SECONDS = 0.1


class _Slot:
    """Room for one connection.

    One that comes after its caller has given up is kept for the next. Otherwise a caller in a
    hurry would never get past a first host that does not answer.
    """

    def __init__(self, address: Address) -> None:
        self.is_closed = False
        self._address = address
        self._connection: Connection | None = None
        self._thread = trio.CapacityLimiter(1)

    async def connection(self) -> Connection:
        if self._connection is not None and not self._connection.is_alive():
            self.empty()
        connection = self._connection or await trio.to_thread.run_sync(
            self._connect, abandon_on_cancel=True, limiter=self._thread
        )
        await connection.set_up()
        return connection

    def empty(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def tidy(self) -> None:
        if self._connection is not None and (self.is_closed or not self._connection.is_idle):
            self.empty()

    def _connect(self) -> Connection:
        connection = self._connection = self._connection or Connection(self._address)
        if self.is_closed:
            connection.close()
        return connection


class Pool:
    """Up to `size` connections, made as they are needed."""

    def __init__(self, address: Address, size: int, seconds: float = STATEMENT_SECONDS) -> None:
        self._seconds = seconds
        self._slots = [_Slot(address) for _ in range(size)]
        self._free = self._slots.copy()
        self._turns = trio.Semaphore(size)

    def close(self) -> None:
        for slot in self._slots:
            slot.is_closed = True
        for slot in self._free:
            slot.empty()

    async def run(self, statement: str, *values: Value) -> Rows:
        """One statement is one transaction, so a node that freezes holds no lock."""
        with trio.move_on_after(self._seconds):
            async with self.borrow() as connection:
                return await connection.run(statement, *values)
        raise StoreError(f"PostgreSQL did not answer within {self._seconds:g} s.")

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[Connection]:
        async with self._turns:
            slot, connection = self._free.pop(), None
            try:
                if slot.is_closed:
                    raise StoreError("The database is closed.")
                yield (connection := await slot.connection())
            except trio.Cancelled:
                # Or each reader that leaves in mid-statement would cost a new connection.
                with trio.move_on_after(ABANDONED_SECONDS, shield=True):
                    if connection is not None:
                        await connection.finish()
                raise
            except psycopg.Error as error:
                # This may reach a user's browser, so hosts, roles and rows stay in the cause.
                raise StoreError(f"PostgreSQL {_what_happened(error)}.") from error
            finally:
                slot.tidy()
                self._free.append(slot)


def _what_happened(error: psycopg.Error) -> str:
    if isinstance(error, psycopg.errors.InvalidSqlStatementName):
        return "lost a prepared statement. Behind PgBouncer, set pool_mode = session"
    return f"failed ({type(error).__name__})" if error.sqlstate else "cannot be reached"


def explain(error: StoreError) -> str:
    """The cause of a failure in one line, for whoever runs the node."""
    if not isinstance(cause := error.__cause__, psycopg.Error):
        return str(error)
    return " ".join((cause.diag.message_primary or str(cause)).split()).rstrip(".?") + "."


@attrs.define
class Chore:
    """A block that is tried again and again. It swallows `StoreError`, and logs a run's first."""

    _what: str
    is_failing: bool = False

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if not self.is_failing:
                logger.warning("This node cannot %s: %s", self._what, explain(error))
            self.is_failing = True
        else:
            self.is_failing = False
