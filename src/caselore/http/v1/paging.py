"""Cursors. Each holds all that any replica needs to go on, and fits only the listing that it came from."""

import base64
import hashlib
import secrets
import threading
from array import array
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from caselore import Casebook, Entry, InputError
from caselore.cases import filters, values
from caselore.cases.filters import Condition, Field
from caselore.cases.records import Value
from caselore.http import limits
from caselore.http.v1.shapes import Page, Paging
from caselore.retain import entries, scanning

V = TypeVar("V", bound=Value)
Place = Annotated[int, msgspec.Meta(ge=-1, le=2**53)]
_STEP = 200
_KEY_CHARS = 200
_ORDERS_KEPT = 32
# The slots that remain of recent ordered scans. Without one, a page costs a reading of the whole casebook.
_orders: dict[tuple[str, str], Sequence[int]] = {}
_keeping = threading.Lock()


class _Cursor(NamedTuple):
    """The last slot given, the end of those that existed at the start, and for an ordered scan the last one's key."""

    listing: str
    slot: Place = -1
    end: Place = 0
    order: str = ""
    place: Place = 0
    key: float | int | str | None = None
    long_key: bool = False

    def text(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")


def _resumed(book: Casebook, paging: Paging, end: int, *asked: object) -> _Cursor:
    listing = hashlib.blake2b(values.encode([book._book.uid, asked], canonical=True), digest_size=8).hexdigest()
    if not paging.cursor:
        return _Cursor(listing, end=end)
    try:
        cursor = msgspec.json.decode(base64.urlsafe_b64decode(paging.cursor + "=="), type=_Cursor)
    except (ValueError, msgspec.DecodeError):
        cursor = _Cursor("")
    if cursor.listing != listing:
        raise InputError(
            "The cursor is not from this listing. Repeat the first page's other arguments, or start again."
        )
    return cursor


def of_list(book: Casebook, found: Sequence[V], paging: Paging, *asked: object) -> Page[V]:
    """A page of a report that is worked out whole."""
    cursor = _resumed(book, paging, 0, *asked)
    stop = (start := max(cursor.place, 0)) + paging.limit
    return _page(found[start:stop], cursor._replace(place=stop) if stop < len(found) else None)


def of_cases(book: Casebook, where: Any, order_by: str, paging: Paging) -> Page[Entry]:
    """A page of `book.scan(where, order_by)`."""
    with book._book.reading() as session:
        schema, end, label = session.settings.schema, session.slots, session.label
    conditions, cursor = filters.parse(where, schema, label), _resumed(book, paging, end, where, order_by)
    if not order_by:
        return _stored(book, conditions, cursor, paging.limit)
    descending = order_by.startswith("-") and order_by not in schema.features
    field = filters.field(order_by[descending:], schema, label)
    if (slots := _orders.get((cursor.listing, cursor.order))) is None:
        slots = _remaining(book, conditions, field, descending, cursor)
        cursor = cursor._replace(order=secrets.token_hex(6), place=0)
    stop = (start := max(cursor.place, 0)) + paging.limit
    with book._book.reading() as session:
        read = entries.entries(session, list(slots[start:stop]))
    passing = [each for each in read if scanning._passes(each, conditions)]
    with _keeping:
        _orders.pop((cursor.listing, cursor.order), None)
        if stop >= len(slots):
            return _page(passing, None)
        _orders[cursor.listing, cursor.order] = slots
        if len(_orders) > _ORDERS_KEPT:
            del _orders[next(iter(_orders))]
    for slot, entry in zip(slots[start:stop], read, strict=True):
        if entry.status != entries.ERASED:
            key = _key(field, entry)
            long = isinstance(key, str) and len(key) > _KEY_CHARS
            cursor = cursor._replace(slot=slot, key=str(key)[:_KEY_CHARS] if long else key, long_key=long)
    return _page(passing, cursor._replace(place=stop))


def _stored(book: Casebook, conditions: Sequence[Condition], cursor: _Cursor, limit: int) -> Page[Entry]:
    sql = "SELECT slot FROM cases WHERE book = ? AND slot > ? AND slot < ? ORDER BY slot LIMIT ?"
    found: list[Entry] = []
    step, last = _STEP if conditions else min(limit + 1, _STEP), cursor.slot
    with book._book.reading() as session:
        for _ in range(0, limits.EXAMINED, step):
            slots = [slot for (slot,) in session.rows(sql, last, cursor.end, step)]
            for slot, entry in zip(slots, entries.entries(session, slots), strict=True):
                if len(found) == limit:
                    return _page(found, cursor._replace(slot=last))
                last = slot
                if scanning._passes(entry, conditions):
                    found.append(entry)
            if len(slots) < step:
                return _page(found, None)
    return _page(found, cursor._replace(slot=last))


def _remaining(
    book: Casebook, conditions: Sequence[Condition], field: Field, descending: bool, cursor: _Cursor
) -> Sequence[int]:
    """The slots that come after the cursor's, in order."""
    keys = {slot: _key(field, entry) for slot, entry in scanning.in_stored_order(book._book, conditions, cursor.end)}
    # The cursor's case is put where it was, though it may have changed or gone since.
    if cursor.slot >= 0 and not (cursor.long_key and cursor.slot in keys):
        keys[cursor.slot] = cursor.key
    present = sorted(slot for slot, key in keys.items() if key is not None)
    present.sort(key=lambda slot: (isinstance(keys[slot], str), keys[slot]), reverse=descending)
    slots = present + sorted(slot for slot, key in keys.items() if key is None)
    return array("q", slots[slots.index(cursor.slot) + 1 :] if cursor.slot >= 0 else slots)


def _key(field: Field, entry: Entry) -> Any:
    value = field.of(entry)
    return value if value is None or values.is_number(value) else values.token(value)


def _page(items: Sequence[V], cursor: _Cursor | None) -> Page[V]:
    return Page(list(items), cursor.text() if cursor else None)
