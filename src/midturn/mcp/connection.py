"""One connection: setting it up, calling through it, and noticing that it is gone."""

import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import attrs
import trio
from mcp import Client, MCPError, types
from mcp.client import Transport
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from midturn.core.errors import describe
from midturn.mcp.server import Link, ServerError
from midturn.runtime.nursery import open_nursery

logger = logging.getLogger("midturn")


@attrs.frozen
class Connection:
    link: Link
    tools: list[types.Tool]
    _client: Client

    async def call(
        self, name: str, arguments: dict[str, Any], on_progress: Callable[[str], None]
    ) -> types.CallToolResult:
        """If this is cancelled, the SDK tells the server."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            on_progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        if self.link.scope.cancel_called:
            raise self.link.error("is not connected, so this call did not run")
        try:
            return await self._client.call_tool(name, arguments, progress_callback=report)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            self.link.lose(_cause(error))
            raise self.link.error("was lost during this call, whose effects are unknown") from None
        except MCPError as error:
            raise ServerError(self.link.server.safe(error.message)) from None


@asynccontextmanager
async def connect(link: Link, transport: Transport, seconds: float) -> AsyncIterator[Connection]:
    """Losing the server ends the block early, which has the next send enter it again."""
    async with open_nursery() as nursery:
        connection = await nursery.start(_hold, link, transport, seconds)
        if link.cause is not None:
            raise link.error("could not be set up")
        # Raising instead would fail an agent that began to close while this cleaned up.
        with link.scope:
            try:
                yield connection
            finally:
                if link.cause is not None:
                    logger.warning("%s", link.error("was lost"))
                link.scope.cancel()
                link.ended.set()


async def _hold(
    link: Link, transport: Transport, seconds: float, task_status: trio.TaskStatus[Connection]
) -> None:
    """The SDK cancels the task that holds it, and wraps errors in groups, so it gets its own."""
    connection = None
    try:
        with trio.move_on_after(seconds) as set_up:
            # A result that strays from its schema is still the result of work that was done.
            async with Client(transport, cache=None, validate_tool_results=False) as client:
                connection = Connection(link, await _list_tools(client), client)
                set_up.deadline = math.inf
                task_status.started(connection)
                await link.ended.wait()
        if set_up.cancelled_caught:
            link.lose(f"it was not ready within {seconds:g} s (start_timeout)")
    except Exception as error:  # noqa: BLE001 - reported below, or by the calls
        link.lose(_cause(error))
    if connection is None:
        raise link.error("could not be set up")


async def _list_tools(client: Client) -> list[types.Tool]:
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _cause(error: BaseException) -> str:
    """The innermost error is the one that says why, such as that a connection was refused."""
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if error.__cause__ is not None:
        return _cause(error.__cause__)
    if error.__suppress_context__ and isinstance(error.__context__, OSError):
        return _cause(error.__context__)  # httpcore2 raises from None.
    return error.message if isinstance(error, MCPError) else describe(error)
