"""Reading cases with their logs: by slot, as they are or were, and a page at a time for scans and exports."""

import secrets
import threading
from array import array
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from caselore.cases import filters, interchange, validation
from caselore.cases.confidence import moving_average
from caselore.cases.filters import Field
from caselore.cases.interchange import decode_case
from caselore.cases.records import Case, Feedback, Outcome, unchecked_record
from caselore.cases.results import Entry
from caselore.cases.times import FOREVER, from_micros
from caselore.retain import books, contexts, logs, migrations
from caselore.retain.books import Book, Session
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
    found = _lines(session, FEEDBACK, "body, key, at, revision, asked", slots, NOW)
    bodies = iter(contexts.expand(session, [row[0] for slot in slots for row in found.get(slot, ())]))
    return {slot: [_feedback(next(bodies), *row[1:]) for row in found.get(slot, ())] for slot in slots}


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
        Outcome,
        get("success"),
        get("agent"),
        get("results", {}),
        get("note"),
        key,
        from_micros(at),
        get("exception"),
        get("passed_on"),
    )


def _feedback(body: bytes, key: str, at: int, revision: int, asked: bytes | None) -> Feedback:
    get = validation.decode_json(body).get
    context = get("context", asked.decode() if asked else None)
    return unchecked_record(
        Feedback, get("helped"), context, get("retrieval"), get("source"), get("note"), key, from_micros(at), revision
    )


def _erased_fields(session: Session, slot: int) -> dict[str, Any]:
    # A case that a failover rolled back, in the middle of a scan, has no tombstone.
    ((case_id,),) = session.rows("SELECT id FROM tombstones WHERE book = ? AND slot = ?", slot) or [("",)]
    prior = session.settings.schema.prior
    standing = {"confidence": prior, "outcome_count": 0, "usefulness": prior, "feedback_count": 0}
    return {
        "case": unchecked_record(Case, case_id, None, {}, None, (), {}, None),
        "status": ERASED,
        "outcomes": (),
        "revision": 0,
    } | standing


_Integer = Annotated[int, Meta(ge=-1, le=2**53)]
_PAGE = 200
_KEY_CHARS = 200
_ORDERS_KEPT = 32
# The slots that remain of recent ordered scans. Without one, a page costs a reading of the whole casebook.
_orders: dict[tuple[str, str], Sequence[int]] = {}
_orders_lock = threading.Lock()


class Position(NamedTuple):
    """Where a scan has got to. It is all that any process needs to go on.

    Attributes:
        listing: Identifies the casebook and what was asked of it.
        slot: The last slot that was given.
        end: The first slot that did not exist when the scan began.
        order: For an ordered scan, names the sorted slots that a process may have cached.
        place: The next place in those.
        key: The sort key of the last case that was given.
        long_key: Whether `key` has been cut short.
    """

    listing: str
    slot: _Integer = -1
    end: _Integer = 0
    order: str = ""
    place: _Integer = 0
    key: float | int | str | None = None
    long_key: bool = False


class Scan:
    """The cases that pass `where`, as stored or by a field, with those that lack it last."""

    def __init__(self, book: Book, where: Any, order_by: str | None) -> None:
        with book.reading() as session:
            schema, self.end = session.settings.schema, session.slots
        self._book, self._conditions = book, filters.parse(where, schema, book.label)
        self._field: Field | None = None
        if order_by is not None:
            self._descending = validation.text(order_by, "order_by").startswith("-") and order_by not in schema.features
            self._field = filters.resolve_field(order_by[self._descending :], schema, book.label)

    def __iter__(self) -> Iterator[Entry]:
        start = Position("", end=self.end)
        if self._field is None:
            yield from (entry for _, entry in self._in_stored_order(start, _PAGE) if self._passes(entry))
        else:
            slots = self._ordered_slots(self._field, start)
            for first in range(0, len(slots), _PAGE):
                yield from filter(self._passes, self._read(slots[first : first + _PAGE]))

    def page(self, after: Position, limit: int, examined: int) -> tuple[list[Entry], Position | None]:
        """Up to `limit` entries, and where to go on. Unordered, it stops once it has looked at `examined`."""
        if self._field is not None:
            return self._ordered_page(self._field, after, limit)
        found: list[Entry] = []
        last, step = after.slot, _PAGE if self._conditions else min(limit + 1, _PAGE)
        for seen, (slot, entry) in enumerate(self._in_stored_order(after, step)):
            if len(found) == limit or seen == examined:
                return found, after._replace(slot=last)
            last = slot
            if self._passes(entry):
                found.append(entry)
        return found, None

    def _ordered_page(self, field: Field, after: Position, limit: int) -> tuple[list[Entry], Position | None]:
        if (slots := _orders.get((after.listing, after.order))) is None:
            slots = self._ordered_slots(field, after)
            after = after._replace(order=secrets.token_hex(6), place=0)
        stop = (start := max(after.place, 0)) + limit
        read = self._read(slots[start:stop])
        passing = list(filter(self._passes, read))
        with _orders_lock:
            _orders.pop((after.listing, after.order), None)
            if stop >= len(slots):
                return passing, None
            _orders[after.listing, after.order] = slots
            if len(_orders) > _ORDERS_KEPT:
                del _orders[next(iter(_orders))]
        for slot, entry in zip(slots[start:stop], read, strict=True):
            if entry.status != ERASED:
                key = _key(field, entry)
                long = isinstance(key, str) and len(key) > _KEY_CHARS
                after = after._replace(slot=slot, key=str(key)[:_KEY_CHARS] if long else key, long_key=long)
        return passing, after._replace(place=stop)

    def _in_stored_order(self, after: Position, step: int) -> Iterator[tuple[int, Entry]]:
        slots = [after.slot]
        while slots:
            with self._book.reading() as session:
                slots = list(_next_slots(session, slots[-1], after.end, step))
                page = entries(session, slots)
            yield from zip(slots, page, strict=True)

    def _ordered_slots(self, field: Field, after: Position) -> Sequence[int]:
        """The slots that come after this position, in order. Only the keys are held in memory."""
        everything = self._in_stored_order(after._replace(slot=-1), _PAGE)
        keys = {slot: _key(field, entry) for slot, entry in everything if self._passes(entry)}
        # The position's case is put where it was, though it may have changed or gone since.
        if after.slot >= 0 and not (after.long_key and after.slot in keys):
            keys[after.slot] = after.key
        present = sorted(slot for slot, key in keys.items() if key is not None)
        present.sort(key=lambda slot: (isinstance(keys[slot], str), keys[slot]), reverse=self._descending)
        slots = present + sorted(slot for slot, key in keys.items() if key is None)
        return array("q", slots[slots.index(after.slot) + 1 :] if after.slot >= 0 else slots)

    def _read(self, slots: Sequence[int]) -> list[Entry]:
        with self._book.reading() as session:
            return entries(session, list(slots))

    def _passes(self, entry: Entry) -> bool:
        return entry.status != ERASED and all(test.holds(test.field.of(entry)) for test in self._conditions)


def _key(field: Field, entry: Entry) -> Any:
    value = field.of(entry)
    return value if value is None or validation.is_number(value) else validation.token(value)


def _next_slots(session: Session, after: int, end: int, most: int = _PAGE) -> dict[int, int]:
    """The next slots, each with the time of its current version."""
    sql = "SELECT slot, since FROM cases WHERE book = ? AND slot > ? AND slot < ? ORDER BY slot LIMIT ?"
    return dict(session.rows(sql, after, end, most))


def export(book: Book) -> Iterator[dict[str, Any]]:
    """A header with the casebook's settings and state, and then each case with its logs."""
    with book.reading() as session:
        end, settings = session.slots, session.settings
        header = {
            "caselore": interchange.VERSION,
            "format": migrations.current_format(),
            "schema": settings.schema.to_dict(),
        }
        header |= {"declared": settings.declared, "inferred": list(settings.inferred)}
        header |= {"state": books.read_state(session), "tuning": dict(settings.tuning)}
    yield header
    slots = [-1]
    while slots:
        with book.reading() as session:
            since = _next_slots(session, slots[-1], end)
            slots = list(since)
            page = entries(session, slots)
            ratings, cited = feedback(session, slots), logs.citations_by_case(session, slots)
        for slot, entry in zip(slots, page, strict=True):
            yield interchange.export_record(entry, from_micros(since[slot]), ratings[slot], cited[slot])
