"""How far Qdrant has followed the store, and how many cases hold each word. Both are points of the collection.

Qdrant has no transactions, only conditional writes of one point. So a process first claims a step by swapping the
cursor for one that carries the step's changes. Any process may then apply them, and each point takes a step once.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from qdrant_client import models

from caselore.cases import tokenize
from caselore.cases.features import Feature, LabelMeasure, OverlapMeasure, Rarity, measure_of
from caselore.cases.features.text import MAX_COUNTED_LENGTH
from caselore.cases.validation import token
from caselore.retrieve.qdrant.client import (
    COUNTS,
    CURSOR,
    TALLY,
    Collection,
    MissingError,
    Payload,
    equal,
    point_id,
    ranged,
)
from caselore.retrieve.qdrant.sketches import hashed

Counts = dict[int, int]

_BUCKETS = 4096
_CURSOR = point_id(0, CURSOR)

_CASES, _LENGTH, _EMBEDDED = "cases", "length", "embedded"


class Changes(msgspec.Struct, frozen=True):
    """`tallies` has what each slot now adds to the counts, so that it can be taken off after the case is erased."""

    counts: bytes
    tallies: dict[int, bytes]


class Cursor(msgspec.Struct, frozen=True, kw_only=True):
    """Qdrant has every write up to `seq`, and none after `newest`, whose `stamp` tells whose history this is.

    A pass that will bring it to `target` has done the slots below `slot`. `epoch` is new each time the collection is
    built, so that a late write from an earlier building is never read.
    """

    epoch: int
    shapes: dict[str, str]
    turn: int = 0
    step: int = 0
    seq: int = 0
    target: int = 0
    slot: int = 0
    newest: int = 0
    stamp: int = 0
    extents: dict[str, tuple[float, float]] = {}
    pending: Changes | None = None


class Ledger:
    """Reads and moves a collection's cursor, and keeps its counts."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection

    def cursor(self) -> Cursor | None:
        try:
            found = self._collection.get([_CURSOR])
        except MissingError:
            return None
        return msgspec.json.decode(found[_CURSOR]["cursor"], type=Cursor) if found else None

    def begin(self, shapes: dict[str, str]) -> None:
        self._put(Cursor(epoch=_random(4), turn=_random(6), shapes=shapes), None)

    def _put(self, cursor: Cursor, over: Cursor | None) -> None:
        point = _point(_CURSOR, turn=cursor.turn, cursor=msgspec.json.encode(cursor).decode())
        mode = models.UpdateMode.UPDATE_ONLY if over else models.UpdateMode.INSERT_ONLY
        self._collection.put([point], equal("turn", over.turn) if over else None, mode)

    def advance(self, old: Cursor, new: Cursor, tallies: Mapping[int, Counts]) -> Cursor | None:
        """Move the cursor and count these slots afresh, or give None if another process has moved it first."""
        ids = {slot: point_id(old.epoch, TALLY, slot) for slot in tallies}
        stored, gained, differing = self._collection.get(ids.values()), Counter[int](), {}
        for slot, tally in tallies.items():
            if (before := _stored_counts(stored.get(ids[slot]))) != tally:
                gained.update(tally)
                gained.subtract(before)
                differing[slot] = _packed(tally)
        changes = Changes(_packed(gained), differing) if differing else None
        new = replace(new, turn=_random(6), step=old.step + 1, pending=changes)
        self._put(new, old)
        now = self.cursor()
        return self.apply_pending(now) if now and now.turn == new.turn else None

    def apply_pending(self, cursor: Cursor) -> Cursor:
        """Apply the changes that a cursor carries, whoever claimed them."""
        if cursor.pending is None:
            return cursor
        gained: dict[str, Counts] = defaultdict(dict)
        for key, amount in _unpacked(cursor.pending.counts).items():
            gained[point_id(cursor.epoch, COUNTS, key % _BUCKETS)][key] = amount
        packed = {point_id(cursor.epoch, TALLY, slot): tally for slot, tally in cursor.pending.tallies.items()}
        stored = self._collection.get(gained)
        for point, amounts in gained.items():
            counts = _stored_counts(stored.get(point))
            packed[point] = _packed(counts | {key: counts.get(key, 0) + amount for key, amount in amounts.items()})
        points = [_point(point, step=cursor.step, counts=counts) for point, counts in packed.items()]
        self._collection.put(points, ranged("step", lt=cursor.step))
        self._put(done := replace(cursor, pending=None), cursor)
        return done

    def counts(self, cursor: Cursor, keys: Iterable[int]) -> Counts:
        wanted = dict.fromkeys(keys, 0)
        for payload in self._collection.get(
            {point_id(cursor.epoch, COUNTS, key % _BUCKETS) for key in wanted}
        ).values():
            wanted |= {key: count for key, count in _stored_counts(payload).items() if key in wanted}
        return wanted


class Statistics:
    """Counts for one query or one batch. `fetch` saves a round trip for each token that is asked about later."""

    def __init__(self, ledger: Ledger, cursor: Cursor) -> None:
        self._ledger, self._cursor = ledger, cursor
        self._known: Counts = {}

    def fetch(self, wanted: Iterable[tuple[str, Iterable[str]]]) -> None:
        keys = set()
        for name, terms in wanted:
            keys |= {hashed(name, term) for term in terms} | {
                _total_key(name, total) for total in (_CASES, _LENGTH, _EMBEDDED)
            }
        self._known |= self._ledger.counts(self._cursor, keys - self._known.keys())

    def _count(self, key: int) -> int:
        if key not in self._known:
            self._known |= self._ledger.counts(self._cursor, [key])
        return self._known[key]

    def holding(self, name: str, term: str) -> int:
        return self._count(hashed(name, term))

    def rarity(self, name: str, arriving: Iterable[tokenize.Bag] = ()) -> Rarity:
        lengths = [min(bag.length, MAX_COUNTED_LENGTH) for bag in arriving]
        cases = self._count(_total_key(name, _CASES)) + len(lengths)
        length = self._count(_total_key(name, _LENGTH)) + sum(lengths)
        return Rarity(cases, partial(self.holding, name), length / max(cases, 1))

    def embedded(self, name: str) -> tuple[int, int]:
        """How many cases have vectors of this part, and how many have the part."""
        return self._count(_total_key(name, _EMBEDDED)), self._count(_total_key(name, _CASES))


def counted_tokens(feature: Feature, value: Any) -> Iterable[str]:
    """What is counted of a value other than text. Sets always are, so that turning `rarity` on rebuilds nothing."""
    measure = measure_of(feature)
    if isinstance(measure, LabelMeasure):
        return [token(value)]
    return measure.tokens(value) if isinstance(measure, OverlapMeasure) and feature.traits.members else ()


def tally(name: str, terms: Iterable[str]) -> Counts:
    """What a value with these terms adds to the counts."""
    return {hashed(name, term): 1 for term in terms} | {_total_key(name, _CASES): 1}


def text_tally(name: str, bag: tokenize.Bag, is_embedded: bool) -> Counts:
    totals = {
        _total_key(name, _LENGTH): min(bag.length, MAX_COUNTED_LENGTH),
        _total_key(name, _EMBEDDED): int(is_embedded),
    }
    return tally(name, bag.counts) | {key: amount for key, amount in totals.items() if amount}


def _total_key(name: str, what: str) -> int:
    return hashed("total", name, what)


def _packed(counts: Mapping[int, int]) -> bytes:
    return np.array([pair for pair in counts.items() if pair[1]], "<i8").tobytes()


def _unpacked(packed: bytes) -> Counts:
    return dict(np.frombuffer(packed, "<i8").reshape(-1, 2).tolist())


def _stored_counts(payload: Payload | None) -> Counts:
    return _unpacked(msgspec.convert(payload["counts"], bytes)) if payload else {}


def _point(point: str, **payload: Any) -> models.PointStruct:
    return models.PointStruct(id=point, vector={}, payload=msgspec.to_builtins(payload))


def _random(size: int) -> int:
    return int.from_bytes(os.urandom(size)) or 1
