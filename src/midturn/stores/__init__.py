"""Where sessions are kept: the contract, SQLite and PostgreSQL."""

import os
from contextlib import AbstractAsyncContextManager
from typing import TypeAlias

from midturn.core.errors import ConfigError
from midturn.stores.contract import Store

Location: TypeAlias = str | os.PathLike[str]


def open_store(location: Location) -> AbstractAsyncContextManager[Store]:
    """Open the store at a path. Raises `StoreError` if it cannot be used."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location).strip():
        raise ConfigError("A store is the path of a database file, such as chat.db.")
    scheme, is_url, _ = os.fspath(location).partition("://")
    if is_url or scheme == ":memory:":
        raise ConfigError("A store is the path of a database file, such as chat.db.")
    from midturn.stores.sqlite import open_sqlite

    return open_sqlite(location)
