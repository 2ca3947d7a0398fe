"""Erasing a session so that none of its text is left in the file.

`secure_delete` zeroes what is deleted. But a DELETE also makes SQLite move the neighbouring rows
to other pages, and it leaves their old bytes behind, out of reach when their own time comes.

So `records` is a ring in which no row that has content is ever moved by SQLite. New rows go at
the end, erased ones are blanked where they are, and only blanks are deleted, from the front.
"""

import sqlite3

from midturn.stores.sqlite.database import transaction

SLICE_BYTES = 256 * 2**10
# SQLite balances three pages at a time, and a page holds fewer than 400 blanks.
BLANKS_KEPT = 2000

_BLANK = """
    UPDATE records SET session = NULL, seq = NULL, type = NULL, is_delta = NULL,
        key = NULL, fingerprint = NULL, data = NULL
"""
_SIZE = "100 + length(CAST(data AS BLOB))"
_END_OF_SLICE = f"""
    SELECT rowid FROM (
        SELECT rowid, sum({_SIZE}) OVER (ORDER BY rowid) AS size
        FROM records WHERE session IS NOT NULL
    ) WHERE size >= ? LIMIT 1
"""


def erase(db: sqlite3.Connection, session: int) -> int:
    """Return the bytes that were erased."""
    size = 0
    with transaction(db):
        for column in "seq", "key":
            its = f"WHERE session = {session:d} AND {column} IS NOT NULL"
            size += db.execute(f"SELECT total({_SIZE}) FROM records {its}").fetchone()[0]
            db.execute(f"{_BLANK} {its}")
        db.execute("DELETE FROM sessions WHERE number = ?", [session])
    return int(size)


def reclaim(db: sqlite3.Connection, size: int) -> int:
    """Take up to a slice of `size` bytes from the front to the end, and return what is left to do.

    Moving as many bytes as were erased keeps the blanks to about half of the file.
    """
    with transaction(db):
        end = db.execute(_END_OF_SLICE, [min(size, SLICE_BYTES)]).fetchone()
        (last,) = end or db.execute("SELECT coalesce(max(rowid), 0) FROM records").fetchone()
        oldest = f"WHERE rowid <= {last:d} AND session IS NOT NULL"
        db.execute(f"CREATE TEMP TABLE moving AS SELECT * FROM records {oldest}")
        db.execute(f"{_BLANK} {oldest}")
        db.execute("INSERT INTO records SELECT * FROM moving")
        (moved,) = db.execute(f"SELECT total({_SIZE}) FROM moving").fetchone()
        db.execute("DROP TABLE moving")
        db.execute("DELETE FROM records WHERE rowid < ?", [last - BLANKS_KEPT])
    return size - int(moved) if end else 0
