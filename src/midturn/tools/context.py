"""What a running tool can ask for."""

import contextlib
import threading
from collections.abc import Callable

import trio

from midturn.core.messages import well_formed
from midturn.runtime.signal import Signal


class ToolContext:
    """Give a tool a parameter of this type to get one. The model is not told of it.

    `signal` aborts when the call is cancelled; a plain function should check it as it works.
    """

    def __init__(self, call_id: str, signal: Signal, on_progress: Callable[[str], None]) -> None:
        self.call_id = call_id
        self.signal = signal
        self._on_progress = on_progress
        self._token = trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()

    def progress(self, text: str) -> None:
        """Report progress, from any thread. If the call is cut, the model is shown it."""
        text = well_formed(text)
        if threading.get_ident() == self._thread:
            self._on_progress(text)
            return
        # Waiting for trio keeps a busy thread from queueing reports faster than they are read.
        with contextlib.suppress(trio.RunFinishedError):
            trio.from_thread.run_sync(self._on_progress, text, trio_token=self._token)
