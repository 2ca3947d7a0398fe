"""trio's scheduler, run as callbacks of an asyncio loop that stays in charge of its thread."""

import asyncio
import contextlib
import contextvars
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from midturn.aio.interrupts import Interrupts


class Guest:
    """`on_end` gets what `main` raised, or trio did, once the thread is free of trio."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        main: Callable[[], Awaitable[None]],
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        self.loop = loop
        self._on_end = on_end
        self._next_tick: Callable[[], object] | None = None
        self._context = contextvars.Context()  # Or the first caller's variables would live on.
        hooks, on_interrupt = sys.get_asyncgen_hooks(), signal.getsignal(signal.SIGINT)

        def end(outcome: Any) -> None:
            self._interrupts.close()
            on_end(getattr(outcome, "error", None))

        self._context.run(
            trio.lowlevel.start_guest_run,
            main,
            run_sync_soon_threadsafe=self._soon_from_thread,
            run_sync_soon_not_threadsafe=self._soon,
            done_callback=end,
            host_uses_signal_set_wakeup_fd=True,
        )
        # trio has taken Ctrl-C and async generators for itself. They stay the host's.
        self._hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(*hooks)
        if signal.getsignal(signal.SIGINT) is not on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)
        self._interrupts = Interrupts(loop)

    def move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        """Go on in another loop of this thread, since the last stopped without a shutdown."""
        self.loop = loop
        self._interrupts.close()
        self._interrupts = Interrupts(loop)
        loop.call_soon(self._tick, context=self._context)

    def _soon(self, tick: Callable[[], object]) -> None:
        self._next_tick = tick
        self.loop.call_soon(self._tick, context=self._context)

    def _soon_from_thread(self, tick: Callable[[], object]) -> None:
        self._next_tick = tick
        with contextlib.suppress(RuntimeError):  # The loop is closed, so this waits for `move_to`.
            self.loop.call_soon_threadsafe(self._tick, context=self._context)

    def _tick(self) -> None:
        if (tick := self._next_tick) is None:
            return
        self._next_tick = None
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(*self._hooks)
        try:
            tick()
        except KeyboardInterrupt as interrupt:
            if self._next_tick is None:  # No tick follows, so nothing may go on waiting for trio.
                self._on_end(interrupt)
            raise
        finally:
            sys.set_asyncgen_hooks(*hooks)
