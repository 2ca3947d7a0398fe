"""What a store's URL says. No error here quotes it, since it may hold a password."""

import math
import os
import re
from typing import Any, Self

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from midturn.core.errors import ConfigError

LEASE_SECONDS = 10.0
SHORTEST_LEASE, LONGEST_LEASE = 1, 600

_DEFAULTS = {
    "fallback_application_name": "midturn",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_DEFAULTS_UNLESS_SET = {
    "PGCONNECT_TIMEOUT": ("connect_timeout", 5),
    "PGTARGETSESSIONATTRS": ("target_session_attrs", "read-write"),
}


@attrs.frozen
class Address:
    """`options` are libpq's. `lease_seconds` is the one parameter of the URL that is ours."""

    options: dict[str, Any] = attrs.field(repr=False)
    lease_seconds: float

    @classmethod
    def parse(cls, url: str) -> Self:
        # libpq would take a piece of such a password for a host or a database, and quote it.
        if re.search(r"[@/].*@", url.partition("://")[2], re.DOTALL):
            raise ConfigError(
                "The PostgreSQL URL has an @ after its host. "
                "In a password or a parameter, write @ as %40 and / as %2F."
            )
        lease = re.search(r"(?<=[?&])lease_seconds=([^&]*)&?", url)
        try:
            given = conninfo_to_dict(url.replace(lease[0], "") if lease else url)
        except (psycopg.Error, UnicodeError):
            given = None
        if given is None or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ConfigError(
                "The PostgreSQL URL is malformed, or has an unknown parameter. It looks like "
                "postgresql://user:password@host:5432/database, with % written as %25."
            )
        unset = dict(pair for name, pair in _DEFAULTS_UNLESS_SET.items() if name not in os.environ)
        options = _DEFAULTS | unset | given | {"client_encoding": "UTF8"}
        return cls(options, _seconds(lease[1]) if lease else LEASE_SECONDS)


def _seconds(text: str) -> float:
    seconds = float(text) if re.fullmatch(r"\d+(\.\d+)?", text) else math.inf
    if not SHORTEST_LEASE <= seconds <= LONGEST_LEASE:
        raise ConfigError(f"lease_seconds is a number from {SHORTEST_LEASE} to {LONGEST_LEASE}.")
    return seconds
