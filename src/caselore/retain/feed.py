"""The rows that an index is built from: those changed since a given write, or those of given cases."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, starmap
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from caselore.cases import validation
from caselore.cases.filters import TRACK_RECORD, Field
from caselore.cases.interchange import ACTIVE
from caselore.cases.times import FOREVER
from caselore.retain import contexts
from caselore.retain.books import Session
from caselore.retain.store import Row, select_in

_BATCH_ROWS = 2000
# The tables in which a write can touch a case.
_CHANGING = ("cases", "outcomes", "feedback", "vectors", "tombstones")
# The most changed slots that are held in memory at a time.
_SLOTS = 50_000

_CURRENT = (
    f"SELECT slot, version, status, since, {FOREVER}, id, created_at, body, revision, {', '.join(TRACK_RECORD)} "
    "FROM cases WHERE book = ?"
)
_REPLACED = (
    "SELECT h.slot, h.version, h.status, h.since, h.until, c.id, c.created_at, h.body, h.revision FROM history h"
)
_OUTCOMES = "SELECT line, slot, at, since, until, value, body FROM outcomes WHERE book = ?"
_FEEDBACK = "SELECT line, slot, at, since, until, value, body, asked, revision FROM feedback WHERE book = ?"


class VersionRow(NamedTuple):
    """One version of a case, in force from `since` to `until`. Only the current one has the last four fields."""

    slot: int
    version: int
    status: str
    since: int
    until: int
    id: str
    created_at: int
    body: bytes
    revision: int
    confidence: float | None = None
    outcome_count: int | None = None
    usefulness: float | None = None
    feedback_count: int | None = None


class LogRow(NamedTuple):
    """One outcome or feedback. Only feedback has the query that was `asked`, and the `revision` that it is about."""

    line: int
    slot: int
    at: int
    since: int
    until: int
    value: float | None
    body: bytes
    asked: bytes | None = None
    revision: int | None = None


class VectorRow(NamedTuple):
    """The embeddings of one text, which `digest` identifies."""

    part: str
    slot: int
    digest: int
    body: bytes


R = TypeVar("R", VersionRow, LogRow, VectorRow)


class Version(NamedTuple):
    """An active version of a case, with its body decoded."""

    row: VersionRow
    case: Mapping[str, Any]

    @property
    def is_live(self) -> bool:
        return self.row.until == FOREVER

    def value(self, field: Field) -> Any:
        """What a filter on this field compares."""
        if field.source != "case":
            return field.comparable(self.case.get("meta" if field.source == "meta" else "features", {}).get(field.name))
        value = getattr(self.row, field.name)
        return float(value) if field.name in TRACK_RECORD and value is not None else value


# What has changed since the write `after`, in batches.


def replaced_versions(session: Session, after: int) -> Iterator[list[VersionRow]]:
    sql = f"{_REPLACED} CROSS JOIN cases c WHERE c.book = h.book AND c.slot = h.slot AND h.book = ? AND h.seq > ?"
    return _batches(VersionRow, session, sql, after)


def current_versions(session: Session, after: int) -> Iterator[list[VersionRow]]:
    return _batches(VersionRow, session, f"{_CURRENT} AND seq > ?", after)


def outcomes(session: Session, after: int) -> Iterator[list[LogRow]]:
    return _batches(LogRow, session, f"{_OUTCOMES} AND seq > ? ORDER BY seq, line", after)


def feedback(session: Session, after: int) -> Iterator[list[LogRow]]:
    for batch in _batches(LogRow, session, f"{_FEEDBACK} AND seq > ? ORDER BY seq, line", after):
        yield _with_contexts(session, batch)


def _with_contexts(session: Session, rows: list[LogRow]) -> list[LogRow]:
    bodies = contexts.expand(session, [row.body for row in rows])
    return [row if body is row.body else row._replace(body=body) for row, body in zip(rows, bodies, strict=True)]


def vectors(session: Session, after: int) -> Iterator[list[VectorRow]]:
    """In the order of their writes, with a write's new model first."""
    sql = "SELECT part, slot, digest, body FROM vectors WHERE book = ? AND seq > ? ORDER BY seq, slot"
    return _batches(VectorRow, session, sql, after)


def erased_slots(session: Session, after: int) -> list[int]:
    return [slot for (slot,) in session.rows("SELECT slot FROM tombstones WHERE book = ? AND seq > ?", after)]


def erased_ids(session: Session, after: int) -> list[str]:
    return [case_id for (case_id,) in session.rows("SELECT id FROM tombstones WHERE book = ? AND seq > ?", after)]


def changed_slots(session: Session, after: int, start: int) -> Iterator[list[int]]:
    """The slots from `start` on that a later write has touched, in order, a bounded number at a time."""

    def by_table(query: str, *parameters: int) -> list[list[Row]]:
        return [session.rows(query.format(table), *parameters) for table in _CHANGING]

    def merged(found: list[list[Row]]) -> list[int]:
        return sorted({slot for rows in found for (slot,) in rows if slot >= start})

    found = by_table(f"SELECT slot FROM {{}} WHERE book = ? AND seq > ? LIMIT {_SLOTS}", after)
    if all(len(rows) < _SLOTS for rows in found):
        yield merged(found)
        return
    for low in range(start, session.slots, _SLOTS):
        query = "SELECT DISTINCT slot FROM {} WHERE book = ? AND slot >= ? AND slot < ? AND seq + 0 > ?"
        yield merged(by_table(query, low, low + _SLOTS, after))


def _batches(row_type: type[R], session: Session, sql: str, after: int) -> Iterator[list[R]]:
    rows = starmap(row_type, session.tx.stream(sql, (session.book, after)))
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield batch


# The rows of given cases.


def current_versions_of(session: Session, slots: Sequence[int]) -> list[Version]:
    return _active(_of(session, f"{_CURRENT} AND slot", slots))


def replaced_versions_of(session: Session, slots: Sequence[int], after: int) -> list[Version]:
    # The sum keeps the planner to the slots, which are few, rather than to the writes.
    return _replaced(session, slots, "h.seq + 0 > ?", after)


def versions_as_of(session: Session, slots: Sequence[int], as_of: int | None) -> list[Version]:
    current = current_versions_of(session, slots)
    if as_of is None:
        return current
    already_current = [version for version in current if version.row.since <= as_of]
    return already_current + _replaced(session, slots, "h.since <= ? AND h.until > ?", as_of, as_of)


def outcomes_of(session: Session, slots: Sequence[int]) -> list[LogRow]:
    """In the order that they were written."""
    return sorted(starmap(LogRow, _of(session, f"{_OUTCOMES} AND slot", slots)), key=attrgetter("line"))


def feedback_of(session: Session, slots: Sequence[int]) -> list[LogRow]:
    """In the order that it was written."""
    rows = sorted(starmap(LogRow, _of(session, f"{_FEEDBACK} AND slot", slots)), key=attrgetter("line"))
    return _with_contexts(session, rows)


def embeddings_of(session: Session, slots: Sequence[int]) -> dict[tuple[str, int], bytes]:
    """By part and digest."""
    rows = _of(session, "SELECT part, digest, body FROM vectors WHERE book = ? AND slot", slots)
    return {(part, digest): body for part, digest, body in rows}


def erased_among(session: Session, slots: Sequence[int]) -> list[int]:
    return [slot for (slot,) in _of(session, "SELECT slot FROM tombstones WHERE book = ? AND slot", slots)]


def sizes_of(session: Session, slots: Sequence[int]) -> dict[int, int]:
    """The bytes of each case."""
    return dict(_of(session, "SELECT slot, LENGTH(body) FROM cases WHERE book = ? AND slot", slots))


def _of(session: Session, sql: str, slots: Sequence[int], *parameters: Any) -> list[Row]:
    """Run `sql`, which ends with the name of a slot column, for these slots."""
    return list(select_in(session.tx, sql + " IN ({})", (session.book, *parameters), slots))


def _replaced(session: Session, slots: Sequence[int], test: str, *parameters: Any) -> list[Version]:
    sql = f"{_REPLACED} JOIN cases c ON c.book = h.book AND c.slot = h.slot WHERE h.book = ? AND {test} AND h.slot"
    return _active(_of(session, sql, slots, *parameters))


def _active(rows: list[Row]) -> list[Version]:
    return [Version(row, validation.decode_json(row.body)) for row in starmap(VersionRow, rows) if row.status == ACTIVE]


def hidden_slots(session: Session) -> list[int]:
    """The slots of the retired and superseded cases."""
    return [slot for (slot,) in session.rows("SELECT slot FROM cases WHERE book = ? AND status <> ?", ACTIVE)]


# The casebook as it was after an earlier write.


class Checkpoint(NamedTuple):
    """A casebook's counters just after one write. See `Session`."""

    seq: int
    stamp: int
    slots: int
    lines: int
    erased: int

    @classmethod
    def of(cls, session: Session) -> "Checkpoint":
        return cls(session.seq, session.stamp, session.slots, session.lines, session.erased)

    def is_continued_by(self, session: Session) -> bool:
        """Whether all that the casebook held at this checkpoint can still be read."""
        return self.erased == session.erased and session.descends_from(self.seq, self.stamp)


def contents_at(session: Session, slots: Sequence[int], at: Checkpoint, *, hidden: bool = False) -> dict[int, Any]:
    """By slot, the content of those of these cases that were active at a checkpoint, or else of those that were not."""
    slots = [slot for slot in slots if slot < at.slots]
    rows = _of(session, "SELECT slot, status, body FROM cases WHERE book = ? AND slot", slots)
    if at.seq != session.seq:
        sql = "SELECT version, slot, status, body FROM history WHERE book = ? AND seq + 0 > ? AND slot"
        # Of the versions replaced since, the earliest is the one that was current, so it has to come last.
        rows += [row[1:] for row in sorted(_of(session, sql, slots, at.seq), reverse=True)]
    versions = {slot: (status, body) for slot, status, body in rows}
    return {
        slot: validation.decode_json(body) for slot, (status, body) in versions.items() if (status != ACTIVE) == hidden
    }


def outcomes_at(session: Session, slots: Sequence[int], at: Checkpoint) -> list[tuple[int, Any]]:
    """The slot and content of each outcome of these cases that was in force at a checkpoint."""
    sql = "SELECT slot, body FROM outcomes WHERE book = ? AND line < ? AND (until = ? OR seq + 0 > ?) AND slot"
    return [(slot, validation.decode_json(body)) for slot, body in _of(session, sql, slots, at.lines, FOREVER, at.seq)]


# What a fit needs to know of how the casebook was written.


def rule_changes(session: Session, as_of: int | None) -> Iterator[tuple[int, Any]]:
    """The slot and content of each change that a rule has made and nobody has undone, up to `as_of`."""
    sql = "SELECT slot, body FROM changes WHERE book = ? AND undone = 0 AND at <= ?"
    for slot, body in session.rows(sql, FOREVER if as_of is None else as_of):
        yield slot, validation.decode_json(body)
