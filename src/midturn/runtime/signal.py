"""A cancellation that can be passed around, shared, timed and fired from any thread."""

import contextlib
import math
import threading
import weakref
from collections.abc import Callable
from typing import Self

import trio

from midturn.core.errors import ConfigError
from midturn.runtime.crossing import current_clock, on_trio

# Signals are linked to each other and held for a few instructions, so one lock serves all.
# It is reentrant because an OS signal handler may abort while its thread holds it.
_lock = threading.RLock()


class Signal:
    """Aborts once, with a reason, and cancels every send that was given it."""

    __slots__ = (
        "__weakref__",
        "_aborted",
        "_followers",
        "_leaders",
        "_reason",
        "_timer",
        "_watches",
    )

    def __init__(self) -> None:
        self._aborted = False
        self._reason: object = None
        self._timer: _Timer | None = None
        self._watches: dict[Watch, None] = {}
        self._leaders: tuple[Signal, ...] = ()
        self._followers: weakref.WeakKeyDictionary[Signal, None] | None = None

    @classmethod
    def timeout(cls, seconds: float) -> Self:
        """A signal that aborts with a `TimeoutError`, `seconds` from now on trio's clock."""
        if not (isinstance(seconds, int | float) and seconds >= 0):
            raise ConfigError(f"A timeout must be 0 seconds or more, not {seconds!r}.")
        signal = cls()
        signal._timer = _Timer(seconds)
        return signal

    @classmethod
    def any(cls, *signals: "Signal") -> Self:
        """A signal that aborts with the first of `signals`. They do not keep it alive."""
        if not all(isinstance(leader, Signal) for leader in signals):
            raise ConfigError("Signal.any takes signals, each as an argument: Signal.any(a, b).")
        follower = cls()
        follower._leaders = signals  # So that one in the middle of a chain lives on.
        with _lock:
            for leader in signals:
                if leader.aborted:
                    follower._aborted, follower._reason = True, leader.reason
                    break
                if leader._followers is None:
                    leader._followers = weakref.WeakKeyDictionary()
                leader._followers[follower] = None
            timers = [leader._timer for leader in signals if leader._timer]
            follower._timer = min(timers, key=lambda timer: timer.deadline, default=None)
        return follower

    @property
    def aborted(self) -> bool:
        """Whether it has aborted. Any thread may ask."""
        return self._aborted or (self._timer is not None and self._timer.expired)

    @property
    def reason(self) -> object:
        """What it aborted with, or `None` until then."""
        if not self._aborted and self._timer is not None and self._timer.expired:
            return self._timer.error
        return self._reason

    @trio.lowlevel.enable_ki_protection
    def abort(self, reason: object = None) -> None:
        """Abort, from any thread. The first reason wins."""
        watches: list[Watch] = []
        with _lock:
            pending = [(self, reason)]
            for signal, cause in pending:
                if signal._aborted:
                    continue
                signal._reason = signal.reason if signal.aborted else cause
                signal._aborted = True
                watches += signal._watches
                pending += [(follower, signal._reason) for follower in signal._followers or ()]
        for watch in watches:
            watch.notify()

    @on_trio
    async def wait(self) -> None:
        """Return once the signal has aborted."""
        aborted = trio.Event()
        with contextlib.closing(Watch(self, aborted.set)):
            if self.aborted:
                aborted.set()
            await aborted.wait()

    def __repr__(self) -> str:
        return f"<Signal aborted: {self.reason!r}>" if self.aborted else "<Signal>"


class _Timer:
    def __init__(self, seconds: float) -> None:
        # Unlike trio.current_time, the clock itself can be read from any thread.
        self._clock = current_clock()
        self.deadline = self._clock.current_time() + seconds
        self.error = TimeoutError(f"timed out after {seconds:g} s")

    @property
    def expired(self) -> bool:
        return self._clock.current_time() >= self.deadline


class Watch:
    """Calls back on trio's thread if the signal aborts between now and `close()`."""

    def __init__(self, signal: Signal, callback: Callable[[], object]) -> None:
        self._signal = signal
        self._callback = callback
        self._token = trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()
        self._alarm: trio.CancelScope | None = None
        with _lock:
            signal._watches[self] = None
        if signal._timer is not None and signal._timer.deadline < math.inf:
            self._alarm = trio.CancelScope()
            trio.lowlevel.spawn_system_task(self._ring, self._alarm, signal._timer.deadline)

    async def _ring(self, alarm: trio.CancelScope, deadline: float) -> None:
        with alarm:
            await trio.sleep_until(deadline)
            self._signal.abort()

    def notify(self) -> None:
        if threading.get_ident() != self._thread:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self.notify)
        elif self in self._signal._watches:
            self._callback()

    def close(self) -> None:
        with _lock:
            self._signal._watches.pop(self, None)
        if self._alarm is not None:
            self._alarm.cancel()
