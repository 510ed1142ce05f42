"""Listings in pages. A cursor holds all that any replica needs to go on, and fits only the listing it came from."""

import base64
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from caselore import Casebook, Entry, InputError, admin
from caselore.admin import DecisionSummary, Position
from caselore.cases import validation
from caselore.http import limits
from caselore.http.endpoints import Strict

T = TypeVar("T")


class Paging(Strict, kw_only=True):
    """Which page of a listing to give.

    Attributes:
        limit: The most items that the page may have.
        cursor: The `next` of the page before.
    """

    limit: Annotated[int, Meta(ge=1, le=limits.PAGE)] = 100
    cursor: str = ""


class Page(Struct, Generic[T]):
    """One page of a listing.

    Attributes:
        items: The page's items. A page may be short, or empty, before the end.
        next: The cursor of the next page, or null after the last.
    """

    items: list[T]
    next: str | None


class ValueCount(Struct):
    """One value of a feature.

    Attributes:
        value: The value.
        count: How many active cases have it.
    """

    value: Any
    count: int


class Pager(NamedTuple):
    """The type of a listing's items, and the function that reads a page of an operation with its arguments."""

    item: Any
    read: Callable[[Casebook, str, Mapping[str, Any], Paging], Page[Any]]


def of_list(book: Casebook, operation: str, arguments: Mapping[str, Any], paging: Paging) -> Page[Any]:
    """A page of an operation that works out its whole list."""
    return _slice(book, getattr(book, operation)(**arguments), paging, operation, arguments)


def _of_values(book: Casebook, operation: str, arguments: Mapping[str, Any], paging: Paging) -> Page[ValueCount]:
    page = _slice(book, list(book.values(**arguments).items()), paging, operation, arguments)
    return Page([ValueCount(value, count) for value, count in page.items], page.next)


def _of_scan(book: Casebook, operation: str, arguments: Mapping[str, Any], paging: Paging) -> Page[Entry]:
    """A page that reads only its own cases."""
    scan = admin.scan(book, **arguments)
    after = _position(book, paging, scan.end, operation, arguments)
    return _page(*scan.page(after, paging.limit, limits.EXAMINED))


# The operations that list something without returning a list.
PAGERS = {"scan": Pager(Entry, _of_scan), "values": Pager(ValueCount, _of_values)}


def of_decisions(book: Casebook, kind: str | None, paging: Paging) -> Page[DecisionSummary]:
    """A page of the retrieval log, the latest first."""
    after = _position(book, paging, 0, "decisions", kind)
    # One more than the page holds, to learn whether there is another page.
    found = admin.decisions(book, paging.limit + 1, kind, str(after.key or ""))
    items = found[: paging.limit]
    return _page(items, after._replace(key=items[-1].id) if len(found) > len(items) else None)


def _slice(book: Casebook, items: Sequence[T], paging: Paging, *request: object) -> Page[T]:
    after = _position(book, paging, 0, *request)
    start = max(after.place, 0)
    stop = start + paging.limit
    return _page(items[start:stop], after._replace(place=stop) if stop < len(items) else None)


def _position(book: Casebook, paging: Paging, end: int, *request: object) -> Position:
    """Where the page starts. `request` is all that tells this listing from others, and `end` is where a scan stops."""
    identity = validation.encode_json([admin.uid(book), request], canonical=True)
    listing = hashlib.blake2b(identity, digest_size=8).hexdigest()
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
