import json

import httpx
import pytest

from midturn import Usage
from midturn.providers import failures
from tests.providers.gemini.streams import Mock, chunk, event, stop

OVERLOADED = {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}


def body(**error):
    return json.dumps({"error": {"message": "Oops", **error}}).encode()


def retry_info(delay):
    return [{"@type": "google.rpc.Help"}, {"@type": "google.rpc.RetryInfo", "retryDelay": delay}]


async def test_a_blocked_prompt_is_a_refusal_that_keeps_its_usage():
    feedback = {"blockReason": "OTHER", "blockReasonMessage": "Not here."}
    blocked = event(promptFeedback=feedback, usageMetadata={"promptTokenCount": 7})
    result = await Mock(blocked).generate()
    assert (result.error.kind, result.usage) == ("refusal", Usage(7))
    assert result.error.message == "The prompt was blocked (OTHER). Not here."


@pytest.mark.parametrize(
    ("reason", "kind", "retryable"),
    [
        ("SAFETY", "refusal", False),
        ("RECITATION", "refusal", False),
        ("MALFORMED_FUNCTION_CALL", "server", True),
        ("MISSING_THOUGHT_SIGNATURE", "invalid_request", False),
        ("NOT_YET_INVENTED", "server", False),
    ],
)
async def test_an_abnormal_stop_fails_with_its_reason_and_usage(reason, kind, retryable):
    ending = stop(reason=reason, finishMessage="Why.", usage={"prompt": 7, "candidates": 2})
    result = await Mock([chunk("Hel"), ending]).generate()
    assert (result.error.kind, result.error.retryable) == (kind, retryable)
    assert result.error.message == f"The response was stopped ({reason}). Why."
    assert (result.partial.text, result.usage) == ("Hel", Usage(7, 2))


async def test_a_malformed_call_before_any_output_is_retried_and_paid_for(autojump_clock):
    malformed = stop(reason="MALFORMED_FUNCTION_CALL", usage={"prompt": 7})
    result = await Mock(malformed, stop("Hi", usage={"prompt": 7, "candidates": 1})).generate()
    assert (result.text, result.usage) == ("Hi", Usage(14, 1))


@pytest.mark.parametrize(
    "failure",
    [
        event(error=OVERLOADED),
        b"event: error\n" + event(**OVERLOADED),
        json.dumps({"error": OVERLOADED}, indent=2).encode(),
        json.dumps([{"error": OVERLOADED}]).encode(),
    ],
)
async def test_an_error_in_or_outside_the_framing_fails_even_after_a_finish_reason(failure):
    result = await Mock(stop("Hel", usage={"prompt": 7, "candidates": 1}) + failure).generate()
    error = result.error
    assert (error.kind, error.status, error.message) == ("server", 503, "Overloaded")
    assert (result.partial.text, result.usage) == ("Hel", Usage(7, 1))


@pytest.mark.parametrize("status", [200, 429])
async def test_a_retry_waits_as_long_as_the_body_asks(status, autojump_clock):
    limited = body(status="RESOURCE_EXHAUSTED", details=retry_info("7.5s"))
    mock = Mock(httpx.Response(status, content=limited), stop("Hi"))
    assert (await mock.generate()).text == "Hi"
    assert [one.delay for one in mock.events if one.type == "step:retrying"] == [7.5]


async def test_a_body_that_asks_for_hours_fails_at_once():
    limited = httpx.Response(429, content=body(details=retry_info("40000s")))
    assert "40,000 s" in str((await Mock(limited).generate()).error)


@pytest.mark.parametrize("details", [retry_info("soon"), retry_info(None), "text", [5]])
def test_a_wait_that_cannot_be_read_is_left_to_the_backoff(details):
    error = failures.from_response(429, {}, body(details=details))
    assert (error.retryable, error.retry_after) == (True, None)


@pytest.mark.parametrize(
    ("field", "label", "kind", "retryable"),
    [
        ("type", "overloaded_error", "server", True),
        ("type", "api_error", "server", True),
        ("type", "timeout_error", "server", True),
        ("type", "rate_limit_error", "rate_limit", True),
        ("type", "authentication_error", "authentication", False),
        ("type", "permission_error", "authentication", False),
        ("type", "billing_error", "quota", False),
        ("type", "not_found_error", "invalid_request", False),
        ("type", "request_too_large", "invalid_request", False),
        ("code", "server_error", "server", True),
        ("code", "rate_limit_exceeded", "rate_limit", True),
        ("code", "insufficient_quota", "quota", False),
        ("code", "context_length_exceeded", "context_too_long", False),
        ("code", "invalid_api_key", "authentication", False),
        ("code", "invalid_prompt", "invalid_request", False),
        ("code", "failed_to_download_image", "invalid_request", False),
        ("code", "image_content_policy_violation", "refusal", False),
        ("code", "content_filter", "refusal", False),
        ("status", "UNAVAILABLE", "server", True),
        ("status", "INTERNAL", "server", True),
        ("status", "DEADLINE_EXCEEDED", "server", True),
        ("status", "RESOURCE_EXHAUSTED", "rate_limit", True),
        ("status", "UNAUTHENTICATED", "authentication", False),
        ("status", "PERMISSION_DENIED", "authentication", False),
        ("status", "FAILED_PRECONDITION", "invalid_request", False),
        ("status", "CANCELLED", "server", False),
        ("status", "UNIMPLEMENTED", "server", False),
    ],
)
def test_an_error_in_any_apis_stream_is_judged_by_its_name(field, label, kind, retryable):
    error = failures.from_stream(body(**{field: label}))
    assert (error.kind, error.status, error.retryable) == (kind, None, retryable)


def test_a_failed_response_is_read_for_its_error():
    failed = {"type": "response.failed", "response": json.loads(body(code="rate_limit_exceeded"))}
    error = failures.from_stream(json.dumps(failed).encode())
    assert (error.kind, error.message) == ("rate_limit", "Oops")


@pytest.mark.parametrize(
    ("status", "fields", "kind", "retryable"),
    [
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, "authentication", False),
        (400, {"message": "Your credit balance is too low."}, "quota", False),
        (400, {"message": "input and max_tokens exceed context limit"}, "context_too_long", False),
        (409, {}, "invalid_request", True),
        (409, {"status": "ABORTED"}, "invalid_request", False),
        (503, {"type": "invalid_request_error"}, "server", True),
    ],
)
def test_an_http_error_is_judged_by_its_status_and_its_body(status, fields, kind, retryable):
    error = failures.from_response(status, {}, body(**fields))
    assert (error.kind, error.status, error.retryable) == (kind, status, retryable)


def test_a_list_of_violations_is_put_in_words():
    detail = [{"loc": ["body", "tools", 0], "msg": "Field required"}, "And more"]
    error = failures.from_response(422, {}, json.dumps({"detail": detail}).encode())
    assert error.message == "body.tools.0: Field required; And more"
