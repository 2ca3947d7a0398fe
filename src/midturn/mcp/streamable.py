"""The Streamable HTTP transport: the SDK's, made to let go of a cancelled request at once."""

import contextlib
import json
import math
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Self

import anyio
import httpx2
import trio
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from midturn.mcp.server import MAX_MESSAGE_BYTES, Link
from midturn.runtime.nursery import open_nursery

CONNECT_SECONDS = 10.0
GOODBYE_SECONDS = 1.0

_SESSION = "mcp-session-id"
# Narrow, since the request is sent again: a tool's own error may name a `session_id` too.
_ABOUT_THE_SESSION = re.compile(rb"no valid session id|invalid or \w+ session id", re.IGNORECASE)


@contextlib.asynccontextmanager
async def open_streamable(
    link: Link, url: str, headers: Mapping[str, str]
) -> AsyncIterator[tuple[Any, Any]]:
    client = _Client(link, headers)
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
                async for each in unsent:
                    match each.message:
                        case types.JSONRPCNotification(params={"requestId": id}):
                            client.abandon(id)
                    await posts.send(each)

            nursery.start_soon(relay)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


class _Client(httpx2.AsyncClient):
    """Can abandon the POST of a cancelled request.

    With servers from before 2026 the SDK lets it go on. It could then arrive after its own
    cancellation, and some servers never close it.
    """

    def __init__(self, link: Link, headers: Mapping[str, str]) -> None:
        super().__init__(
            headers=headers,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None),
        )
        self._link = link
        self._abandoned: set[object] = set()
        self._waits: dict[object, trio.CancelScope] = {}

    def abandon(self, id: object) -> None:
        self._abandoned.add(id)
        if id in self._waits:
            self._waits[id].cancel()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method == "DELETE":  # The SDK shields this from a cancel.
            request.extensions["timeout"] = httpx2.Timeout(GOODBYE_SECONDS).as_dict()
        if request.method != "POST":
            return await super().send(request, **options)
        message = json.loads(await request.aread())
        id = message.get("id") if "method" in message else None
        if id is None:
            return await super().send(request, **options)
        if message["method"] == "initialize":
            request.headers.pop(_SESSION, None)
        with self._unless_abandoned(id):
            response = await super().send(request, **options)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream, lambda: self._unless_abandoned(id))
        # The SDK's errors leave the status out.
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        self._link.last_words = status if response.is_error else ""
        await _mend_status(response)
        return response

    @contextlib.contextmanager
    def _unless_abandoned(self, id: object) -> Iterator[None]:
        scope = self._waits[id] = trio.CancelScope()
        if id in self._abandoned:
            scope.cancel()
        try:
            with scope:
                yield
        finally:
            del self._waits[id]
        if scope.cancelled_caught:
            # After any other error, the SDK would try to resume the stream.
            raise httpx2.SSEError("The request was cancelled.")


async def _mend_status(response: httpx2.Response) -> None:
    """An unknown session should get 404, but the reference server, among others, gives 400."""
    if response.status_code == httpx2.codes.BAD_REQUEST and _SESSION in response.request.headers:
        async with contextlib.aclosing(response):
            if _ABOUT_THE_SESSION.search(await response.aread()):
                response.status_code = httpx2.codes.NOT_FOUND


class _Body(httpx2.AsyncByteStream):
    """A response's body, with each read made inside `guard()`."""

    def __init__(
        self,
        stream: httpx2.AsyncByteStream,
        guard: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        self._stream = stream
        self._chunks = aiter(stream)
        self._guard = guard

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        with self._guard():
            return await anext(self._chunks)

    async def aclose(self) -> None:
        await self._stream.aclose()
