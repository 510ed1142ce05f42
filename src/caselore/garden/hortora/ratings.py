"""Hortora's outcomes and labels, which are both feedback here, and the reports that follow from them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from caselore import Entry, InputError
from caselore.cases.errors import shown
from caselore.garden.garden import Garden
from caselore.garden.hortora import issues
from caselore.garden.hortora.issues import Recorded

LABELS = {"HIGHLY_RELEVANT": 1.0, "RELEVANT": 0.8, "PARTIALLY_RELEVANT": 0.4, "NOT_RELEVANT": 0.0, "OUTDATED": 0.0}


class Rated(NamedTuple):
    """In Hortora's words: `confidence` is the entry's usefulness, and `outcomes` counts its feedback."""

    id: str
    confidence: float
    outcomes: int


class Flagged(NamedTuple):
    id: str
    kind: str
    evidence: Mapping[str, Any]


def record_outcome(
    garden: Garden, entry_id: str, repo: str, number: int, context: str, success: float, detail: str | None = None
) -> Entry:
    """The issue is the key, so a retry counts once and a change of mind replaces the rating, or a label."""
    source = issues.source(repo, number)
    if not isinstance(success, int | float) or not 0 <= success <= 1:
        raise InputError(f"successRate must be a number from 0 to 1, not {shown(success)}.")
    entry_id = garden.entry(entry_id).id
    entry = garden.book.record_feedback(
        entry_id, success, context=context or None, source=source, note=detail or None, key=source
    )
    label = _label_key(source)
    return garden.book.retract(entry_id, label) if _has(garden, entry_id, label) else entry


def record_feedback(
    garden: Garden, ids: str | Iterable[str], label: str, repo: str, number: int, stack: str | None = None
) -> Recorded:
    """A label never replaces an outcome: an entry that is on topic and fails is the one that misleads."""
    if (name := str(label).strip().upper()) not in LABELS:
        raise InputError(f"outcome must be one of {', '.join(LABELS)}, not {shown(label)}.")
    source, recorded = issues.source(repo, number), issues.resolved(garden, ids)
    note = f"{name} on {stack}" if stack else name
    kept = [entry_id for entry_id in recorded.ids if _has(garden, entry_id, source)]
    labelled = [entry_id for entry_id in recorded.ids if entry_id not in kept]
    for entry_id in labelled:
        garden.book.record_feedback(entry_id, LABELS[name], source=source, note=note, key=_label_key(source))
    return recorded._replace(ids=labelled, kept=kept)


def _label_key(source: str) -> str:
    return f"{source} label"


def _has(garden: Garden, entry_id: str, key: str) -> bool:
    return any(each.key == key for each in garden.book.feedback(entry_id))


def report(garden: Garden) -> list[Rated]:
    """The rated entries, the least useful first, since those need the attention."""
    rated = (Rated(each.case_id, each.usefulness, each.feedback_count) for each in garden.book.usage())
    return sorted((each for each in rated if each.outcomes), key=lambda each: (each.confidence, each.id))


def unretrieved(garden: Garden, min_days: float = 30, stale_days: float = 90) -> list[Flagged]:
    for name, days in (("minDays", min_days), ("staleDays", stale_days)):
        if not days >= 0:
            raise InputError(f"{name} must be 0 or more, not {shown(days)}.")
    signals = garden.book.signals(min_days=min_days, stale_days=stale_days)
    return [Flagged(each.case_id, each.kind, each.evidence) for each in signals]
