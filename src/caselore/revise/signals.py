"""Which cases need a maintainer's attention, and the usage reports behind that."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import times, tokenize, validation
from caselore.cases.interchange import ACTIVE
from caselore.cases.records import PASS_MARK, Feedback, Value
from caselore.cases.schema import Schema
from caselore.retain import activity, books, feed, lookup, retrieval_log
from caselore.retain.activity import Activity
from caselore.retain.books import Book, Session
from caselore.retain.logs import find_citations
from caselore.retrieve.arrays import Array

# In the order that they are listed.
_KINDS = ("NEVER_RETRIEVED", "HIGH_RETRIEVAL_LOW_QUALITY", "STALE", "NEVER_CITED", "NEAR_DUPLICATE")
# By default, a case is reported for going unused from this age, and is stale when it has not been found for this long.
MIN_DAYS, STALE_DAYS = 30, 90
# How the key starts under which a casebook's state notes a signal that someone has decided to live with.
_KEPT_PREFIX = "signals.kept."
# A case is of low quality if it has enough ratings to tell, and most of them are low.
_MIN_RATINGS = 3
_MIN_LOW_SHARE = 0.7
# A case that was found fewer times than this may be uncited by chance.
_MIN_RETRIEVALS_UNCITED = 10

# Near-duplicates are cases whose terms have at least this Jaccard index.
_MIN_OVERLAP = 0.7
# The MinHash signature's shape. Two cases at the threshold share a band with probability 1 - (1 - 0.7**4)**24 = 0.999.
_BANDS, _HASHES_PER_BAND = 24, 4
# How many of a case's candidates are compared exactly, so that a crowd of copies is not compared pair by pair.
_EXACT_COMPARISONS = 3


@dataclass(frozen=True, kw_only=True, slots=True)
class Signal(Value):
    """A reason to look at a case.

    Attributes:
        case_id: The case.
        kind: "NEVER_RETRIEVED", "HIGH_RETRIEVAL_LOW_QUALITY", "STALE", "NEVER_CITED" or "NEAR_DUPLICATE".
        evidence: The figures behind it. "NEVER_RETRIEVED" has `age_days`. "HIGH_RETRIEVAL_LOW_QUALITY" has
            `retrievals`, `ratings`, `low_ratings` and `usefulness`. "NEVER_CITED" has `retrievals` and
            `last_retrieved`, and "STALE" adds `idle_days`. "NEAR_DUPLICATE" has `of`, the older case, and `overlap`.
    """

    case_id: str
    kind: str
    evidence: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage(Value):
    """How a case has been used.

    Attributes:
        case_id: The case.
        usefulness: How well it has helped with other problems, from 0 to 1, recent feedback counting most.
        feedback_count: How many ratings it has.
        outdated_count: How many of them were given before the case was rewritten.
        confidence: How well the work on it went, from 0 to 1, recent outcomes counting most.
        outcome_count: How many of its outcomes have a verdict.
        retrievals: How many tracked queries returned it.
        last_retrieved: When the last of them was made, or None.
        citations: How many work items have cited it.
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
    """A citation: a case was consulted for a work item.

    Attributes:
        case_id: The case that was consulted.
        source: The work item, such as an issue's reference or an attempt's id.
        by: Who consulted it, if that was recorded.
        at: When it was cited.
    """

    case_id: str
    source: str
    by: str | None
    at: datetime


def usage(book: Book) -> list[Usage]:
    """How each active case has been used, the most useful first."""
    with book.reading() as session:
        cases = activity.of_active_cases(session)
        rated_slots = (case.slot for case in cases if case.feedback_count)
        current_ratings = {slot: len(activity.ratings_of_current_content(session, slot)) for slot in rated_slots}
    cases.sort(key=lambda case: (-case.usefulness, -case.feedback_count, -case.citations, -case.retrievals, case.id))
    return [
        Usage(
            case_id=case.id,
            usefulness=case.usefulness,
            feedback_count=case.feedback_count,
            outdated_count=case.feedback_count - current_ratings.get(case.slot, 0),
            confidence=case.confidence,
            outcome_count=case.outcome_count,
            retrievals=case.retrievals,
            last_retrieved=None if case.last_retrieved is None else times.from_micros(case.last_retrieved),
            citations=case.citations,
        )
        for case in cases
    ]


def feedback(book: Book, case_id: str) -> list[Feedback]:
    """The feedback on one case, the oldest first."""
    with book.reading() as session:
        slot = session.slot(validation.name(case_id, "case_id"))
        return lookup.feedback(session, [slot])[slot]


def citations(book: Book, case_id: str | None, source: str | None) -> list[Cited]:
    """The citations of a case, by a source, or both, the oldest first."""
    with book.reading() as session:
        slot = None if case_id is None else session.slot(validation.name(case_id, "case_id"))
        rows = find_citations(session, slot, None if source is None else validation.name(source, "source"))
    return [Cited(case_id=cited, source=item, by=by, at=times.from_micros(at)) for cited, item, by, at in rows]


def compact(book: Book, keep_days: float) -> int:
    """Drop logged retrievals older than `keep_days`, and count them."""
    span = validation.number(keep_days, "keep_days", 0) * times.DAY
    with book.writing() as session:
        return retrieval_log.compact(session, session.now - round(min(span, session.now)))


def find_signals(session: Session, min_days: float, stale_days: float) -> list[Signal]:
    """The signals that nobody has decided to live with, by kind and then id."""
    found, kept = _all_signals(session, min_days, stale_days), _kept_ids(session)
    return [signal for signal_id, signal in _by_id(session, found).items() if signal_id not in kept] if kept else found


class Survey(NamedTuple):
    """Every signal by its id, kept ones too, as they stood after the write numbered `seq`."""

    signals: dict[str, Signal]
    seq: int


def survey(session: Session) -> Survey:
    """Look at every case, with the default ages."""
    found = _all_signals(session, MIN_DAYS, STALE_DAYS)
    return Survey(_by_id(session, found), session.seq)


def split_survey(session: Session, earlier: Survey) -> tuple[dict[str, Signal], dict[str, Signal]]:
    """A survey's open signals and its kept ones, without those about cases that have since been hidden or erased."""
    sql = "SELECT id FROM cases WHERE book = ? AND seq > ? AND status <> ?"
    gone = {case_id for (case_id,) in session.rows(sql, earlier.seq, ACTIVE)}
    gone.update(feed.erased_ids(session, earlier.seq))
    kept_ids = _kept_ids(session)
    still_open, kept = dict[str, Signal](), dict[str, Signal]()
    for signal_id, signal in earlier.signals.items():
        if signal.case_id not in gone and signal.evidence.get("of") not in gone:
            (kept if signal_id in kept_ids else still_open)[signal_id] = signal
    return still_open, kept


def set_kept(session: Session, signal_id: str, is_kept: bool) -> None:
    """Leave a signal out of `find_signals`, or put it back."""
    key = validation.name(_KEPT_PREFIX + signal_id, "A signal's id")
    if is_kept:
        books.fill_state(session, {key: True})
    else:
        session.tx.execute("DELETE FROM state WHERE book = ? AND key = ?", (session.book, key))


def _kept_ids(session: Session) -> set[str]:
    rows = session.rows("SELECT key FROM state WHERE book = ? AND key LIKE ?", f"{_KEPT_PREFIX}%")
    return {key.removeprefix(_KEPT_PREFIX) for (key,) in rows}


def _by_id(session: Session, signals: list[Signal]) -> dict[str, Signal]:
    """An id stands for one revision of a case and the reason to look at it. It is a hash, and so keeps no case's id."""
    sql = "SELECT id, slot, revision FROM cases WHERE book = ? AND status = ?"
    revisions = {case_id: revision for case_id, *revision in session.rows(sql, ACTIVE)}

    def signal_id(signal: Signal) -> str:
        reason = revisions[signal.case_id], signal.kind, signal.evidence.get("of"), signal.evidence.get("low_ratings")
        return hashlib.sha256(validation.encode_json(reason)).hexdigest()[:16]

    return {signal_id(signal): signal for signal in signals}


def _all_signals(session: Session, min_days: float, stale_days: float) -> list[Signal]:
    """A case has at most one signal about its use, and may also be a duplicate."""
    min_days = validation.number(min_days, "min_days", 0)
    stale_days = validation.number(stale_days, "stale_days", 0)
    now = times.now()
    book_has_citations = activity.has_citations(session)
    signals = []
    for case in activity.of_active_cases(session):
        signal = _low_quality_signal(session, case)
        if signal is None and now - case.created_at >= min_days * times.DAY:
            signal = _disuse_signal(case, now, stale_days, book_has_citations)
        if signal is not None:
            signals.append(signal)
    for copy, original, overlap in _find_duplicates(session):
        signals.append(Signal(case_id=copy, kind="NEAR_DUPLICATE", evidence={"of": original, "overlap": overlap}))
    return sorted(signals, key=lambda signal: (_KINDS.index(signal.kind), signal.case_id))


def _low_quality_signal(session: Session, case: Activity) -> Signal | None:
    # Each rating proves a retrieval, so retrievals need no threshold of their own.
    if case.feedback_count < _MIN_RATINGS:
        return None
    ratings = activity.ratings_of_current_content(session, case.slot)
    low = sum(rating < PASS_MARK for rating in ratings)
    if len(ratings) < _MIN_RATINGS or low / len(ratings) < _MIN_LOW_SHARE:
        return None
    evidence = {"retrievals": case.found, "ratings": len(ratings), "low_ratings": low, "usefulness": case.usefulness}
    return Signal(case_id=case.id, kind="HIGH_RETRIEVAL_LOW_QUALITY", evidence=evidence)


def _disuse_signal(case: Activity, now: int, stale_days: float, book_has_citations: bool) -> Signal | None:
    if case.last_found is None:
        age_days = (now - case.created_at) // times.DAY
        return Signal(case_id=case.id, kind="NEVER_RETRIEVED", evidence={"age_days": age_days})
    evidence = {"retrievals": case.found, "last_retrieved": times.to_iso(times.from_micros(case.last_found))}
    idle = now - case.last_found
    if idle > stale_days * times.DAY:
        return Signal(case_id=case.id, kind="STALE", evidence=evidence | {"idle_days": idle // times.DAY})
    if book_has_citations and not case.citations and case.found >= _MIN_RETRIEVALS_UNCITED:
        return Signal(case_id=case.id, kind="NEVER_CITED", evidence=evidence)
    return None


def _find_duplicates(session: Session) -> Iterator[tuple[str, str, float]]:
    """Each case that repeats an older one, with that one and the Jaccard index of their terms.

    Candidates come from MinHash with locality-sensitive hashing, so the cost grows with the cases and not their pairs.
    """
    # A case with outcomes records its own piece of work, however like another it reads.
    with_outcomes = activity.slots_with_outcomes(session)
    ids, may_be_copy, terms = [], [], []
    for slot, case_id, body in activity.contents(session):
        if len(hashes := _hash_terms(validation.decode_json(body), session.settings.schema)):
            ids.append(case_id)
            may_be_copy.append(slot not in with_outcomes)
            terms.append(hashes)
    if not any(may_be_copy):
        return
    signatures = _minhash_signatures(terms)
    candidates = _older_candidates(signatures)
    has_candidates = (candidates >= 0).any(axis=1)
    for row in np.flatnonzero(has_candidates & np.array(may_be_copy)):
        others = np.unique(candidates[row][candidates[row] >= 0])
        agreement = (signatures[others] == signatures[row]).sum(axis=1)
        likeliest = others[np.argsort(-agreement, kind="stable")[:_EXACT_COMPARISONS]]
        overlaps = {other: _jaccard(terms[row], terms[other]) for other in sorted(likeliest)}
        best = max(overlaps, key=overlaps.__getitem__)
        if overlaps[best] >= _MIN_OVERLAP:
            yield ids[row], ids[best], round(overlaps[best], 3)


def _hash_terms(content: Mapping[str, Any], schema: Schema) -> Array:
    """Hashes of a case's values, words and word pairs. The pairs tell apart long texts that share a vocabulary."""
    texts, terms = [content.get("problem", "")], []
    for name, value in content.get("features", {}).items():
        if name in schema.features and schema.features[name].traits.text:
            texts.append(value)
        else:
            terms.append(validation.encode_json([name, value], canonical=True))
    texts += [" ".join(_json_leaves(content[name])) for name in ("solution", "plan") if name in content]
    for text in texts:
        words = [word.encode() for word in tokenize.bag_of_words(text).counts]
        terms += [*words, *map(b" ".join, pairwise(words))]
    return np.unique(np.fromiter(map(zlib.crc32, terms), np.uint32, len(terms)))


def _json_leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _json_leaves(item)
    else:
        yield str(value)


def _minhash_signatures(terms: list[Array]) -> Array:
    """For each case, the least of its terms under each of a fixed family of multiply-shift hash functions."""
    width = _BANDS * _HASHES_PER_BAND
    factors, offsets = np.random.default_rng(0).integers(2**64, size=(2, width, 1), dtype=np.uint64)
    signatures = np.empty((len(terms), width), np.uint32)
    for row, hashes in enumerate(terms):
        signatures[row] = (factors * hashes + offsets).min(axis=1) >> np.uint64(32)
    return signatures


def _older_candidates(signatures: Array) -> Array:
    """For each case and band, the first and the latest of the older cases that agree with it there, or -1."""
    candidates = np.full((len(signatures), 2, _BANDS), -1, np.int32)
    for band, band_hashes in enumerate(np.hsplit(signatures, _BANDS)):
        # The sort is stable, so cases that agree stand together, the oldest first.
        order = np.lexsort(band_hashes.T)
        repeats = np.append(False, (band_hashes[order[1:]] == band_hashes[order[:-1]]).all(axis=1))
        first_of_group = order[~repeats][np.cumsum(~repeats) - 1]
        previous = np.roll(order, 1)
        candidates[order[repeats], 0, band] = first_of_group[repeats]
        candidates[order[repeats], 1, band] = previous[repeats]
    return candidates.reshape(len(signatures), -1)


def _jaccard(first: Array, second: Array) -> float:
    shared = len(np.intersect1d(first, second, assume_unique=True))
    return shared / (len(first) + len(second) - shared)
