"""The casebook-wide counts that measures depend on: what a case adds to them, and reading them back."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from caselore.cases import words
from caselore.cases.features import Category, Feature, Paths, Rarity, Set
from caselore.cases.features.text import LONGEST_COUNTED
from caselore.cases.values import token
from caselore.retrieve.qdrant import sketches
from caselore.retrieve.qdrant.ledger import Counts, Cursor, Ledger
from caselore.retrieve.qdrant.sketches import hashed

_CASES, _LENGTH, _EMBEDDED = "cases", "length", "embedded"


def _total(name: str, what: str) -> int:
    return hashed("total", name, what)


def tokens(feature: Feature, value: Any) -> Iterable[str]:
    """What is counted of a value other than text. Sets always are, so that turning `rarity` on rebuilds nothing."""
    if type(feature) is Category:
        return [token(value)]
    return sketches.members(feature, value) or () if type(feature) in (Set, Paths) else ()


def tally(name: str, held: Iterable[str]) -> Counts:
    return {hashed(name, each): 1 for each in held} | {_total(name, _CASES): 1}


def text_tally(name: str, bag: words.Bag, is_embedded: bool) -> Counts:
    totals = {_total(name, _LENGTH): min(bag.length, LONGEST_COUNTED), _total(name, _EMBEDDED): int(is_embedded)}
    return tally(name, bag.counts) | {key: amount for key, amount in totals.items() if amount}


class Statistics:
    """Counts for one query or one batch. `fetch` saves a round trip for each token that is asked about later."""

    def __init__(self, ledger: Ledger, cursor: Cursor) -> None:
        self._ledger, self._cursor = ledger, cursor
        self._known: Counts = {}

    def fetch(self, wanted: Iterable[tuple[str, Iterable[str]]]) -> None:
        keys = set()
        for name, held in wanted:
            keys |= {hashed(name, each) for each in held} | {
                _total(name, each) for each in (_CASES, _LENGTH, _EMBEDDED)
            }
        self._known |= self._ledger.counts(self._cursor, keys - self._known.keys())

    def _count(self, key: int) -> int:
        if key not in self._known:
            self._known |= self._ledger.counts(self._cursor, [key])
        return self._known[key]

    def holding(self, name: str, held: str) -> int:
        return self._count(hashed(name, held))

    def rarity(self, name: str, arriving: Iterable[words.Bag] = ()) -> Rarity:
        lengths = [min(bag.length, LONGEST_COUNTED) for bag in arriving]
        cases = self._count(_total(name, _CASES)) + len(lengths)
        length = self._count(_total(name, _LENGTH)) + sum(lengths)
        return Rarity(cases, partial(self.holding, name), length / max(cases, 1))

    def embedded(self, name: str) -> tuple[int, int]:
        """How many cases have vectors of this part, and how many have the part."""
        return self._count(_total(name, _EMBEDDED)), self._count(_total(name, _CASES))
