"""A TCP relay in front of a server, which records requests and breaks what it is told to."""

import contextlib
import re

import trio

from midturn.runtime.nursery import open_nursery


class Relay:
    """`requests` has each request's line. `cut(request, data)` says how many bytes get through."""

    def __init__(self, port):
        self._port = port
        self.requests, self.connections = [], 0
        self.cut = lambda request, data: None
        self._open, self._changed = 0, trio.lowlevel.ParkingLot()

    def count(self, route):
        return sum(f"/{route}" in request for request in self.requests)

    async def wait_until_open(self, count):
        while self._open != count:
            await self._changed.park()

    async def handle(self, near):
        request = ""

        def upward(data):
            nonlocal request
            if found := re.match(rb"((GET|POST|DELETE) \S+) HTTP", data):
                self.requests.append(request := found[1].decode())

        async def pipe(source, sink, inspect):
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(data[: (size := inspect(data))])
                    if size is not None:
                        break
            nursery.cancel_scope.cancel()

        self.connections += 1
        self._open += 1
        try:
            far = await trio.open_tcp_stream("127.0.0.1", self._port)
            async with far, trio.open_nursery() as nursery:
                nursery.start_soon(pipe, near, far, upward)
                nursery.start_soon(pipe, far, near, lambda data: self.cut(request, data))
        finally:
            self._open -= 1
            self._changed.unpark_all()


@contextlib.asynccontextmanager
async def listening(handler):
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, handler, listeners)
        yield f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        nursery.cancel_scope.cancel()
