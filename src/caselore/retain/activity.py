"""How each active case has been used. None of it reads the retrieval log, so compacting that changes nothing here."""

from collections.abc import Iterable
from typing import NamedTuple

from caselore.cases import values
from caselore.cases.interchange import ACTIVE
from caselore.cases.times import FOREVER
from caselore.retain.books import Session
from caselore.retain.store import Row


class Activity(NamedTuple):
    """Feedback or a citation proves that a case was found, even by a query that was never logged."""

    slot: int
    id: str
    created_at: int
    usefulness: float
    feedback_count: int
    confidence: float
    outcome_count: int
    retrievals: int
    last_retrieved: int | None
    citations: int
    last_cited: int | None
    last_rated: int | None

    @property
    def found(self) -> int:
        return max(self.retrievals, self.feedback_count, self.citations)

    @property
    def last_found(self) -> int | None:
        proofs = (self.last_retrieved, self.last_cited, self.last_rated)
        return max((at for at in proofs if at is not None), default=None)


def of_active_cases(session: Session) -> list[Activity]:
    sql = """SELECT c.slot, c.id, c.created_at, c.usefulness, c.feedback_count, c.confidence, c.outcome_count,
        COALESCE(t.times, 0), t.last_at,
        (SELECT COUNT(*) FROM citations n WHERE n.book = c.book AND n.slot = c.slot),
        (SELECT MAX(n.at) FROM citations n WHERE n.book = c.book AND n.slot = c.slot),
        (SELECT MAX(f.at) FROM feedback f WHERE f.book = c.book AND f.slot = c.slot AND f.until = ?)
        FROM cases c LEFT JOIN tallies t ON t.book = c.book AND t.slot = c.slot WHERE c.book = ? AND c.status = ?"""
    return [Activity(*row) for row in session.tx.execute(sql, (FOREVER, session.book, ACTIVE))]


def anyone_cites(session: Session) -> bool:
    return bool(session.rows("SELECT 1 FROM citations WHERE book = ? LIMIT 1"))


def ratings_of_current_content(session: Session, slot: int) -> list[float]:
    """Ratings of each revision that reads as the case does now: a change of `meta` alone is no rewrite."""
    sql = "SELECT revision, value FROM feedback WHERE book = ? AND slot = ? AND until = ?"
    ratings = session.rows(sql, slot, FOREVER)
    ((current, body),) = session.rows("SELECT revision, body FROM cases WHERE book = ? AND slot = ?", slot)
    alike = {current}
    sql = "SELECT body FROM history WHERE book = ? AND slot = ? AND revision = ? LIMIT 1"
    for revision in {revision for revision, _ in ratings} - alike:
        if any(_without_meta(old) == _without_meta(body) for (old,) in session.rows(sql, slot, revision)):
            alike.add(revision)
    return [value for revision, value in ratings if revision in alike]


def _without_meta(body: bytes) -> bytes:
    return values.encode(values.decode(body) | {"meta": None}, canonical=True)


def contents(session: Session) -> Iterable[Row]:
    """Rows of slot, id and body, the oldest case first."""
    sql = "SELECT slot, id, body FROM cases WHERE book = ? AND status = ? ORDER BY created_at, slot"
    return session.tx.execute(sql, (session.book, ACTIVE))


def slots_with_outcomes(session: Session) -> set[int]:
    sql = "SELECT DISTINCT slot FROM outcomes WHERE book = ? AND until = ?"
    return {slot for (slot,) in session.rows(sql, FOREVER)}
