"""The rules that span messages: paired provider-side calls, unique ids, and the open turn."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, Self

import attrs
import msgspec

from midturn.providers.anthropic.blocks import THINKING, without_last_thoughts
from midturn.providers.wire import Json


@attrs.frozen
class Entry:
    """One of the API's messages, encoded, with what the rules need to know of it."""

    role: Literal["user", "assistant", "tool"]
    json: bytes
    opens_with_thinking: bool
    call_ids: tuple[str, ...]
    loose: frozenset[str]
    """The provider-side calls that it refers to without holding both call and result."""

    @classmethod
    def of(cls, role: Literal["user", "assistant", "tool"], blocks: list[Json]) -> list[Self]:
        """One entry, or none if the API would find it empty."""
        blocks = without_last_thoughts(blocks)
        if not blocks:
            return []
        wire = {"role": "assistant" if role == "assistant" else "user", "content": blocks}
        call_ids = tuple([block["id"] for block in blocks if block["type"] == "tool_use"])
        calls, results = _ids(_call, blocks), _ids(_result, blocks)
        loose = frozenset((calls | results | _ids(_caller, blocks)) - (calls & results))
        thinks = blocks[0]["type"] in THINKING
        return [cls(role, msgspec.json.encode(wire), thinks, call_ids, loose)]

    def blocks(self) -> list[Json]:
        blocks: list[Json] = msgspec.json.decode(self.json)["content"]
        return blocks


def repaired(entries: list[Entry]) -> list[Entry]:
    """Most histories need no repair, and then no entry is encoded again."""
    if loose := [entry for entry in entries if entry.loose]:
        entries = _without(_unpaired(loose) - _running(entries), entries)
    ids = [id for entry in entries for id in entry.call_ids]
    return entries if len(set(ids)) == len(ids) else _with_unique_ids(entries)


def without_lost_citations(entries: list[Entry]) -> list[Entry]:
    """Leave out citations of documents that a compaction or a rewrite has taken away."""
    documents, kept = 0, []
    for entry in entries:
        # Inside a JSON string the quotes would be escaped, so no text can pass for these.
        documents += entry.json.count(b'{"type":"document"')
        if b'"document_index":' not in entry.json or entry.role != "assistant":
            kept.append(entry)
            continue
        blocks = entry.blocks()
        for block in blocks:
            if any(
                each.get("document_index", -1) >= documents for each in block.get("citations") or ()
            ):
                del block["citations"]
        kept += Entry.of(entry.role, blocks)
    return kept


def allows_budgeted_thinking(entries: Sequence[Entry]) -> bool:
    """Whether the assistant's open turn, if there is one, began with thinking.

    A prompt straight after results is merged with them, and so does not end that turn.
    """
    allows, prompted = True, False
    for entry in reversed(entries):
        if entry.role == "assistant":
            if prompted:
                break
            allows = entry.opens_with_thinking
        prompted = entry.role == "user"
    return allows


def _call(block: Json) -> str | None:
    """The id of a provider-side call. These three go by shape, so that they know new kinds."""
    is_call = "input" in block or block["type"].endswith("_tool_use")
    return block.get("id") if is_call and block["type"] != "tool_use" else None


def _result(block: Json) -> str | None:
    return block.get("tool_use_id") if block["type"] != "tool_result" else None


def _caller(block: Json) -> str | None:
    """The provider-side call whose code made this call."""
    match block:
        case {"caller": {"tool_id": str(id)}}:
            return id
    return None


def _ids(read: Callable[[Json], str | None], blocks: list[Json]) -> set[str]:
    return set(filter(None, map(read, blocks)))


def _unpaired(loose: list[Entry]) -> set[str]:
    blocks = [block for entry in loose for block in entry.blocks()]
    paired = _ids(_call, blocks) & _ids(_result, blocks)
    return {id for entry in loose for id in entry.loose} - paired


def _running(entries: list[Entry]) -> set[str]:
    """The calls that the server can still finish: only their own calls and results follow."""
    running: set[str] = set()
    for entry in reversed(entries):
        if entry.role == "user":
            break
        if entry.role == "assistant":
            blocks = entry.blocks()
            running |= _ids(_call, blocks)
            if not any(map(_caller, blocks)):
                break
    return running


def _without(calls: set[str], entries: list[Entry]) -> list[Entry]:
    """Leave out these provider-side calls, and whatever would refer to them."""
    kept: list[Entry] = []
    for entry in entries:
        if entry.loose.isdisjoint(calls):
            kept.append(entry)
            continue
        blocks = []
        for block in entry.blocks():
            if calls.isdisjoint((_call(block), _result(block), _caller(block))):
                blocks.append(block)
            elif block["type"] == "tool_use":  # It ran here, and its result follows.
                blocks.append({name: value for name, value in block.items() if name != "caller"})
            elif nested := _call(block):
                calls.add(nested)
        kept += Entry.of(entry.role, blocks)
    return kept


def _with_unique_ids(entries: list[Entry]) -> list[Entry]:
    """A history from elsewhere may use an id again in a later batch."""
    uses: Counter[str] = Counter()
    renamed: dict[str, str] = {}
    unique: list[Entry] = []
    for entry in entries:
        if entry.role != "tool":
            uses.update(entry.call_ids)
            renamed = {id: f"{id[:50]}-again-{uses[id]}" for id in entry.call_ids if uses[id] > 1}
        if not renamed:
            unique.append(entry)
            continue
        blocks, field = entry.blocks(), "tool_use_id" if entry.role == "tool" else "id"
        for block in blocks:
            if block.get(field) in renamed:
                block[field] = renamed[block[field]]
        unique += Entry.of(entry.role, blocks)
    return unique
