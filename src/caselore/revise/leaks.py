"""Target leakage: features that predict a result so well that they were probably filled in from it."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from caselore.cases.errors import quote
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn
from caselore.retrieve.leave_one_out import in_stored_order, sample_positions
from caselore.retrieve.view import View
from caselore.reuse.calibrate import target_amounts
from caselore.reuse.fit_cache import comparable_parts
from caselore.reuse.jobs import Job
from caselore.reuse.neighbours import SUCCESS, group_means
from caselore.reuse.notes import MAX_LISTED

# Fewer cases can agree by chance, and more would add nothing.
_MIN_CASES, _MAX_CASES = 20, 2000
# Honest features, such as a size or a person's own estimate, seldom explain this share of the variance in ranks.
_MIN_EXPLAINED = 0.85
# A number is cut into at most this many bins, each with at least this many cases.
_MAX_BINS, _MIN_BIN_CASES = 20, 5
# A formula is suspect when it gives the result, to within this relative error, on this share of the cases.
_TOLERANCE, _MIN_EXACT_SHARE = 1e-3, 0.5
# Pairs of numbers are tried among this many, on this many cases, since their count grows with the square.
_MAX_PAIRED, _MAX_PAIRED_CASES = 40, 300
_ADVICE = "A feature that is known only afterwards makes the scores too good: make it a result, or give it weight 0."


def leak_notes(view: View, job: Job) -> list[str]:
    """A note for each feature, or pair of them, that gives away what the job predicts."""
    if "costs" in job.options:
        name, target = "success", view.observed(SUCCESS)
    elif job.result is not None and job.result not in view.schema.features:
        name, target = quote(job.result), target_amounts(view, job.result)
    elif job.result is not None and (amounts := view.index.columns[job.result].amounts()) is not None:
        name, target = quote(job.result), amounts
    else:
        return []
    rows = in_stored_order(view, view.visible & ~np.isnan(target))
    rows = rows[sample_positions(len(rows), _MAX_CASES)]
    if len(rows) < _MIN_CASES or not np.ptp(target := target[rows]):
        return []

    numbers, groups = {}, {}
    for feature in comparable_parts(view):
        column = view.index.columns[feature]
        if feature != job.result and (amounts := column.amounts()) is not None:
            numbers[feature], groups[feature] = amounts[rows], _bins(amounts[rows])
        elif feature != job.result and isinstance(column, CategoryColumn):
            groups[feature] = column.codes.data[rows].astype(np.int64)

    notes, ranks = [], _ranks(target)
    for feature, codes in groups.items():
        if feature in numbers and (share := _exact_share(numbers[feature], target)) >= _MIN_EXACT_SHARE:
            notes.append(f"{quote(feature)} equals {name} in {share:.0%} of the cases.")
            del numbers[feature]
        elif (explained := _explained_variance(codes, ranks)) >= _MIN_EXPLAINED:
            notes.append(f"{quote(feature)} alone explains {explained:.0%} of how {name} ranks the cases.")
    notes += (f"{formula} equals {name} in {share:.0%} of the cases." for formula, share in _formulas(numbers, target))
    return [*(f"Possible leak: {note}" for note in notes[:MAX_LISTED]), _ADVICE] if notes else []


def _ranks(values: Array) -> Array:
    """Midranks: equal values share the mean of their places."""
    ordered = np.sort(values)
    return np.asarray(ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2


def _bins(numbers: Array) -> Array:
    """Bins of about equal size, and a last one for missing values, which can give a result away too."""
    n_bins = min(_MAX_BINS, len(numbers) // _MIN_BIN_CASES)
    return np.where(np.isnan(numbers), n_bins, (_ranks(numbers) * n_bins // len(numbers))).astype(np.int64)


def _explained_variance(groups: Array, values: Array) -> float:
    """The leave-one-out R squared of predicting each value by the mean of its group."""
    sizes = np.bincount(groups)[groups]
    others = (group_means(groups, values)[groups] * sizes - values) / np.maximum(sizes - 1, 1)
    return float(1 - ((values - np.where(sizes > 1, others, values.mean())) ** 2).mean() / values.var())


def _exact_share(predicted: Array, target: Array) -> float:
    """The share of cases that are matched. The target's commonest value is left out, since a constant matches it."""
    values, counts = np.unique(target, return_counts=True)
    varied = target != values[counts.argmax()]
    if len(values) <= 2 or np.count_nonzero(varied) < _MIN_CASES / 2:
        return 0.0
    return float((np.abs(predicted - target) <= _TOLERANCE * np.abs(target))[varied].mean())


def _formulas(numbers: Mapping[str, Array], target: Array) -> Iterator[tuple[str, float]]:
    """The sums, differences, products and ratios of two features that give the target, with how often."""
    cases = sample_positions(len(target), _MAX_PAIRED_CASES)
    columns = [(quote(name), values[cases]) for name, values in list(numbers.items())[:_MAX_PAIRED]]
    for (first, a), (second, b) in combinations(columns, 2):
        with np.errstate(all="ignore"):
            formulas = {
                f"{first} + {second}": a + b,
                f"{first} - {second}": a - b,
                f"{second} - {first}": b - a,
                f"{first} * {second}": a * b,
                f"{first} / {second}": a / b,
                f"{second} / {first}": b / a,
            }
            shares = {formula: _exact_share(values, target[cases]) for formula, values in formulas.items()}
        if shares[best := max(shares, key=shares.__getitem__)] >= _MIN_EXACT_SHARE:
            yield best, shares[best]
