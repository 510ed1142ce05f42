"""How alike two texts are when every word counts, which is how solutions are told apart.

Search drops common words, but "how many", "not" and "off" carry the meaning of a short request. So here texts are
compared by all their terms and by pairs of neighbouring terms, and by their embeddings where there are any.
"""

import numpy as np

from caselore.cases import tokenize
from caselore.cases.features import Rarity
from caselore.cases.features.text import saturation
from caselore.retain.vectors import digest
from caselore.retrieve.arrays import Array, ranges
from caselore.retrieve.columns import EmbeddedTextColumn
from caselore.retrieve.columns.texts import END_TERMS, TextColumn

# The share of the word kernel that goes to pairs of terms, and the share of the whole that goes to embeddings.
_PAIR_SHARE, _EMBEDDING_SHARE = 0.35, 0.7
# A common word counts this much beside another.
_COMMON_WEIGHT = 0.6
# A term counts a little more if it is rare among the texts compared. The regression learns the rest.
_RARITY_POWER = 0.25
# Dirichlet smoothing: a solution's terms are mixed with this many terms of the whole casebook.
_SMOOTHING_TERMS = 100


class QueryText:
    """One text of a query, against its column.

    Args:
        column: The cases' texts.
        text: The query's text.
        eligible: The mask of rows that may be precedents. They alone say how rare a term is.
    """

    def __init__(self, column: TextColumn, text: str, eligible: Array) -> None:
        self.column, self.text = column, text
        self._lengths, self._n_cases = np.diff(column.excerpt_bounds.data) * eligible, int(np.count_nonzero(eligible))
        self.wording = digest(tokenize.wording(text.split()))
        self._terms = list(tokenize.terms_in_order(text))
        del self._terms[END_TERMS:-END_TERMS]
        distinct = list(dict.fromkeys(self._terms))
        known = [code for code in map(column.vocabulary.code, distinct) if code is not None]
        terms, rows, _ = column.postings.of_each(np.array(known, np.int64))
        # One element for each pair of a query's term and an eligible row that holds it.
        is_eligible = eligible[rows]
        self._term_of_hit, self._row_of_hit = terms[is_eligible], rows[is_eligible]
        self._frequencies = np.bincount(self._term_of_hit, minlength=len(distinct))

    def overlap(self) -> Array:
        """For each row, its BM25 score over all the query's terms, as a share of the query's own and at most 1."""
        lengths = self._lengths
        rarity = Rarity(self._n_cases, mean_length=float(lengths.sum()) / max(self._n_cases, 1))
        idf = rarity.of_count(self._frequencies)
        shared = np.bincount(self._row_of_hit, idf[self._term_of_hit], len(lengths))
        own_score = idf.sum() * saturation(1, len(self._terms), rarity)
        return np.asarray(np.minimum(shared * saturation(1, lengths, rarity) / own_score, 1))

    def log_likelihoods(self, labels: Array, wanted: Array) -> Array:
        """For each `wanted` label, how much likelier the query is under its cases' words than under all cases'.

        This is multinomial naive Bayes, divided by the root of the number of terms because they are not independent.

        Args:
            labels: Each row's label.
            wanted: Some of the labels, ascending.
        """
        seen = self._frequencies > 0
        if not seen.any():
            return np.zeros(len(wanted))
        places = wanted.searchsorted(labels)
        places[wanted.take(places, mode="clip") != labels] = len(wanted)
        width = len(wanted) + 1
        totals = np.bincount(places, self._lengths, width)
        cells = self._term_of_hit * width + places[self._row_of_hit]
        counts = np.bincount(cells, minlength=len(seen) * width).reshape(-1, width)[seen, :-1]
        overall = self._frequencies[seen, None] / totals.sum()
        within = (counts + _SMOOTHING_TERMS * overall) / (totals[:-1] + _SMOOTHING_TERMS)
        return np.asarray(np.log(within / overall).sum(axis=0) / np.sqrt(len(counts)))

    def gram(self, rows: Array) -> Array:
        """The kernel, from 0 to 1, between every two of the query and these rows. The query comes first."""
        owners, codes, weights = self._excerpts(rows)
        size, radix = len(rows) + 1, int(codes.max()) + 2
        gram = (1 - _PAIR_SHARE) * _cosines(owners, codes, weights, size)

        # A text's start and end stand in for the neighbours that its first and last terms lack.
        is_first = np.append(True, owners[1:] != owners[:-1])
        is_last, edge = np.append(is_first[1:], True), radix - 1
        previous, previous_weights = np.where(is_first, edge, np.roll(codes, 1)), np.roll(weights, 1)
        previous_weights[is_first] = _COMMON_WEIGHT
        pairs = np.concatenate([previous * radix + codes, codes[is_last] * radix + edge])
        pair_weights = np.concatenate([previous_weights + weights, weights[is_last] + _COMMON_WEIGHT])
        gram += _PAIR_SHARE * _cosines(np.concatenate([owners, owners[is_last]]), pairs, pair_weights, size)

        if isinstance(self.column, EmbeddedTextColumn) and self.column.usable():
            vectors = np.vstack([self.column.query_vector(self.text), self.column.first_vectors(rows)])
            gram = (1 - _EMBEDDING_SHARE) * gram + _EMBEDDING_SHARE * np.square(vectors @ vectors.T)
        np.fill_diagonal(gram, 1)
        return gram

    def _excerpts(self, rows: Array) -> tuple[Array, Array, Array]:
        """The terms of the query and of these rows, end to end: the text that each is in, its code and its weight."""
        column, vocabulary = self.column, self.column.vocabulary
        starts, ends = column.excerpt_bounds.data[rows], column.excerpt_bounds.data[rows + 1]
        lengths = ends - starts
        stored = column.excerpts.data[ranges(starts, lengths)]
        # A term that no case has gets a code of its own, past the vocabulary's.
        own = [
            len(vocabulary.tokens) + place if (code := vocabulary.code(term)) is None else code
            for place, term in enumerate(self._terms)
        ]
        is_telling = np.concatenate([list(map(tokenize.adds_length, self._terms)), column.adds_length.data[stored]])
        owners = np.arange(len(rows) + 1).repeat(np.append(len(own), lengths))
        return owners, np.concatenate([own, stored]).astype(np.int64), np.where(is_telling, 1, _COMMON_WEIGHT)


def _cosines(owners: Array, tokens: Array, weights: Array, size: int) -> Array:
    """The cosine between every two of `size` sets of weighted tokens. `owners` has the set that each token is in."""
    keys, firsts = np.unique(tokens * size + owners, return_index=True)
    tokens, owners, weights = keys // size, keys % size, weights[firsts]
    columns = np.append(0, np.cumsum(tokens[1:] != tokens[:-1]))
    counts = np.bincount(columns)
    weights = weights * ((1 + np.log(size / counts)) ** _RARITY_POWER)[columns]
    weights = weights / np.sqrt(np.bincount(owners, weights * weights))[owners]
    # A token that only one set has adds to no cosine, so it needs no column.
    is_shared = counts > 1
    matrix = np.zeros((size, np.count_nonzero(is_shared)), np.float32)
    kept = is_shared[columns]
    matrix[owners[kept], (np.cumsum(is_shared) - 1)[columns[kept]]] = weights[kept]
    return np.asarray(matrix @ matrix.T)
