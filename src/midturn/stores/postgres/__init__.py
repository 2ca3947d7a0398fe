"""The PostgreSQL store: many nodes, with the database as their only go-between."""

from midturn.stores.postgres.store import open_postgres

__all__ = ["open_postgres"]
