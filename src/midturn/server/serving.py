"""Running an app on hypercorn until a signal comes, and then ending in good order.

We accept the connections ourselves. hypercorn's own loop cannot close one whose peer has stopped
reading, and ends the whole server if one of them raises.
"""

import contextlib
import logging
import signal
import socket
import threading
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from midturn.core.errors import ConfigError
from midturn.runtime.nursery import open_nursery
from midturn.sessions.sessions import Sessions

logger = logging.getLogger("midturn")

GRACE_SECONDS = 30.0
LAST_ANSWERS_SECONDS = 1.0


async def serve(
    app: Any,
    sessions: Sessions,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve an ASGI app, without its lifespan. With `nursery.start`, this gives its URL.

    SIGTERM gives running calls 30 s, suspends `sessions` and returns. A second one does not wait.
    """
    listeners = await _listen(host, port)
    connections = _Connections(app)
    async with open_nursery() as handlers:
        try:
            with _sigterms() as sigterms:
                async with open_nursery() as accepting:
                    accepting.start_soon(connections.accept, listeners, handlers)
                    task_status.started(_url_of(listeners[0]))
                    if sigterms is None:
                        await trio.sleep_forever()
                    await anext(sigterms)
                    accepting.start_soon(_cancel_at, sigterms, accepting.cancel_scope)
                    await sessions.suspend(GRACE_SECONDS)
                    accepting.cancel_scope.cancel()
            await connections.wait_for_last_answers()
        finally:
            connections.close()
            handlers.cancel_scope.cancel()


class _Connections:
    def __init__(self, app: Any) -> None:
        self._app = ASGIWrapper(app)
        self._context = WorkerContext(None)
        self._config = config = Config()
        config.errorlog = logger
        config.include_server_header = False
        # Longer than a client or a proxy keeps one idle, so that it is never we who close first.
        config.keep_alive_timeout = 75
        config.keep_alive_max_requests = 2**62
        self._open: dict[trio.SocketStream, trio.Event] = {}

    async def accept(self, listeners: list[trio.SocketListener], handlers: trio.Nursery) -> None:
        await trio.serve_listeners(self._handle, listeners, handler_nursery=handlers)

    async def _handle(self, stream: Any) -> None:
        closed = self._open[stream] = trio.Event()
        try:
            await TCPServer(self._app, self._config, self._context, ConnectionState({}), stream)
        except Exception:
            logger.debug("A connection failed", exc_info=True)
        finally:
            del self._open[stream]
            closed.set()

    async def wait_for_last_answers(self) -> None:
        await self._context.terminated.set()
        with trio.move_on_after(LAST_ANSWERS_SECONDS):
            for closed in list(self._open.values()):
                await closed.wait()

    def close(self) -> None:
        for stream in self._open:
            stream.socket.close()


async def _listen(host: str, port: int) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(port, host=host)
    except (OSError, OverflowError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot listen on {host}, port {port}: {cause}.") from None


def _url_of(listener: trio.SocketListener) -> str:
    address, port, *_ = listener.socket.getsockname()
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return (
        f"http://[{name}]:{port}"
        if listener.socket.family == socket.AF_INET6
        else f"http://{name}:{port}"
    )


def _sigterms() -> contextlib.AbstractContextManager[Any]:
    if threading.current_thread() is not threading.main_thread():
        return contextlib.nullcontext()
    return trio.open_signal_receiver(signal.SIGTERM)


async def _cancel_at(sigterms: Any, scope: trio.CancelScope) -> None:
    await anext(sigterms)
    scope.cancel()
