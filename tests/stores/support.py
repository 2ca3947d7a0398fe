"""Sessions, rows and listeners for the tests that call a store directly."""

import contextlib
import itertools
import math

import trio

from midturn.runtime.nursery import open_nursery
from midturn.stores import open_store
from midturn.stores.contract import Row, SessionInfo, Write
from tests.stores.servers import execute

PATIENCE = 60
A, B, C = (letter * 32 for letter in "abc")


def session(id=A, owner="ada", **metadata):
    return SessionInfo(id, owner, metadata, created_at=1000.125, updated_at=1000.25)


def rows(first, last, *, size=0, is_delta=False):
    data = b'{"seq":%d,"text":"%b"}'
    return [Row(n, "note", is_delta, data % (n, b"x" * size)) for n in range(first, last + 1)]


def write(lease, rows=(), **fields):
    return Write(lease.session.id, lease.epoch, list(rows), **fields)


async def claimed(store, id=A):
    await store.create(session(id))
    return await store.claim(id)


async def log_of(store, id=A):
    log = []
    while page := await store.read(id, log[-1].seq if log else 0, 2**62):
        log += page
    return log


class Ears:
    """A listener that keeps what it is told, each as a tuple of the method's name and arguments."""

    def __init__(self):
        self.following = {}
        self.heard = []
        self.swept_twice, self._sweeps = trio.Event(), itertools.count(1)
        self._sender, self._receiver = trio.open_memory_channel(math.inf)

    def followed(self):
        if next(self._sweeps) == 2:
            self.swept_twice.set()
        return self.following

    def __getattr__(self, name):
        def hear(*arguments):
            self.heard.append((name, *arguments))
            self._sender.send_nowait((name, *arguments))

        return hear

    async def hear(self, *expected):
        """Wait for this, among what has come since the last wait ended."""
        with trio.fail_after(PATIENCE):
            while await self._receiver.receive() != expected:
                pass


@contextlib.asynccontextmanager
async def watched(location):
    """Yield a PostgreSQL store that is watched by its `ears`, and has swept since it listens."""
    async with open_store(location) as store, open_nursery() as nursery:
        store.ears = Ears()
        nursery.start_soon(store.watch, store.ears)
        await store.ears.swept_twice.wait()
        yield store
        nursery.cancel_scope.cancel()


def once(marker):
    """A test for a relay's `loses_answer`, which is true of the first request with `marker`."""
    markers = [marker]
    return lambda request: bool(markers and marker in request and markers.pop())


def expire_leases(url):
    execute(url, "UPDATE midturn_nodes SET expires_at = now() - interval '1 second'")
