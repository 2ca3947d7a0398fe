"""Joining the fragments of tool calls, which servers number and repeat in many ways."""

from typing import Any

import attrs
import msgspec

from midturn.providers.reply import Reply
from midturn.providers.vendors import LONGEST_CALL_ID


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class Fragment(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


@attrs.define
class _Call:
    wire_id: str
    name: str = ""
    id: str = ""
    pieces: list[str] = attrs.Factory(list)
    extra_content: Any = None

    _scanned: int = 0
    _depth: int = 0
    _in_string: bool = False
    _escaped: bool = False

    @property
    def has_whole_arguments(self) -> bool:
        """Whether its braces have closed. Each piece is scanned once, and only if this is asked."""
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        for character in "".join(self.pieces[self._scanned :]):
            if self._escaped or character == "\\":
                self._escaped = not self._escaped
            elif character == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += (character == "{") - (character == "}")
        self._scanned = len(self.pieces)
        return not (self._depth or self._in_string)

    def is_followed_by(self, piece: str) -> bool:
        """Whether `piece` begins another object, after this call's is whole."""
        return piece.startswith("{") and self.has_whole_arguments

    def is_repeated_by(self, piece: str) -> bool:
        return len(piece) >= len(self.pieces) and piece == "".join(self.pieces)


class CallJoiner:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._calls: list[_Call] = []
        self._by_key: dict[int | str, _Call] = {}

    def add(self, fragment: Fragment) -> None:
        function = fragment.function or _Function()
        piece = function.arguments or ""
        if not isinstance(piece, str):
            piece = msgspec.json.encode(piece).decode()
        id, name = str(fragment.id or ""), function.name or ""
        call = self._continued_by(fragment.index, id, name, piece)
        if call is None:
            if not (id or name or piece or fragment.extra_content):
                return
            call = _Call(id)
            self._calls.append(call)
            self._by_key[id] = self._by_key[id if fragment.index is None else fragment.index] = call
        elif call.is_followed_by(piece) and call.is_repeated_by(piece):
            piece = ""  # Some servers end by sending the whole arguments again.
        call.wire_id, call.name = call.wire_id or id, call.name or name
        call.extra_content = fragment.extra_content or call.extra_content
        if piece:
            call.pieces.append(piece)
        if call.id:
            self._reply.arguments(call.id, piece)
        elif call.name:
            self._announce(call)

    def close(self) -> dict[str, Any]:
        """Return, by call id, the fields that the server wants back."""
        for call in self._calls:
            if not call.id:  # It never got a name; the model will be told so.
                self._announce(call)
        # A long id would be replaced on the way back, and the server may have put meaning in it.
        return {
            call.id: {"extra_content": call.extra_content} if call.extra_content else {}
            for call in self._calls
            if call.extra_content or len(call.id) > LONGEST_CALL_ID
        }

    def _announce(self, call: _Call) -> None:
        call.id = self._reply.call(call.name, call.wire_id)
        self._reply.arguments(call.id, "".join(call.pieces))

    def _continued_by(self, index: int | None, id: str, name: str, piece: str) -> _Call | None:
        """The call that a fragment adds to, or `None` if it begins one."""
        last = self._calls[-1] if self._calls else None
        if index is not None:
            call = self._by_key.get(index)
        elif id and (id in self._by_key or name or not piece):
            call = self._by_key.get(id)
        else:
            call = last
        if call is None or not name or not call.name:
            return call
        # A second name is either a new call under the same index, or a server repeating itself.
        if name != call.name or (id and call.wire_id and id != call.wire_id):
            return None
        if id and call.wire_id:
            is_new = call.is_followed_by(piece) and "".join(call.pieces) not in (piece, "{}")
        else:
            is_new = bool(index is None or piece) and call.has_whole_arguments
        return None if is_new else call
