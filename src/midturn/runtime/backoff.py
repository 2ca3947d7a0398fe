"""Waits between attempts, each twice the last."""

import attrs


@attrs.define
class Backoff:
    first: float
    longest: float
    _last: float = attrs.field(default=0.0, init=False)

    def next(self) -> float:
        self._last = min(2 * self._last or self.first, self.longest)
        return self._last

    def reset(self) -> None:
        self._last = 0.0
