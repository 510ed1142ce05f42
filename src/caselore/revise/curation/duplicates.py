"""Cases that say nearly the same, found by MinHash so that the cost grows with the cases and not their pairs."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from caselore.cases import values, words
from caselore.cases.features import Text
from caselore.cases.schema import Schema
from caselore.retain import activity
from caselore.retain.books import Session
from caselore.retrieve.arrays import Array

_OVERLAP = 0.7
# Two cases at the threshold share a band with probability 1 - (1 - 0.7**4)**24, which is 0.999.
_BANDS, _ROWS = 24, 4
_CHECKED = 3


def find(session: Session) -> Iterator[tuple[str, str, float]]:
    """Each case that repeats an older one, with that one and the share of their terms that they have in common."""
    # One with outcomes records its own piece of work, however like another it reads.
    worked = activity.slots_with_outcomes(session)
    ids, suspects, terms = [], [], []
    for slot, case_id, body in activity.contents(session):
        if len(found := _terms(values.decode(body), session.settings.schema)):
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
            terms.append(values.encode([name, value], canonical=True))
    texts += [" ".join(_leaves(content[name])) for name in ("solution", "plan") if name in content]
    for text in texts:
        said = [word.encode() for word in words.bag(text).counts]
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
