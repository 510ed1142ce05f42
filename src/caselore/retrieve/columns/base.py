"""What the index asks of a column."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.filters import Condition
from caselore.retrieve.arrays import Array, Growing, Recent, Saved

Rows = Array | slice


class Population(Saved):
    """Which rows are the current version of an active case, and a cache that lasts until the next write."""

    def __init__(self) -> None:
        self.live = Growing(np.bool_)
        self.memo = Recent(64)

    @property
    def all_live(self) -> bool:
        return self.memo.made("all live", lambda: bool(self.live.data.all()))


class Scores(NamedTuple):
    """One part of a query against a column. `add` is there if the whole column can be added up cheaply."""

    at: Callable[[Rows], Array]
    add: Callable[[Array, float], None] | None = None


class Column(Saved):
    """The values of one part, a row for each version of a case. `feature` may be swapped for another of its type."""

    def __init__(self, feature: Any, population: Population) -> None:
        self.feature = feature
        # Behind a function, so that it is not saved once for each column.
        self._population: Callable[[], Population] = lambda: population

    def extend(self, values: Sequence[Any]) -> None:
        """Add rows. None is a missing value."""
        raise NotImplementedError

    def scores(self, value: Any) -> Scores:
        raise NotImplementedError

    def passing(self, condition: Condition) -> Array | None:
        """Which rows pass, or None if the column does not keep enough to tell."""
        return None

    def between(self, ours: Array, theirs: Array, values: Callable[[], Sequence[Any]]) -> tuple[Array, Array]:
        """The similarity of each of `ours`, as a query, to each of `theirs`; and which of `ours` have a value."""
        given = values()
        table = np.zeros((len(ours), len(theirs)), np.float32)
        for place, value in enumerate(given):
            if value is not None:
                table[place] = self.scores(value).at(theirs)
        return table, np.array([value is not None for value in given], bool)


def dense(similarities: Array) -> Scores:
    """Scores that are already worked out for every row."""

    def add(total: Array, weight: float) -> None:
        np.add(total, similarities * weight, out=total, casting="same_kind")

    return Scores(similarities.__getitem__, add)
