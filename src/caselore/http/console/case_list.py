"""The list of casebooks, and a casebook's list of cases with its search, filters and paging."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from starlette.responses import Response

from caselore import Casebook, Entry, InputError, NotFoundError
from caselore.cases.parser import Parser
from caselore.http.console import background, forms
from caselore.http.console.pages import PAGE_SIZE, Visit

# The topic of the background reports that list cases. A change to a case makes them out of date.
SCAN_TOPIC = "scanned cases"
_MAX_SEARCH_RESULTS = 1000
# A scan collects ids in steps of this many, so that one report serves many pages.
_SCAN_STEP = 1000


def casebooks_page(visit: Visit) -> Response:
    return visit.render("books", books=[visit.lore.casebook(name) for name in visit.lore.casebooks()])


def cases_page(visit: Visit) -> Response:
    book = visit.book
    search, status = visit.params.get("q", "").strip(), visit.params.get("status") or "active"
    parser = Parser(book) if status == "active" else forms.parser_with_hidden_cases(book)
    filters = forms.read_filters(visit.params, parser)
    try:
        where = forms.parse_filters(filters, parser)
        if status == "active" and search:
            listing = _list_by_search(visit, search, where)
        elif status == "active" and not book.retrieve(k=1, track=False).approximate:
            listing = _list_newest(visit, where)
        else:
            listing = _list_by_scan(visit, status, search, where)
    except InputError as error:
        listing = {"code": 422, "error": str(error), "order": ""}
    form: dict[str, Any] = {"search": search, "status": status, "filters": filters, "fields": forms.filter_fields(book)}
    return visit.render("cases", total=len(book), **form, **listing)


def current_entries(book: Casebook, ids: Iterable[str]) -> Iterator[Entry]:
    """The entries with these ids as they are now, leaving out any that has been erased."""
    for case_id in ids:
        with suppress(NotFoundError):
            yield book.get(case_id)


def _list_newest(visit: Visit, where: dict[str, Any]) -> dict[str, Any]:
    """A page of the newest cases, by keyset pagination on their date and id.

    A query with no parts ties every case, and ties go by age and then id. So the index does the filtering and sorting.
    """
    last_id, last_date = visit.params.get("after"), visit.params.get("at")
    same_date: dict[str, Any] = {"case.created_at": last_date, "case.id": {"gt": last_id}}
    older: dict[str, Any] = {"case.created_at": {"lt": last_date}}
    entries: list[Entry] = []
    for keyset in [same_date, older] if last_id else [{}]:
        if len(entries) <= PAGE_SIZE:
            entries += visit.book.retrieve(where=where | keyset, k=PAGE_SIZE + 1, track=False).matches
    next_url = None
    if len(entries) > PAGE_SIZE:
        last = entries[PAGE_SIZE - 1].case
        next_url = visit.current_url(after=last.id, at=last.to_dict()["created_at"])
    return {
        "entries": entries[:PAGE_SIZE],
        "first_url": last_id and visit.current_url(after=None, at=None),
        "next_url": next_url,
        "order": "The newest come first.",
    }


def _list_by_search(visit: Visit, search: str, where: dict[str, Any]) -> dict[str, Any]:
    """A page of the best matches for a text. A case with that very id comes first."""
    book, start = visit.book, visit.offset()
    end = start + PAGE_SIZE
    matches = book.retrieve(search, where=where, k=min(end + 1, _MAX_SEARCH_RESULTS), track=False).matches
    entries: list[Entry] = [match for match in matches if match.similarity > 0 and match.case.id != search]
    # Text that cannot be an id is still a search.
    with suppress(InputError):
        if search in book and book.retrieve(where=where | {"case.id": search}, track=False).matches:
            entries.insert(0, book.get(search))
    links = visit.page_links(start, has_more=len(entries) > end)
    return {"entries": entries[start:end], "order": "The best matches come first.", **links}


def _list_by_scan(visit: Visit, status: str, search: str, where: dict[str, Any]) -> dict[str, Any]:
    """A page read from the store: for hidden cases, and in place of an approximate index, which would skip some."""
    book, start, words = visit.book, visit.offset(), search.casefold().split()
    end = start + PAGE_SIZE
    scan = book.scan(where | {"case.status": status})
    limit = (start // _SCAN_STEP + 1) * _SCAN_STEP + PAGE_SIZE + 1

    def has_words(entry: Entry) -> bool:
        text = f"{entry.case.id} {entry.case.problem or ''}".casefold()
        return all(word in text for word in words)

    def matching_ids() -> list[str]:
        return [str(entry.case.id) for entry in islice(filter(has_words, scan), limit)]

    report = background.compute(book, (SCAN_TOPIC, status, search, repr(where), limit), matching_ids)
    entries = [entry for entry in current_entries(book, report.value[start:end]) if entry.status == status]
    links = visit.page_links(start, has_more=len(report.value) > end)
    return {"entries": entries, "report": report, "order": "They come in the order stored.", **links}
