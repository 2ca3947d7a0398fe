"""The shapes in a Responses stream. Nearly every field is optional, as servers differ."""

from typing import Any

import msgspec

from midturn.core.usage import Usage
from midturn.providers.openai_usage import read_usage
from midturn.providers.wire import Json

_CHAT_NAMES = {
    "input_tokens": "prompt_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens": "completion_tokens",
    "output_tokens_details": "completion_tokens_details",
}


class Event(msgspec.Struct, gc=False):
    """The fields are untyped, because an unknown kind of event may put anything in them."""

    type: Any = None
    output_index: Any = None
    item_id: Any = None
    delta: Any = None
    text: Any = None
    arguments: Any = None
    item: Any = None
    response: Any = None
    error: Any = None


decode = msgspec.json.Decoder(Event).decode


class Content(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class Item(msgspec.Struct):
    """A message, reasoning or a function call."""

    status: str | None = None
    content: list[Content] | str | None = None
    summary: list[Content] | str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | Json | None = None

    @property
    def output(self) -> str:
        """What its deltas add up to."""
        whole = self.arguments or self.content or self.summary or ""
        if isinstance(whole, dict):
            return msgspec.json.encode(whole).decode()
        return whole if isinstance(whole, str) else "".join(part.text or "" for part in whole)

    @property
    def refusal(self) -> str:
        parts = self.content if isinstance(self.content, list) else ()
        return "".join(part.refusal or "" for part in parts)


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class Response(msgspec.Struct):
    model: str | None = None
    status: str | None = None
    output: list[Json] | None = None
    usage: Json | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None

    @property
    def report(self) -> Usage | None:
        """The counts mean what they do in Chat Completions, and servers bend them alike."""
        counts = self.usage or {}
        return read_usage({_CHAT_NAMES.get(name, name): counts[name] for name in counts})
