"""The list of casebooks, and a casebook's list of cases with its search, filters and paging."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.responses import Response

from caselore import Case, Casebook, Entry, InputError, Lesson, NotFoundError, admin
from caselore.cases import failures
from caselore.cases.interchange import ACTIVE
from caselore.cases.parser import Parser
from caselore.http.console import background, forms
from caselore.http.console.pages import PAGE_SIZE, Visit
from caselore.http.console.search import search_entries


class ErrorKind(NamedTuple):
    """What the steps behind a lesson have in common. The names of the fields are those of the address's parameters."""

    action: str
    error: str

    @classmethod
    def of(cls, lesson: Lesson) -> "ErrorKind":
        return cls(lesson.action, failures.signature(lesson.error))

    def was_met_in(self, case: Case) -> bool:
        errors = (step.error for step in case.plan if step.action == self.action and step.error)
        return any(failures.signature(error) == self.error for error in errors)


def casebooks_page(visit: Visit) -> Response:
    return visit.render("books", books=[visit.lore.casebook(name) for name in visit.lore.casebooks()])


def cases_page(visit: Visit) -> Response:
    book = visit.book
    search, status = visit.params.get("q", "").strip(), visit.params.get("status") or ACTIVE
    parser = Parser(book) if status == ACTIVE else forms.parser_with_hidden_cases(book)
    filters = forms.read_filters(visit.params)
    met = ErrorKind(visit.params["action"], visit.params.get("error", "")) if visit.params.get("action") else None
    pending = None
    try:
        where = forms.parse_filters(filters, book.schema, parser)
        if status == ACTIVE and not search and not met and not book.retrieve(k=1, track=False).approximate:
            listing = _list_newest(visit, where)
        else:
            listing = _list_by_scan(visit, status, search, where, met)
    except background.PendingError as error:
        if status != ACTIVE or met or not (matches := _whole_word_matches(book, search, where)):
            raise
        pending, listing = error, {"code": 202, "entries": matches, "n_found": None}
    except InputError as error:
        listing = {"code": 422, "error": forms.explain(error)}
    form: dict[str, Any] = {"search": search, "status": status, "filters": filters, "fields": forms.filter_fields(book)}
    page = visit.render("cases", total=len(book), met=met._asdict() if met else {}, **form, **listing)
    return background.WaitingPage(page, pending) if pending else page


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
        "n_found": admin.count(visit.book, where),
        "order": "The newest come first.",
    }


def _whole_word_matches(book: Casebook, search: str, where: dict[str, Any]) -> list[Entry]:
    """What the index finds at once, to show while a large casebook is read for parts of words and for the count."""
    matches = book.retrieve(search, where=where, k=PAGE_SIZE, all_text=True, track=False).matches if search else ()
    return [match for match in matches if match.similarity]


def _list_by_scan(
    visit: Visit, status: str, search: str, where: dict[str, Any], met: ErrorKind | None
) -> dict[str, Any]:
    """A page read from the store: for a search, for hidden cases, and in place of an index that would skip some."""
    book, start = visit.book, visit.offset()
    end = start + PAGE_SIZE
    scan = (entry for entry in book.scan(where | {"case.status": status}) if not met or met.was_met_in(entry.case))
    report = background.compute(
        visit, (background.SCAN_TOPIC, status, search, repr(where), met), lambda: search_entries(scan, search)
    )
    ids, has_every_word = report.value
    entries = [entry for entry in current_entries(book, ids[start:end]) if entry.status == status]
    order = "The best matches come first." if search else "They come in the order stored."
    if not has_every_word:
        order = "No case has all of those words, so these are the ones that have the most."
    links = visit.page_links(start, has_more=len(ids) > end)
    return {"entries": entries, "n_found": len(ids), "report": report, "order": order, **links}
