"""Columns of text, scored by keywords (BM25) and optionally by embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import tokenize
from caselore.cases.features import Rarity
from caselore.cases.features.text import (
    MAX_COUNTED_LENGTH,
    array_term_weights,
    passage_length,
    saturation,
    soft_cap,
    term_weights,
)
from caselore.retain.vectors import digest
from caselore.retrieve.arrays import Array, GrowableArray, Postings, Vocabulary
from caselore.retrieve.columns.base import Population, Rows, Scores, dense_scores
from caselore.retrieve.columns.sets import TokenColumn
from caselore.retrieve.embedders import Embedder, same_model

# Counting takes many times a text's size in memory, so this much is done at a time.
_BATCH_CHARS = 1 << 23
# With more terms than this, or fewer rows, scoring every row is quicker than looking some up in each term's list.
_MAX_LOOKUP_TERMS, _MIN_LOOKUP_ROWS = 48, 20_000
# The score of a query against itself, less rounding.
_FULL_SCORE = 1 - 1e-9
# The embeddings' share of a blended score. Keywords have the rest.
EMBEDDING_WEIGHT = 0.6
# Until this share of the cases has vectors, those that have would crowd out the rest.
MIN_EMBEDDED_SHARE = 0.9
# A dense matrix product does about this many multiplications in the time that a sparse one does one.
_DENSE_SPEEDUP = 150
# The dense matrices of a product stay within this many cells, and the sparse part adds this many entries at a time.
_MAX_DENSE_CELLS, _SPARSE_BATCH = 1 << 23, 1 << 20
# A sum in single precision can be this far from 1 for the same text.
_SINGLE_ROUNDING = 1e-5
# How many terms from each end of a text are kept in order. A request comes before its details, or after a template.
END_TERMS = 50
# A term's rows, its credit in each, and its weight in the query.
_Credit = tuple[Array, Array, float]


def _scores_by_lookup(credits: list[_Credit], wanted: Array) -> Array:
    scores = np.zeros(len(wanted))
    for rows, credit, term_weight in credits:
        places = rows.searchsorted(wanted)
        scores += credit.take(places, mode="clip") * term_weight * (rows.take(places, mode="clip") == wanted)
    return scores


class _Sparse(NamedTuple):
    """A sparse matrix of texts by terms, with an element for each entry."""

    texts: Array
    terms: Array
    values: Array

    @classmethod
    def of_rows(cls, postings: Postings, rows: Array, n_rows: int) -> "_Sparse":
        """The term counts of some distinct rows, which become texts 0, 1, 2 and so on."""
        position = np.full(n_rows, -1, np.int32)
        position[rows] = np.arange(len(rows))
        terms, all_rows = postings.everything()
        counts = np.concatenate([postings.values.data, postings.new_values.data])
        return cls(position[all_rows], terms, counts).take(position[all_rows] >= 0)

    def take(self, which: Array) -> "_Sparse":
        return _Sparse(*(column[which] for column in self))

    def dense(self, n_texts: int, column_of_term: Array) -> Array:
        """The terms that have a column, which is -1 for the others, as a dense matrix."""
        matrix = np.zeros((n_texts, column_of_term.max(initial=-1) + 1), np.float32)
        texts, terms, values = self.take(column_of_term[self.terms] >= 0)
        matrix[texts, column_of_term[terms]] = values
        return matrix


def _product(queries: _Sparse, documents: _Sparse, shape: tuple[int, int], n_terms: int) -> Array:
    """Queries times documents transposed: common terms as dense matrices, and the others entry by entry."""
    pairs = np.bincount(queries.terms, minlength=n_terms) * np.bincount(documents.terms, minlength=n_terms)
    common = (pairs * _DENSE_SPEEDUP > shape[0] * shape[1]).nonzero()[0]
    common = common[np.argsort(-pairs[common])[: _MAX_DENSE_CELLS // max(shape)]]
    column_of_term = np.full(n_terms, -1)
    column_of_term[common] = np.arange(len(common))
    table: Array = queries.dense(shape[0], column_of_term) @ documents.dense(shape[1], column_of_term).T

    is_sparse = (column_of_term < 0) & (pairs > 0)
    queries, documents = queries.take(is_sparse[queries.terms]), documents.take(is_sparse[documents.terms])
    documents = documents.take(np.argsort(documents.terms, kind="stable"))
    sizes = np.bincount(documents.terms, minlength=n_terms)
    starts = np.cumsum(sizes) - sizes
    for batch in np.array_split(np.arange(len(queries.terms)), 1 + int(pairs[is_sparse].sum()) // _SPARSE_BATCH):
        texts, terms, weights = queries.take(batch)
        counts = sizes[terms]
        entries = np.arange(counts.sum()) + (starts[terms] - np.cumsum(counts) + counts).repeat(counts)
        cells = (texts.astype(np.int64) * shape[1]).repeat(counts) + documents.texts[entries]
        np.add.at(table.reshape(-1), cells, weights.repeat(counts) * documents.values[entries])
    return table


class TextColumn(TokenColumn):
    """BM25, from an inverted list for each term.

    The passages of long texts have inverted lists of their own, and `owners` has the row that each is from.
    """

    counted = np.float32

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.passages, self.passage_sizes, self.owners = (
            Postings(self.counted),
            GrowableArray(np.int32),
            GrowableArray(np.int32),
        )
        self.adds_length = GrowableArray(np.bool_)
        # Each text's first and last terms in order, end to end, and a digest that texts of the same wording share.
        self.excerpts, self.excerpt_bounds = GrowableArray(np.int32), GrowableArray(np.int64)
        self.excerpt_bounds.extend([0])
        self.wordings = GrowableArray(np.int64)

    def extend(self, values: Sequence[Any]) -> None:
        texts = [value or "" for value in values]
        sized = zip(texts, accumulate(map(len, texts)), strict=True)
        for _, batch in groupby(sized, lambda pair: pair[1] // _BATCH_CHARS):
            self._add_batch([text for text, _ in batch])

    def _add_batch(self, texts: list[str]) -> None:
        first, (codes, bounds) = len(self.sizes.data), self._encode(texts)
        terms = np.diff(bounds)
        self.sizes.extend(np.where(terms, self._add_postings(self.postings, first, codes, terms), -1))
        places = np.arange(len(codes)) - bounds[:-1].repeat(terms)
        is_kept = (places < END_TERMS) | (places >= terms.repeat(terms) - END_TERMS)
        self.excerpt_bounds.extend(len(self.excerpts.data) + np.minimum(terms, 2 * END_TERMS).cumsum())
        self.excerpts.extend(codes[is_kept])
        self.wordings.extend([digest(tokenize.wording(text)) if text else 0 for text in texts])
        cuts = [(row, start) for row, count in enumerate(terms.tolist()) for start in tokenize.passage_starts(count)]
        if cuts:
            rows, starts = np.transpose(cuts)
            codes = codes[np.add.outer(bounds[rows] + starts, np.arange(tokenize.PASSAGE)).ravel()]
            terms = np.full(len(cuts), tokenize.PASSAGE)
            self.passage_sizes.extend(self._add_postings(self.passages, len(self.owners.data), codes, terms))
            self.owners.extend(first + rows)

    def _encode(self, texts: list[str]) -> tuple[Array, Array]:
        """The codes of the texts' terms, end to end, and where each text begins and ends among them."""
        # Each distinct chunk is turned into codes once, which leaves one look-up for each chunk of a text.
        chunks, places, bounds = Vocabulary(), [], [0]
        for text in texts:
            places += chunks.add(text.split())
            bounds.append(len(places))
        terms = list(map(tokenize.terms_of, chunks.tokens))
        codes = np.array(self.vocabulary.add(chain.from_iterable(terms)), np.int32)
        self.adds_length.extend(list(map(tokenize.adds_length, self.vocabulary.tokens[len(self.adds_length.data) :])))
        at, widths = np.fromiter(places, np.int64), np.fromiter(map(len, terms), np.int64)
        ends = np.concatenate([[0], widths[at].cumsum()])
        return codes[np.arange(ends[-1]) + (widths.cumsum()[at] - ends[1:]).repeat(widths[at])], ends[bounds]

    def _add_postings(self, postings: Postings, first: int, codes: Array, terms: Array) -> Array:
        """Add rows from `first` on, each with its next so many `terms` of `codes`, and give their lengths."""
        pairs, counts = np.unique(
            codes.astype(np.int64) << 32 | np.arange(len(terms)).repeat(terms), return_counts=True
        )
        codes, rows = pairs >> 32, pairs & 0xFFFFFFFF
        postings.add(codes, first + rows, counts)
        return np.bincount(rows, counts * self.adds_length.data[codes], len(terms))

    @property
    def uses_rarity(self) -> bool:
        return True

    def rarity(self) -> Rarity:
        population, plain = self._population(), super().rarity()

        def compute() -> Rarity:
            total = (self.sizes.data.clip(0, MAX_COUNTED_LENGTH) * population.live.data).sum()
            return replace(plain, mean_length=float(total) / max(plain.cases, 1))

        return population.memo.get_or_make((self, "capped rarity"), compute) if len(self.owners.data) else plain

    def _credits(
        self, postings: Postings, lengths: Array, weights: dict[str, float], self_score: float
    ) -> list[_Credit]:
        # BM25's credit for a term in each row holds until the next write changes the lengths.
        known: dict[str, tuple[Array, Array]] = self._population().memo.get_or_make((postings, "credit"), dict)
        rarity = self.rarity()
        for term in weights:
            if term not in known:
                rows, counts = postings.of(self.vocabulary.code(term))
                if len(rows):
                    known[term] = rows, saturation(counts.astype(float), lengths.take(rows), rarity)
        return [(*known[term], weight / self_score) for term, weight in weights.items() if term in known]

    def _raw_scores(self, postings: Postings, lengths: Array, weights: dict[str, float], self_score: float) -> Array:
        if len(weights) > _MAX_LOOKUP_TERMS:
            known = {
                code: weight for term, weight in weights.items() if (code := self.vocabulary.code(term)) is not None
            }
            terms, rows, counts = postings.of_each(np.fromiter(known, np.int64))
            credits = saturation(counts.astype(float), lengths.take(rows), self.rarity())
            credits *= (np.fromiter(known.values(), float) / self_score)[terms]
            return np.bincount(rows, credits, len(lengths)).astype(float, copy=False)
        scores = np.zeros(len(lengths))
        for rows, credit, term_weight in self._credits(postings, lengths, weights, self_score):
            np.add.at(scores, rows, credit * term_weight)
        return scores

    def scores(self, value: Any) -> Scores:
        query, size = tokenize.bag_of_words(value), len(self.sizes.data)
        if len(self.owners.data) or len(query.counts) > _MAX_LOOKUP_TERMS or size < _MIN_LOOKUP_ROWS:
            return dense_scores(self.keywords(value))
        credits = self._credits(self.postings, self.sizes.data, *term_weights(query, self.rarity()))
        everywhere = cache(lambda: self.keywords(value))
        known: dict[int, float] = {}

        def at(rows: Rows) -> Array:
            if not isinstance(rows, slice) and len(rows) * max(4, len(credits)) <= max(1000, size // 16):
                wanted = rows.tolist()
                if new := [row for row in wanted if row not in known]:
                    known.update(zip(new, _scores_by_lookup(credits, np.array(new, np.int32)).tolist(), strict=True))
                scores = np.array([known[row] for row in wanted])
                # Only `keywords` tells the same text from one that outscores it.
                if scores.max(initial=0) <= _FULL_SCORE:
                    return np.asarray(soft_cap(scores))
            return everywhere()[rows]

        def add(levels: Array, units: float) -> float:
            rough = np.zeros(size, np.float32)
            for rows, credit, term_weight in credits:
                np.add.at(rough, rows, (credit * (term_weight * units)).astype(np.float32))
            if rough.max() > units:
                rough[rough > units] = units
            levels += rough.astype(np.uint8)
            levels += 1
            return float(bool(credits))

        return Scores(at, add)

    def keywords(self, value: str) -> Array:
        """The exact keyword score of every row."""
        query, rarity = tokenize.bag_of_words(value), self.rarity()
        weights, self_score = term_weights(query, rarity)
        scores = self._raw_scores(self.postings, self.sizes.data, weights, self_score)
        if len(self.owners.data):
            lengths = passage_length(self.passage_sizes.data, rarity)
            np.maximum.at(scores, self.owners.data, self._raw_scores(self.passages, lengths, weights, self_score))
        near = np.flatnonzero(scores > _FULL_SCORE)
        same = near[self.sizes.data[near] == query.length]
        for term in weights if len(same) else ():
            rows, counts = self.postings.of(self.vocabulary.code(term))
            same = np.intersect1d(same, rows[counts == query.counts[term]], assume_unique=True)
        soft_cap(scores)[same] = 1
        return scores

    def between(self, ours: Array, theirs: Array, values: Callable[[], Sequence[Any]]) -> tuple[Array, Array]:
        """What `keywords` gives for each stored text, by matrix products, without reading or splitting any text."""
        rarity, sizes, n_terms = self.rarity(), self.sizes.data, len(self.adds_length.data)
        queries = self._weighted_queries(ours)

        def scores(postings: Postings, rows: Array, lengths: Array) -> Array:
            documents = _Sparse.of_rows(postings, rows, len(lengths))
            credits = saturation(documents.values, lengths[rows][documents.texts], rarity).astype(np.float32)
            return _product(queries, documents._replace(values=credits), (len(ours), len(rows)), n_terms)

        table = scores(self.postings, theirs, sizes)
        if len(passages := np.isin(self.owners.data, theirs).nonzero()[0]):
            by_passage = scores(self.passages, passages, passage_length(self.passage_sizes.data, rarity))
            owners, firsts = np.unique(self.owners.data[passages], return_index=True)
            order = np.argsort(theirs)
            columns = order[np.searchsorted(theirs, owners, sorter=order)]
            table[:, columns] = np.maximum(table[:, columns], np.maximum.reduceat(by_passage, firsts, axis=1))
        cells = np.flatnonzero(table > 1 - _SINGLE_ROUNDING)
        query, row = np.divmod(cells, len(theirs))
        same = cells[(table[query, row] < 1 + _SINGLE_ROUNDING) & (sizes[ours[query]] == sizes[theirs[row]])]
        soft_cap(table.reshape(-1))[same] = 1
        return table, sizes[ours] >= 0

    def _weighted_queries(self, rows: Array) -> _Sparse:
        """These rows' texts as queries: each term's weight, over the text's score against itself."""
        rarity, sizes = self.rarity(), self.sizes.data
        bags = _Sparse.of_rows(self.postings, rows, len(sizes))
        bags = bags.take(np.argsort(bags.texts, kind="stable"))
        codes, position = np.unique(bags.terms, return_inverse=True)
        terms = list(map(self.vocabulary.tokens.__getitem__, codes.tolist()))
        is_telling = ~np.fromiter(map(tokenize.is_stop_term, terms), bool, len(terms))[position]
        has_telling = np.bincount(bags.texts, is_telling, len(rows)) > 0
        searched = is_telling | ~has_telling[bags.texts]
        bags, idf = bags.take(searched), rarity.of_count(self._holding(codes, terms))[position[searched]]
        weights = np.zeros(len(idf), np.float32)
        for text, (start, end) in enumerate(pairwise(np.searchsorted(bags.texts, np.arange(len(rows) + 1)).tolist())):
            if end > start:
                own, self_score = array_term_weights(idf[start:end], bags.values[start:end], sizes[rows[text]], rarity)
                weights[start:end] = own / self_score
        return bags._replace(values=weights)

    def _holding(self, codes: Array, terms: Sequence[str]) -> Array:
        """How many cases hold each of these terms."""
        rarity, live = self.rarity(), self._population().live.data
        if rarity.cases != np.count_nonzero(live & (self.sizes.data >= 0)):
            # The rarity is that of a larger collection than these rows.
            return np.fromiter(map(rarity.holding, terms), np.int64, len(terms))
        entries, rows, _ = self.postings.of_each(codes)
        return np.bincount(entries, live[rows], len(codes))


class EmbeddedTextColumn(TextColumn):
    """A text's cosine is that of its best passage. One that has no vectors yet is scored by keywords alone."""

    embedder: Callable[[], Embedder]

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.digests, self.model = GrowableArray(np.int64), GrowableArray(np.float32)
        # These go by embedded text: its digest, and the first of its passages in `numbers`.
        self.keys, self.starts, self.numbers = (
            GrowableArray(np.int64),
            GrowableArray(np.int64),
            GrowableArray(np.float32),
        )

    def extend(self, values: Sequence[Any]) -> None:
        super().extend(values)
        self.digests.extend([digest(value) if value and not value.isspace() else 0 for value in values])

    def take(self, key: int | None, vectors: Array) -> None:
        """Add a text's vectors. With no key they identify a new model, which discards all the others."""
        if key is None:
            self.model.replace(vectors)
            for column in (self.keys, self.starts, self.numbers):
                column.replace(column.data[:0].copy())
        else:
            self.keys.extend([key])
            self.starts.extend([len(self.numbers.data) // len(self.model.data)])
            self.numbers.extend(vectors)

    def _places(self, digests: Array) -> Array:
        """Where each digest is among the embedded texts, or -1."""
        keys = self.keys.data
        if not len(keys):
            return np.full(len(digests), -1)
        order = self._population().memo.get_or_make((self, "order"), lambda: np.argsort(keys))
        places = order.take(np.searchsorted(keys, digests, sorter=order), mode="clip")
        return np.where(keys[places] == digests, places, -1)

    def _coverage(self) -> tuple[Array, bool]:
        """Each row's place among the embedded texts, and whether enough rows have one."""

        def compute() -> tuple[Array, bool]:
            places = self._places(self.digests.data)
            wanted = self._population().live.data & (self.digests.data != 0)
            return places, bool(np.count_nonzero(wanted & (places >= 0)) >= max(1, MIN_EMBEDDED_SHARE * wanted.sum()))

        return self._population().memo.get_or_make((self, "coverage"), compute)

    def usable(self) -> bool:
        """Whether enough cases have vectors, from the model that is now in use."""
        return self._coverage()[1] and same_model(self.embedder().fingerprint, self.model.data)

    def vectors_in_use(self) -> bytes:
        """Identifies the model whose vectors are being scored by. Empty while there are too few."""
        return self.model.data.tobytes() if self._coverage()[1] else b""

    def between(self, ours: Array, theirs: Array, values: Callable[[], Sequence[Any]]) -> tuple[Array, Array]:
        table, present = super().between(ours, theirs, values)
        if not self.usable():
            return table, present
        matrix, places = self.numbers.data.reshape(-1, len(self.model.data)), self._coverage()[0]
        lengths = np.diff(self.starts.data, append=len(matrix))

        def passages_of(rows: Array) -> tuple[Array, Array]:
            counts = lengths[places[rows]]
            firsts = np.cumsum(counts) - counts
            return matrix[np.arange(counts.sum()) + (self.starts.data[places[rows]] - firsts).repeat(counts)], firsts

        queries = np.add.reduceat(*passages_of(ours))
        queries /= np.maximum(np.linalg.norm(queries, axis=1, keepdims=True), 1e-30)
        passages, firsts = passages_of(theirs)
        for block in np.array_split(np.arange(len(ours)), 1 + len(ours) * len(passages) // _MAX_DENSE_CELLS):
            cosines, keywords = queries[block] @ passages.T, table[block]
            if len(passages) > len(theirs):
                cosines = np.maximum.reduceat(cosines, firsts, axis=1)
            blended = (1 - EMBEDDING_WEIGHT) * keywords + EMBEDDING_WEIGHT * cosines.clip(0, 1)
            is_blended = (places[ours[block], None] >= 0) & (places[theirs] >= 0) & (keywords != 1)
            table[block] = np.where(is_blended, blended, keywords)
        return table, present

    def scores(self, value: Any) -> Scores:
        keywords = self.keywords(value)
        if not self.usable():
            return dense_scores(keywords)
        matrix, places = self.numbers.data.reshape(-1, len(self.model.data)), self._coverage()[0]
        cosines = np.maximum.reduceat(matrix @ self.query_vector(value), self.starts.data)
        blended = (1 - EMBEDDING_WEIGHT) * keywords + EMBEDDING_WEIGHT * cosines[places].clip(0, 1)
        return dense_scores(np.where((places < 0) | (keywords == 1), keywords, blended))

    def query_vector(self, value: str) -> Array:
        """The unit vector of a query's text, for a column that is `usable`."""
        matrix = self.numbers.data.reshape(-1, len(self.model.data))
        # A stored text needs no model, which keeps tuning and `like` quick.
        stored = self._places(np.array([digest(value)]))[0]
        start, end, *_ = *self.starts.data[max(stored, 0) : stored + 2], len(matrix)
        query = (self.embedder().query(value) if stored < 0 else matrix[start:end]).sum(axis=0)
        return np.asarray(query / max(np.linalg.norm(query), 1e-30))

    def first_vectors(self, rows: Array) -> Array:
        """The vector of each row's first passage, or zeros if it has none, for a column that is `usable`."""
        matrix, places = self.numbers.data.reshape(-1, len(self.model.data)), self._coverage()[0][rows]
        return np.asarray(matrix[self.starts.data[places]] * (places >= 0)[:, None])
