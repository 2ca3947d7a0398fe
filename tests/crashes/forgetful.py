"""The same agent on a server with a planted fault: effects do not wait for a slow disk."""

import trio

from midturn.sessions.journal import StoredJournal
from midturn.stores.sqlite.store import SqliteStore
from tests.crashes.agent import configure

__all__ = ["configure"]

_commit = SqliteStore.commit


async def _slow_commit(self, writes):
    await trio.sleep(0.05)
    return await _commit(self, writes)


async def _no_wait(_):
    await trio.lowlevel.checkpoint()


SqliteStore.commit = _slow_commit
StoredJournal.flush = _no_wait
