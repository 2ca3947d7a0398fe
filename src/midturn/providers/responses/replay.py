"""Sending one of the model's responses back.

The API ties items together by id: reasoning needs the item that came after it, and that item needs
the reasoning. So items go back as they came for as long as all of them can. From the first that is
missing, edited or unacceptable, the rest go without ids, in the form that any history may take.
"""

import collections

import msgspec

from midturn.core.messages import AssistantMessage, Opaque, ToolCall
from midturn.providers.responses.events import Item
from midturn.providers.responses.output import CALL, MESSAGE, REASONING, without
from midturn.providers.wire import Json, call_id, call_name

_LONGEST_ID = 64
# One needs the user's answer, and the other an image that the server did not store.
_NEVER_SENT = ("mcp_approval_request", "image_generation_call")


def wire_call_id(id: str) -> str:
    return call_id(id, f".{{1,{_LONGEST_ID}}}")


def replay(message: AssistantMessage, origin: str) -> list[Json]:
    """The text and the calls are the message's own; its opaque parts add what the server said."""
    items = [p.data for p in message.parts if type(p) is Opaque and p.origin == origin]
    uses = collections.Counter(str(item.get("call_id")) for item in items)
    text, calls = message.text, {call.id: _call(call) for call in message.calls}
    wire: list[Json] = []
    thoughts: list[Json] = []
    linked = True
    for item in items:
        kind = item.get("type")
        linked = linked and _has_usable_id(item)
        if kind == REASONING:
            thoughts.append(_reasoning(item))
            linked = linked and bool(item.get("encrypted_content"))
            continue
        if kind == MESSAGE:
            original = msgspec.convert(item, Item).output
            said = original if text.startswith(original) else text
            text = text[len(said) :]
            linked = linked and said == original and bool(said.strip())
            sent = [_message(item)] if linked else _plain_message(said, item.get("phase"))
            is_sent = bool(sent)
        elif kind == CALL:
            id = item["call_id"]
            is_sent = id in calls
            linked = linked and is_sent
            if is_sent and item.get("namespace"):
                calls[id]["namespace"] = item["namespace"]
            sent = [calls.pop(id) | {"id": item["id"]}] if linked else []
        else:
            is_sent = linked = linked and _is_settled(item, uses)
            sent = [_provider_side(item)] if linked else []
        if is_sent:
            wire += (thoughts if linked else _unlinked(thoughts)) + sent
            thoughts = []
    # Calls come last, since DeepSeek takes nothing between them and their results.
    return [*wire, *_plain_message(text), *calls.values()]


def _has_usable_id(item: Json) -> bool:
    id = item.get("id")
    return isinstance(id, str) and 0 < len(id) <= _LONGEST_ID


def _is_settled(item: Json, uses: collections.Counter[str]) -> bool:
    """Whether a provider-side item has ended, and awaits no other."""
    return (
        item.get("type") not in _NEVER_SENT
        and item.get("status") in (None, "completed", "failed")
        and (not item.get("call_id") or uses[str(item["call_id"])] > 1)
    )


def _provider_side(item: Json) -> Json:
    item = without(item, "created_by")
    if isinstance(action := item.get("action"), dict):
        # They are listed for display, and include kinds that a request's schema lacks.
        item["action"] = without(action, "sources")
    return item


def _reasoning(item: Json) -> Json:
    fields = {name: value for name, value in without(item, "status").items() if value}
    return {"summary": []} | fields


def _unlinked(thoughts: list[Json]) -> list[Json]:
    """A summary alone is of no use: the server would look for the rest in its store."""
    return [without(t, "id") for t in thoughts if "encrypted_content" in t or "content" in t]


def _message(item: Json) -> Json:
    content = item["content"]
    parts = [{"text": content}] if isinstance(content, str) else content
    wire = {
        "type": MESSAGE,
        "role": "assistant",
        "id": item["id"],
        "status": "incomplete" if item.get("status") == "incomplete" else "completed",
        "content": [
            {"type": "output_text", "text": p["text"], "annotations": p.get("annotations") or []}
            for p in parts
            if p.get("text")
        ],
    }
    return wire | _phase(item.get("phase"))


def _plain_message(text: str, phase: str | None = None) -> list[Json]:
    wire: Json = {"type": MESSAGE, "role": "assistant", "content": text}
    return [wire | _phase(phase)] if text.strip() else []


def _phase(phase: str | None) -> Json:
    return {"phase": phase} if phase else {}


def _call(call: ToolCall) -> Json:
    return {
        "type": CALL,
        "call_id": wire_call_id(call.id),
        "name": call_name(call.name),
        "arguments": msgspec.json.encode(call.arguments).decode(),
    }
