"""The exact top k of a weighted sum, without working out every part for every row."""

from collections.abc import Sequence

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.base import Rows, Scores

Weighted = Sequence[tuple[float, Scores]]

_FEW = 3000
# More than single precision can be off by, so that pruning never drops a row that belongs.
_SLACK = 2e-5


def total(parts: Weighted, rows: Rows, count: int) -> Array:
    """The similarity of each row, rounded just enough that sums which are equal on paper tie."""
    sums = np.zeros(count)
    for weight, scores in parts:
        sums += weight * scores.at(rows)
    fractions, exponents = np.frexp(sums)
    return np.asarray(np.minimum(np.ldexp(np.rint(fractions * 2.0**44), exponents - 44), 1))


def leaders(parts: Weighted, size: int, visible: Array | None, k: int, floor: float) -> tuple[Array, Array]:
    """The `k` most similar visible rows that reach `floor`, with all that tie with the last, in no order."""
    parts = [part for part in parts if part[0]]
    if visible is None and size <= _FEW:
        rows, sums = np.arange(size), total(parts, slice(None), size)
    else:
        narrow = visible is not None and np.count_nonzero(visible) <= max(_FEW, size // 32)
        rows = visible.nonzero()[0] if visible is not None and narrow else _contenders(parts, size, visible, k, floor)
        sums = total(parts, rows, len(rows))
    kept = (sums >= max(floor - 1e-12, _kth(sums, k)) if floor else sums >= _kth(sums, k)).nonzero()[0]
    return rows[kept], sums[kept]


def _kth(sums: Array, k: int) -> float:
    if len(sums) < k:
        return 0.0
    # Sorting is slower than selecting in theory, but selection degrades badly when most values are equal.
    return float(np.sort(sums)[-k])


def _contenders(parts: Weighted, size: int, visible: Array | None, k: int, floor: float) -> Array:
    """Add up the cheap parts for all rows, then the others only for rows that can still reach the top."""
    bounds = np.zeros(size, np.float32)
    costly = []
    for weight, scores in parts:
        if scores.add is None:
            costly.append((weight, scores))
        else:
            scores.add(bounds, weight)
    if visible is not None:
        bounds -= ~visible * np.float32(4)
    costly.sort(key=lambda part: -part[0])
    seeds = _promising(bounds, k)
    needed = max(floor, _kth(bounds[seeds] + total(costly, seeds, len(seeds)), k)) - _SLACK
    left = sum(weight for weight, _ in costly)
    rows = (bounds >= needed - left).nonzero()[0]
    sums = bounds.astype(np.float64) if len(rows) == size else bounds[rows].astype(np.float64)
    for weight, scores in costly:
        sums += weight * scores.at(slice(None) if len(rows) == size else rows)
        left -= weight
        kept = (sums >= needed - left).nonzero()[0]
        if len(kept) < len(rows):
            rows, sums = rows[kept], sums[kept]
    return np.asarray(rows[sums >= _kth(sums, k) - _SLACK])


def _promising(bounds: Array, k: int) -> Array:
    """Some visible rows with high bounds. Their k-th best total is one that the top k must reach."""
    step = max(1, len(bounds) // 1024)
    sample = np.sort(bounds[::step])
    cut = max(0.0, float(sample[-min(len(sample), 4 + (4 * k + 200) // step)]))
    above = (bounds > cut).nonzero()[0]
    return above if len(above) >= 2 * k else (bounds >= cut).nonzero()[0][: max(4 * k, len(bounds) // 50)]
