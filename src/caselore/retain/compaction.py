"""Dropping the old part of the retrieval log."""

from caselore.retain.books import Session

# A query about a case stays while feedback names it: that is how erasing the case finds the feedback's copy of it.
_DROPPED = """FROM retrievals WHERE book = ? AND at < ? AND kind <> 'routing' AND (origin IS NULL OR NOT EXISTS
    (SELECT 1 FROM feedback f WHERE f.book = retrievals.book AND f.retrieval = retrievals.id))"""


def compact(session: Session, before: int) -> int:
    count: int = session.rows(f"SELECT COUNT(*) {_DROPPED}", before)[0][0]
    if count:
        # Not a `change`, since no index follows this log.
        session.tx.execute(f"DELETE {_DROPPED}", (session.book, before))
        session.tx.execute(
            "INSERT INTO compactions VALUES (?, ?) ON CONFLICT (book) DO UPDATE SET horizon = excluded.horizon",
            (session.book, max(before, horizon(session))),
        )
    return count


def horizon(session: Session) -> int:
    """The time before which retrievals have been dropped, or 0."""
    return next((at for (at,) in session.rows("SELECT horizon FROM compactions WHERE book = ?")), 0)
