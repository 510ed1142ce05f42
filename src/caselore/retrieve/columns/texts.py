"""The column for keyword search."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from caselore.cases import words
from caselore.cases.features.text import bounded, saturation, term_weights
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.base import Scores, dense
from caselore.retrieve.columns.sets import Bags


class Texts(Bags):
    counted = np.float32

    def extend(self, values: Sequence[Any]) -> None:
        bags = [words.bag(value) if value and not value.isspace() else None for value in values]
        counts = np.fromiter(chain.from_iterable(bag.counts.values() for bag in bags if bag), np.float32)
        self._add([bag.counts if bag else () for bag in bags], [bag.length if bag else -1 for bag in bags], counts)

    def _credit(self, term: str) -> tuple[Array, Array]:
        """The rows that have `term`, and BM25's credit in each. It holds until the next write changes the lengths."""
        known: dict[str, tuple[Array, Array]] = self._population().memo.made((self, "credit"), dict)
        if term not in known:
            rows, counts = self.postings.of(self.vocabulary.code(term))
            if not len(rows):
                return rows, counts
            known[term] = rows, saturation(counts.astype(float), self.sizes.data[rows], self.rarity())
        return known[term]

    def scores(self, value: Any) -> Scores:
        return dense(self.keywords(value))

    def keywords(self, value: str) -> Array:
        asked = words.bag(value)
        weights, own = term_weights(asked, self.rarity())
        shares = np.zeros(len(self.sizes.data))
        for term, weight in weights.items():
            rows, credit = self._credit(term)
            np.add.at(shares, rows, credit * (weight / own))
        near = np.flatnonzero(shares > 1 - 1e-9)
        same = near[self.sizes.data[near] == asked.length]
        for term in weights if len(same) else ():
            rows, counts = self.postings.of(self.vocabulary.code(term))
            same = np.intersect1d(same, rows[counts == asked.counts[term]], assume_unique=True)
        bounded(shares)[same] = 1
        return shares
