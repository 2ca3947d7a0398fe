"""Statements on trio's own loop, through libpq's calls that do not block.

psycopg's async interface needs asyncio, and its blocking one would leave a thread stuck on a
server that has frozen. Here any wait can be cancelled. Only connecting uses a thread.
"""

import contextlib
import secrets
from typing import Any, TypeAlias

import psycopg
import trio
from psycopg import pq
from psycopg.adapt import Transformer

from midturn.stores.postgres.address import Address

Value: TypeAlias = bytes | str | float | None
Rows: TypeAlias = list[tuple[Any, ...]]

STATEMENT_SECONDS = 30.0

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
    WHERE current_setting('synchronous_commit') IN ('off', 'local')
"""


class Connection:
    """For one task at a time. Its methods raise `psycopg.Error`."""

    def __init__(self, address: Address) -> None:
        self._owner = psycopg.connect(**address.options)
        self._libpq = self._owner.pgconn
        self._prepared: dict[str, bytes] = {}
        self._is_set_up = False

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

    async def set_up(self) -> None:
        if not self._is_set_up:
            await self.run_script(_SETTINGS)
            self._is_set_up = True

    async def run_script(self, script: str) -> None:
        self._libpq.send_query(script.encode())
        await self._result()

    async def run(self, statement: str, *values: Value) -> Rows:
        if (name := self._prepared.get(statement)) is None:
            # Behind a proxy that shares connections, a name must never mean another statement.
            name = secrets.token_hex(8).encode()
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
