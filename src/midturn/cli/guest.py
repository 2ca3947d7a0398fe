"""trio as a guest on asyncio's loop, which prompt_toolkit needs.

Both run on one thread, so a key's handler can call the agent's controls directly.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio

T = TypeVar("T")


def run_on_asyncio(main: Callable[[], Awaitable[T]]) -> T:
    """Like `trio.run`, but `main` may use `on_asyncio`."""

    async def host() -> Any:
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        trio.lowlevel.start_guest_run(
            main,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
        return await done

    # Runner.run would take SIGINT for itself, and trio would never see Ctrl-C.
    with asyncio.Runner() as runner:
        outcome = runner.get_loop().run_until_complete(host())
    result: T = outcome.unwrap()
    return result
