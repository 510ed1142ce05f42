"""The rows that an index is built from: those changed since a given write, or those of given cases."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.filters import TRACK_RECORD, Field
from caselore.cases.interchange import ACTIVE
from caselore.cases.times import FOREVER
from caselore.retain.books import Session
from caselore.retain.store import Row, select_in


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


_CHANGING = ("cases", "outcomes", "feedback", "vectors", "tombstones")
_SLOTS = 50_000


class Version(NamedTuple):
    """`row` is as `feed` gives it, and `case` is its decoded body."""

    row: Row
    case: Mapping[str, Any]

    @property
    def slot(self) -> int:
        return int(self.row[0])

    @property
    def span(self) -> tuple[int, int]:
        return self.row[3], self.row[4]

    @property
    def is_live(self) -> bool:
        return self.span[1] == FOREVER

    def value(self, field: Field) -> Any:
        """What a filter on this field compares. A replaced version has no standing."""
        if field.source != "case":
            return field.comparable(self.case.get("meta" if field.source == "meta" else "features", {}).get(field.name))
        own = dict(zip(TRACK_RECORD, map(float, self.row[9:]), strict=False))
        return (own | {"id": self.row[5], "created_at": self.row[6], "status": ACTIVE}).get(field.name)


def _of(session: Session, sql: str, slots: Sequence[int], *parameters: Any) -> list[Row]:
    return list(select_in(session.tx, sql + " IN ({})", (session.book, *parameters), slots))


def _active(rows: list[Row]) -> list[Version]:
    return [Version(row, validation.decode_json(row[7])) for row in rows if row[2] == ACTIVE]


def current_versions_of(session: Session, slots: Sequence[int]) -> list[Version]:
    columns = f"slot, version, status, since, {FOREVER}, id, created_at, body, revision, {', '.join(TRACK_RECORD)}"
    return _active(_of(session, f"SELECT {columns} FROM cases WHERE book = ? AND slot", slots))


def _replaced(session: Session, slots: Sequence[int], test: str, *parameters: Any) -> list[Version]:
    sql = (
        "SELECT h.slot, h.version, h.status, h.since, h.until, c.id, c.created_at, h.body, h.revision FROM history h "
        f"JOIN cases c ON c.book = h.book AND c.slot = h.slot WHERE h.book = ? AND {test} AND h.slot"
    )
    return _active(_of(session, sql, slots, *parameters))


def replaced_versions_of(session: Session, slots: Sequence[int], seq: int) -> list[Version]:
    # The sum keeps the planner to the slots, which are few, rather than to the writes.
    return _replaced(session, slots, "h.seq + 0 > ?", seq)


def versions_as_of(session: Session, slots: Sequence[int], as_of: int | None) -> list[Version]:
    if as_of is None:
        return current_versions_of(session, slots)
    still = [each for each in current_versions_of(session, slots) if each.span[0] <= as_of]
    return still + _replaced(session, slots, "h.since <= ? AND h.until > ?", as_of, as_of)


def outcomes_of(session: Session, slots: Sequence[int]) -> list[Row]:
    sql = "SELECT line, slot, at, since, until, value, body FROM outcomes WHERE book = ? AND slot"
    return _in_written_order(_of(session, sql, slots))


def feedback_of(session: Session, slots: Sequence[int]) -> list[Row]:
    sql = "SELECT line, slot, at, since, until, value, body, asked, revision FROM feedback WHERE book = ? AND slot"
    return _in_written_order(_of(session, sql, slots))


def _in_written_order(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row[0])


def embeddings_of(session: Session, slots: Sequence[int]) -> dict[tuple[str, int], bytes]:
    """By part and digest."""
    rows = _of(session, "SELECT part, digest, body FROM vectors WHERE book = ? AND slot", slots)
    return {(part, digest): body for part, digest, body in rows}


def erased_among(session: Session, slots: Sequence[int]) -> list[int]:
    return [slot for (slot,) in _of(session, "SELECT slot FROM tombstones WHERE book = ? AND slot", slots)]


def sizes_of(session: Session, slots: Sequence[int]) -> dict[int, int]:
    """The bytes of each case."""
    return dict(_of(session, "SELECT slot, LENGTH(body) FROM cases WHERE book = ? AND slot", slots))


def changed_slots(session: Session, seq: int, start: int) -> Iterator[list[int]]:
    """The slots from `start` on that a write after `seq` has touched, in order, a bounded number at a time."""

    def touched(test: str, *parameters: int) -> list[list[Row]]:
        return [session.rows(f"SELECT {test.format(table)}", *parameters) for table in _CHANGING]

    def merged(found: list[list[Row]]) -> list[int]:
        return sorted({slot for rows in found for (slot,) in rows if slot >= start})

    found = touched(f"slot FROM {{}} WHERE book = ? AND seq > ? LIMIT {_SLOTS}", seq)
    if all(len(rows) < _SLOTS for rows in found):
        yield merged(found)
        return
    for low in range(start, session.slots, _SLOTS):
        test = "DISTINCT slot FROM {} WHERE book = ? AND slot >= ? AND slot < ? AND seq + 0 > ?"
        yield merged(touched(test, low, low + _SLOTS, seq))
