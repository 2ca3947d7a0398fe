"""Reading a server's error, in any of its shapes, as a `ModelError`."""

import re
import ssl
from collections.abc import Mapping
from typing import Any

import httpx
import msgspec

from midturn.core.errors import ErrorKind, ModelError
from midturn.transport.connection import BadVariableError
from midturn.transport.retry import LONGEST_WAIT, is_retryable, requested_wait

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) (is )?too long|token count.{0,40} exceeds"
    r"|maximum (prompt|model) length|model token limit|reduce the length of the messages",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"(incorrect|invalid)[ _]api[ _]key|api key not valid", re.IGNORECASE)
_KINDS: dict[int, ErrorKind] = {
    401: "authentication",
    402: "quota",
    403: "authentication",
    408: "server",
    429: "rate_limit",
}
_REMEDIES: dict[int, str] = {
    404: "Check the model's name and the base URL.",
    407: "Put the proxy's user name and password in its URL.",
}


class MalformedChunkError(ModelError):
    """An event may have held output but cannot be read, so going on would hide a loss."""

    def __init__(self, cause: str) -> None:
        message = f"A chunk of the stream is malformed: {cause}"
        super().__init__(message, kind="broken_stream", retryable=True)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """An HTTP error."""
    said, labels, _ = _read(body)
    kind = _kind(status, f"{labels} {said}")
    wait = requested_wait(headers)
    bad_key = kind == "authentication" and status != httpx.codes.FORBIDDEN
    remedy = "Check the API key." if bad_key else _REMEDIES.get(status, "")
    if httpx.codes.is_redirect(status):
        remedy = "Redirects are not followed, so give the final address as the base URL."
    elif wait is not None and wait > LONGEST_WAIT:
        remedy = f"It asks for a wait of {wait:,.0f} s; try again then."
    return ModelError(
        said or httpx.codes.get_reason_phrase(status),
        kind=kind,
        status=status,
        retryable=is_retryable(status, headers) and kind not in ("quota", "context_too_long"),
        retry_after=wait,
        remedy=remedy,
    )


def from_stream(data: bytes) -> ModelError:
    """An error that came inside a response whose status said that all was well."""
    said, labels, status = _read(data)
    guess = 400 if "invalid" in labels else 429 if "rate_limit" in labels else 500
    kind = _kind(status or guess, f"{labels} {said}")
    return ModelError(
        said or "The server reported an error, with no message.",
        kind=kind,
        status=status,
        retryable=kind in ("server", "rate_limit"),
    )


def from_network(error: httpx.RequestError, *, answered: bool) -> ModelError:
    chain = _causes(error)
    # httpx's own transport often leaves the words to an error further down.
    cause = next(filter(None, map(str, chain)), type(error).__name__)
    if answered:
        return ModelError(f"The response broke off: {cause}", kind="broken_stream", retryable=True)
    remedy, retryable = "Check the base URL, and that the server is running.", True
    if any(isinstance(link, ssl.SSLCertVerificationError) for link in chain):
        remedy, retryable = "To trust a private authority, set SSL_CERT_FILE.", False
    elif isinstance(error, BadVariableError):
        remedy, retryable = "Correct that variable, or unset it.", False
    elif any(isinstance(link, ssl.SSLError) for link in chain):
        remedy = "Check that the server speaks https on that port."
    elif isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError | httpx.ProxyError):
        remedy, retryable = "Check the base URL, the headers and the proxy variables.", False
    return ModelError(
        f"The connection failed: {cause}", kind="connection", retryable=retryable, remedy=remedy
    )


def _causes(error: BaseException | None) -> list[BaseException]:
    """The error and those behind it, up to the cancellation that every time-out starts with."""
    chain: list[BaseException] = []
    while isinstance(error, Exception) and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain


def _kind(status: int, words: str) -> ErrorKind:
    if "insufficient_quota" in words:
        return "quota"
    if _TOO_LONG.search(words):
        return "context_too_long"
    if status == httpx.codes.BAD_REQUEST and _BAD_KEY.search(words):
        return "authentication"
    return _KINDS.get(status, "server" if status >= 500 else "invalid_request")


def _read(body: bytes) -> tuple[str, str, int | None]:
    """Return an error's message, its type and code, and the HTTP status that it names."""
    text = body.decode(errors="replace").strip()
    try:
        found: Any = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text, "", None
    if isinstance(found, list) and found:
        found = found[0]
    match found:
        case {"error": dict(inner)} if inner:
            found = inner
        case str():
            return found, "", None
    if not isinstance(found, dict):
        return text, "", None
    said = str(found.get("message") or found.get("detail") or found.get("error") or text)
    match found:
        case {"metadata": {"raw": str(upstream)}}:
            said += f": {upstream}"
    codes = [str(found.get(key)) for key in ("status_code", "code", "status")]
    status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)
    return said, f"{found.get('type')} {found.get('code')}", status
