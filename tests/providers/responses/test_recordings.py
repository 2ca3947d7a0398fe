"""Real servers' streams and errors. They are kept beside the checkout, and skipped if absent."""

from midturn import ModelError, Opaque, Reasoning, Text, Usage, dumps, loads
from midturn.transport.sse import SseParser
from tests.providers.recordings import (
    each,
    each_split,
    error_response,
    expected_of,
    pieces_of,
    said,
)
from tests.providers.responses.streams import Server, answered, body, encode, respond
from tests.providers.streams import new_reply


def decode(pieces):
    """Leave out the HTTP layer, whose checkpoint for every byte would take most of the time."""
    reply, events = new_reply(), SseParser()
    decoder = Server().model().decoder(reply)
    try:
        for piece in pieces:
            decoder.feed(events.feed(piece))
        decoder.feed(events.close())
        assert decoder.finished
        decoder.close()
    except ModelError as error:
        return reply, error
    return reply, None


@each_split
@each("streams/responses/*.sse")
def test_a_recorded_stream_decodes_however_it_is_split(path, split):
    expected = expected_of(path)
    reply, error = decode(pieces_of(path.read_bytes(), split))
    message = reply.message()

    assert said(message, Text) == expected["text"]
    assert said(message, Reasoning) == expected.get("reasoning_from_deltas", expected["reasoning"])
    for call, wanted in zip(message.calls, expected["tool_calls"], strict=True):
        assert (call.id, call.name) == (wanted["id"], wanted["name"])
        assert call.arguments == (wanted["arguments"] or {})
        assert call.unparsed == wanted.get("arguments_raw")

    items = [part.data for part in message.parts if type(part) is Opaque]
    items = [item for item in items if item["type"] != "phase"]
    assert sorted(item["type"] for item in items) == sorted(expected["block_types"])
    sealed = [item.get("encrypted_content") for item in items if item["type"] == "reasoning"]
    assert sealed == expected["signatures"]

    if expected["error"]:
        assert error.message == expected["error"]["message"]
    elif expected["refusal"]:
        assert (error.kind, error.message) == ("refusal", expected["refusal"])
    else:
        assert error is None
        assert reply.truncated == (expected["finish_reason"] == "incomplete")

    if wire := expected["usage"]:
        assert reply.usage == Usage(
            wire["input_tokens"],
            wire["output_tokens"],
            **wire["input_tokens_details"],
            **wire["output_tokens_details"],
        )


@each("streams/responses/*.sse")
async def test_a_recorded_response_goes_back_the_same_after_a_reload(path):
    reply, _ = await respond([path.read_bytes()])
    history = answered(reply.message())
    assert encode(loads(dumps(history))) == encode(history)

    if not reply.truncated:
        expected = expected_of(path)
        sent = [item.get("encrypted_content") for item in body(history)["input"]]
        assert list(filter(None, sent)) == list(filter(None, expected["signatures"]))


@each("errors/responses_*.json")
async def test_a_recorded_error_gets_its_kind_and_retry_verdict(path):
    response = error_response(path)
    status = response.status_code
    _, error = await respond(response)
    kind = "context_too_long" if "context" in path.stem else "invalid_request"
    assert error.kind == {401: "authentication", 429: "rate_limit", 500: "server"}.get(status, kind)
    assert (error.status, error.retryable) == (status, status in (429, 500))
    assert error.message == response.json()["error"]["message"]
