"""Sums of a log by case, which follow the writes without reading the whole log again."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from caselore.retrieve.arrays import Array, Growing
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.outcomes import Lines, Mark

# For some lines in force, what each adds to each sum.
Terms = Callable[[Array], Sequence[Array]]


def by_case(index: ColumnarIndex, log: Lines, lines: Array, terms: Terms) -> list[Array]:
    """The sums over these lines, at the index's `places`."""
    owners = index.places(log.slots.data[lines])
    return [np.bincount(owners, each, index.place_count).astype(np.float64, copy=False) for each in terms(lines)]


def current(index: ColumnarIndex, log: Lines, key: Hashable, terms: Terms) -> list[Array]:
    """`by_case` over all the lines in force. A line's terms may depend on it and on its case's present version."""
    # Taken out meanwhile, so that sums interrupted halfway are not used again.
    kept: tuple[Mark, int, list[Growing]] | None = log.totals.pop(key, None)
    if kept is None:
        sums = []
        for each in by_case(index, log, log.in_force(None).nonzero()[0], terms):
            sums.append(Growing(np.float64))
            sums[-1].replace(each)
    else:
        mark, rows, sums = kept
        added, changed = log.after(mark)
        # Summed afresh and not subtracted from, so that the last digits are those of a new process.
        stale = np.union1d(log.slots.data[changed], index.slots.data[rows:])
        lines = np.concatenate([log.by_slot.of_each(stale)[1], added[~np.isin(log.slots.data[added], stale)]])
        lines = lines[log.in_force(None, lines)]
        for column, each in zip(sums, terms(lines), strict=True):
            column.pad(index.place_count, 0)
            column.data[stale] = 0
            np.add.at(column.data, log.slots.data[lines], each.astype(np.float64, copy=False))
    log.totals.made(key, lambda: (log.mark(), len(index), sums))
    return [column.data for column in sums]
