"""The curation queue: a casebook's signals, a kind at a time."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from starlette.responses import Response

from caselore import Casebook, Entry, Signal
from caselore.http.console import curating, slow
from caselore.http.console.browsing import existing
from caselore.http.console.pages import PAGE, Visit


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
    report = slow.report(book, ("signals",), lambda: _by_kind(book))
    counts = {kind: len(report.value[kind]) for kind in _KINDS if kind in report.value}
    kind = visit.asked.get("kind", "")
    if kind not in counts:
        kind, start = next(iter(counts), ""), 0
    signals = report.value.get(kind, [])
    items = list(islice(_open(book, signals, start), PAGE + 1))
    pager = visit.pager(start, False)
    if len(items) > PAGE:
        pager["following"] = visit.here(kind=kind, start=signals.index(items[PAGE][0], start))
    offer = curating.offer(visit, visit.here(kind=kind))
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
