"""The list of casebooks, and lists of cases."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from starlette.responses import Response

from caselore import Casebook, Entry, InputError, NotFoundError
from caselore.http.console import background, forms
from caselore.http.console.pages import PAGE, Visit

SCANS = "scanned cases"
_FOUND = 1000


def casebooks(visit: Visit) -> Response:
    return visit.page("books", books=[visit.lore.casebook(name) for name in visit.lore.casebooks()])


def cases(visit: Visit) -> Response:
    book, tests = visit.book, forms.tests(visit.asked, visit.book)
    search, status = visit.asked.get("q", "").strip(), visit.asked.get("status") or "active"
    vocabulary = forms.Vocabulary(book)
    try:
        where = vocabulary.where(tests)
        if status == "active" and search:
            listed = _found(visit, search, where)
        elif status == "active" and not book.retrieve(k=1, track=False).approximate:
            listed = _newest(visit, where)
        else:
            listed = _scanned(visit, status, search, where)
    except InputError as error:
        listed = {"code": 422, "error": str(error), "order": ""}
    asked: dict[str, Any] = {"search": search, "status": status, "tests": tests}
    return visit.page("cases", total=len(book), fields=vocabulary.fields(), **asked, **listed)


def existing(book: Casebook, ids: Iterable[str]) -> Iterator[Entry]:
    """The entries as they are now, without any that has been erased since its id was noted."""
    for each in ids:
        with suppress(NotFoundError):
            yield book.get(each)


def _newest(visit: Visit, where: dict[str, Any]) -> dict[str, Any]:
    """A query with no parts ties every case, and ties go by age and then id: so the index filters and sorts."""
    after, at = visit.asked.get("after"), visit.asked.get("at")
    rest: list[dict[str, Any]] = [{"case.created_at": at, "case.id": {"gt": after}}, {"case.created_at": {"lt": at}}]
    entries: list[Entry] = []
    for stretch in rest if after else [{}]:
        if len(entries) <= PAGE:
            entries += visit.book.retrieve(where=where | stretch, k=PAGE + 1, track=False).matches
    following = None
    if len(entries) > PAGE:
        last = entries[PAGE - 1].case
        following = visit.here(after=last.id, at=last.to_dict()["created_at"])
    first = after and visit.here(after=None, at=None)
    return {"entries": entries[:PAGE], "first": first, "following": following, "order": "The newest come first."}


def _found(visit: Visit, search: str, where: dict[str, Any]) -> dict[str, Any]:
    book, start = visit.book, visit.start()
    matches = book.retrieve(search, where=where, k=min(start + PAGE + 1, _FOUND), track=False).matches
    entries: list[Entry] = [each for each in matches if each.similarity > 0 and each.case.id != search]
    # Text that cannot be an id is still a search.
    with suppress(InputError):
        if search in book and book.retrieve(where=where | {"case.id": search}, track=False).matches:
            entries.insert(0, book.get(search))
    pager = visit.pager(start, len(entries) > start + PAGE)
    return {"entries": entries[start : start + PAGE], "order": "The best matches come first.", **pager}


def _scanned(visit: Visit, status: str, search: str, where: dict[str, Any]) -> dict[str, Any]:
    """For hidden cases, which no index holds, and in place of an approximate index, which would skip some."""
    book, start, words = visit.book, visit.start(), search.casefold().split()
    scan = book.scan(where | {"case.status": status})
    most = (start // _FOUND + 1) * _FOUND + PAGE + 1

    def ids() -> list[str]:
        texts = ((str(each.case.id), f"{each.case.id} {each.case.problem or ''}".casefold()) for each in scan)
        return list(islice((case_id for case_id, text in texts if all(word in text for word in words)), most))

    report = background.report(book, (SCANS, status, search, repr(where), most), ids)
    entries = [each for each in existing(book, report.value[start : start + PAGE]) if each.status == status]
    pager = visit.pager(start, len(report.value) > start + PAGE)
    return {"entries": entries, "report": report, "order": "They come in the order stored.", **pager}
