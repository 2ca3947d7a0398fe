"""The Streamable HTTP transport: the SDK's, set so that no cancel waits on the server."""

import contextlib
import math
from collections.abc import AsyncIterator, Mapping
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from midturn.mcp.server import MAX_MESSAGE_BYTES, Link
from midturn.runtime.nursery import open_nursery

CONNECT_SECONDS = 10.0
GOODBYE_SECONDS = 1.0


@contextlib.asynccontextmanager
async def open_streamable(
    link: Link, url: str, headers: Mapping[str, str]
) -> AsyncIterator[tuple[Any, Any]]:
    async def hurry_goodbye(request: httpx2.Request) -> None:
        if request.method == "DELETE":
            request.extensions["timeout"] = httpx2.Timeout(GOODBYE_SECONDS).as_dict()

    async def keep_status(response: httpx2.Response) -> None:
        # The SDK's errors leave it out.
        if response.request.method == "POST":
            status = f"HTTP {response.status_code} {response.reason_phrase}"
            link.last_words = status if response.is_error else ""

    client = httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None),
        event_hooks={"request": [hurry_goodbye], "response": [keep_status]},
    )
    transport = streamable_http_client(
        url,
        http_client=client,
        max_sse_event_size=MAX_MESSAGE_BYTES,
        keep_open_on_network_error=True,
    )
    # The SDK takes no message while it posts a notification, and a cancel would wait for that.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](math.inf)
    with outgoing, unsent:
        async with client, transport as (incoming, posts), open_nursery() as nursery:

            async def relay() -> None:
                async for message in unsent:
                    await posts.send(message)

            nursery.start_soon(relay)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()
