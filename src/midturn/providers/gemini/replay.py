"""Which parts of a model's message go back to Gemini, and with which signatures.

The decoder leaves four kinds of opaque data in a message:

    {"part": ...}                               a part that is neither text nor a call, as it came
    {"signs": n, "thoughtSignature": ..., ...}  for the first n characters of the next part
    {"call": id, "had_id": ..., ...}            for that call, with its signature if it had one
    {"groundingMetadata": ...} and the like     sources, which are for the user and never sent
"""

import itertools
from collections.abc import Iterator

import attrs

from midturn.core.messages import AssistantMessage, Opaque, Reasoning, Text, ToolCall
from midturn.providers.wire import Json, call_name

# Google's stand-in for a call that Gemini did not sign: "skip_thought_signature_validator".
DUMMY_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="

_RESULT_KINDS = {"executableCode": "codeExecutionResult", "toolCall": "toolResponse"}
_WHOLE_KINDS = {"text", "functionCall", "inlineData", "fileData", *_RESULT_KINDS.values()}


@attrs.frozen
class Replayer:
    """Opaque parts are sent back only to their `origin`."""

    origin: str
    takes_foreign_ids: bool

    def parts(self, message: AssistantMessage) -> list[Json]:
        """The message's parts, or none if nothing in it can stand alone."""
        parts = _without_unanswered(_joined(self._parts(message)))
        while parts and _needs_a_sequel(parts[-1], cut=message.interrupted):
            parts.pop()
        if first_call := next((part for part in parts if "functionCall" in part), None):
            first_call.setdefault("thoughtSignature", DUMMY_SIGNATURE)
        return parts if any(map(_says_something, parts)) else []

    def labels(self, message: AssistantMessage) -> dict[str, Json]:
        """By call id, the fields that tie a call to its result."""
        marks = self._marks(message)
        return {call.id: self._label(call, marks.get(call.id, {})) for call in message.calls}

    def _label(self, call: ToolCall, mark: Json) -> Json:
        has_id = mark.get("had_id", self.takes_foreign_ids)
        return ({"id": call.id} if has_id else {}) | {"name": call_name(call.name)}

    def _marks(self, message: AssistantMessage) -> dict[str, Json]:
        own = [p.data for p in message.parts if type(p) is Opaque and p.origin == self.origin]
        return {data["call"]: data for data in own if "call" in data}

    def _parts(self, message: AssistantMessage) -> Iterator[Json]:
        marks = self._marks(message)
        before: Json = {}
        for part in message.parts:
            own = part.data if type(part) is Opaque and part.origin == self.origin else {}
            if "part" in own:
                yield own["part"]
            elif type(part) is ToolCall:
                mark = marks.get(part.id, {})
                call = self._label(part, mark) | {"args": part.arguments}
                yield {"functionCall": call} | _signature(mark)
            elif isinstance(part, Text | Reasoning):
                yield from _prose(part, before)
            before = own


def _signature(mark: Json) -> Json:
    return {name: value for name, value in mark.items() if name == "thoughtSignature"}


def _prose(part: Text | Reasoning, before: Json) -> Iterator[Json]:
    """Split off what was signed, since Gemini wants a signed part back as it was."""
    is_thought, signed = type(part) is Reasoning, before.get("signs", 0)
    if signed > len(part.text) or before.get("thought") != is_thought:
        signed = 0  # A rewrite has shortened or removed what was signed.
    if signed:
        flag = {"thought": True} if is_thought else {}
        yield {"text": part.text[:signed]} | flag | _signature(before)
    if not is_thought:
        yield {"text": part.text[signed:]}


def _joined(parts: Iterator[Json]) -> Iterator[Json]:
    """Join each run of unsigned text, and drop it if it is blank."""
    for is_plain, run in itertools.groupby(parts, lambda part: part.keys() == {"text"}):
        if not is_plain:
            yield from run
        elif (text := "".join([part["text"] for part in run])).strip():
            yield {"text": text}


def _without_unanswered(parts: Iterator[Json]) -> list[Json]:
    """Drop the calls to Gemini's own tools whose results never came."""
    kept = dict(enumerate(parts))
    for call_kind, result_kind in _RESULT_KINDS.items():
        waiting: dict[str, list[int]] = {}
        for index, part in kept.items():
            if call_kind in part:
                waiting.setdefault(_id_of(part[call_kind]), []).append(index)
            elif result_kind in part and (calls := waiting.get(_id_of(part[result_kind]))):
                calls.pop(0)
        for index in itertools.chain(*waiting.values()):
            del kept[index]
    return list(kept.values())


def _id_of(payload: object) -> str:
    return str(payload.get("id", "")) if isinstance(payload, dict) else ""


def _needs_a_sequel(part: Json, *, cut: bool) -> bool:
    """A thought does. At a cut, so may a part of an unknown kind: it could be a call."""
    return bool(part.get("thought")) or (cut and _WHOLE_KINDS.isdisjoint(part))


def _says_something(part: Json) -> bool:
    return not part.get("thought") and ("text" not in part or bool(str(part["text"]).strip()))
