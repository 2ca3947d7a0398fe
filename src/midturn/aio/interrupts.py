"""Keeping Ctrl-C out of the two schedulers.

`asyncio.run` acts on it wherever the thread is: the first cancels a task, and the second raises.
Inside trio, asyncio or the engine, either can lose a wake-up, and the clean-up then waits for ever.
So a press that lands there is held until the loop is between two callbacks.
"""

import asyncio
import signal
import sys
import threading
from types import FrameType
from typing import Any

from midturn.runtime.to_asyncio import is_users_task

MOST_PRESSES_HELD = 2


class Interrupts:
    """Stands in front of the handler of an `asyncio.Runner`, and of no other."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._handler: Any = None
        self._presses = 0
        self._is_closed = False
        if threading.current_thread() is threading.main_thread():
            self._stand_in(had_runner=False)

    def close(self) -> None:
        self._is_closed = True
        self._step_aside()

    def _stand_in(self, *, had_runner: bool = True) -> None:
        handler = signal.getsignal(signal.SIGINT)
        main = getattr(handler, "keywords", {}).get("main_task")
        is_closing = had_runner and handler is signal.default_int_handler
        if self._is_closed or not (is_closing or isinstance(main, asyncio.Task)):
            return
        self._handler = handler
        signal.signal(signal.SIGINT, self._on_press)
        if main is not None:
            main.add_done_callback(self._on_main_done)

    def _on_main_done(self, main: asyncio.Task[object]) -> None:
        if main.cancelled():  # The runner raises one itself, and another would cut its clean-up.
            self._presses = 0
        self._step_aside()

    def _step_aside(self) -> None:
        """A runner whose handler was replaced leaves it, so this puts back what it would have."""
        if signal.getsignal(signal.SIGINT) == self._on_press:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            if not self._is_closed:
                self._loop.call_soon(self._stand_in)  # For the runner's next run, or its clean-up.

    def _on_press(self, _: int, frame: FrameType | None) -> None:
        self._presses += 1
        is_stuck = self._presses > MOST_PRESSES_HELD
        if is_stuck or not self._loop.is_running() or _is_in_users_code(frame):
            self._pass_on()
        else:
            self._loop.call_soon_threadsafe(self._pass_on_between_callbacks)

    def _pass_on(self) -> None:
        presses, self._presses = self._presses, 0
        for _ in range(presses):
            self._handler(signal.SIGINT, None)

    def _pass_on_between_callbacks(self) -> None:
        try:
            self._pass_on()
        except KeyboardInterrupt:
            self._step_aside()
            raise


def _is_in_users_code(frame: FrameType | None) -> bool:
    """Whether it is the program's own task or callback, which may be blocking the loop."""
    is_users = False
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in ("midturn", "trio"):
            return is_users and is_users_task(frame)
        if package in ("asyncio", "weakref", "_weakrefset"):  # Their callbacks' errors are ignored.
            break
        is_users = is_users or package not in sys.stdlib_module_names
        frame = frame.f_back
    return is_users
