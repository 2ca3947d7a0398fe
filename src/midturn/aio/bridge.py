"""The one trio run of an asyncio loop, from its first use until the loop shuts down."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import trio

from midturn.aio.guest import Guest
from midturn.aio.to_trio import Block, Job
from midturn.core.errors import MisuseError
from midturn.runtime.crossing import running_bridge
from midturn.runtime.to_asyncio import block_on_asyncio, on_asyncio

T = TypeVar("T")


class Bridge:
    """It outlives the agents that use it, so that they share their connections."""

    on_host = staticmethod(on_asyncio)
    block_on_host = staticmethod(block_on_asyncio)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._jobs: set[Job[Any]] = set()
        self._close = trio.Event()
        self._closed = asyncio.Event()
        self._guest = Guest(loop, self._close.wait, self._on_end)
        self._end_with_loop()
        running_bridge.set(self)

    @classmethod
    def current(cls) -> "Bridge":
        bridge = running_bridge.get() if trio.lowlevel.in_trio_run() else None
        if bridge is None and trio.lowlevel.in_trio_run():
            raise MisuseError(
                "This thread runs trio, and midturn.aio is for asyncio. Use midturn.open_agent, "
                "midturn.generate and the like, from a trio task."
            )
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise MisuseError("This needs a running event loop; call it from async code.") from None
        if not isinstance(bridge, Bridge):
            return cls(loop)
        if bridge._guest.loop is not loop:
            bridge._guest.move_to(loop)
            bridge._end_with_loop()
        return bridge

    async def on_trio(self, awaitable: Awaitable[T], *, always: bool = False) -> T:
        if trio.lowlevel.in_trio_task():
            return await awaitable
        return await Job(awaitable, self._jobs, always=always).result()

    def block_on_trio(
        self, block: AbstractAsyncContextManager[T]
    ) -> AbstractAsyncContextManager[T]:
        return block if trio.lowlevel.in_trio_task() else Block(block, self._jobs)

    async def checkpoint(self) -> None:
        await asyncio.sleep(0)

    def _end_with_loop(self) -> None:
        # A loop closes its generators when all its tasks have ended, and has no other such hook.
        self._at_shutdown = self._until_shutdown(self._guest.loop)
        with contextlib.suppress(StopIteration):
            self._at_shutdown.asend(None).send(None)

    async def _until_shutdown(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            if loop is self._guest.loop:
                await self._shut_down()  # noqa: ASYNC102

    async def _shut_down(self) -> None:
        while self._jobs:  # Blocks that were never left, and what their clean-up starts.
            for job in self._jobs:
                job.scope.cancel()
            await job.wait()
        self._close.set()
        await self._closed.wait()

    def _on_end(self, error: BaseException | None) -> None:
        """trio ends early only if a `KeyboardInterrupt` breaks into its scheduler."""
        self._closed.set()
        for job in list(self._jobs):
            job.end(error)
        if error is not None and isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__
