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


def hidden_slots(session: Session) -> list[int]:
    """The slots of the retired and superseded cases."""
    return [slot for (slot,) in session.rows("SELECT slot FROM cases WHERE book = ? AND status <> ?", ACTIVE)]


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


def last_slot_of_write(session: Session, slot: int) -> int:
    """The last slot that was written together with this one."""
    # A later write to a case replaces its `seq`, but the lowest from here on is still that of their arrival.
    sql = "SELECT slot FROM cases WHERE book = ? AND slot >= ? ORDER BY seq + 0, slot DESC LIMIT 1"
    return int(max((last for (last,) in session.rows(sql, slot)), default=slot))


def last_line_of_write(session: Session, slot: int, until: int, at: int, line: int) -> int:
    """The number of the last outcome that was written together with this one, which the arguments locate."""
    table = "FROM outcomes WHERE book = ?"
    sql = f"SELECT seq {table} AND slot = ? AND until = ? AND at = ? AND line = ?"
    ((seq,),) = session.rows(sql, slot, until, at, line)
    return int(session.rows(f"SELECT line {table} AND seq = ? ORDER BY line DESC LIMIT 1", seq)[0][0])


def rule_changes(session: Session, as_of: int | None) -> Iterator[tuple[int, Any]]:
    """The slot and content of each change that a rule has made and nobody has undone, up to `as_of`."""
    sql = "SELECT slot, body FROM changes WHERE book = ? AND undone = 0 AND at <= ?"
    for slot, body in session.rows(sql, FOREVER if as_of is None else as_of):
        yield slot, validation.decode_json(body)
