"""Statements on trio's own loop, through libpq's calls that do not block.

psycopg's async interface needs asyncio, and its blocking one would leave a thread stuck on a
server that has frozen. Here any wait can be cancelled. Only connecting uses a thread.
"""

import contextlib
import itertools
import logging
from collections.abc import AsyncIterator, Iterator
from typing import Any, TypeAlias

import attrs
import psycopg
import trio
from psycopg import pq
from psycopg.adapt import Transformer

from midturn.core.errors import StoreError
from midturn.stores.postgres.address import Address

logger = logging.getLogger("midturn")

Value: TypeAlias = bytes | str | float | None
Rows: TypeAlias = list[tuple[Any, ...]]

STATEMENT_SECONDS = 30.0
ABANDONED_SECONDS = 0.1

# Every statement goes by an index, and is planned once, perhaps while the tables are still small.
_SETTINGS = f"""
    SET statement_timeout = '{STATEMENT_SECONDS:g}s';
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 30;
    SET tcp_user_timeout = '60s';
    SET default_transaction_isolation = 'read committed';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""


class Connection:
    """For one task at a time. Its methods raise `psycopg.Error`."""

    def __init__(self, address: Address) -> None:
        self._owner = psycopg.connect(**address.options)
        self._libpq = self._owner.pgconn
        self._prepared: dict[str, bytes] = {}
        self._names = itertools.count()

    def __del__(self) -> None:
        if hasattr(self, "_owner"):  # A thread that was given up on may still connect.
            self.close()

    def close(self) -> None:
        self._owner.close()

    @property
    def is_idle(self) -> bool:
        return self._libpq.transaction_status == pq.TransactionStatus.IDLE

    def is_alive(self) -> bool:
        try:
            # A server that has gone leaves a last message, and then the end of the stream.
            self._libpq.consume_input()
            self._libpq.consume_input()
        except psycopg.Error:
            return False
        return True

    async def run_script(self, script: str) -> None:
        self._libpq.send_query(script.encode())
        await self._result()

    async def run(self, statement: str, *values: Value) -> Rows:
        if (name := self._prepared.get(statement)) is None:
            name = b"midturn_%d" % next(self._names)
            self._libpq.send_prepare(name, statement.encode())
            await self._result()
            self._prepared[statement] = name
        formats = [pq.Format(isinstance(value, bytes | str)) for value in values]
        encoded = [v if v is None or isinstance(v, bytes) else str(v).encode() for v in values]
        self._libpq.send_query_prepared(name, encoded, formats, pq.Format.BINARY)
        result = await self._result()
        loader = Transformer(self._owner)
        loader.set_pgresult(result)
        return loader.load_rows(0, result.ntuples, tuple)

    async def notifications(self) -> list[bytes]:
        """Wait for the next payloads."""
        while not (received := list(iter(self._libpq.notifies, None))):
            await self._receive()
        return [notification.extra for notification in received]

    async def finish(self) -> None:
        """Wait for the end of a statement whose caller has left, if there is one."""
        if self._libpq.transaction_status == pq.TransactionStatus.ACTIVE:
            with contextlib.suppress(psycopg.Error):
                await self._result()

    async def _result(self) -> pq.abc.PGresult:
        while self._libpq.flush():
            await trio.lowlevel.wait_writable(self._libpq.socket)
        results: list[pq.abc.PGresult] = []
        while True:
            while self._libpq.is_busy():
                await self._receive()
            if (result := self._libpq.get_result()) is None:
                break
            results.append(result)
        for result in results:  # A commit can fail after its statement's rows have come.
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        return results[-1]

    async def _receive(self) -> None:
        await trio.lowlevel.wait_readable(self._libpq.socket)
        self._libpq.consume_input()


class Pool:
    """Up to `size` connections, made as they are needed. Its methods raise `StoreError`."""

    def __init__(self, address: Address, size: int, seconds: float = STATEMENT_SECONDS) -> None:
        self._address = address
        self._seconds = seconds
        self._slots = trio.Semaphore(size)
        self._threads = trio.CapacityLimiter(size)
        self._idle: list[Connection] = []
        self._closed = False

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    async def run(self, statement: str, *values: Value) -> Rows:
        """One statement is one transaction, so a node that freezes holds no lock."""
        with trio.move_on_after(self._seconds):
            async with self.borrow() as connection:
                return await connection.run(statement, *values)
        raise StoreError(f"PostgreSQL did not answer within {self._seconds:g} s.")

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[Connection]:
        async with self._slots:
            try:
                connection = await self._take()
                try:
                    yield connection
                except trio.Cancelled:
                    # Or each reader that leaves in mid-statement would cost a new connection.
                    with trio.move_on_after(ABANDONED_SECONDS, shield=True):
                        await connection.finish()
                    raise
                finally:
                    self._give_back(connection)
            except psycopg.Error as error:
                # This may reach a user's browser, so hosts, roles and rows stay in the cause.
                why = f"failed ({type(error).__name__})" if error.sqlstate else "cannot be reached"
                raise StoreError(f"PostgreSQL {why}.") from error

    async def _take(self) -> Connection:
        if self._closed:
            raise StoreError("The database is closed.")
        while self._idle:
            if (connection := self._idle.pop()).is_alive():
                return connection
            connection.close()
        connection = await trio.to_thread.run_sync(
            Connection, self._address, abandon_on_cancel=True, limiter=self._threads
        )
        try:
            await connection.run_script(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    def _give_back(self, connection: Connection) -> None:
        if connection.is_idle and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()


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
