"""Walking through a whole casebook a page at a time, so that no transaction stays open while the caller works."""

from collections.abc import Iterator, Sequence
from typing import Any

from caselore.cases import interchange
from caselore.cases.filters import Condition, Field
from caselore.cases.results import Entry
from caselore.cases.times import from_micros
from caselore.cases.values import is_number, token
from caselore.retain import citations, entries, state
from caselore.retain.books import Book, Session

_PAGE = 200


def _page(session: Session, after: int, end: int) -> dict[int, int]:
    """The next slots, each with the time of its current version."""
    sql = "SELECT slot, since FROM cases WHERE book = ? AND slot > ? AND slot < ? ORDER BY slot LIMIT ?"
    return dict(session.rows(sql, after, end, _PAGE))


def _passes(entry: Entry, conditions: Sequence[Condition]) -> bool:
    return entry.status != entries.ERASED and all(each.holds(each.field.of(entry)) for each in conditions)


def in_stored_order(book: Book, conditions: Sequence[Condition], end: int) -> Iterator[tuple[int, Entry]]:
    slots = [-1]
    while slots:
        with book.reading() as session:
            slots = list(_page(session, slots[-1], end))
            page = entries.entries(session, slots)
        yield from ((slot, entry) for slot, entry in zip(slots, page, strict=True) if _passes(entry, conditions))


def in_order_of(
    field: Field, descending: bool, book: Book, conditions: Sequence[Condition], end: int
) -> Iterator[Entry]:
    """Entries by `field`, with those that lack it last. Only the keys are held in memory."""
    keys = [(field.of(entry), slot) for slot, entry in in_stored_order(book, conditions, end)]
    present = [key for key in keys if key[0] is not None]
    present.sort(key=lambda key: (0, key[0]) if is_number(key[0]) else (1, token(key[0])), reverse=descending)
    slots = [slot for _, slot in present] + [slot for value, slot in keys if value is None]
    for start in range(0, len(slots), _PAGE):
        with book.reading() as session:
            page = entries.entries(session, slots[start : start + _PAGE])
        yield from (entry for entry in page if _passes(entry, conditions))


def export(book: Book) -> Iterator[dict[str, Any]]:
    with book.reading() as session:
        end, settings = session.slots, session.settings
        header = {"caselore": interchange.VERSION, "schema": settings.schema.to_dict()}
        header |= {"declared": settings.declared, "inferred": list(settings.inferred)}
        header |= {"state": state.everything(session), "tuning": dict(settings.tuning)}
    yield header
    slots = [-1]
    while slots:
        with book.reading() as session:
            since = _page(session, slots[-1], end)
            slots = list(since)
            page = entries.entries(session, slots)
            ratings, cited = entries.feedback(session, slots), citations.of_cases(session, slots)
        for slot, entry in zip(slots, page, strict=True):
            yield interchange.exported(entry, from_micros(since[slot]), ratings[slot], cited[slot])
