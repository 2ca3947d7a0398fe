"""Reading a request's body and parameters within their limits, and writing JSON answers."""

from typing import TypeVar

import msgspec
import trio
from starlette.requests import Request
from starlette.responses import Response

from midturn.core.errors import SessionError
from midturn.protocol import commands as do

B = TypeVar("B", bound=do.Body)

SILENCE_SECONDS = 30.0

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


def limit_of(request: Request, default: int) -> int:
    limit = number_in(request.query_params.get("limit"), "limit")
    return default if limit is None else limit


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
