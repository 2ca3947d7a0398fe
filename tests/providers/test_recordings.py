"""Real servers' streams and errors. They are kept beside the checkout, and skipped if absent."""

import json
import random
from pathlib import Path

import httpx
import pytest

from midturn import ModelError, Reasoning, Text, UserMessage
from midturn.providers import Reply, Request
from tests.providers.streams import Mock

WIRE = Path(__file__).resolve().parents[3] / "shared" / "wire"
STREAMS = sorted(WIRE.glob("streams/chat/*.sse"))
ERRORS = sorted(WIRE.glob("errors/chat_*.json"))


def pieces_of(body, split):
    if split == "whole":
        return [body]
    chance, pieces, start = random.Random(split), [], 0
    while start < len(body):
        size = 1 if split == "bytes" else chance.randint(1, 10**split)
        pieces.append(body[start : start + size])
        start += size
    return pieces


async def decode(pieces):
    """Use a bare `Reply`, since a turn drops the calls of a step that hit the length limit."""
    reply = Reply("", emit=id, wait_to_retry=None, estimate_input=int, used_call_ids=())
    try:
        await Mock(pieces).model(retries=0).respond(Request([UserMessage("Hi")]), reply)
    except ModelError as error:
        return reply, error
    return reply, None


def said(message, kind):
    return "".join(part.text for part in message.parts if type(part) is kind)


@pytest.mark.parametrize("split", ["whole", "bytes", 1, 2, 3])
@pytest.mark.parametrize("path", STREAMS, ids=lambda path: path.stem)
async def test_a_recorded_stream_decodes_however_it_is_split(path, split):
    expected = json.loads(path.with_suffix(".expected.json").read_bytes())
    reply, error = await decode(pieces_of(path.read_bytes(), split))
    message = reply.message()

    assert said(message, Text) == (expected["text"] or "")
    assert said(message, Reasoning) == (expected["reasoning"] or "")
    for call, wanted in zip(message.calls, expected["tool_calls"], strict=True):
        assert (call.id, call.name) == (wanted["id"], wanted["name"])
        assert call.arguments == (wanted["arguments"] or {})
        assert call.unparsed == (wanted.get("arguments_raw") or None)

    if expected["error"]:
        assert expected["error"]["message"] in error.message
    elif expected.get("refusal"):
        assert (error.kind, error.message) == ("refusal", expected["refusal"])
    else:
        assert error is None
        assert reply.truncated == (expected["finish_reason"] == "length")
        assert all(signature in repr(message) for signature in expected.get("signatures", ()))

    wire, usage = expected["usage"] or {}, reply.usage
    reasoning = wire.get("completion_tokens_details", wire).get("reasoning_tokens", 0)
    assert usage.input_tokens == wire.get("prompt_tokens", 0)
    assert usage.input_tokens + usage.output_tokens == wire.get("total_tokens", 0)
    assert usage.cached_tokens == wire.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    assert usage.reasoning_tokens == reasoning


@pytest.mark.parametrize("path", ERRORS, ids=lambda path: path.stem)
async def test_a_recorded_error_gets_its_kind_and_retry_verdict(path):
    recorded = json.loads(path.read_bytes())
    status = recorded["status"]
    response = httpx.Response(status, headers=recorded["headers"], content=recorded["body"])
    error = (await Mock(response).generate(retries=0)).error
    kind = "context_too_long" if "context" in path.stem else "invalid_request"
    assert error.kind == {429: "rate_limit", 500: "server"}.get(status, kind)
    assert (error.status, error.retryable) == (status, status in (429, 500))
    assert not error.message.startswith("{")
