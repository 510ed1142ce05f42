"""What has changed in a casebook since a given write: all that an index needs to catch up."""

from collections.abc import Iterable, Iterator
from itertools import islice

from caselore.cases.times import FOREVER
from caselore.retain.books import Session
from caselore.retain.store import Row


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    remaining = iter(rows)
    while batch := list(islice(remaining, 2000)):
        yield batch


def replaced_versions(session: Session, after: int) -> Iterator[list[Row]]:
    """Rows of slot, version, status, since, until, id, created_at, body and revision."""
    sql = (
        "SELECT h.slot, h.version, h.status, h.since, h.until, c.id, c.created_at, h.body, h.revision "
        "FROM history h CROSS JOIN cases c WHERE c.book = h.book AND c.slot = h.slot AND h.book = ? AND h.seq > ?"
    )
    return _batches(session.tx.stream(sql, (session.book, after)))


def current_versions(session: Session, after: int) -> Iterator[list[Row]]:
    """The same columns, followed by the four of the standing."""
    sql = (
        f"SELECT slot, version, status, since, {FOREVER}, id, created_at, body, revision, "
        "confidence, outcome_count, usefulness, feedback_count FROM cases WHERE book = ? AND seq > ?"
    )
    return _batches(session.tx.stream(sql, (session.book, after)))


def outcomes(session: Session, after: int) -> Iterator[list[Row]]:
    """Rows of line, slot, at, since, until, value and body."""
    sql = "SELECT line, slot, at, since, until, value, body FROM outcomes WHERE book = ? AND seq > ? ORDER BY seq, line"
    return _batches(session.tx.stream(sql, (session.book, after)))


def feedback(session: Session, after: int) -> Iterator[list[Row]]:
    """The same columns, followed by the query of its retrieval and the revision it was about."""
    sql = (
        "SELECT line, slot, at, since, until, value, body, asked, revision FROM feedback "
        "WHERE book = ? AND seq > ? ORDER BY seq, line"
    )
    return _batches(session.tx.stream(sql, (session.book, after)))


def vectors(session: Session, after: int) -> Iterator[list[Row]]:
    """Rows of part, slot, digest and body, in the order of their writes, with a write's new model first."""
    sql = "SELECT part, slot, digest, body FROM vectors WHERE book = ? AND seq > ? ORDER BY seq, slot"
    return _batches(session.tx.stream(sql, (session.book, after)))


def erased_slots(session: Session, after: int) -> list[int]:
    return [slot for (slot,) in session.rows("SELECT slot FROM tombstones WHERE book = ? AND seq > ?", after)]
