"""Mending what httpcore, under httpx's own transport, leaves behind when a request is cancelled.

A cancel in the TLS handshake leaves the socket open, and one while sending abandons a generator.
One in the pool's queue, or just after connecting, leaves a connection that nobody uses or closes,
and enough of those jam the pool.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any, Self

import httpx
import trio


@asynccontextmanager
async def mending(
    transport: httpx.AsyncBaseTransport, request: httpx.Request
) -> AsyncIterator[None]:
    """Send `request` through `transport` inside this block."""
    sockets = []

    async def trace(event: str, info: dict[str, Any]) -> None:
        if event.endswith(".connect_tcp.complete"):
            sockets.append(info["return_value"])
        elif event.endswith(".start_tls.failed") and sockets:
            await sockets.pop().aclose()

    request.extensions = {**request.extensions, "trace": trace}
    request.stream = _Body(await request.aread())
    try:
        yield
    except BaseException:
        if isinstance(transport, httpx.AsyncHTTPTransport):
            # A cancel on asyncio strikes only once, so there it takes no shield.
            in_trio = trio.lowlevel.in_trio_task()
            with trio.move_on_after(1, shield=True) if in_trio else nullcontext():
                await _close_orphans(transport._pool)  # noqa: ASYNC102
        raise


class _Body(httpx.ByteStream):
    """Its iterator is not a generator, so it may be dropped half-way."""

    def __aiter__(self) -> Self:
        self._unsent = list(self)
        return self

    async def __anext__(self) -> bytes:
        if not self._unsent:
            raise StopAsyncIteration
        return self._unsent.pop()


async def _close_orphans(pool: Any) -> None:
    # There is no public way to do this.
    in_use = {request.connection for request in pool._requests}
    orphans = {c for c in pool._connections if c not in in_use and not c.is_idle()}
    if orphans:
        pool._connections[:] = [c for c in pool._connections if c not in orphans]
        await pool._close_connections([*orphans, *pool._assign_requests_to_connections()])
