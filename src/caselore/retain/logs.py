"""The outcome, feedback and citation logs: retries, corrections and retractions."""

import os
from dataclasses import replace
from typing import NamedTuple

from caselore.cases import interchange, validation
from caselore.cases.confidence import effective_window, moving_average
from caselore.cases.errors import InputError, NotFoundError, did_you_mean, quote
from caselore.cases.records import Citation, Feedback, Outcome, unchecked_record
from caselore.cases.times import FOREVER, from_micros, to_micros
from caselore.retain import contexts
from caselore.retain.books import Session
from caselore.retain.store import Row, first_row, insert, select_in


class Log(NamedTuple):
    """A log's table, and the columns of `cases` that hold its moving average and its count."""

    table: str
    standing: str
    tally: str


OUTCOMES = Log("outcomes", "confidence", "outcome_count")
FEEDBACK = Log("feedback", "usefulness", "feedback_count")
_COLUMNS = "book, line, slot, key, at, since, until, seq, value, body, place, arrived"


class Line(NamedTuple):
    """An outcome or feedback, ready to store. `at` is None if the caller gave no time."""

    key: str
    at: int | None
    value: float | None
    body: bytes


def to_line(report: Outcome | Feedback, default_key: str | None = None) -> Line:
    value = report.success if isinstance(report, Outcome) else report.helped
    if isinstance(report, Outcome):
        content = {"success": value, "agent": report.agent, "results": report.results or None, "note": report.note}
        content |= {"exception": report.exception, "passed_on": report.passed_on}
    else:
        content = {name: getattr(report, name) for name in ("helped", "context", "retrieval", "source", "note")}
    return Line(
        report.key or default_key or os.urandom(8).hex(),
        None if report.at is None else to_micros(report.at),
        None if value is None else float(value),
        interchange.encode_body({name: field for name, field in content.items() if field is not None}),
    )


def append(
    session: Session,
    log: Log,
    slot: int,
    new: Line,
    default_at: int,
    *,
    arrived: bool = False,
    place: int | None = None,
) -> bool:
    """Store `new` unless it is a retry, and say whether it was stored. Under a known key it is a correction.

    `arrived` marks a line that came inside its case's record, as from a file, rather than by a call of its own.
    `place` is its turn among lines of the same time, if it is not to come last.
    """

    def repeats(at: int, body: bytes) -> bool:
        return is_retry(new, at, contexts.expand(session, [body])[0] if log is FEEDBACK else body)

    if arrived and (last := _last_arrived(session, log, slot, new.key, "at, body")) and repeats(*last):
        return False
    under_key = f"FROM {log.table} WHERE book = ? AND slot = ? AND key = ?"
    old = first_row(
        session.rows(f"SELECT at, since, value, body, place {under_key} AND until = ?", slot, new.key, FOREVER)
    )
    if old is None:
        at, place = default_at if new.at is None else new.at, session.lines if place is None else place
        # A retracted key comes back from now on, so `as_of` still shows the time without it.
        since = max(at, session.now) if session.rows(f"SELECT 1 {under_key} LIMIT 1", slot, new.key) else at
    else:
        old_at, old_since, _, old_body, old_place = old
        # A correction keeps its turn in the log, so that mending a cost cannot move the confidence.
        at, place = old_at if new.at is None else new.at, old_place
        if repeats(old_at, old_body):
            if arrived:
                _mark_arrived(session, log, slot, new.key)
            return False
        # What was believed before a correction stays visible to `as_of`, unless the correction is dated later anyway.
        since = at if at > old_since else max(at, session.now)
        _close(session, log, slot, new.key, since)
    body = contexts.shorten(session, new.body) if log is FEEDBACK else new.body
    row = (session.book, session.lines, slot, new.key, at, since, FOREVER, session.seq, new.value, body, place)
    session.change(
        f"INSERT INTO {log.table} ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row, int(arrived)
    )
    session.lines += 1
    had_verdict = old is not None and old[2] is not None
    _recompute_standing(session, log, slot, (new.value is not None) - had_verdict)
    return True


def is_retry(new: Line, at: int, body: bytes) -> bool:
    """Whether `new` says the same as a stored line with this time and body."""
    return new.at in (None, at) and validation.decode_json(body) == validation.decode_json(new.body)


def _last_arrived(session: Session, log: Log, slot: int, key: str, columns: str) -> Row | None:
    """The last line under this key that came with its case.

    Closed rows count: a file that has not changed says nothing about what was corrected or retracted since.
    """
    under_key = f"FROM {log.table} WHERE book = ? AND slot = ? AND key = ? AND arrived = 1"
    return first_row(session.rows(f"SELECT {columns} {under_key} ORDER BY line DESC LIMIT 1", slot, key))


def arrivals(session: Session, log: Log, slots: list[int]) -> dict[int, dict[str, Row]]:
    """`_last_arrived` for every key of these cases at once, as its time and body."""
    sql = f"SELECT slot, key, at, body FROM {log.table} WHERE book = ? AND arrived = 1 AND slot IN ({{}})"
    found: dict[int, dict[str, Row]] = {}
    for slot, key, at, body in select_in(session.tx, f"{sql} ORDER BY slot, line", (session.book,), slots):
        found.setdefault(slot, {})[key] = (at, body)
    return found


def _mark_arrived(session: Session, log: Log, slot: int, key: str) -> None:
    # Not a `change`, since no index follows the flag.
    sql = f"UPDATE {log.table} SET arrived = 1 WHERE book = ? AND slot = ? AND key = ? AND until = ?"
    session.tx.execute(sql, (session.book, slot, key, FOREVER))


def _has_context_from_retrieval(session: Session, slot: int, key: str, context: str) -> bool:
    """Whether the feedback under `key` got this context from its retrieval."""
    sql = "SELECT asked, body FROM feedback WHERE book = ? AND slot = ? AND key = ? AND until = ?"
    old = _last_arrived(session, FEEDBACK, slot, key, "asked, body") or first_row(session.rows(sql, slot, key, FOREVER))
    if old is None or old[0] != context.encode():
        return False
    return "context" not in validation.decode_json(contexts.expand(session, [old[1]])[0])


def append_feedback(
    session: Session,
    slot: int,
    feedback: Feedback,
    new: Line,
    default_at: int,
    asked: str | None = None,
    *,
    arrived: bool = False,
) -> None:
    """Store feedback with the revision it was about, and the query of the retrieval that it names."""
    # An export spells out the context that a retrieval implied; taking it back in is no correction.
    if (
        feedback.retrieval
        and feedback.context
        and _has_context_from_retrieval(session, slot, new.key, feedback.context)
    ):
        asked, new = feedback.context, to_line(replace(feedback, context=None), new.key)
    if append(session, FEEDBACK, slot, new, default_at, arrived=arrived):
        ((current,),) = session.rows("SELECT revision FROM cases WHERE book = ? AND slot = ?", slot)
        revision = min(feedback.revision or current, current)
        _describe_feedback(session, revision, feedback.retrieval, asked.encode() if asked else None)


def _describe_feedback(session: Session, revision: int, retrieval: str | None, asked: bytes | None) -> None:
    """Say what the feedback that was just appended is about."""
    session.change(
        "UPDATE feedback SET revision = ?, retrieval = ?, asked = ? WHERE book = ? AND seq = ? AND line = ?",
        *(revision, retrieval, asked, session.book, session.seq, session.lines - 1),
    )


def named_log(name: str) -> Log:
    """The log that a caller means by "outcomes" or "feedback"."""
    by_name = {log.table: log for log in (OUTCOMES, FEEDBACK)}
    if validation.text(name, "log") not in by_name:
        raise InputError(f"There is no log {quote(name)}. {did_you_mean(name, by_name)}")
    return by_name[name]


def restore(session: Session, case_id: str, key: str, log: Log) -> None:
    """Bring back the line that was last retracted under a key. If the key is in force, nothing changes."""
    slot, extra = session.slot(case_id), ", revision, retrieval, asked" if log is FEEDBACK else ""
    sql = f"SELECT until, at, value, body, place{extra} FROM {log.table} WHERE book = ? AND slot = ? AND key = ?"
    if (last := first_row(session.rows(f"{sql} ORDER BY line DESC LIMIT 1", slot, key))) is None:
        raise NotFoundError(f"Case {quote(case_id)} has nothing with key {quote(key)} to bring back.")
    until, at, value, body, place, *about = last
    if until != FOREVER and append(session, log, slot, Line(key, at, value, body), at, place=place) and about:
        _describe_feedback(session, *about)


def retract(session: Session, case_id: str, key: str, only: Log | None = None) -> None:
    slot, known = session.slot(case_id), False
    for log in (only,) if only else (OUTCOMES, FEEDBACK):
        rows = session.rows(f"SELECT until, value FROM {log.table} WHERE book = ? AND slot = ? AND key = ?", slot, key)
        known = known or bool(rows)
        for until, value in rows:
            if until == FOREVER:
                _close(session, log, slot, key, session.now)
                _recompute_standing(session, log, slot, -(value is not None))
    if not known:
        sql = "SELECT key FROM {} WHERE book = ? AND slot = ? AND until = ? LIMIT 100"
        keys = [row[0] for log in (OUTCOMES, FEEDBACK) for row in session.rows(sql.format(log.table), slot, FOREVER)]
        raise NotFoundError(
            f"Case {quote(case_id)} has no outcome or feedback with key {quote(key)}. {did_you_mean(key, keys)}"
        )


def _close(session: Session, log: Log, slot: int, key: str, until: int) -> None:
    sql = f"UPDATE {log.table} SET until = ?, seq = ? WHERE book = ? AND slot = ? AND key = ? AND until > ?"
    session.change(sql, until, session.seq, session.book, slot, key, until)


def _recompute_standing(session: Session, log: Log, slot: int, added: int) -> None:
    """Update a case's moving average of this log, and add `added` to its count."""
    schema = session.settings.schema
    latest = session.rows(
        f"SELECT value FROM {log.table} WHERE book = ? AND slot = ? AND until = ? AND value IS NOT NULL "
        "ORDER BY at DESC, place DESC LIMIT ?",
        *(slot, FOREVER, effective_window(schema.learning_rate)),
    )
    standing = moving_average((value for (value,) in reversed(latest)), schema.prior, schema.learning_rate)
    session.change(
        f"UPDATE cases SET {log.standing} = ?, {log.tally} = {log.tally} + ?, seq = ? WHERE book = ? AND slot = ?",
        *(standing, added, session.seq, session.book, slot),
    )


def recompute_standings(session: Session) -> None:
    prior = session.settings.schema.prior
    reset = "UPDATE cases SET confidence = ?, usefulness = ?, seq = ? WHERE book = ?"
    session.change(reset, prior, prior, session.seq, session.book)
    for log in (OUTCOMES, FEEDBACK):
        for (slot,) in session.rows(f"SELECT slot FROM cases WHERE book = ? AND {log.tally} > 0"):
            _recompute_standing(session, log, slot, 0)


def cite(session: Session, slot: int, citation: Citation) -> bool:
    """Record a citation, and say whether it is new."""
    at = session.now if citation.at is None else to_micros(citation.at)
    if session.rows("SELECT 1 FROM citations WHERE book = ? AND slot = ? AND source = ?", slot, citation.source):
        return False
    insert(session.tx, "citations", [(session.book, slot, citation.source, citation.by, at)])
    return True


def citations_by_case(session: Session, slots: list[int]) -> dict[int, list[Citation]]:
    found: dict[int, list[Citation]] = {slot: [] for slot in slots}
    sql = "SELECT slot, source, cited_by, at FROM citations WHERE book = ? AND slot IN ({}) ORDER BY at, source"
    for slot, source, by, at in select_in(session.tx, sql, (session.book,), slots):
        found[slot].append(unchecked_record(Citation, source, by, from_micros(at)))
    return found


def find_citations(session: Session, slot: int | None, source: str | None) -> list[Row]:
    """Rows of case id, source, citer and time, the oldest first."""
    conditions = {column: value for column, value in (("slot", slot), ("source", source)) if value is not None}
    return session.rows(
        "SELECT c.id, n.source, n.cited_by, n.at FROM citations n JOIN cases c ON c.book = n.book AND c.slot = n.slot "
        f"WHERE n.book = ? {''.join(f'AND n.{column} = ? ' for column in conditions)}ORDER BY n.at, n.source, n.slot",
        *conditions.values(),
    )
