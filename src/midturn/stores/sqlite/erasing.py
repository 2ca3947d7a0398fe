"""Erasing a session so that none of its text is left in the file.

`secure_delete` zeroes what is deleted. But a DELETE also makes SQLite move the neighbouring rows
to other pages, and it leaves their old bytes behind, out of reach when their own time comes.

So `records` is a ring in which no row that has content is ever moved by SQLite. New rows go at
the end, erased ones are blanked where they are, and only blanks are deleted, from the front.
"""

import logging
import sqlite3

from midturn.stores.sqlite.database import transaction

logger = logging.getLogger("midturn")

# SQLite balances three pages at a time, and a page holds fewer than 400 blanks.
BLANKS_KEPT = 2000

_BLANK = """
    UPDATE records SET session = NULL, seq = NULL, type = NULL, is_delta = NULL,
        key = NULL, fingerprint = NULL, data = NULL
"""


def erase(db: sqlite3.Connection, session: int) -> None:
    with transaction(db):
        count = sum(
            db.execute(f"{_BLANK} WHERE session = ? AND {column} IS NOT NULL", [session]).rowcount
            for column in ("seq", "key")
        )
        db.execute("DELETE FROM sessions WHERE number = ?", [session])
    try:
        with transaction(db):
            _reclaim(db, count)
    except sqlite3.Error as error:
        logger.warning("The space of a deleted session is not yet freed: %s", error)


def _reclaim(db: sqlite3.Connection, count: int) -> None:
    """Take as many rows from the front to the end as were erased, so at most half are blanks."""
    oldest = "SELECT rowid FROM records WHERE session IS NOT NULL ORDER BY rowid LIMIT ?"
    for (rowid,) in db.execute(oldest, [count]).fetchall():
        row = db.execute("SELECT * FROM records WHERE rowid = ?", [rowid]).fetchone()
        db.execute(f"{_BLANK} WHERE rowid = ?", [rowid])
        db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    if first := db.execute(oldest, [1]).fetchone():
        db.execute("DELETE FROM records WHERE rowid < ?", [first[0] - BLANKS_KEPT])
    else:
        db.execute("DELETE FROM records")
