"""Mending JSON that servers really send and a strict parser refuses."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from midturn.core.messages import well_formed
from midturn.providers.failures import MalformedChunkError

T = TypeVar("T")


class Mender:
    """The slow way, for NaN, bad UTF-8, and a surrogate pair whose halves are in two events."""

    def __init__(self) -> None:
        self._halves: dict[str, str] = {}

    def decode(self, data: bytes, decode: Callable[[bytes], T]) -> T:
        """Mend and decode an event that may have held output, so that it cannot be skipped."""
        try:
            return decode(self._mend(data))
        except (ValueError, RecursionError) as error:
            raise MalformedChunkError(str(error)) from None

    def _mend(self, data: bytes) -> bytes:
        text = data.decode(errors="replace")
        parsed = json.loads(text, object_hook=self._join_halves, parse_constant=lambda _: None)
        return well_formed(json.dumps(parsed, ensure_ascii=False)).encode()

    def _join_halves(self, fields: dict[str, Any]) -> dict[str, Any]:
        for name, value in fields.items():
            if value and type(value) is str:
                text = self._halves.pop(name, "") + value
                if "\ud800" <= text[-1] <= "\udbff":
                    text, self._halves[name] = text[:-1], text[-1]
                fields[name] = text
        return fields
