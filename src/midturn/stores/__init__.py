"""Where sessions are kept: the contract, SQLite and PostgreSQL."""

import os
import re
from contextlib import AbstractAsyncContextManager
from typing import TypeAlias

from midturn.core.errors import ConfigError
from midturn.runtime.extras import require_extra
from midturn.stores.contract import Store

Location: TypeAlias = str | os.PathLike[str]

# Taken for a path, a mistyped URL would put its password in an error or in a file's name.
_NOT_A_PATH = re.compile(r"://|^\s*(postgres(ql)?:|:memory:$|$)|password=", re.IGNORECASE)


def is_postgres(location: Location) -> bool:
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def as_path(location: Location) -> str:
    if not isinstance(location, str | os.PathLike) or _NOT_A_PATH.search(os.fspath(location)):
        raise ConfigError(
            "A store is the path of a database file, such as chat.db, or a postgresql:// URL."
        )
    return os.fspath(location)


def open_store(location: Location) -> AbstractAsyncContextManager[Store]:
    """Open the store at a path or a PostgreSQL URL. Raises `StoreError` if it cannot be used."""
    if not is_postgres(location):
        from midturn.stores.sqlite import open_sqlite

        return open_sqlite(as_path(location))
    require_extra("postgres", "PostgreSQL", "psycopg")
    from midturn.stores.postgres import open_postgres

    return open_postgres(str(location))
