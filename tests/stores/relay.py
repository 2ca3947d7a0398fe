"""A relay in front of PostgreSQL, which counts statements and loses what it is told to."""

import contextlib
import math

import trio

from midturn.runtime.nursery import open_nursery
from midturn.stores.postgres.address import Address
from tests.stores.servers import PATIENCE, with_parameters

NOTIFICATION, STATEMENT_ENDED, READY = b"A"[0], b"C"[0], b"Z"[0]


class Relay:
    """`url` leads through it. While it `is_deaf`, it drops notifications.

    If `loses_answer(request)` is true, the statement is carried out and the connection is cut.
    """

    def __init__(self, url):
        self.url = None
        self.is_deaf = False
        self.loses_answer = lambda request: False
        self.statements = self.answers_lost = self.connections = self.most_connections = 0
        self._server = Address.parse(url).options
        self._open = set()
        self._closings = trio.lowlevel.ParkingLot()
        self._flowing = trio.Event()
        self._flowing.set()

    @contextlib.contextmanager
    def stalled(self):
        """Nothing gets through, and no connection ends, as when a network is split."""
        self._flowing = trio.Event()
        try:
            yield
        finally:
            self._flowing.set()

    async def wait_until_unused(self):
        with trio.fail_after(PATIENCE):
            while self._open:
                await self._closings.park()

    def cut(self):
        for scope in self._open:
            scope.cancel()

    async def handle(self, near):
        is_doomed = trio.Event()
        with contextlib.suppress(OSError):
            async with await self._connect() as far, trio.open_nursery() as nursery:
                self._open.add(scope := nursery.cancel_scope)
                self.connections += 1
                self.most_connections = max(self.most_connections, len(self._open))
                nursery.start_soon(self._pipe, self._upward, near, far, is_doomed, scope)
                nursery.start_soon(self._pipe, self._downward, far, near, is_doomed, scope)

    async def _connect(self):
        host, port = self._server.get("host", "localhost"), self._server.get("port", 5432)
        if host.startswith("/"):
            return await trio.open_unix_socket(f"{host}/.s.PGSQL.{port}")
        return await trio.open_tcp_stream(host, int(port))

    async def _pipe(self, forward, source, sink, is_doomed, scope):
        try:
            with contextlib.suppress(trio.BrokenResourceError):
                await forward(source, sink, is_doomed)
        finally:
            self._open.discard(scope)
            self._closings.unpark_all()
            scope.cancel()

    async def _upward(self, source, sink, is_doomed):
        async for data in source:
            await self._flowing.wait()
            if self.loses_answer(data):
                is_doomed.set()
            await sink.send_all(data)

    async def _downward(self, source, sink, is_doomed):
        buffer = bytearray()
        async for data in source:
            await self._flowing.wait()
            buffer += data
            messages = list(_take_messages(buffer))
            kinds = [message[0] for message in messages]
            self.statements += kinds.count(STATEMENT_ENDED)
            if not is_doomed.is_set():
                kept = [m for m in messages if not (self.is_deaf and m[0] == NOTIFICATION)]
                await sink.send_all(b"".join(kept))
            elif READY in kinds:
                self.answers_lost += 1
                return


def _take_messages(buffer):
    while len(buffer) >= (size := 1 + int.from_bytes(buffer[1:5]) if buffer[4:5] else math.inf):
        yield bytes(buffer[:size])
        del buffer[:size]


@contextlib.asynccontextmanager
async def relayed(url):
    relay, [listener] = Relay(url), await trio.open_tcp_listeners(0, host="127.0.0.1")
    host, port = listener.socket.getsockname()
    relay.url = with_parameters(url, host=host, port=port, sslmode="disable", gssencmode="disable")
    async with open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, relay.handle, [listener])
        yield relay
        nursery.cancel_scope.cancel()
