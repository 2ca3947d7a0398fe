"""The SQLite store: one file, one process, one writer."""

from midturn.stores.sqlite.store import open_sqlite

__all__ = ["open_sqlite"]
