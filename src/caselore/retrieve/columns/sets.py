"""Columns of sets and paths, and the inverted lists that they share with text."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import numpy as np

from caselore.cases.features import Rarity
from caselore.cases.features.discrete import DIRECTORY_PREFIX
from caselore.cases.filters import Condition
from caselore.cases.validation import from_token
from caselore.retrieve.arrays import Array, GrowableArray, Postings, Vocabulary
from caselore.retrieve.columns.base import (
    Column,
    Population,
    Rows,
    Scores,
    ValueCounts,
    count_values,
    counted_tokens,
    dense_scores,
    steps,
)


class TokenColumn(Column):
    """Rows that each hold some tokens. A row's size is -1 if it has no value."""

    counted: Any = None

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.vocabulary, self.postings, self.sizes = Vocabulary(), Postings(self.counted), GrowableArray(np.int32)

    def _add(self, bags: Sequence[Collection[str]], sizes: Sequence[int], counts: Any = ()) -> None:
        rows = np.repeat(np.arange(len(bags)) + len(self.sizes.data), [len(bag) for bag in bags])
        self.postings.add(self.vocabulary.add(chain.from_iterable(bags)), rows, counts)
        self.sizes.extend(sizes)

    def _rows(self, token: str) -> Array:
        return self.postings.of(self.vocabulary.code(token))[0]

    def rarity(self) -> Rarity:
        """How rare each token is among the live rows."""
        population = self._population()

        def holding(token: str) -> int:
            rows, population = self._rows(token), self._population()
            return len(rows) if population.all_live else int(np.count_nonzero(population.live.data[rows]))

        def compute() -> Rarity:
            counted = population.live.data & (self.sizes.data >= 0)
            cases = int(np.count_nonzero(counted))
            return Rarity(cases, holding, float((self.sizes.data * counted).sum()) / max(cases, 1))

        return population.memo.get_or_make((self, "rarity"), compute)

    def _row_weights(self, power: int) -> Array:
        """For each row, the sum over its tokens of their rarity to this power."""
        population = self._population()

        def compute() -> Array:
            codes, rows = self.postings.everything()
            holding = np.bincount(codes, population.live.data[rows], len(self.vocabulary.tokens))
            return np.bincount(rows, (self.rarity().of_count(holding) ** power)[codes], len(self.sizes.data))

        return population.memo.get_or_make((self, "masses", power), compute)

    def _shared_weight(self, weights: dict[str, float]) -> Array:
        """For each row, the summed weight of those of these tokens that it has."""
        known = {code: weight for token, weight in weights.items() if (code := self.vocabulary.code(token)) is not None}
        owners, rows, _ = self.postings.of_each(np.fromiter(known, np.int64))
        return np.bincount(rows, np.fromiter(known.values(), float)[owners], len(self.sizes.data)).astype(float)


class SetColumn(TokenColumn):
    """The Jaccard index, from an inverted list for each member."""

    def extend(self, values: Sequence[Any]) -> None:
        bags = [() if value is None else self.feature.members(value) for value in values]
        self._add(bags, [-1 if value is None else len(bag) for value, bag in zip(values, bags, strict=True)])

    def scores(self, value: Any) -> Scores:
        members, sizes = self.feature.members(value), self.sizes.data
        if not members:
            return dense_scores((sizes == 0).astype(np.float64))
        if self.feature.rarity:
            weights = {member: self.rarity()(member) for member in sorted(members)}
            shared = self._shared_weight(weights)
            return dense_scores(np.minimum(shared / (sum(weights.values()) + self._row_weights(1) - shared), 1))
        hits, shared = np.unique(np.concatenate([self._rows(member) for member in members]), return_counts=True)
        jaccard = shared / (len(members) + sizes[hits] - shared)

        def at(rows: Rows) -> Array:
            if isinstance(rows, slice) or len(rows) * 16 > len(sizes) or not len(hits):
                everywhere = np.zeros(len(sizes))
                everywhere[hits] = jaccard
                return everywhere[rows]
            places = np.searchsorted(hits, rows.astype(hits.dtype))
            return np.asarray(jaccard.take(places, mode="clip") * (hits.take(places, mode="clip") == rows))

        def add(levels: Array, units: float) -> float:
            levels[hits] += steps(jaccard, units)
            return float(jaccard.max(initial=0))

        return Scores(at, add)

    @property
    def uses_rarity(self) -> bool:
        return bool(self.feature.rarity)

    def value_counts(self, mask: Array) -> ValueCounts:
        codes, rows = self.postings.everything()
        counts = counted_tokens(self.vocabulary.tokens, codes[mask[rows]])
        return count_values((from_token(key), count) for key, count in counts if not key.startswith(DIRECTORY_PREFIX))

    def passing(self, condition: Condition) -> Array:
        sizes = self.sizes.data
        if condition.operator in ("any", "all"):
            needed = 1 if condition.operator == "any" else len(condition.tokens)
            return np.asarray((self._shared_weight(dict.fromkeys(condition.tokens, 1.0)) >= needed) & (sizes >= 0))
        equal = np.zeros(len(sizes), bool)
        for wanted in condition.operands:
            if wanted is None:
                equal |= sizes < 0
            else:
                shared = self._shared_weight(dict.fromkeys(self.feature.members(wanted), 1.0))
                equal |= (shared == len(wanted)) & (sizes == len(wanted))
        return ~equal if condition.operator == "ne" else equal


class PathColumn(SetColumn):
    """A row holds its paths and their directories. Its size counts only the paths, which is what filters compare."""

    def extend(self, values: Sequence[Any]) -> None:
        bags = [() if value is None else sorted(self.feature.places(value)) for value in values]
        self._add(bags, [-1 if value is None else len(set(value)) for value in values])

    def scores(self, value: Any) -> Scores:
        if not value:
            return super().scores(value)
        power, rarity = 2 * self.feature.rarity, self.rarity()
        weights = {place: rarity(place) ** power for place in sorted(self.feature.places(value))}
        lengths = np.sqrt(self._row_weights(power) * sum(weights.values()))
        return dense_scores(np.minimum(self._shared_weight(weights) / np.maximum(lengths, 1e-300), 1))
