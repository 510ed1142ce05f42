"""Reading cases with their logs: as they are, as of a time, or as a past decision saw them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.confidence import moving_average
from caselore.cases.interchange import decode_case
from caselore.cases.records import Case, Feedback, Outcome, unchecked_record
from caselore.cases.results import Entry
from caselore.cases.times import FOREVER, from_micros
from caselore.retain.books import Session
from caselore.retain.logs import FEEDBACK, OUTCOMES, Log
from caselore.retain.store import Row, select_in

ERASED = "erased"
_VERSION = "revision, status, reason, successor, body"


class Moment(NamedTuple):
    """A view of the past: `as_of` a time, or just after the write `seq` when the logs had `lines` lines, or both."""

    as_of: int | None = None
    seq: int | None = None
    lines: int | None = None

    def lines_in_force(self) -> tuple[str, tuple[Any, ...]]:
        """The SQL condition, with its parameters, that a log's lines passed at this moment."""
        if self.seq is None:
            if self.as_of is None:
                return "until = ?", (FOREVER,)
            return "since <= ? AND until > ?", (self.as_of, self.as_of)
        if self.as_of is None:
            return "line < ? AND (until = ? OR seq > ?)", (self.lines, FOREVER, self.seq)
        return "line < ? AND since <= ? AND (until > ? OR seq > ?)", (self.lines, self.as_of, self.as_of, self.seq)


NOW = Moment()


def entries(session: Session, slots: Sequence[int], versions: Sequence[int] = (), when: Moment = NOW) -> list[Entry]:
    """The `Entry` for each slot. See `fields`."""
    return [Entry(**entry) for entry in fields(session, slots, versions, when)]


def fields(
    session: Session, slots: Sequence[int], versions: Sequence[int] = (), when: Moment = NOW
) -> list[dict[str, Any]]:
    """The fields of an `Entry` for each slot, at the given versions or else the current ones."""
    sql = (
        "SELECT slot, id, created_at, confidence, outcome_count, usefulness, feedback_count, "
        f"version, {_VERSION} FROM cases WHERE book = ? AND slot IN ({{}})"
    )
    rows = {row[0]: row for row in select_in(session.tx, sql, (session.book,), slots)}
    outcomes = _lines(session, OUTCOMES, "key, at, body", slots, when) if session.lines else {}
    past = None if when == NOW else standings(session, slots, when)
    found = []
    for place, slot in enumerate(slots):
        if slot not in rows:
            found.append(_erased_fields(session, slot))
            continue
        _, case_id, created_at, *standing, version, revision, status, reason, successor, body = rows[slot]
        if versions and versions[place] != version:
            sql = f"SELECT {_VERSION} FROM history WHERE book = ? AND slot = ? AND version = ?"
            ((revision, status, reason, successor, body),) = session.rows(sql, slot, versions[place])
        confidence, outcome_count, usefulness, feedback_count = standing if past is None else past[place]
        found.append(
            {
                "case": decode_case(case_id, body, from_micros(created_at)),
                "status": status,
                "outcomes": tuple([_outcome(*row) for row in outcomes.get(slot, ())]),
                "confidence": confidence,
                "outcome_count": outcome_count,
                "usefulness": usefulness,
                "feedback_count": feedback_count,
                "revision": revision,
                "reason": None if reason is None else reason.decode(),
                "superseded_by": successor,
            }
        )
    return found


def bodies(session: Session, slots: Sequence[int], versions: Sequence[int]) -> list[dict[str, Any]]:
    """The content of these versions, as JSON."""
    sql = "SELECT slot, version, body FROM {} WHERE book = ? AND slot IN ({{}})"
    found = {row[:2]: row[2] for row in select_in(session.tx, sql.format("cases"), (session.book,), slots)}
    past = [key[0] for key in zip(slots, versions, strict=True) if key not in found]
    found |= {row[:2]: row[2] for row in select_in(session.tx, sql.format("history"), (session.book,), past)}
    return [validation.decode_json(found[key]) for key in zip(slots, versions, strict=True)]


def standings(session: Session, slots: Sequence[int], when: Moment) -> list[tuple[float, int, float, int]]:
    """Confidence and usefulness with their counts, from the logs as they were."""
    schema = session.settings.schema

    def standing(rows: Sequence[Row]) -> tuple[float, int]:
        observed = [value for (value,) in rows if value is not None]
        return moving_average(observed, schema.prior, schema.learning_rate), len(observed)

    outcomes, ratings = (_lines(session, log, "value", slots, when) for log in (OUTCOMES, FEEDBACK))
    return [(*standing(outcomes.get(slot, ())), *standing(ratings.get(slot, ()))) for slot in slots]


def feedback(session: Session, slots: Sequence[int]) -> dict[int, list[Feedback]]:
    found = _lines(session, FEEDBACK, "key, at, body, revision, asked", slots, NOW)
    return {slot: [_feedback(*row) for row in found.get(slot, ())] for slot in slots}


def _lines(session: Session, log: Log, columns: str, slots: Sequence[int], when: Moment) -> dict[int, list[Row]]:
    """By slot, these columns of the lines that were in force, the oldest first."""
    condition, parameters = when.lines_in_force()
    sql = f"SELECT slot, {columns} FROM {log.table} WHERE book = ? AND {condition} AND slot IN ({{}})"
    sql += " ORDER BY slot, at, place"
    found: dict[int, list[Row]] = {}
    for row in select_in(session.tx, sql, (session.book, *parameters), slots):
        found.setdefault(row[0], []).append(row[1:])
    return found


def _outcome(key: str, at: int, body: bytes) -> Outcome:
    get = validation.decode_json(body).get
    return unchecked_record(
        Outcome, get("success"), get("agent"), get("results", {}), get("note"), key, from_micros(at), get("exception")
    )


def _feedback(key: str, at: int, body: bytes, revision: int, asked: bytes | None) -> Feedback:
    get = validation.decode_json(body).get
    context = get("context", asked.decode() if asked else None)
    return unchecked_record(
        Feedback, get("helped"), context, get("retrieval"), get("source"), get("note"), key, from_micros(at), revision
    )


def _erased_fields(session: Session, slot: int) -> dict[str, Any]:
    ((case_id,),) = session.rows("SELECT id FROM tombstones WHERE book = ? AND slot = ?", slot)
    prior = session.settings.schema.prior
    standing = {"confidence": prior, "outcome_count": 0, "usefulness": prior, "feedback_count": 0}
    return {
        "case": unchecked_record(Case, case_id, None, {}, None, (), {}, None),
        "status": ERASED,
        "outcomes": (),
        "revision": 0,
    } | standing
