"""The queue of cases that need a look."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from caselore import Casebook, Entry, Signal, admin
from caselore.cases.interchange import ACTIVE
from caselore.http.console import background
from caselore.http.console.actions import action_context
from caselore.http.console.case_list import current_entries
from caselore.http.console.pages import PAGE_SIZE, Visit
from caselore.revise.signals import MIN_DAYS, STALE_DAYS

_KEPT = "KEPT"


class _SignalKind(NamedTuple):
    title: str
    advice: str


# Those that do harm come before those that only take up room.
_SIGNAL_KINDS = {
    "HIGH_RETRIEVAL_LOW_QUALITY": _SignalKind("Misleading", "Most feedback says that these did not help."),
    "NEAR_DUPLICATE": _SignalKind("Near duplicates", "Each nearly repeats an older case, which can supersede it."),
    "STALE": _SignalKind("Stale", f"No query has found these for {STALE_DAYS} days. They may be out of date."),
    "NEVER_CITED": _SignalKind("Never cited", "Queries often find these, and nobody uses them."),
    "NEVER_RETRIEVED": _SignalKind(
        "Never found",
        "No logged query has found these. Age counts from a case's own date, so after an import this says little "
        "until the casebook has been in use for some weeks.",
    ),
    _KEPT: _SignalKind("Kept", "Someone chose to keep these. One comes back if there is a new reason to look at it."),
}


class _QueueItem(NamedTuple):
    """A signal with its id, its case and, for a near duplicate, the case that it repeats."""

    signal: Signal
    signal_id: str
    entry: Entry
    original: Entry | None


def queue_page(visit: Visit) -> Response:
    """The casebook's curation signals, one kind at a time."""
    book, start = visit.book, visit.offset()
    report = background.compute(visit, (background.SIGNALS_TOPIC,), lambda: admin.survey_signals(book))
    # Even a survey that was kept follows what anyone has since retired, superseded or kept.
    still_open, kept = admin.split_survey(book, report.value)
    by_kind: dict[str, list[tuple[str, Signal]]] = defaultdict(list, {_KEPT: list(kept.items())} if kept else {})
    for signal_id, signal in still_open.items():
        by_kind[signal.kind].append((signal_id, signal))
    counts = {kind: len(by_kind[kind]) for kind in _SIGNAL_KINDS if kind in by_kind}
    first_kind = next((name for name in counts if name != _KEPT), "")
    kind = visit.params.get("kind") or first_kind
    if kind not in counts:
        kind, start = first_kind, 0
    signals = by_kind.get(kind, [])
    if start >= len(signals):
        # The last page has just been cleared.
        start = max(len(signals) - 1, 0) // PAGE_SIZE * PAGE_SIZE
    return visit.render(
        "queue",
        report=report,
        kinds=_SIGNAL_KINDS,
        counts=counts,
        kind=kind,
        min_days=MIN_DAYS,
        items=list(_with_cases(book, islice(signals, start, start + PAGE_SIZE))),
        **visit.page_links(start, has_more=len(signals) > start + PAGE_SIZE),
        **action_context(visit, visit.current_url(kind=kind)),
    )


def _with_cases(book: Casebook, signals: Iterable[tuple[str, Signal]]) -> Iterator[_QueueItem]:
    for signal_id, signal in signals:
        for entry in current_entries(book, [signal.case_id]):
            if entry.status == ACTIVE:
                originals = current_entries(book, [signal.evidence["of"]] if "of" in signal.evidence else [])
                yield _QueueItem(signal, signal_id, entry, next(originals, None))
