"""Removing a case for good."""

from caselore.cases import values
from caselore.retain.books import Session

_TABLES = ("cases", "history", "outcomes", "feedback", "citations", "tallies")
ERASED_QUERY = values.encode({"erased": True})


def erase(session: Session, case_id: str) -> None:
    """Replace a case by a tombstone. Erasing it again is no error, so that an interrupted erase can be finished."""
    if not session.find([case_id]) and session.rows("SELECT 1 FROM tombstones WHERE book = ? AND id = ?", case_id):
        return
    slot = session.slot(case_id)
    bodies = [
        row[0]
        for table in _TABLES[:2]
        for row in session.rows(f"SELECT body FROM {table} WHERE book = ? AND slot = ?", slot)
    ]
    _forget_queries(session, "origin", case_id)
    for problem in {values.decode(body).get("problem") for body in bodies} - {None}:
        _forget_queries(session, "problem", problem.encode())
        session.change("UPDATE feedback SET asked = NULL WHERE book = ? AND asked = ?", session.book, problem.encode())
    for table in _TABLES:
        session.change(f"DELETE FROM {table} WHERE book = ? AND slot = ?", session.book, slot)
    session.change("INSERT INTO tombstones VALUES (?, ?, ?, ?)", session.book, slot, case_id, session.seq)
    session.erased += 1


def _forget_queries(session: Session, column: str, value: str | bytes) -> None:
    mine = f"book = ? AND {column} = ?"
    session.change(
        f"UPDATE feedback SET asked = NULL WHERE book = ? AND retrieval IN (SELECT id FROM retrievals WHERE {mine})",
        *(session.book, session.book, value),
    )
    session.change(f"UPDATE retrievals SET problem = NULL, query = ? WHERE {mine}", ERASED_QUERY, session.book, value)
