"""How each active case has been used. None of it reads the retrieval log, so compacting that changes nothing here."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.interchange import ACTIVE
from caselore.cases.times import FOREVER
from caselore.retain.books import Session
from caselore.retain.store import Row


class Activity(NamedTuple):
    """How one case has been used. Feedback or a citation proves that it was found, even by an unlogged query."""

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
        times = (self.last_retrieved, self.last_cited, self.last_rated)
        return max((at for at in times if at is not None), default=None)


def of_active_cases(session: Session) -> list[Activity]:
    sql = """SELECT c.slot, c.id, c.created_at, c.usefulness, c.feedback_count, c.confidence, c.outcome_count,
        COALESCE(t.times, 0), t.last_at,
        (SELECT COUNT(*) FROM citations n WHERE n.book = c.book AND n.slot = c.slot),
        (SELECT MAX(n.at) FROM citations n WHERE n.book = c.book AND n.slot = c.slot),
        (SELECT MAX(f.at) FROM feedback f WHERE f.book = c.book AND f.slot = c.slot AND f.until = ?)
        FROM cases c LEFT JOIN tallies t ON t.book = c.book AND t.slot = c.slot WHERE c.book = ? AND c.status = ?
        ORDER BY c.slot"""
    return [Activity(*row) for row in session.tx.execute(sql, (FOREVER, session.book, ACTIVE))]


def has_citations(session: Session) -> bool:
    return bool(session.rows("SELECT 1 FROM citations WHERE book = ? LIMIT 1"))


def ratings_of_current_content(session: Session, slot: int) -> list[float]:
    sql = "SELECT revision, value FROM feedback WHERE book = ? AND slot = ? AND until = ?"
    ratings = session.rows(sql, slot, FOREVER)
    ((current,),) = session.rows("SELECT revision FROM cases WHERE book = ? AND slot = ?", slot)
    outdated = outdated_revisions(session, slot, {revision for revision, _ in ratings}, current)
    return [value for revision, value in ratings if revision not in outdated]


def outdated_revisions(session: Session, slot: int, revisions: set[int], current: int) -> set[int]:
    """Those of a case's `revisions` that say something else than the `current` one, or are no longer stored."""
    if not (others := revisions - {current}):
        return others
    content = _searchable_content(session, slot, current)
    return {revision for revision in others if _searchable_content(session, slot, revision) != content}


def _searchable_content(session: Session, slot: int, revision: int) -> Any:
    """What feedback on a revision is about: its `_edition`, or else all but its meta and unscored features."""
    sql = "SELECT body FROM {} WHERE book = ? AND slot = ? AND revision = ? LIMIT 1"
    rows = session.rows(sql.format("cases"), slot, revision) or session.rows(sql.format("history"), slot, revision)
    if not rows:
        return None
    case, features = validation.decode_json(rows[0][0]), session.settings.schema.features
    if (edition := case.pop("meta", {}).get("_edition")) is not None:
        return edition
    values = case.pop("features", {})
    return case, {name: values.get(name) for name, feature in features.items() if feature.weight}


def contents(session: Session) -> Iterable[Row]:
    """Rows of slot, id and body, the oldest case first."""
    sql = "SELECT slot, id, body FROM cases WHERE book = ? AND status = ? ORDER BY created_at, slot"
    return session.tx.stream(sql, (session.book, ACTIVE))


def slots_with_outcomes(session: Session) -> set[int]:
    sql = "SELECT DISTINCT slot FROM outcomes WHERE book = ? AND until = ?"
    return {slot for (slot,) in session.rows(sql, FOREVER)}
