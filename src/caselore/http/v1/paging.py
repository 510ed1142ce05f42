"""Cursors. Each holds all that any replica needs to go on, and fits only the listing that it came from."""

import base64
import hashlib
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from caselore import Casebook, Entry, InputError
from caselore.cases import validation
from caselore.http import limits
from caselore.http.v1.shapes import Page, Paging
from caselore.lore import book_of, decisions
from caselore.retain.retrieval_log import DecisionSummary
from caselore.retain.scan import Position, Scan

T = TypeVar("T")


def of_list(book: Casebook, found: Sequence[T], paging: Paging, *asked: object) -> Page[T]:
    """A page of a report that is worked out whole."""
    after = _resumed(book, paging, 0, *asked)
    stop = (start := max(after.place, 0)) + paging.limit
    return _page(found[start:stop], after._replace(place=stop) if stop < len(found) else None)


def of_cases(book: Casebook, where: Any, order_by: str, paging: Paging) -> Page[Entry]:
    """A page of `book.scan(where, order_by)`."""
    scan = Scan(book_of(book), where, order_by or None)
    return _page(*scan.page(_resumed(book, paging, scan.end, where, order_by), paging.limit, limits.EXAMINED))


def of_decisions(book: Casebook, kind: str | None, paging: Paging) -> Page[DecisionSummary]:
    after = _resumed(book, paging, 0, "decisions", kind)
    found = decisions(book, paging.limit + 1, kind, str(after.key or ""))
    return _page(found[: paging.limit], after._replace(key=found[-2].id) if len(found) > paging.limit else None)


def _resumed(book: Casebook, paging: Paging, end: int, *asked: object) -> Position:
    listing = hashlib.blake2b(
        validation.encode_json([book_of(book).uid, asked], canonical=True), digest_size=8
    ).hexdigest()
    if not paging.cursor:
        return Position(listing, end=end)
    try:
        after = msgspec.json.decode(base64.urlsafe_b64decode(paging.cursor + "=="), type=Position)
    except (ValueError, msgspec.DecodeError):
        after = Position("")
    if after.listing != listing:
        raise InputError(
            "The cursor is not from this listing. Repeat the first page's other arguments, or start again."
        )
    return after


def _page(items: Sequence[T], after: Position | None) -> Page[T]:
    cursor = base64.urlsafe_b64encode(msgspec.json.encode(after)).decode().rstrip("=") if after else None
    return Page(list(items), cursor)
