"""Reading a server's error, in any of its shapes, as a `ModelError`."""

import re
import ssl
from collections.abc import Mapping
from typing import Any

import httpx
import msgspec

from midturn.core.errors import ErrorKind, ModelError
from midturn.transport.retry import LONGEST_WAIT, is_retryable, requested_wait

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) (is )?too long|token count.{0,40} exceeds",
    re.IGNORECASE,
)
_KINDS: dict[int, ErrorKind] = {
    401: "authentication",
    402: "quota",
    403: "authentication",
    408: "server",
    429: "rate_limit",
}
_REMEDIES: dict[int, str] = {
    401: "Check the API key.",
    404: "Check the model's name and the base URL.",
}


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """An HTTP error."""
    said, labels, _ = _read(body)
    kind = _kind(status, f"{labels} {said}")
    wait = requested_wait(headers)
    remedy = _REMEDIES.get(status, "")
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
    cause = str(error) or type(error).__name__
    if answered:
        return ModelError(f"The response broke off: {cause}", kind="broken_stream", retryable=True)
    remedy, retryable = "Check the base URL, and that the server is running.", True
    if _is_caused_by(error, ssl.SSLCertVerificationError):
        remedy, retryable = "To trust a private authority, set SSL_CERT_FILE.", False
    elif _is_caused_by(error, FileNotFoundError):
        remedy, retryable = "Check SSL_CERT_FILE.", False
    elif isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError | httpx.ProxyError):
        remedy, retryable = "Check the base URL, the headers and the proxy variables.", False
    return ModelError(
        f"The connection failed: {cause}", kind="connection", retryable=retryable, remedy=remedy
    )


def _is_caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None


def _kind(status: int, words: str) -> ErrorKind:
    if "insufficient_quota" in words:
        return "quota"
    if _TOO_LONG.search(words):
        return "context_too_long"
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
    if isinstance(found, dict):
        found = found.get("error") or found
    if not isinstance(found, dict):
        return str(found), "", None
    said = str(found.get("message") or found.get("detail") or text)
    match found:
        case {"metadata": {"raw": str(upstream)}}:
            said += f": {upstream}"
    codes = [found.get("status_code"), found.get("code")]
    status = next((code for code in codes if type(code) is int and 400 <= code < 600), None)
    return said, f"{found.get('type')} {found.get('code')}", status
