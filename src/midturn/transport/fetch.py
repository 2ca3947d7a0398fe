"""Making one streaming request, through the caller's httpx client or our own transport."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import httpx
import trio

from midturn.transport.client import Exchange, Transport
from midturn.transport.leaks import mending

# The caller's stall deadline bounds the rest, whatever the client's own time-outs are.
_TIMEOUT = httpx.Timeout(None, connect=15.0)
_EXTENSIONS = {"timeout": _TIMEOUT.as_dict()}
_TRANSPORT = Transport()
# httpcore hands out what one 64 KiB read holds with no checkpoint, and a chunk can be 6 bytes.
_MOST_BUFFERED_CHUNKS = 11_000


@asynccontextmanager
async def fetch(
    client: httpx.AsyncClient | None,
    method: str,
    url: httpx.URL,
    headers: httpx.Headers,
    body: bytes,
) -> AsyncIterator[tuple[httpx.Response, AsyncIterator[bytes]]]:
    """Yield the response and its decoded body. Leaving early closes the connection."""
    if client is None:
        # No client in between: one shared by all agents would share their cookies too.
        request = httpx.Request(method, url, headers=headers, content=body, extensions=_EXTENSIONS)
        response = await _TRANSPORT.handle_async_request(request)
    else:
        request = client.build_request(method, url, headers=headers, content=body, timeout=_TIMEOUT)
        async with mending(client._transport_for_url(url), request):
            response = await client.send(request, stream=True, follow_redirects=False)
    del request, body  # A long history is megabytes, which the stream need not hold.
    if isinstance(response.stream, Exchange) and "content-encoding" not in response.headers:
        # There is nothing to decode, so each read is spared httpx's generators.
        async with aclosing(response.stream):
            yield response, response.stream
        return
    # aiter_bytes drops its raw iterator unfinished if decompression fails, so lend it ours.
    raw = response.aiter_raw()
    response.aiter_raw = lambda: raw  # type: ignore[assignment, misc]
    chunks = response.aiter_bytes()
    try:
        yield response, chunks
    finally:
        with trio.move_on_after(1, shield=True):
            await response.aclose()
            await _unwind(raw)
            await _unwind(chunks)


async def _unwind(chunks: AsyncIterator[bytes]) -> None:
    """End a body's nested generators from the inside, since httpx closes only the outermost."""
    with trio.CancelScope() as scope, suppress(httpx.HTTPError, httpx.StreamError):
        scope.cancel()
        for _ in range(_MOST_BUFFERED_CHUNKS):  # An in-memory body may never reach a checkpoint.
            if await anext(chunks, None) is None:
                break
