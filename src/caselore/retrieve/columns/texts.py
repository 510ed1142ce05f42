"""The column for keyword search."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np

from caselore.cases import words
from caselore.cases.features import Rarity
from caselore.cases.features.text import LONGEST_COUNTED, bounded, passage_length, saturation, term_weights
from caselore.retrieve.arrays import Array, Growing, Vocabulary
from caselore.retrieve.columns.base import Population, Rows, Scores, dense
from caselore.retrieve.columns.sets import Bags
from caselore.retrieve.postings import Postings

# Counting takes many times a text's size in memory, so this much is done at a time.
_BATCH_CHARS = 1 << 23
# With more terms than this, or fewer rows, scoring every row is quicker than looking some up in each term's list.
_LOOKED_UP, _FEW = 48, 20_000
_WHOLE = 1 - 1e-9
# A term's rows, its credit in each, and its worth to the query.
_Credit = tuple[Array, Array, float]


def _looked_up(credits: list[_Credit], wanted: Array) -> Array:
    shares = np.zeros(len(wanted))
    for rows, credit, worth in credits:
        places = rows.searchsorted(wanted)
        shares += credit.take(places, mode="clip") * worth * (rows.take(places, mode="clip") == wanted)
    return shares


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

    def _credits(self, postings: Postings, lengths: Array, weights: dict[str, float], own: float) -> list[_Credit]:
        # BM25's credit for a term in each row holds until the next write changes the lengths.
        known: dict[str, tuple[Array, Array]] = self._population().memo.made((postings, "credit"), dict)
        rarity = self.rarity()
        for term in weights:
            if term not in known:
                rows, counts = postings.of(self.vocabulary.code(term))
                if len(rows):
                    known[term] = rows, saturation(counts.astype(float), lengths.take(rows), rarity)
        return [(*known[term], weight / own) for term, weight in weights.items() if term in known]

    def _shares(self, postings: Postings, lengths: Array, weights: dict[str, float], own: float) -> Array:
        shares = np.zeros(len(lengths))
        for rows, credit, worth in self._credits(postings, lengths, weights, own):
            np.add.at(shares, rows, credit * worth)
        return shares

    def scores(self, value: Any) -> Scores:
        asked, size = words.bag(value), len(self.sizes.data)
        if len(self.owners.data) or len(asked.counts) > _LOOKED_UP or size < _FEW:
            return dense(self.keywords(value))
        credits = self._credits(self.postings, self.sizes.data, *term_weights(asked, self.rarity()))
        everywhere = cache(lambda: self.keywords(value))
        known: dict[int, float] = {}

        def at(rows: Rows) -> Array:
            if not isinstance(rows, slice) and len(rows) * max(4, len(credits)) <= max(1000, size // 16):
                wanted = rows.tolist()
                if new := [row for row in wanted if row not in known]:
                    known.update(zip(new, _looked_up(credits, np.array(new, np.int32)).tolist(), strict=True))
                shares = np.array([known[row] for row in wanted])
                # Only `keywords` tells the same text from one that outscores it.
                if shares.max(initial=0) <= _WHOLE:
                    return np.asarray(bounded(shares))
            return everywhere()[rows]

        def add(levels: Array, units: float) -> float:
            rough = np.zeros(size, np.float32)
            for rows, credit, worth in credits:
                np.add.at(rough, rows, (credit * (worth * units)).astype(np.float32))
            if rough.max() > units:
                rough[rough > units] = units
            levels += rough.astype(np.uint8)
            levels += 1
            return float(bool(credits))

        return Scores(at, add)

    def keywords(self, value: str) -> Array:
        asked, rarity = words.bag(value), self.rarity()
        weights, own = term_weights(asked, rarity)
        shares = self._shares(self.postings, self.sizes.data, weights, own)
        if len(self.owners.data):
            lengths = passage_length(self.passage_sizes.data, rarity)
            np.maximum.at(shares, self.owners.data, self._shares(self.passages, lengths, weights, own))
        near = np.flatnonzero(shares > _WHOLE)
        same = near[self.sizes.data[near] == asked.length]
        for term in weights if len(same) else ():
            rows, counts = self.postings.of(self.vocabulary.code(term))
            same = np.intersect1d(same, rows[counts == asked.counts[term]], assume_unique=True)
        bounded(shares)[same] = 1
        return shares
