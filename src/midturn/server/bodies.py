"""Reading a request's body and parameters within their limits, and writing JSON answers."""

from typing import TypeVar

import msgspec
import trio
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from midturn.core.errors import SessionError
from midturn.protocol import commands as do
from midturn.runtime.nursery import open_nursery

B = TypeVar("B", bound=do.Body)

SILENCE_SECONDS = 30.0
LINGER_SECONDS = 5.0

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


async def body_of(request: Request, kind: type[B]) -> B:
    length = request.headers.get("content-length", "")
    if length.isdecimal() and float(length) > do.MAX_BODY_BYTES:
        raise do.too_large()
    data = bytearray()
    with trio.move_on_after(SILENCE_SECONDS) as silence:
        while (message := await request.receive())["type"] == "http.request":
            data += message.get("body", b"")
            if len(data) > do.MAX_BODY_BYTES:
                raise do.too_large()
            if not message.get("more_body"):
                return do.read_body(kind, bytes(data))
            silence.relative_deadline = SILENCE_SECONDS
    raise do.invalid("The body broke off before its end.")


def number_in(text: str | None, name: str) -> int | None:
    if text is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise do.invalid(f"{name} must be a whole number, not {text!r:.40}.")
    return int(text)


def json_answer(body: msgspec.Struct | bytes, status: int = 200) -> Response:
    data = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return Response(data, status, _HEADERS, "application/json")


def refusal(error: SessionError) -> Response:
    response = json_answer(do.encode_refusal(error), error.status)
    if error.status == 401:
        response.headers["www-authenticate"] = "Bearer"
    elif error.status in (429, 503):
        response.headers["retry-after"] = "1"
    return response


class Lingering:
    """Reads and drops the rest of a request's body after an early answer.

    Left unread, it makes the connection close with a reset that loses the answer, and it fills
    the queue that hypercorn needs room in to end the request.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = scope.get("headers", ())
        unread = any(name in (b"content-length", b"transfer-encoding") for name, _ in headers)

        async def noting_receive() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def drop_the_rest(dropped: trio.Event) -> None:
            while unread:
                await noting_receive()
            dropped.set()

        async def lingering_send(message: Message) -> None:
            if not unread or message["type"] != "http.response.body" or message.get("more_body"):
                return await send(message)
            await send({**message, "more_body": True})
            async with open_nursery() as nursery:
                nursery.start_soon(drop_the_rest, dropped := trio.Event())
                with trio.move_on_after(LINGER_SECONDS):
                    await dropped.wait()
                await send({"type": "http.response.body"})
                nursery.cancel_scope.cancel()
            return None

        await self._app(scope, noting_receive, lingering_send if unread else send)
