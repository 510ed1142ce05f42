"""Which part of the history a fit is trained on, and keeping the fit while that part stands.

A fit is trained on the history up to a checkpoint. Checkpoints fall where the history has grown by 3%, moved on to
the end of that write. So most writes cost no fit, and since checkpoints depend on the stored data alone, every
process fits alike. Cases stored since the checkpoint are still found as neighbours.
"""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import in_stored_order, rarity_corpus
from caselore.retrieve.log_columns import LogPosition
from caselore.retrieve.view import View
from caselore.reuse.neighbours import Quantity

T = TypeVar("T")

# A history that is 3% longer hardly changes a fit.
_GROWTH = 1.03
# Enough powers to pass four billion.
_CHECKPOINT_SIZES = sorted({0, *(int(_GROWTH**power) for power in range(750))})
# Past this many cases, finding where a write ended takes longer than a query, so the checkpoint is not moved there.
_MAX_CASES_TO_ALIGN = 20_000


class TrainingSet(NamedTuple):
    """The history up to a checkpoint.

    Attributes:
        pool: Rows of the index in stored order. It stays the same object while the training set is unchanged.
        lines: Their rows of the outcome log. Empty for a fit that reads no outcomes.
        horizon: The number of the first line of the outcome log that is past the checkpoint.
    """

    pool: Array
    lines: Array
    horizon: int


class OutcomeFilter(NamedTuple):
    """The outcomes that a fit learns from: those that report any of `quantities`, by `agent` or by anyone."""

    quantities: tuple[Quantity, ...]
    agent: str | None = None

    def passes(self, view: View, lines: Array | slice) -> Array:
        log = view.index.outcomes
        reported = np.any([~np.isnan(log.amounts(quantity)[lines]) for quantity in self.quantities], axis=0)
        return np.asarray(reported & log.in_force(view.query.as_of, lines) & log.by(self.agent, lines))


def cached_fit(
    view: View, key: Hashable, parts: Sequence[str], training: TrainingSet, fit: Callable[[View, Array], T]
) -> T:
    """`fit(view at the checkpoint, pool)`, kept until the training set or the rarity of words in it changes.

    Args:
        view: The query's view.
        key: Names the fit, with every setting that it depends on.
        parts: The parts that cases are compared on.
        training: From `training_cases` or `training_outcomes`.
        fit: Makes the fit.
    """

    def current() -> T:
        fits, entry, pool = view.index.fits, _entry(view, key), training.pool
        corpus = rarity_corpus(view, parts, pool)
        if entry in fits:
            old_pool, old_corpus, _ = fits[entry]
            if old_pool is not pool or (corpus is not None and not _same_rows(old_corpus, corpus)):
                del fits[entry]
        return fits.get_or_make(entry, lambda: (pool, corpus, fit(view.before(training.horizon), pool)))[2]

    return view.cached(("fit", key), current)


def training_cases(view: View, eligible: Array, key: Hashable) -> TrainingSet:
    """The `eligible` rows up to the checkpoint, for a fit that reads no outcomes. `key` names that mask."""
    return view.cached(("training cases", key), lambda: _training_cases(view, eligible, key))


def training_outcomes(view: View, eligible: Array, wanted: OutcomeFilter) -> tuple[TrainingSet, Array]:
    """The training set for a fit on outcomes, and the rows of the outcome log that came after its checkpoint.

    Args:
        view: The query's view.
        eligible: The visible rows that have a wanted outcome.
        wanted: The outcomes to learn from.
    """

    def current() -> tuple[TrainingSet, Array]:
        entry = _entry(view, ("training outcomes", wanted))
        old: _OutcomeSplit | None = view.index.fits.pop(entry, None)
        split = old and _updated_split(view, eligible, wanted, old)
        if split is None:
            split = _new_split(view, eligible, wanted)
            if old and _same_training_set(old.training, split.training):
                split = split._replace(training=split.training._replace(pool=old.training.pool))
        view.index.fits.get_or_make(entry, lambda: split)
        return split.training, split.later_lines

    return view.cached(("training outcomes", wanted), current)


def _entry(view: View, key: Hashable) -> Hashable:
    # A query about the past, or about a stored case, must not displace what the usual ones need.
    where = view.scope[0]
    return where, view.query.as_of is None, view.query.origin is None, key


def _checkpoint_size(count: int) -> int:
    return _CHECKPOINT_SIZES[bisect_right(_CHECKPOINT_SIZES, count) - 1]


def _cuts_history(view: View, known_since: Array) -> bool:
    """Whether `as_of` hides part of the history. Queries that walk through one import must not each need a fit."""
    return view.query.as_of is not None and bool(known_since.max(initial=view.query.as_of) > view.query.as_of)


def _same_rows(old_mask: Array, mask: Array) -> bool:
    """Whether two masks select the same rows, though the index may have grown between them."""
    return np.array_equal(old_mask, mask[: len(old_mask)]) and not mask[len(old_mask) :].any()


def _same_training_set(old: TrainingSet, new: TrainingSet) -> bool:
    return np.array_equal(old.pool, new.pool) and np.array_equal(old.lines, new.lines)


def _training_cases(view: View, eligible: Array, key: Hashable) -> TrainingSet:
    entry, slots = _entry(view, ("training cases", key)), view.index.slots.data
    size = _checkpoint_size(int(np.count_nonzero(eligible)))
    training: TrainingSet
    last_slot, old_mask, training = view.index.fits.pop(entry, (-1, None, None))
    # Checking the last checkpoint is quicker than sorting to find it again.
    if np.count_nonzero(eligible & (slots <= last_slot)) != size or not (eligible & (slots == last_slot)).any():
        last_slot = int(np.sort(slots[eligible])[size - 1]) if size else -1
    if view.partial:
        mask = eligible
    elif view.session.slots > _MAX_CASES_TO_ALIGN or _cuts_history(view, view.index.since.data):
        mask = eligible & (slots <= last_slot)
    else:
        mask = eligible & (slots <= view.last_slot_of_write(last_slot))
    if old_mask is None or not _same_rows(old_mask, mask):
        training = TrainingSet(in_stored_order(view, mask), np.zeros(0, np.int32), 0)
    view.index.fits.get_or_make(entry, lambda: (last_slot, mask.copy(), training))
    return training


class _OutcomeSplit(NamedTuple):
    """The outcome log divided at a checkpoint, with what is needed to bring that up to date after a write.

    `sizes` are the checkpoint's counts of outcomes and of cases. `position` is None for a query about the past.
    """

    training: TrainingSet
    later_lines: Array
    sizes: tuple[int, int]
    eligible: Array
    position: LogPosition | None


def _new_split(view: View, eligible: Array, wanted: OutcomeFilter) -> _OutcomeSplit:
    index, log = view.index, view.index.outcomes
    rows = in_stored_order(view, eligible)
    case_of_row, case_of_line = index.places(index.slots.data[rows]), index.places(log.slots.data)
    is_eligible = np.zeros(index.place_count, bool)
    is_eligible[case_of_row] = True
    lines = (wanted.passes(view, slice(None)) & is_eligible[case_of_line]).nonzero()[0].astype(np.int32)
    lines = lines[np.argsort(log.numbers.data[lines], kind="stable")]

    first_line = np.full(index.place_count, len(lines))
    np.minimum.at(first_line, case_of_line[lines], np.arange(len(lines)))
    first_line = first_line[case_of_row]

    n_outcomes, n_cases = _checkpoint_size(len(lines)), _checkpoint_size(len(rows))
    if view.partial or not len(lines):
        horizon = len(log.row_of_line.data)
    else:
        # Growth in cases counts as well as growth in outcomes, or a long log on a few cases would keep the others out.
        last = lines[max(n_outcomes - 1, np.sort(first_line)[n_cases - 1])]
        cut = _cuts_history(view, log.since.data)
        horizon = 1 + (int(log.numbers.data[last]) if cut else view.last_line_of_write(last))
    count = int(np.searchsorted(log.numbers.data[lines], horizon))
    training = TrainingSet(rows[first_line < count], lines[:count], horizon)
    position = log.mark() if view.query.as_of is None else None
    return _OutcomeSplit(training, lines[count:], (n_outcomes, n_cases), eligible.copy(), position)


def _updated_split(view: View, eligible: Array, wanted: OutcomeFilter, old: _OutcomeSplit) -> _OutcomeSplit | None:
    """What `_new_split` would give, from the writes since `old` alone; None if the training set may have changed."""
    if old.position is None or not len(old.training.lines):
        return None
    index, log, n_old_rows = view.index, view.index.outcomes, len(old.eligible)
    added, corrected = log.after(old.position)
    flipped_rows = (old.eligible != eligible[:n_old_rows]).nonzero()[0]
    new_rows = n_old_rows + eligible[n_old_rows:].nonzero()[0]
    affected = log.by_slot.of_each(np.unique(index.slots.data[np.concatenate([flipped_rows, new_rows])]))[1]
    affected = affected[wanted.passes(view, affected)]
    if (log.numbers.data[np.concatenate([corrected, affected])] < old.training.horizon).any():
        return None

    def still_wanted(lines: Array) -> Array:
        rows = index.current.data[log.slots.data[lines]]
        return np.asarray(lines[wanted.passes(view, lines) & eligible[rows] & (rows >= 0)])

    later, affected_old = old.later_lines, affected[affected < old.position.lines]
    if len(corrected) or len(flipped_rows) or len(affected_old):
        later = still_wanted(np.union1d(later, affected_old))
    later = np.concatenate([later, still_wanted(added)])
    sizes = _checkpoint_size(len(old.training.lines) + len(later)), _checkpoint_size(int(np.count_nonzero(eligible)))
    if sizes != old.sizes:
        return None
    return _OutcomeSplit(old.training, later, old.sizes, eligible.copy(), log.mark())
