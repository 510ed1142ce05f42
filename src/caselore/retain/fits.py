"""Stored fits, which spare a new process or another replica from making them again.

They are derived from the cases, so any of them may be lost, and erasing a case removes all of its casebook's.
"""

import logging

from caselore.cases.errors import StoreError
from caselore.retain.books import Book, Session
from caselore.retain.feed import Checkpoint

# Keys change with the schema and the tuning, so only this many of the latest fits are kept.
_KEPT = 256
_log = logging.getLogger("caselore")


def load(session: Session, key: str) -> bytes | None:
    """The fit stored under this key, if there is one."""
    return next((body for (body,) in session.rows("SELECT body FROM fits WHERE book = ? AND key = ?", key)), None)


def save(book: Book, key: str, body: bytes, made_at: Checkpoint, wait: float = 0.25) -> bool:
    """Store a fit in a write of its own, and say whether it was stored.

    It is not if the database is read-only or stays busy for `wait` seconds, or if the cases that it was made from
    have since been erased or rolled back.
    """
    try:
        with book.writing(wait, durable=False) as session:
            if is_valid := made_at.is_continued_by(session):
                put(session, key, body)
    except StoreError as error:
        _log.debug("The fit %s was not stored: %s", key, error)
        return False
    return is_valid


def put(session: Session, key: str, body: bytes) -> None:
    """Store a fit as part of a write. No index follows fits, so this takes no sequence number."""
    session.tx.execute(
        "INSERT INTO fits VALUES (?, ?, ?, ?) "
        "ON CONFLICT (book, key) DO UPDATE SET at = excluded.at, body = excluded.body",
        (session.book, key, session.now, body),
    )
    keys = session.rows("SELECT key FROM fits WHERE book = ? ORDER BY at DESC")
    session.tx.executemany(
        "DELETE FROM fits WHERE book = ? AND key = ?", [(session.book, *old) for old in keys[_KEPT:]]
    )


def clear(session: Session) -> None:
    session.tx.execute("DELETE FROM fits WHERE book = ?", (session.book,))
