"""The column for keyword search."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np

from caselore.cases import words
from caselore.cases.features import Rarity
from caselore.cases.features.text import LONGEST_COUNTED, bounded, passage_length, saturation, term_weights
from caselore.retrieve.arrays import Array, Growing, Vocabulary
from caselore.retrieve.columns.base import Population, Scores, dense
from caselore.retrieve.columns.sets import Bags
from caselore.retrieve.postings import Postings

# Counting takes many times a text's size in memory, so this much is done at a time.
_BATCH_CHARS = 1 << 23


class Texts(Bags):
    """The passages of long texts have inverted lists of their own, and `owners` has the row that each is from."""

    counted = np.float32

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.passages, self.passage_sizes, self.owners = Postings(self.counted), Growing(np.int32), Growing(np.int32)
        self.adds_length = Growing(np.bool_)

    def extend(self, values: Sequence[Any]) -> None:
        texts = [value or "" for value in values]
        sized = zip(texts, accumulate(map(len, texts)), strict=True)
        for _, batch in groupby(sized, lambda pair: pair[1] // _BATCH_CHARS):
            self._take([text for text, _ in batch])

    def _take(self, texts: list[str]) -> None:
        first, (codes, bounds) = len(self.sizes.data), self._coded(texts)
        terms = np.diff(bounds)
        self.sizes.extend(np.where(terms, self._post(self.postings, first, codes, terms), -1))
        cuts = [(row, start) for row, count in enumerate(terms.tolist()) for start in words.passage_starts(count)]
        if cuts:
            rows, starts = np.transpose(cuts)
            codes = codes[np.add.outer(bounds[rows] + starts, np.arange(words.PASSAGE)).ravel()]
            terms = np.full(len(cuts), words.PASSAGE)
            self.passage_sizes.extend(self._post(self.passages, len(self.owners.data), codes, terms))
            self.owners.extend(first + rows)

    def _coded(self, texts: list[str]) -> tuple[Array, Array]:
        """The codes of the texts' terms, end to end, and where each text begins and ends among them."""
        # Each distinct chunk is turned into codes once, which leaves one look-up for each chunk of a text.
        chunks, places, bounds = Vocabulary(), [], [0]
        for text in texts:
            places += chunks.add(text.split())
            bounds.append(len(places))
        terms = list(map(words.terms_of, chunks.tokens))
        codes = np.array(self.vocabulary.add(chain.from_iterable(terms)), np.int32)
        self.adds_length.extend(list(map(words.adds_length, self.vocabulary.tokens[len(self.adds_length.data) :])))
        at, widths = np.fromiter(places, np.int64), np.fromiter(map(len, terms), np.int64)
        ends = np.concatenate([[0], widths[at].cumsum()])
        return codes[np.arange(ends[-1]) + (widths.cumsum()[at] - ends[1:]).repeat(widths[at])], ends[bounds]

    def _post(self, postings: Postings, first: int, codes: Array, terms: Array) -> Array:
        """Add rows from `first` on, each with its next so many `terms` of `codes`, and give their lengths."""
        pairs, counts = np.unique(
            codes.astype(np.int64) << 32 | np.arange(len(terms)).repeat(terms), return_counts=True
        )
        codes, rows = pairs >> 32, pairs & 0xFFFFFFFF
        postings.add(codes, first + rows, counts)
        return np.bincount(rows, counts * self.adds_length.data[codes], len(terms))

    def rarity(self) -> Rarity:
        population, plain = self._population(), super().rarity()

        def measured() -> Rarity:
            total = (self.sizes.data.clip(0, LONGEST_COUNTED) * population.live.data).sum()
            return replace(plain, mean_length=float(total) / max(plain.cases, 1))

        return population.memo.made((self, "capped rarity"), measured) if len(self.owners.data) else plain

    def _shares(self, postings: Postings, lengths: Array, weights: dict[str, float], own: float) -> Array:
        # BM25's credit for a term in each row holds until the next write changes the lengths.
        known: dict[str, tuple[Array, Array]] = self._population().memo.made((postings, "credit"), dict)
        shares = np.zeros(len(lengths))
        for term, weight in weights.items():
            if term not in known:
                rows, counts = postings.of(self.vocabulary.code(term))
                if not len(rows):
                    continue
                known[term] = rows, saturation(counts.astype(float), lengths[rows], self.rarity())
            rows, credit = known[term]
            np.add.at(shares, rows, credit * (weight / own))
        return shares

    def scores(self, value: Any) -> Scores:
        return dense(self.keywords(value))

    def keywords(self, value: str) -> Array:
        asked, rarity = words.bag(value), self.rarity()
        weights, own = term_weights(asked, rarity)
        shares = self._shares(self.postings, self.sizes.data, weights, own)
        if len(self.owners.data):
            lengths = passage_length(self.passage_sizes.data, rarity)
            np.maximum.at(shares, self.owners.data, self._shares(self.passages, lengths, weights, own))
        near = np.flatnonzero(shares > 1 - 1e-9)
        same = near[self.sizes.data[near] == asked.length]
        for term in weights if len(same) else ():
            rows, counts = self.postings.of(self.vocabulary.code(term))
            same = np.intersect1d(same, rows[counts == asked.counts[term]], assume_unique=True)
        bounded(shares)[same] = 1
        return shares
