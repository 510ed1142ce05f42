"""Columns of text, scored by keywords (BM25) and optionally by embeddings."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, chain, count, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caselore.cases import tokenize
from caselore.cases.features import Rarity
from caselore.cases.features.text import (
    MAX_COUNTED_LENGTH,
    array_term_weights,
    passage_length,
    saturation,
    soft_cap,
)
from caselore.retain.vectors import digest
from caselore.retrieve.arrays import Array, GrowableArray, Postings, ranges
from caselore.retrieve.columns.base import Population, Rows, Scores, dense_scores
from caselore.retrieve.columns.sets import TokenColumn
from caselore.retrieve.embedders import Embedder, same_model

# Counting takes many times a text's size in memory, so this much is done at a time.
_BATCH_CHARS = 1 << 23
# With more terms than this, or fewer rows, scoring every row is quicker than looking some up in each term's list.
_MAX_LOOKUP_TERMS, _MIN_LOOKUP_ROWS = 48, 20_000
# A casebook that is never written to forgets the lists of earlier queries once it has this many.
_MAX_KEPT_TERMS = 50_000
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


class _Credits(NamedTuple):
    """One term's inverted list, ready to score by.

    Attributes:
        rows: The texts or passages that hold it, ascending.
        credits: BM25's term-frequency factor in each.
        holding: How many of the texts are live. It is 0 for passages.
    """

    rows: Array
    credits: Array
    holding: float


def _scores_by_lookup(lists: Sequence[_Credits], weights: Array, wanted: Array) -> Array:
    scores = np.zeros(len(wanted))
    for (rows, credits, _), weight in zip(lists, weights.tolist(), strict=True):
        if len(rows):
            places = rows.searchsorted(wanted)
            scores += credits.take(places, mode="clip") * weight * (rows.take(places, mode="clip") == wanted)
    return scores


def _scores_of_all(lists: Sequence[_Credits], weights: Array, size: int) -> Array:
    if not lists:
        return np.zeros(size)
    rows, credits, _ = zip(*lists, strict=True)
    weighted = np.concatenate(credits) * weights.repeat(list(map(len, rows)))
    return np.bincount(np.concatenate(rows), weighted, size).astype(float, copy=False)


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
        texts = position[all_rows]
        return cls(texts, terms, counts) if len(rows) == n_rows else cls(texts, terms, counts).take(texts >= 0)

    def take(self, which: Array) -> "_Sparse":
        places = which.nonzero()[0] if which.dtype == bool else which
        return _Sparse(*(column[places] for column in self))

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
        entries = ranges(starts[terms], counts)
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
        heads, tails = np.minimum(terms, END_TERMS), (terms - END_TERMS).clip(0, END_TERMS)
        self.excerpt_bounds.extend(len(self.excerpts.data) + (heads + tails).cumsum())
        ends = np.column_stack([bounds[:-1], bounds[1:] - tails]).ravel(), np.column_stack([heads, tails]).ravel()
        self.excerpts.extend(codes[ranges(*ends)])
        cuts = [(row, start) for row, size in enumerate(terms.tolist()) for start in tokenize.passage_starts(size)]
        if cuts:
            rows, starts = np.transpose(cuts)
            codes = sliding_window_view(codes, tokenize.PASSAGE)[bounds[rows] + starts].ravel()
            terms = np.full(len(cuts), tokenize.PASSAGE)
            self.passage_sizes.extend(self._add_postings(self.passages, len(self.owners.data), codes, terms))
            self.owners.extend(first + rows)

    def _encode(self, texts: list[str]) -> tuple[Array, Array]:
        """The codes of the texts' terms, end to end, and where each text begins and ends among them."""
        # Each distinct chunk is turned into codes once, which leaves one look-up for each chunk of a text.
        chunks, places, bounds, wordings = defaultdict[str, int](count().__next__), array("i"), [0], []
        for words in map(str.split, texts):
            places.extend(map(chunks.__getitem__, words))
            bounds.append(len(places))
            wordings.append(digest(tokenize.wording(words)) if words else 0)
        self.wordings.extend(wordings)
        terms = list(map(tokenize.terms_of, chunks))
        codes = np.array(self.vocabulary.add(chain.from_iterable(terms)), np.int32)
        self.adds_length.extend(list(map(tokenize.adds_length, self.vocabulary.tokens[len(self.adds_length.data) :])))
        at, widths = np.array(places, np.intp), np.fromiter(map(len, terms), np.int64)
        starts, widths = (widths.cumsum() - widths)[at], widths[at]
        return codes[ranges(starts, widths)], np.append(0, widths.cumsum())[bounds]

    def _add_postings(self, postings: Postings, first: int, codes: Array, terms: Array) -> Array:
        """Add rows from `first` on, each with its next so many `terms` of `codes`, and give their lengths."""
        # A code and a row make one key, and keys of half the size sort twice as fast.
        row_bits = len(terms).bit_length()
        kind: Any = np.uint32 if len(self.adds_length.data) << row_bits < 1 << 32 else np.uint64
        keys = codes.astype(kind) << row_bits | np.arange(len(terms), dtype=kind).repeat(terms)
        pairs, counts = np.unique(keys, return_counts=True)
        codes, rows = (pairs >> row_bits).astype(np.int32), (pairs & (1 << row_bits) - 1).astype(np.int32)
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

    def _credits(self, terms: Collection[str], *, in_passages: bool = False) -> list[_Credits]:
        """The terms' inverted lists. They are kept until the next write, which changes the texts' mean length."""
        population, rarity = self._population(), self.rarity()
        known: dict[str, _Credits] = population.memo.get_or_make((self, "credits", in_passages), dict)
        if new := [term for term in terms if term not in known]:
            postings = self.passages if in_passages else self.postings
            places, rows, counts = postings.of_each(self.vocabulary.codes(new), in_order=True)
            # Indexing by NumPy's own integer type is twice as fast.
            rows = rows.astype(np.intp)
            lengths = passage_length(self.passage_sizes.data[rows], rarity) if in_passages else self.sizes.data[rows]
            credits, bounds = (
                saturation(counts.astype(float), lengths, rarity),
                places.searchsorted(range(len(new) + 1)),
            )
            holding = np.zeros(len(new)) if in_passages else self._holding(new, places, rows)
            if len(known) > _MAX_KEPT_TERMS:
                known = {term: known[term] for term in terms if term in known}
                population.memo[self, "credits", in_passages] = known
            for term, (start, end), n_live in zip(new, pairwise(bounds.tolist()), holding.tolist(), strict=True):
                known[term] = _Credits(rows[start:end], credits[start:end], n_live)
        return list(map(known.__getitem__, terms))

    def _weighted_terms(self, query: tokenize.Bag) -> tuple[list[_Credits], Array]:
        """The lists of the terms that a query is searched by, and their weights over its score against itself."""
        rarity, counts = self.rarity(), query.telling()
        lists = self._credits(counts)
        idf = rarity.of_count(np.array([credits.holding for credits in lists]))
        weights, self_score = array_term_weights(idf, np.fromiter(counts.values(), float), query.length, rarity)
        return lists, weights / (self_score or 1)

    def scores(self, value: Any) -> Scores:
        query, size = tokenize.bag_of_words(value), len(self.sizes.data)
        if len(self.owners.data) or len(query.counts) > _MAX_LOOKUP_TERMS or size < _MIN_LOOKUP_ROWS:
            return dense_scores(self._keywords(query))
        lists, weights = self._weighted_terms(query)
        everywhere = cache(lambda: self._keywords(query))
        known: dict[int, float] = {}

        def at(rows: Rows) -> Array:
            if not isinstance(rows, slice) and len(rows) * max(4, len(lists)) <= max(1000, size // 16):
                wanted = rows.tolist()
                if new := [row for row in wanted if row not in known]:
                    known.update(zip(new, _scores_by_lookup(lists, weights, np.array(new)).tolist(), strict=True))
                scores = np.array([known[row] for row in wanted])
                # Only `keywords` tells the same text from one that outscores it.
                if scores.max(initial=0) <= _FULL_SCORE:
                    return np.asarray(soft_cap(scores))
            return everywhere()[rows]

        def add(levels: Array, units: float) -> float:
            rough = np.zeros(size, np.float32)
            for (rows, credits, _), weight in zip(lists, weights.tolist(), strict=True):
                np.add.at(rough, rows, (credits * (weight * units)).astype(np.float32))
            if rough.max() > units:
                rough[rough > units] = units
            levels += rough.astype(np.uint8)
            levels += 1
            return float(any(len(credits.rows) for credits in lists))

        return Scores(at, add)

    def keywords(self, value: str) -> Array:
        """The exact keyword score of every row."""
        return self._keywords(tokenize.bag_of_words(value))

    def _keywords(self, query: tokenize.Bag) -> Array:
        sizes, counts = self.sizes.data, query.telling()
        lists, weights = self._weighted_terms(query)
        scores = _scores_of_all(lists, weights, len(sizes))
        if len(owners := self.owners.data):
            np.maximum.at(scores, owners, _scores_of_all(self._credits(counts, in_passages=True), weights, len(owners)))
        same = np.flatnonzero(scores > _FULL_SCORE)
        if len(same := same[sizes[same] == query.length]):
            places, rows, stored_counts = self.postings.of_each(self.vocabulary.codes(counts))
            is_equal = stored_counts == np.fromiter(counts.values(), float)[places]
            same = same[np.bincount(rows[is_equal], minlength=len(sizes))[same] == len(counts)]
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
        holding = self._holding(terms, *self.postings.of_each(codes)[:2])
        bags, idf = bags.take(searched), rarity.of_count(holding)[position[searched]]
        weights = np.zeros(len(idf), np.float32)
        for text, (start, end) in enumerate(pairwise(np.searchsorted(bags.texts, np.arange(len(rows) + 1)).tolist())):
            if end > start:
                own, self_score = array_term_weights(idf[start:end], bags.values[start:end], sizes[rows[text]], rarity)
                weights[start:end] = own / self_score
        return bags._replace(values=weights)

    def _holding(self, terms: Sequence[str], places: Array, rows: Array) -> Array:
        """How many cases hold each of these terms, given each entry's place among them and its row."""
        rarity, population = self.rarity(), self._population()
        n_texts = population.memo.get_or_make(
            (self, "texts"), lambda: np.count_nonzero(population.live.data & (self.sizes.data >= 0))
        )
        if rarity.cases != n_texts:
            # The rarity is that of a larger collection than these rows.
            return np.fromiter(map(rarity.holding, terms), np.int64, len(terms))
        return np.bincount(places, None if population.all_live else population.live.data[rows], len(terms))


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
            return matrix[ranges(self.starts.data[places[rows]], counts)], firsts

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
