"""Keeping a connection usable when a request is answered before its body is read."""

import trio
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from midturn.runtime.nursery import open_nursery

LINGER_SECONDS = 5.0


class Lingering:
    """Reads and drops the rest of a request's body after an early answer.

    Left unread, it makes the connection close with a reset that loses the answer, and it fills
    the queue that hypercorn needs room in to end the request.

    Our app has one, for any server, and so has `serve`, for any app. Only the outer one acts.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "midturn.lingering" in scope:
            await self._app(scope, receive, send)
            return
        scope["midturn.lingering"] = True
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
