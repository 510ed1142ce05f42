"""Removing cases for good."""

from collections.abc import Collection, Iterable

from caselore.cases import validation
from caselore.retain.books import Session
from caselore.retain.store import select_in

# The tables that hold a case's rows.
TABLES = ("cases", "history", "outcomes", "feedback", "citations", "tallies", "changes", "vectors")
ERASED_QUERY = validation.encode_json({"erased": True})


def erase(session: Session, ids: Iterable[str]) -> None:
    """Replace cases by tombstones. Erasing one again is no error, so that an interrupted erase can be finished."""
    slots = {case_id: session.slot(case_id) for case_id in ids if not _already_erased(session, case_id)}
    if not slots:
        return
    problems = _problem_texts(session, list(slots.values()))
    for case_id, slot in slots.items():
        for table in TABLES:
            session.change(f"DELETE FROM {table} WHERE book = ? AND slot = ?", session.book, slot)
        session.change("INSERT INTO tombstones VALUES (?, ?, ?, ?)", session.book, slot, case_id, session.seq)
    session.erased += len(slots)
    _forget_contexts(session, problems, *_forget_queries(session, slots, problems))


def _already_erased(session: Session, case_id: str) -> bool:
    tombstones = session.rows("SELECT 1 FROM tombstones WHERE book = ? AND id = ?", case_id)
    return bool(tombstones) and not session.find([case_id])


def _problem_texts(session: Session, slots: list[int]) -> set[bytes]:
    """Every problem text that these cases have had."""
    sql = "SELECT body FROM {} WHERE book = ? AND slot IN ({{}})"
    rows = (
        row
        for table in ("cases", "history")
        for row in select_in(session.tx, sql.format(table), (session.book,), slots)
    )
    return {problem.encode() for (body,) in rows if (problem := validation.decode_json(body).get("problem"))}


def _forget_queries(session: Session, ids: Collection[str], problems: set[bytes]) -> tuple[set[str], set[str]]:
    """Blank the logged queries that were about these cases, or that quote one of their problems.

    Returns the ids of those retrievals, and of those that keep an equal text because it is another case's.
    """
    gone, spared = set[str](), set[str]()
    sql = "SELECT id, origin, problem FROM retrievals WHERE book = ?"
    for retrieval, origin, problem in session.tx.stream(sql, (session.book,)):
        if origin in ids or (origin is None and problem in problems):
            gone.add(retrieval)
        elif problem in problems:
            spared.add(retrieval)
    session.tx.executemany(
        "UPDATE retrievals SET problem = NULL, query = ? WHERE book = ? AND id = ?",
        [(ERASED_QUERY, session.book, retrieval) for retrieval in gone],
    )
    return gone, spared


def _forget_contexts(session: Session, problems: set[bytes], gone: set[str], spared: set[str]) -> None:
    """Blank the copies of those queries and problems in feedback on other cases."""
    changes = []
    sql = "SELECT seq, line, retrieval, asked, body FROM feedback WHERE book = ?"
    for seq, line, retrieval, asked, body in session.tx.stream(sql, (session.book,)):
        forgotten = retrieval in gone or (asked in problems and retrieval not in spared)
        kept = (None if forgotten else asked, _without_context(body, problems))
        if kept != (asked, body):
            changes.append((*kept, session.book, seq, line))
    session.tx.executemany("UPDATE feedback SET asked = ?, body = ? WHERE book = ? AND seq = ? AND line = ?", changes)


def _without_context(body: bytes, problems: set[bytes]) -> bytes:
    content = validation.decode_json(body)
    return validation.encode_json(content) if content.pop("context", "").encode() in problems else body
