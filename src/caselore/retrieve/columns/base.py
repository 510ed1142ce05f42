"""What the index asks of a column."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from caselore.cases.filters import Condition
from caselore.cases.validation import from_token, token
from caselore.retrieve.arrays import Array, GrowableArray, LruCache, Persistent

Rows = Array | slice
# Pairs and not a mapping, since True and 1 are different values.
ValueCounts = list[tuple[Any, int]]

_BLOCK_ROWS = 1 << 15


class Population(Persistent):
    """Which rows are the current version of an active case, and a cache that lasts until the next write."""

    def __init__(self) -> None:
        self.live = GrowableArray(np.bool_)
        self.memo = LruCache(64)

    @property
    def all_live(self) -> bool:
        return self.memo.get_or_make("all live", lambda: bool(self.live.data.all()))


class Scores(NamedTuple):
    """One part of a query against a column.

    Top-k search first adds up a one-byte upper bound, a level, for every row, and then scores only the best exactly.

    Attributes:
        at: Gives the exact similarities of some rows.
        add: `add(levels, units)` raises each row's level by at least its similarity times `units`, and by at most
            `units + 1`. It returns an upper bound on all the similarities. None if the column has no cheap bound.
    """

    at: Callable[[Rows], Array]
    add: Callable[[Array, float], float] | None = None


class Column(Persistent):
    """The values of one part, a row for each version of a case. `feature` may be swapped for another of its type."""

    def __init__(self, feature: Any, population: Population) -> None:
        self.feature = feature
        # Names a row's value in a message. The index, which knows the case and the feature, replaces it.
        self.place: Callable[[int], str] = "Row {}".format
        self.join(population)

    def join(self, population: Population) -> None:
        # Held weakly, since its cache refers to the columns, and an index should be freed as soon as it is dropped.
        self._population = cast(Callable[[], Population], weakref.ref(population))

    def extend(self, values: Sequence[Any]) -> None:
        """Add rows. None is a missing value."""
        raise NotImplementedError

    def scores(self, value: Any) -> Scores:
        """The similarity of a query's value to each row."""
        raise NotImplementedError

    def score_table(self, values: Sequence[Any], rows: Rows) -> Array | None:
        """Exactly what `scores` gives these rows for each of the values, or None if there is no quicker way to it."""
        return None

    def passing(self, condition: Condition) -> Array | None:
        """Which rows pass, or None if the column does not keep enough to tell."""
        return None

    @property
    def uses_rarity(self) -> bool:
        """Whether two cases' similarity depends on what the other cases hold."""
        return False

    def amounts(self) -> Array | None:
        """Each row's number, or NaN, if the feature's traits say that it is `numeric`."""
        return None

    def value_counts(self, mask: Array) -> ValueCounts | None:
        """How many of the rows in `mask` have each value or list item, commonest first. None if they are not kept."""
        return None

    def between(self, ours: Array, theirs: Array, values: Callable[[], Sequence[Any]]) -> tuple[Array, Array]:
        """The similarity of each of `ours`, as a query, to each of `theirs`; and which of `ours` have a value."""
        queries = values()
        table = np.zeros((len(ours), len(theirs)), np.float32)
        for place, value in enumerate(queries):
            if value is not None:
                table[place] = self.scores(value).at(theirs)
        return table, np.array([value is not None for value in queries], bool)


def count_values(counts: Iterable[tuple[Any, int]], *, by_item: bool = False) -> ValueCounts:
    """Sort counted values, commonest first. With `by_item`, a list counts for each of its distinct items instead."""
    totals = Counter[str]()
    for value, count in counts:
        for key in dict.fromkeys(map(token, value if by_item and type(value) is list else [value])):
            totals[key] += count
    # Ties go by token, so that the order does not depend on how the index came to be built.
    return [(from_token(key), count) for key, count in sorted(totals.items(), key=lambda pair: (-pair[1], pair[0]))]


def counted_tokens(tokens: Sequence[str], codes: Array) -> Iterator[tuple[str, int]]:
    """Each token whose code occurs in `codes`, with how often."""
    counts = np.bincount(codes)
    present = counts.nonzero()[0]
    return zip(map(tokens.__getitem__, present.tolist()), counts[present].tolist(), strict=True)


def steps(similarities: Array, units: float) -> Array:
    """What these similarities add to a level: each times `units`, rounded up."""
    return np.asarray(np.ceil(similarities * units).astype(np.uint8))


def dense_scores(similarities: Array) -> Scores:
    """Scores that are already worked out for every row."""

    def add(levels: Array, units: float) -> float:
        best = 0.0
        # A block at a time, so that the steps between stay in the processor's cache.
        for start in range(0, len(levels), _BLOCK_ROWS):
            block = similarities[start : start + _BLOCK_ROWS]
            levels[start : start + _BLOCK_ROWS] += (block * units).astype(np.uint8)
            best = max(best, float(block.max()))
        # Quicker than rounding each up.
        levels += 1
        return best

    return Scores(similarities.__getitem__, add)
