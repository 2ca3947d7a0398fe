"""Everything that is wrong with a request: the rules it breaks, and the types it does not fit."""

from tests.providers.acceptance import sdk_types
from tests.providers.acceptance.rules import anthropic, chat, gemini, responses

BOOKS = {
    "chat": chat.BOOK,
    "responses": responses.BOOK,
    "anthropic": anthropic.BOOK,
    "gemini": gemini.BOOK,
}


def faults(api, sent):
    found = BOOKS[api].breaches(sent)
    body = _BEYOND_THE_SDK[api](sent) if api in _BEYOND_THE_SDK else sent.body
    if misfits := sdk_types.misfits(api, body):
        found["sdk_types"] = misfits
    return found


def _without_reasoning_fields(sent):
    """OpenAI's types lack them, so only a host that writes one may get it."""
    choices = (c for events in sent.issued or () for e in events for c in e.get("choices") or ())
    known = {field for choice in choices for field in choice.get("delta") or ()}
    known &= {"reasoning", "reasoning_content", "reasoning_details"}
    if sent.vendor == "deepseek":
        known.add("reasoning_content")
    messages = [{k: v for k, v in each.items() if k not in known} for each in sent.body["messages"]]
    if sent.vendor == "mistral":
        messages = [_without_mistral_documents(each) for each in messages]
    own = ("thinking",) if sent.vendor == "deepseek" else ()
    return {k: v for k, v in sent.body.items() if k not in own} | {"messages": messages}


def _without_mistral_documents(message):
    """Mistral's own types have this part for a PDF, with these two fields."""
    if not isinstance(parts := message.get("content"), list):
        return message
    own = [p for p in parts if p == {"type": "document_url", "document_url": p.get("document_url")}]
    assert all(part["document_url"].startswith("data:application/pdf;base64,") for part in own)
    return message | {"content": [part for part in parts if part not in own]}


def _with_reasoning_ids(sent):
    """The types require one, but the API takes reasoning without."""
    items = [{"id": ""} | i if i.get("type") == "reasoning" else i for i in sent.body["input"]]
    return sent.body | {"input": items}


def _without_temperature(sent):
    """The types have dropped it, but Haiku 4.5 takes it."""
    dropped = "temperature" if sent.model.startswith("claude-haiku-4-5") else None
    return {field: value for field, value in sent.body.items() if field != dropped}


# The only allowances: each is for something that a real server accepted, or its own SDK sends.
_BEYOND_THE_SDK = {
    "chat": _without_reasoning_fields,
    "responses": _with_reasoning_ids,
    "anthropic": _without_temperature,
}
