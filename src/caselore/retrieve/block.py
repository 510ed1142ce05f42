"""A block of queries, which a job answers together with array operations. A single query is a block of one."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.query import weight_shares
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View, Weights

# A text's scores are kept for every row, so in a large casebook a block has fewer queries.
_MAX_CELLS = 1 << 22
# With fewer queries or more rows than this, a pruned search for each query is quicker than scoring every pair.
_MIN_DENSE_QUERIES, _MAX_DENSE_ROWS = 4, 20_000
# So many pairs are scored at a time, which fit the processor's cache.
_CACHED_CELLS = 1 << 15


def block_size(view: View, limit: int) -> int:
    """How many queries to answer together, up to `limit`. One, if the view was made for its own query alone."""
    if view.partial or view.schema.problem.memory is not None:
        return 1
    return max(1, min(limit, _MAX_CELLS // max(len(view.index), 1)))


class _Search(NamedTuple):
    k: int
    among: Array
    weights: Weights
    found: Found


class QueryBlock:
    """Queries that give the same parts and see the same cases.

    Attributes:
        views: Each query's view.
        view: The first of them, which stands for all in whatever does not depend on a query's values.
        parts: The names of the parts that they give.
    """

    def __init__(self, views: Sequence[View]) -> None:
        self.views, self.view, self.parts = views, views[0], tuple(views[0].query.parts)
        self._searches: list[_Search] = []

    def __len__(self) -> int:
        return len(self.views)

    def values(self, part: str) -> list[Any]:
        """Each query's value of one part."""
        return [view.query.parts[part] for view in self.views]

    def take(self, places: Sequence[int]) -> "QueryBlock":
        return QueryBlock([self.views[place] for place in places])

    def nearest(self, k: int, among: Array, weights: Weights = None) -> Found:
        """What `View.nearest` finds for each query, as arrays of shape (queries, k). No search is made twice."""
        for made in self._searches:
            if made.k >= k and made.weights == weights and (made.among is among or np.array_equal(made.among, among)):
                return made.found.part((slice(None), slice(k)))
        if len(self) < _MIN_DENSE_QUERIES or np.count_nonzero(among) > _MAX_DENSE_ROWS:
            found = Found(*map(np.array, zip(*(view.nearest(k, among, weights) for view in self.views), strict=True)))
        else:
            found = self._score_all_pairs(k, among, weights)
        self._searches.append(_Search(k, among, weights, found))
        return found

    def _score_all_pairs(self, k: int, among: Array, weights: Weights) -> Found:
        index, rows = self.view.index, among.nonzero()[0]
        shares = weight_shares(self.view.query.parts, self.view.schema, weights)
        # A slice copies nothing.
        wanted, tie_ranks = slice(None) if len(rows) == len(index) else rows, index.ties.ranks()[rows]
        n_together, found = max(1, _CACHED_CELLS // max(len(rows), 1)), []
        for views in (self.views[start : start + n_together] for start in range(0, len(self), n_together)):
            totals = np.zeros((len(views), len(rows)))
            for name, share in filter(itemgetter(1), shares.items()):
                table = index.columns[name].score_table([view.query.parts[name] for view in views], wanted)
                if table is None:
                    table = np.array([view.scores[name].at(wanted) for view in views])
                totals += share * table
            found += [topk.ranked_top_k(total, tie_ranks, k) for total in totals]
        places, similarities = map(np.array, zip(*found, strict=True))
        return Found(rows[places], similarities)
