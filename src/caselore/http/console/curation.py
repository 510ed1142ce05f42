"""A case's page, the changes that a person can make to it, and the curation queue."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlencode

from starlette.responses import Response

from caselore import Casebook, Entry, InputError, NotFoundError, Signal
from caselore.cases.parser import parse_verdict
from caselore.http import access
from caselore.http.console import background, case_list, charts, forms
from caselore.http.console.case_list import existing
from caselore.http.console.pages import PAGE, Visit, redirect, within

ACTIONS = {
    "outcome": "Recorded an outcome for",
    "retract": "Withdrew an outcome or feedback from",
    "retire": "Retired",
    "supersede": "Superseded",
    "reinstate": "Reinstated",
}
_LINES = 100


def case(visit: Visit, **refused: Any) -> Response:
    book, case_id = visit.book, visit.needed("id")
    entry, feedback, schema = book.get(case_id), book.feedback(case_id), book.schema
    return visit.page(
        "case",
        entry=entry,
        feedback=feedback,
        citations=book.citations(case_id),
        confidence=charts.course([(each.at, each.success) for each in entry.outcomes], schema),
        usefulness=charts.course([(each.at, each.helped) for each in feedback], schema),
        most=_LINES,
        **action_context(visit, visit.asked.get("back")),
        **refused,
    )


def action_context(visit: Visit, back: str | None) -> dict[str, Any]:
    """What templates/actions.html needs. `back` is where a change leads, if not to its case."""
    action, changed, done = visit.asked.get("done"), visit.asked.get("changed"), None
    if action in ACTIONS and changed and changed in visit.book:
        done = {"said": ACTIONS[action], "id": changed, "is_reversible": action in ("retire", "supersede")}
    return {"back": back, "done": done, "typed": visit.form, "results": visit.book.results}


def change(visit: Visit) -> Response:
    access.require_write(visit.access)
    book, case_id, action = visit.book, visit.needed("id"), visit.request.url.path.rpartition("/")[2]
    try:
        _apply(visit, action, case_id)
    except (InputError, NotFoundError) as error:
        return case(visit, code=422, error=f"Nothing was changed. {error}", failed=action)
    background.forget(book, case_list.SCANS)
    back = within(visit.asked.get("back"), visit.url("case", id=case_id))
    confirmation = urlencode({"done": action, "changed": case_id})
    return redirect(f"{back}{'&' if '?' in back else '?'}{confirmation}")


def _apply(visit: Visit, action: str, case_id: str) -> None:
    book, typed = visit.book, forms.prefixed(visit.form, "")
    if action == "retire":
        book.retire(case_id, typed.get("reason"))
    elif action == "supersede":
        new = typed.get("new", "")
        book.supersede(case_id, new if new and new in book else new.strip(), typed.get("reason"))
    elif action == "reinstate":
        book.reinstate(case_id)
    elif action == "retract":
        book.retract(case_id, visit.needed("key"))
    else:
        book.record_outcome(
            case_id,
            parse_verdict(typed["success"]) if "success" in typed else None,
            agent=typed.get("agent", "").strip() or None,
            results=forms.numbers(typed, "result."),
            note=typed.get("note"),
            key=typed.get("key"),
        )


class Kind(NamedTuple):
    title: str
    advice: str


# Those that do harm come before those that only take up room.
_KINDS = {
    "HIGH_RETRIEVAL_LOW_QUALITY": Kind("Misleading", "Most feedback says that these did not help."),
    "NEAR_DUPLICATE": Kind("Near duplicates", "Each nearly repeats an older case, which can supersede it."),
    "STALE": Kind("Stale", "No query has found these for 90 days. They may be out of date."),
    "NEVER_CITED": Kind("Never cited", "Queries often find these, and nobody uses them."),
    "NEVER_RETRIEVED": Kind(
        "Never found",
        "No logged query has found these. Age counts from a case's own date, so after an import this says little "
        "until the casebook has been in use for some weeks.",
    ),
}


def queue(visit: Visit) -> Response:
    book, start = visit.book, visit.start()
    report = background.report(book, ("signals",), lambda: _by_kind(book))
    counts = {kind: len(report.value[kind]) for kind in _KINDS if kind in report.value}
    kind = visit.asked.get("kind", "")
    if kind not in counts:
        kind, start = next(iter(counts), ""), 0
    signals = report.value.get(kind, [])
    items = list(islice(_open(book, signals, start), PAGE + 1))
    pager = visit.pager(start, False)
    if len(items) > PAGE:
        pager["following"] = visit.here(kind=kind, start=signals.index(items[PAGE][0], start))
    offer = action_context(visit, visit.here(kind=kind))
    return visit.page(
        "queue", report=report, kinds=_KINDS, counts=counts, kind=kind, items=items[:PAGE], **pager, **offer
    )


def _by_kind(book: Casebook) -> dict[str, list[Signal]]:
    found = defaultdict(list)
    for signal in book.signals():
        found[signal.kind].append(signal)
    return dict(found)


def _open(book: Casebook, signals: list[Signal], start: int) -> Iterator[tuple[Signal, Entry, Entry | None]]:
    """The signals of cases that are still active, each with its case and the one that it repeats."""
    for signal in islice(signals, start, None):
        for entry in existing(book, [signal.case_id]):
            if entry.status == "active":
                originals = existing(book, [signal.evidence["of"]] if "of" in signal.evidence else [])
                yield signal, entry, next(originals, None)
