"""The queue of cases that need a look."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from caselore import Casebook, Entry, Signal
from caselore.cases.interchange import ACTIVE
from caselore.http.console import background
from caselore.http.console.actions import KEPT_PREFIX, action_context
from caselore.http.console.case_list import current_entries
from caselore.http.console.pages import PAGE_SIZE, Visit, digest

_KEPT = "KEPT"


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
    _KEPT: _SignalKind("Kept", "Someone chose to keep these. One comes back if there is a new reason to look at it."),
}


class _QueueItem(NamedTuple):
    """A signal with its name, its case and, for a near duplicate, the case that it repeats."""

    signal: Signal
    name: str
    entry: Entry
    original: Entry | None


def queue_page(visit: Visit) -> Response:
    """The casebook's curation signals, one kind at a time."""
    book, start = visit.book, visit.offset()
    report = background.compute(book, ("signals",), lambda: {_name(signal): signal for signal in book.signals()})
    by_kind = _open_signals(book, report.value)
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
        items=list(_with_cases(book, islice(signals, start, start + PAGE_SIZE))),
        **visit.page_links(start, has_more=len(signals) > start + PAGE_SIZE),
        **action_context(visit, visit.current_url(kind=kind)),
    )


def _name(signal: Signal) -> str:
    """Stands for a case and the reason to look at it. It is a hash, so that the id of an erased case is not kept."""
    return digest(signal.case_id, signal.kind, signal.evidence.get("of"), signal.evidence.get("low_ratings"))


def _open_signals(book: Casebook, signals: dict[str, Signal]) -> dict[str, list[Signal]]:
    """The signals by kind, with those that were kept apart, and without those whose case was hidden meanwhile."""
    kept = {key.removeprefix(KEPT_PREFIX) for key in book.state if key.startswith(KEPT_PREFIX)}
    changed = background.changed_cases(book) & {signal.case_id for signal in signals.values()}
    hidden = changed - {entry.case.id for entry in current_entries(book, changed) if entry.status == ACTIVE}
    by_kind = defaultdict(list)
    for name, signal in signals.items():
        if signal.case_id not in hidden:
            by_kind[_KEPT if name in kept else signal.kind].append(signal)
    return dict(by_kind)


def _with_cases(book: Casebook, signals: Iterable[Signal]) -> Iterator[_QueueItem]:
    for signal in signals:
        for entry in current_entries(book, [signal.case_id]):
            if entry.status == ACTIVE:
                originals = current_entries(book, [signal.evidence["of"]] if "of" in signal.evidence else [])
                yield _QueueItem(signal, _name(signal), entry, next(originals, None))
