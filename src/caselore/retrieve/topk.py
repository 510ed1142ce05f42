"""The exact top k of a weighted sum of similarities, and the order of ties.

Each part adds a cheap upper bound, as a small whole number, to every row's "level". The rows with the highest levels
are scored exactly, which gives a threshold. Then only rows whose bound reaches that threshold are scored.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array, GrowableArray, Strings
from caselore.retrieve.columns.base import Rows, Scores

Weighted = Sequence[tuple[float, Scores]]
# Some of the rows that win ties, in that order, and the row from which on they were not considered.
Favoured = Callable[[], tuple[Array, int]]

# Up to this many rows, scoring them all is quicker than bounding them.
_FEW = 3000
# More than single precision can be off by, so that pruning never drops a row that belongs.
_SLACK = 2e-5
# Each part rounds its bound up, so with more parts than this a byte would be too coarse.
_PARTS_IN_A_BYTE = 12
# The last bits of a sum depend on the order in which it was added up.
_NOISE_BITS = 9


def top_k(
    parts: Weighted, size: int, visible: Array | None, k: int, floor: float, favoured: Favoured | None = None
) -> tuple[Array, Array]:
    """The `k` most similar visible rows that reach `floor`, with all that tie with the last, in no order.

    Given `favoured`, rows that would lose the tie may be left out.
    """
    parts = [part for part in parts if part[0]]
    if visible is None and size <= max(_FEW, k):
        rows, sums = np.arange(size), _weighted_sum(parts, slice(None), size)
    elif visible is not None and np.count_nonzero(visible) <= max(_FEW, k, size // 100):
        rows = visible.nonzero()[0]
        sums = _weighted_sum(parts, rows, len(rows))
    else:
        rows, sums = _score_contenders(parts, _bounds(parts, size, visible), k, floor, favoured)
    last = _kth_largest(sums, k)
    near = (sums >= last - 1e-12).nonzero()[0]
    rows, sums = rows[near], _rounded(sums[near])
    kept = sums >= max(floor - 1e-12, _rounded(last))
    return rows[kept], sums[kept]


def ranked_top_k(sums: Array, tie_ranks: Array, k: int) -> tuple[Array, Array]:
    """The places and values of the `k` highest of these similarities, in order. The lower rank wins a tie."""
    places = (sums >= _kth_largest(sums, k) - 1e-12).nonzero()[0]
    rounded = _rounded(sums[places])
    best = np.lexsort((tie_ranks[places], -rounded))[:k]
    return places[best], rounded[best]


class _Bounds(NamedTuple):
    """Upper bounds on each row's similarity.

    Attributes:
        levels: By row, a small whole number that limits its similarity, or 0 if it is hidden.
        scale: How many levels make a similarity of 1.
        unbounded: The weight of the parts that give no bound.
        ceiling: A similarity that no row passes.
    """

    levels: Array
    scale: float
    unbounded: float
    ceiling: float

    def level(self, similarity: float) -> int:
        """The lowest level at which a row can be this similar."""
        return 1 + max(0, math.ceil((similarity - _SLACK - self.unbounded) * self.scale))


def _bounds(parts: Weighted, size: int, visible: Array | None) -> _Bounds:
    weights = [weight for weight, scores in parts if scores.add]
    levels: Array = np.ones(size, np.uint8 if len(weights) <= _PARTS_IN_A_BYTE else np.uint16)
    room = 256**levels.itemsize - 2 - len(weights)
    scale = min(room / sum(weights), 254 / max(weights)) if weights else 1
    ceiling = unbounded = 0.0
    for weight, scores in parts:
        ceiling += weight * (scores.add(levels, weight * scale) if scores.add else 1)
        unbounded += 0 if scores.add else weight
    if visible is not None:
        levels *= visible.view(np.uint8)
    return _Bounds(levels, scale, unbounded, ceiling)


def _score_contenders(
    parts: Weighted, bounds: _Bounds, k: int, floor: float, favoured: Favoured | None
) -> tuple[Array, Array]:
    """Score the rows with the highest bounds, to learn what the top k must reach, and then all that still can."""
    wanted = 2 * k + min(_FEW, 100)
    cut = max(_level_reached_by(bounds.levels, wanted), bounds.level(floor))
    promising = bounds.levels >= cut
    crowded = np.count_nonzero(promising) > 4 * wanted
    at_ceiling = crowded and cut >= bounds.level(bounds.ceiling)
    if at_ceiling and favoured and (settled := _best_of_ties(parts, bounds, k, favoured)):
        return settled
    rows = promising.nonzero()[0]
    if crowded and bounds.unbounded:
        rows = rows[:: max(1, min(50, len(rows) // wanted))]
    sums = _weighted_sum(parts, rows, len(rows))
    needed = max(floor, _kth_largest(sums, k))
    if bounds.level(needed) >= cut and not (crowded and bounds.unbounded):
        return rows, sums
    others = bounds.levels >= bounds.level(needed)
    others[rows] = False
    more = others.nonzero()[0]
    if bounds.unbounded:
        more = _rows_reaching(parts, more, needed - _SLACK)
    return np.concatenate([rows, more]), np.concatenate([sums, _weighted_sum(parts, more, len(more))])


def _level_reached_by(levels: Array, count: int) -> int:
    """A level that at least `count` rows reach, and few more unless they tie: the best of each of many groups."""
    groups = max(2048, 4 * count)
    if len(levels) >= 2 * groups:
        levels = levels[: len(levels) // groups * groups].reshape(-1, groups).max(axis=0)
    return int(np.sort(levels, kind="stable")[-min(count, len(levels))])


def _best_of_ties(parts: Weighted, bounds: _Bounds, k: int, favoured: Favoured) -> tuple[Array, Array] | None:
    """If k rows that win ties are as similar as any can be, only rows added since can displace them."""
    level, (ordered, unsorted) = bounds.level(bounds.ceiling), favoured()
    for candidates in (ordered[: 64 * k], ordered):
        if len(first := candidates[bounds.levels[candidates] >= level][: 2 * k]) == 2 * k:
            break
    rows = np.concatenate([first, unsorted + (bounds.levels[unsorted:] >= level).nonzero()[0]])
    sums = _weighted_sum(parts, rows, len(rows))
    reached = np.count_nonzero(_rounded(sums[: len(first)]) >= _rounded(bounds.ceiling))
    return (rows, sums) if reached >= k else None


def _rows_reaching(parts: Weighted, rows: Array, needed: float) -> Array:
    """Those of `rows` that reach `needed`. The parts without a bound are slow, so they see only rows that still can."""
    sums, left = np.zeros(len(rows)), sum(weight for weight, _ in parts)
    for weight, scores in sorted(parts, key=lambda part: (part[1].add is None, -part[0])):
        sums += weight * scores.at(rows)
        left -= weight
        kept = (sums >= needed - left).nonzero()[0]
        rows, sums = rows[kept], sums[kept]
    return rows


def _weighted_sum(parts: Weighted, rows: Rows, count: int) -> Array:
    """The similarity of each row."""
    sums = np.zeros(count)
    for weight, scores in parts:
        sums += weight * scores.at(rows)
    return sums


def _kth_largest(sums: Array, k: int) -> float:
    if len(sums) < k:
        return 0.0
    if len(sums) > 64 * k + 2000:
        sums = sums[sums >= _kth_largest(sums[::16], k)]
    # Sorting is slower than selecting in theory, but selection degrades badly when most values are equal.
    return float(np.sort(sums)[-k])


def _rounded(sums: Array | float) -> Array:
    """Round just enough that sums which are equal on paper tie, and to at most 1."""
    bits = np.array(sums, np.float64).view(np.int64)
    bits += 1 << (_NOISE_BITS - 1)
    bits &= -1 << _NOISE_BITS
    return np.asarray(np.minimum(bits.view(np.float64), 1))


class TieBreaker:
    """Orders rows that score alike: the newer case first, then the lower id."""

    def __init__(self, created: GrowableArray, ids: Strings) -> None:
        self._created, self._ids = created, ids
        self._favoured: tuple[Array, int] = (np.zeros(0, np.int64), 0)
        self._ranks = np.zeros(0, np.int64)

    def ranks(self) -> Array:
        """Each row's place in the order of ties."""
        if len(self._ranks) != (size := len(self._created.data)):
            self._ranks = np.argsort(self.ranked(np.arange(size), np.zeros(size, np.int8), size))
        return self._ranks

    def ranked(self, rows: Array, scores: Array, k: int) -> Array:
        """The places of the `k` highest scores, in order."""
        places, created = np.arange(len(rows)), self._created.data[rows]
        if len(rows) > k + 200:
            chosen = []
            for key in (scores, created):
                keys_left = key[places]
                cut = np.sort(keys_left)[-k]
                chosen.append(places[keys_left > cut])
                places, k = places[keys_left == cut], k - len(chosen[-1])
            places = np.concatenate([*chosen, places[self._ids.lowest(rows[places], k)]])
            k = len(places)
        places = places[np.lexsort((-created[places], -scores[places]))]
        is_tied = (np.diff(scores[places]) == 0) & (np.diff(created[places]) == 0)
        if is_tied.any():
            # Ids are slow to unpack, so only those that decide something are.
            in_a_tie = (np.append(is_tied, False) | np.append(False, is_tied)).nonzero()[0]
            groups = np.append(0, (~is_tied).cumsum())[in_a_tie].tolist()
            keys = zip(groups, self._ids.get(rows[places[in_a_tie]]), places[in_a_tie].tolist(), strict=True)
            places[in_a_tie] = [key[-1] for key in sorted(keys)]
        return np.asarray(places[:k])

    def favoured(self) -> tuple[Array, int]:
        """The rows that win ties, in order, and how many rows there were. This is redone only after many new rows."""
        size = len(self._created.data)
        if size - self._favoured[1] > size // 256:
            self._favoured = self.ranked(np.arange(size), np.zeros(size, np.int8), min(size, 16 + size // 32)), size
        return self._favoured
