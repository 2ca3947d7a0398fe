"""Real streams, requests and errors. They are kept beside the checkout, and skipped if absent."""

import json

import midturn
from midturn import Reasoning, Text, ToolMessage, ToolResult, Usage, UserMessage
from tests.providers.anthropic.messages import (
    Mock,
    block,
    contents,
    decode,
    message_of,
    text,
    thinking,
)
from tests.providers.recordings import (
    each,
    each_split,
    error_response,
    expected_of,
    pieces_of,
    said,
)

LISTED_APART = {"advisor_tool": Usage(2543, 18), "compaction_cache_usage": Usage(55196, 83, 55096)}


@each_split
@each("streams/anthropic/*.sse")
async def test_a_recorded_stream_decodes_however_it_is_split(path, split):
    expected = expected_of(path)
    reply, error = await decode(*pieces_of(path.read_bytes(), split))
    message, reason = reply.message(), expected["finish_reason"]

    assert said(message, Text) == expected["text"]
    assert said(message, Reasoning) == expected["reasoning"]
    assert [(call.id, call.name, call.arguments, call.unparsed) for call in message.calls] == [
        (call["id"], call["name"], call["arguments"] or {}, call.get("arguments_raw") or None)
        for call in expected["tool_calls"]
    ]
    assert all(signature in repr(message) for signature in expected["signatures"])
    if expected["error"]:
        assert expected["error"]["message"] in error.message
    else:
        assert (error and error.kind) == ("refusal" if reason == "refusal" else None)
    assert (reply.truncated, reply.paused) == (reason == "max_tokens", reason == "pause_turn")

    wire = expected["usage"]
    read, written = (wire.get(f"cache_{way}_input_tokens", 0) for way in ("read", "creation"))
    thought = wire.get("output_tokens_details", {}).get("thinking_tokens", 0)
    prompt = wire["input_tokens"] + read + written
    totals = Usage(prompt, wire["output_tokens"], read, written, thought)
    assert reply.usage == totals + LISTED_APART.get(path.stem, Usage())


@each("streams/anthropic/*.sse")
async def test_a_recorded_message_goes_back_with_its_blocks_in_order_also_after_loading(path):
    reply, _ = await decode(path.read_bytes())
    message = reply.message()
    results = [ToolResult(call.id, "ok", "Done.") for call in message.calls]
    history = [UserMessage("Hi"), message, ToolMessage(results) if results else UserMessage("More")]
    blocks = [block for content in contents(*history)[1:-1] for block in content]

    wanted = expected_of(path)["block_types"]
    if wanted == ["thinking"]:
        wanted = []
    assert [b["type"] for b in blocks if b["type"] != "text"] == [k for k in wanted if k != "text"]
    assert "".join(block.get("text", "") for block in blocks).split() == message.text.split()
    assert json.dumps(contents(*midturn.loads(midturn.dumps(history)))) == json.dumps(
        contents(*history)
    )


@each("requests/anthropic/*.json")
async def test_an_accepted_assistant_message_is_rebuilt_from_its_stream(path):
    def streamed(fields):
        if fields["type"] == "text":
            return text(fields["text"], *fields.get("citations", ()))
        if fields["type"] == "thinking":
            return thinking(fields["thinking"], fields["signature"])
        return block(fields)

    accepted = json.loads(path.read_bytes())["body"]["messages"][1]["content"]
    message = await message_of(*map(streamed, accepted))
    assert contents(UserMessage("Hi"), message)[1] == accepted


@each("errors/anthropic_*.json")
async def test_a_recorded_error_gets_its_kind_and_retry_verdict(path):
    response = error_response(path)
    status = response.status_code
    error = (await Mock(response).generate(retries=0)).error
    kind = "context_too_long" if "context" in path.stem else "invalid_request"
    assert error.kind == {401: "authentication", 429: "rate_limit", 529: "server"}.get(status, kind)
    assert (error.status, error.retryable) == (status, status in (429, 529))
    assert error.message == response.json()["error"]["message"]
