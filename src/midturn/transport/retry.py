"""Which failures are worth another attempt, and how long to wait for it."""

import email.utils
import random
import time
from collections.abc import Mapping

from midturn.core.errors import ModelError

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_WAIT = 120.0


def is_retryable(status: int, headers: Mapping[str, str]) -> bool:
    if (verdict := headers.get("x-should-retry")) in ("true", "false"):
        return verdict == "true"
    return status in (408, 409, 429) or status >= 500


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks the client to wait, if it says."""
    for name, scale in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        try:
            seconds = float(headers[name]) * scale
        except (KeyError, ValueError):
            continue
        if seconds >= 0:
            return seconds
    try:
        date = email.utils.parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


def wait_before_retry(error: ModelError, attempt: int) -> float | None:
    """Seconds to wait after attempt number `attempt` failed, or `None` to give up."""
    if not error.retryable:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= LONGEST_WAIT else None
    backoff = min(FIRST_WAIT * 2.0 ** min(attempt - 1, 16), LONGEST_BACKOFF)
    return backoff * random.uniform(0.75, 1.0)
