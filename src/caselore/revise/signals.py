"""Which cases need a maintainer's attention, and the usage reports behind that."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

import numpy as np

from caselore.cases import times, tokenize, validation
from caselore.cases.features import Text
from caselore.cases.records import Feedback, Value
from caselore.cases.schema import Schema
from caselore.retain import activity, entries, retrieval_log
from caselore.retain.activity import Activity
from caselore.retain.books import Book, Session
from caselore.retain.logs import find_citations
from caselore.retrieve.arrays import Array

_OVERLAP = 0.7
# Two cases at the threshold share a band with probability 1 - (1 - 0.7**4)**24, which is 0.999.
_BANDS, _ROWS = 24, 4
_CHECKED = 3


def find_duplicates(session: Session) -> Iterator[tuple[str, str, float]]:
    """Each case that repeats an older one, with that one and the share of their terms that they have in common."""
    # One with outcomes records its own piece of work, however like another it reads.
    worked = activity.slots_with_outcomes(session)
    ids, suspects, terms = [], [], []
    for slot, case_id, body in activity.contents(session):
        if len(found := _terms(validation.decode_json(body), session.settings.schema)):
            ids.append(case_id)
            suspects.append(slot not in worked)
            terms.append(found)
    if not any(suspects):
        return
    signatures = _signatures(terms)
    candidates = _older_in_each_band(signatures)
    for place in np.flatnonzero((candidates >= 0).any(axis=1) & np.array(suspects)):
        others = np.unique(candidates[place][candidates[place] >= 0])
        agreement = (signatures[others] == signatures[place]).sum(axis=1)
        likeliest = others[np.argsort(-agreement, kind="stable")[:_CHECKED]]
        overlaps = {other: _overlap(terms[place], terms[other]) for other in sorted(likeliest)}
        if overlaps[best := max(overlaps, key=overlaps.__getitem__)] >= _OVERLAP:
            yield ids[place], ids[best], round(overlaps[best], 3)


def _terms(content: Mapping[str, Any], schema: Schema) -> Array:
    """Hashes of a case's words and values. Pairs of words tell apart long texts that share a vocabulary."""
    texts, terms = [content.get("problem", "")], []
    for name, value in content.get("features", {}).items():
        if isinstance(schema.features.get(name), Text):
            texts.append(value)
        else:
            terms.append(validation.encode_json([name, value], canonical=True))
    texts += [" ".join(_leaves(content[name])) for name in ("solution", "plan") if name in content]
    for text in texts:
        said = [word.encode() for word in tokenize.bag_of_words(text).counts]
        terms += [*said, *map(b" ".join, pairwise(said))]
    return np.unique(np.fromiter(map(zlib.crc32, terms), np.uint32, len(terms)))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)


def _signatures(terms: list[Array]) -> Array:
    factors, offsets = np.random.default_rng(0).integers(2**64, size=(2, _BANDS * _ROWS, 1), dtype=np.uint64)
    signatures = np.empty((len(terms), _BANDS * _ROWS), np.uint32)
    for place, each in enumerate(terms):
        signatures[place] = (factors * each + offsets).min(axis=1) >> np.uint64(32)
    return signatures


def _older_in_each_band(signatures: Array) -> Array:
    """For each case and band, the first and the latest of the older cases that agree with it there, or -1."""
    candidates = np.full((len(signatures), 2, _BANDS), -1, np.int32)
    for band, rows in enumerate(np.hsplit(signatures, _BANDS)):
        order = np.lexsort(rows.T)
        repeats = np.append(False, (rows[order[1:]] == rows[order[:-1]]).all(axis=1))
        first = order[~repeats][np.cumsum(~repeats) - 1]
        candidates[order[repeats], 0, band] = first[repeats]
        candidates[order[repeats], 1, band] = np.roll(order, 1)[repeats]
    return candidates.reshape(len(signatures), -1)


def _overlap(ours: Array, theirs: Array) -> float:
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    return shared / (len(ours) + len(theirs) - shared)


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


def find_signals(session: Session, min_days: float, stale_days: float) -> list[Signal]:
    """In order of kind, then id. A case has at most one signal about its use, and may also be a duplicate."""
    min_days, stale_days = validation.number(min_days, "min_days", 0), validation.number(stale_days, "stale_days", 0)
    cases, now = activity.of_active_cases(session), times.now()
    anyone_cites = activity.has_citations(session)
    found = []
    for case in cases:
        signal = _misleading(session, case)
        if signal is None and now - case.created_at >= min_days * times.DAY:
            signal = _unused(case, now, stale_days, anyone_cites)
        if signal is not None:
            found.append(signal)
    for copy, original, overlap in find_duplicates(session):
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
    evidence = {"retrievals": case.found, "last_retrieved": times.to_iso(times.from_micros(last))}
    if now - last > stale_days * times.DAY:
        return Signal(case_id=case.id, kind="STALE", evidence=evidence | {"idle_days": (now - last) // times.DAY})
    if anyone_cites and not case.citations and case.found >= _OFTEN:
        return Signal(case_id=case.id, kind="NEVER_CITED", evidence=evidence)
    return None


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage(Value):
    """How a case has been used. `retrievals` and `last_retrieved` count tracked queries alone.

    `outdated_count` is how much of the feedback was given before the case was rewritten.
    """

    case_id: str
    usefulness: float
    feedback_count: int
    outdated_count: int
    confidence: float
    outcome_count: int
    retrievals: int
    last_retrieved: datetime | None
    citations: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Cited(Value):
    """A case was consulted for the work item `source`."""

    case_id: str
    source: str
    by: str | None
    at: datetime


def usage(book: Book) -> list[Usage]:
    with book.reading() as session:
        cases = activity.of_active_cases(session)
        rated = (case.slot for case in cases if case.feedback_count)
        current = {slot: len(activity.ratings_of_current_content(session, slot)) for slot in rated}
    cases.sort(key=lambda case: (-case.usefulness, -case.feedback_count, -case.citations, -case.retrievals, case.id))
    return [
        Usage(
            case_id=case.id,
            usefulness=case.usefulness,
            feedback_count=case.feedback_count,
            outdated_count=case.feedback_count - current.get(case.slot, 0),
            confidence=case.confidence,
            outcome_count=case.outcome_count,
            retrievals=case.retrievals,
            last_retrieved=None if case.last_retrieved is None else times.from_micros(case.last_retrieved),
            citations=case.citations,
        )
        for case in cases
    ]


def feedback(book: Book, case_id: str) -> list[Feedback]:
    with book.reading() as session:
        slot = session.slot(validation.name(case_id, "case_id"))
        return entries.feedback(session, [slot])[slot]


def citations(book: Book, case_id: str | None, source: str | None) -> list[Cited]:
    with book.reading() as session:
        slot = None if case_id is None else session.slot(validation.name(case_id, "case_id"))
        rows = find_citations(session, slot, None if source is None else validation.name(source, "source"))
    return [Cited(case_id=cited, source=item, by=by, at=times.from_micros(at)) for cited, item, by, at in rows]


def compact(book: Book, keep_days: float) -> int:
    span = validation.number(keep_days, "keep_days", 0) * times.DAY
    with book.writing() as session:
        return retrieval_log.compact(session, session.now - round(min(span, session.now)))
