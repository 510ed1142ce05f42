"""Signals: what the retrieval, citation and feedback logs say against a case."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from caselore.cases import times, values
from caselore.cases.frozen import Value
from caselore.retain import activity
from caselore.retain.activity import Activity
from caselore.retain.books import Session
from caselore.revise.curation import duplicates

_KINDS = ("NEVER_RETRIEVED", "HIGH_RETRIEVAL_LOW_QUALITY", "STALE", "NEVER_CITED", "NEAR_DUPLICATE")
_ENOUGH_RATINGS = 3
_LOW_RATING, _LOW_SHARE = 0.5, 0.7
_OFTEN = 10


@dataclass(frozen=True, kw_only=True, slots=True)
class Signal(Value):
    """A reason to look at a case, with the figures behind it."""

    case_id: str
    kind: str
    evidence: Mapping[str, Any]


def signals(session: Session, min_days: float, stale_days: float) -> list[Signal]:
    """In order of kind, then id. A case has at most one signal about its use, and may also be a duplicate."""
    min_days, stale_days = values.number(min_days, "min_days", 0), values.number(stale_days, "stale_days", 0)
    cases, now = activity.of_active_cases(session), times.now()
    anyone_cites = activity.anyone_cites(session)
    found = []
    for case in cases:
        signal = _misleading(session, case)
        if signal is None and now - case.created_at >= min_days * times.DAY:
            signal = _unused(case, now, stale_days, anyone_cites)
        if signal is not None:
            found.append(signal)
    for copy, original, overlap in duplicates.find(session):
        found.append(Signal(case_id=copy, kind="NEAR_DUPLICATE", evidence={"of": original, "overlap": overlap}))
    return sorted(found, key=lambda signal: (_KINDS.index(signal.kind), signal.case_id))


def _misleading(session: Session, case: Activity) -> Signal | None:
    # Three ratings prove three retrievals, so those need no threshold of their own.
    if case.feedback_count < _ENOUGH_RATINGS:
        return None
    ratings = activity.ratings_of_current_content(session, case.slot)
    low = sum(rating < _LOW_RATING for rating in ratings)
    if len(ratings) < _ENOUGH_RATINGS or low / len(ratings) < _LOW_SHARE:
        return None
    evidence = {"retrievals": case.found, "ratings": len(ratings), "low_ratings": low, "usefulness": case.usefulness}
    return Signal(case_id=case.id, kind="HIGH_RETRIEVAL_LOW_QUALITY", evidence=evidence)


def _unused(case: Activity, now: int, stale_days: float, anyone_cites: bool) -> Signal | None:
    if (last := case.last_found) is None:
        evidence: dict[str, Any] = {"age_days": (now - case.created_at) // times.DAY}
        return Signal(case_id=case.id, kind="NEVER_RETRIEVED", evidence=evidence)
    evidence = {"retrievals": case.found, "last_retrieved": times.iso(times.from_micros(last))}
    if now - last > stale_days * times.DAY:
        return Signal(case_id=case.id, kind="STALE", evidence=evidence | {"idle_days": (now - last) // times.DAY})
    if anyone_cites and not case.citations and case.found >= _OFTEN:
        return Signal(case_id=case.id, kind="NEVER_CITED", evidence=evidence)
    return None
