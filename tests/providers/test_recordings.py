"""Real servers' streams and errors. They are kept beside the checkout, and skipped if absent."""

from midturn import Reasoning, Text
from tests.providers.recordings import (
    each,
    each_split,
    error_response,
    expected_of,
    pieces_of,
    said,
)
from tests.providers.streams import Mock


@each_split
@each("streams/chat/*.sse")
async def test_a_recorded_stream_decodes_however_it_is_split(path, split):
    expected = expected_of(path)
    reply, error = await Mock(pieces_of(path.read_bytes(), split)).decode()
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


@each("errors/chat_*.json")
async def test_a_recorded_error_gets_its_kind_and_retry_verdict(path):
    response = error_response(path)
    status = response.status_code
    error = (await Mock(response).generate(retries=0)).error
    kind = "context_too_long" if "context" in path.stem else "invalid_request"
    assert error.kind == {429: "rate_limit", 500: "server"}.get(status, kind)
    assert (error.status, error.retryable) == (status, status in (429, 500))
    assert not error.message.startswith("{")
