"""A case's page, the changes that a person can make to a case, and the queue of cases that need a look."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlencode

from starlette.responses import Response

from caselore import Casebook, Entry, InputError, NotFoundError, Signal
from caselore.cases.parser import Parser, parse_verdict
from caselore.http import access
from caselore.http.console import background, charts, forms
from caselore.http.console.case_list import SCAN_TOPIC, current_entries
from caselore.http.console.pages import PAGE_SIZE, Visit, redirect, safe_return_url

# Each action, with the words that confirm it.
ACTIONS = {
    "outcome": "Recorded an outcome for",
    "retract": "Withdrew an outcome or feedback from",
    "retire": "Retired",
    "supersede": "Superseded",
    "reinstate": "Reinstated",
}
# The most outcomes, feedback or citations that a case's page lists.
_MAX_LOG_ROWS = 100


class _SignalKind(NamedTuple):
    title: str
    advice: str


# Those that do harm come before those that only take up room.
_SIGNAL_KINDS = {
    "HIGH_RETRIEVAL_LOW_QUALITY": _SignalKind("Misleading", "Most feedback says that these did not help."),
    "NEAR_DUPLICATE": _SignalKind("Near duplicates", "Each nearly repeats an older case, which can supersede it."),
    "STALE": _SignalKind("Stale", "No query has found these for 90 days. They may be out of date."),
    "NEVER_CITED": _SignalKind("Never cited", "Queries often find these, and nobody uses them."),
    "NEVER_RETRIEVED": _SignalKind(
        "Never found",
        "No logged query has found these. Age counts from a case's own date, so after an import this says little "
        "until the casebook has been in use for some weeks.",
    ),
}


class _QueueItem(NamedTuple):
    """A signal with its case and, for a near duplicate, the case that it repeats."""

    signal: Signal
    entry: Entry
    original: Entry | None


def case_page(visit: Visit, **refusal: Any) -> Response:
    """A case with its logs and actions. `refusal` holds the template variables for an action that just failed."""
    book, case_id = visit.book, visit.required_param("id")
    entry, feedback = book.get(case_id), book.feedback(case_id)
    return visit.render(
        "case",
        entry=entry,
        feedback=feedback,
        citations=book.citations(case_id),
        confidence=charts.timeline([(outcome.at, outcome.success) for outcome in entry.outcomes], book.schema),
        usefulness=charts.timeline([(rating.at, rating.helped) for rating in feedback], book.schema),
        limit=_MAX_LOG_ROWS,
        **_action_context(visit, visit.params.get("back")),
        **refusal,
    )


def post_action(visit: Visit) -> Response:
    """Apply the action that the address ends in, and go back to the page that posted it."""
    access.require_write(visit.access)
    book, case_id = visit.book, visit.required_param("id")
    action = visit.request.url.path.rpartition("/")[2]
    try:
        _apply_action(visit, action, case_id)
    except (InputError, NotFoundError) as error:
        return case_page(visit, code=422, error=f"Nothing was changed. {error}", failed=action)
    background.invalidate(book, SCAN_TOPIC)
    back = safe_return_url(visit.params.get("back"), visit.url("case", id=case_id))
    confirmation = urlencode({"done": action, "changed": case_id})
    return redirect(f"{back}{'&' if '?' in back else '?'}{confirmation}")


def _apply_action(visit: Visit, action: str, case_id: str) -> None:
    book, fields = visit.book, forms.filled_fields(visit.form)
    if action == "retire":
        book.retire(case_id, fields.get("reason"))
    elif action == "supersede":
        # Spaces around the id are dropped, unless they are part of it.
        new_id = fields.get("new", "")
        book.supersede(case_id, new_id if new_id and new_id in book else new_id.strip(), fields.get("reason"))
    elif action == "reinstate":
        book.reinstate(case_id)
    elif action == "retract":
        book.retract(case_id, visit.required_param("key"))
    else:
        parser = Parser(book)
        book.record_outcome(
            case_id,
            parse_verdict(fields["success"]) if "success" in fields else None,
            agent=parser.agent(fields["agent"].strip()) if "agent" in fields else None,
            results=forms.parse_results(fields, parser),
            note=fields.get("note"),
            key=fields.get("key"),
        )


def _action_context(visit: Visit, back: str | None) -> dict[str, Any]:
    """The variables of templates/actions.html. `back` is where an action leads, if not to its case."""
    action, case_id = visit.params.get("done"), visit.params.get("changed")
    done = None
    if action in ACTIONS and case_id and case_id in visit.book:
        done = {"verb": ACTIONS[action], "id": case_id, "is_reversible": action in ("retire", "supersede")}
    return {"back": back, "done": done, "typed": visit.form, "results": visit.book.results}


def queue_page(visit: Visit) -> Response:
    """The casebook's curation signals, one kind at a time."""
    book, start = visit.book, visit.offset()
    report = background.compute(book, ("signals",), lambda: _signals_by_kind(book))
    counts = {kind: len(report.value[kind]) for kind in _SIGNAL_KINDS if kind in report.value}
    kind = visit.params.get("kind", "")
    if kind not in counts:
        kind, start = next(iter(counts), ""), 0
    signals = report.value.get(kind, [])
    items = list(islice(_unhandled_items(book, signals, start), PAGE_SIZE + 1))
    links = visit.page_links(start, has_more=False)
    if len(items) > PAGE_SIZE:
        # Handled signals were skipped, so the next page starts further on than one page's length.
        links["next_url"] = visit.current_url(kind=kind, start=signals.index(items[PAGE_SIZE].signal, start))
    return visit.render(
        "queue",
        report=report,
        kinds=_SIGNAL_KINDS,
        counts=counts,
        kind=kind,
        items=items[:PAGE_SIZE],
        **links,
        **_action_context(visit, visit.current_url(kind=kind)),
    )


def _signals_by_kind(book: Casebook) -> dict[str, list[Signal]]:
    by_kind = defaultdict(list)
    for signal in book.signals():
        by_kind[signal.kind].append(signal)
    return dict(by_kind)


def _unhandled_items(book: Casebook, signals: list[Signal], start: int) -> Iterator[_QueueItem]:
    """The signals from position `start` on whose cases are still active."""
    for signal in islice(signals, start, None):
        for entry in current_entries(book, [signal.case_id]):
            if entry.status == "active":
                originals = current_entries(book, [signal.evidence["of"]] if "of" in signal.evidence else [])
                yield _QueueItem(signal, entry, next(originals, None))
