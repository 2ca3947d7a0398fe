"""Making one streaming POST, through the caller's httpx client or our own transport."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx
import trio

from midturn.transport.client import Transport

# The caller's stall deadline bounds the rest, whatever the client's own time-outs are.
_TIMEOUT = httpx.Timeout(None, connect=15.0)
_EXTENSIONS = {"timeout": _TIMEOUT.as_dict()}
_TRANSPORT = Transport()


@asynccontextmanager
async def post(
    client: httpx.AsyncClient | None, url: httpx.URL, headers: httpx.Headers, body: bytes
) -> AsyncIterator[tuple[httpx.Response, AsyncIterator[bytes]]]:
    """Yield the response and its decoded body. Leaving early closes the connection."""
    if client is None:
        # No client in between: one shared by all agents would share their cookies too.
        request = httpx.Request("POST", url, headers=headers, content=body, extensions=_EXTENSIONS)
        response = await _TRANSPORT.handle_async_request(request)
    else:
        request = client.build_request("POST", url, headers=headers, content=body, timeout=_TIMEOUT)
        response = await client.send(request, stream=True, follow_redirects=False)
    chunks = response.aiter_bytes()
    try:
        yield response, chunks
    finally:
        with trio.move_on_after(1, shield=True):
            await _unwind(chunks)
            await response.aclose()


async def _unwind(chunks: AsyncIterator[bytes]) -> None:
    """End a body's nested generators from the inside, since httpx closes only the outermost."""
    with trio.CancelScope() as scope, suppress(httpx.HTTPError, httpx.StreamError):
        scope.cancel()
        for _ in range(100):  # An in-memory body may never reach a checkpoint.
            if await anext(chunks, None) is None:
                break
