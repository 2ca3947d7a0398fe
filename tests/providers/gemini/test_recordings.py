"""Real streams, requests and errors. They are kept beside the checkout, and skipped if absent."""

import json

import pytest

from midturn import Reasoning, Text, ToolMessage, ToolResult, UserMessage
from midturn.providers import failures
from tests.providers.gemini.streams import Mock, decode, encode
from tests.providers.recordings import (
    WIRE,
    each,
    each_split,
    error_response,
    expected_of,
    pieces_of,
    said,
)

ERRORS_IN_STREAMS = {
    "chat/alibaba_error_only": ("invalid_request", None),
    "chat/groq_error_event_mid_stream": ("invalid_request", 400),
    "chat/openrouter_error_only": ("invalid_request", 400),
    "gemini/unverified_error_mid_stream": ("server", 499),
    "responses/error_then_failed": ("quota", None),
}


@each_split
@each("streams/gemini/*.sse")
async def test_a_recorded_stream_decodes_however_it_is_split(path, split):
    expected = expected_of(path)
    reply, error = await decode(*pieces_of(path.read_bytes(), split))
    message, reason = reply.message(), expected.get("block_reason") or expected["finish_reason"]

    assert (said(message, Text), said(message, Reasoning)) == (
        expected["text"],
        expected["reasoning"],
    )
    for call, wanted in zip(message.calls, expected["tool_calls"], strict=True):
        assert (call.name, call.arguments) == (wanted["name"], wanted["arguments"])
        assert wanted["id"] in (None, call.id)
    assert all(signature in repr(message) for signature in expected["signatures"])

    if expected["error"]:
        assert error.message == expected["error"]["message"]
    elif reason in ("STOP", "MAX_TOKENS"):
        assert (error, reply.truncated) == (None, reason == "MAX_TOKENS")
    else:
        assert error.kind == "refusal"
        assert reason in error.message

    wire, usage = expected["usage"] or {}, reply.usage
    thoughts = wire.get("thoughtsTokenCount", 0)
    assert usage.input_tokens + usage.output_tokens == wire.get("totalTokenCount", 0)
    assert usage.output_tokens == wire.get("candidatesTokenCount", 0) + thoughts
    assert usage.cached_tokens == wire.get("cachedContentTokenCount", 0)
    assert usage.reasoning_tokens == thoughts


@each("streams/gemini/*.sse")
async def test_a_recorded_response_goes_back_with_each_signature_on_its_own_part(path):
    lines = [line[5:] for line in path.read_bytes().splitlines() if line.startswith(b"data:")]
    candidates = [one for line in lines for one in json.loads(line).get("candidates", ())]
    came = [part for one in candidates for part in one.get("content", {}).get("parts", ())]
    message = (await decode(path.read_bytes()))[0].message()
    results = [ToolResult(call.id, "ok", "Done.") for call in message.calls]
    after = ToolMessage(results) if results else UserMessage("Go on.")
    turns = encode(UserMessage("Hi"), message, after)["contents"]

    sent = [part for turn in turns if turn["role"] == "model" for part in turn["parts"]]
    assert "".join(part.get("text", "") for part in sent) == message.text
    if message.text or message.calls:
        signed = [part for part in came if "thoughtSignature" in part]
        assert [part for part in sent if part in signed] == signed


@each("errors/*.json")
async def test_a_recorded_error_of_any_api_gets_its_kind_retry_verdict_and_wait(path):
    response = error_response(path)
    status = response.status_code
    error = (await Mock(response).generate(retries=0)).error

    by_name = {"context": "context_too_long", "key": "authentication"}
    by_status = {401: "authentication", 429: "rate_limit", 500: "server"}
    kind = by_name.get(path.stem.rpartition("_")[2]) or by_status.get(status, "invalid_request")
    waits = {"chat_azure_429_retry_after": 0, "gemini_429_retry_info": 48}
    assert (error.kind, error.status, error.retryable) == (kind, status, status in (429, 500))
    assert error.retry_after == waits.get(path.stem)
    assert not error.message.startswith(("{", "["))


@pytest.mark.skipif(not WIRE.exists(), reason="the recordings are absent")
@pytest.mark.parametrize("name", ERRORS_IN_STREAMS)
def test_an_error_recorded_inside_a_stream_gets_its_kind_and_is_not_retried(name):
    wire = expected_of(WIRE / "streams" / name)["error"]
    error = failures.from_stream(json.dumps({"error": wire}).encode())
    assert (error.kind, error.status, error.retryable) == (*ERRORS_IN_STREAMS[name], False)
