"""Predicting one result or numeric feature for a block of queries, with an interval that can be trusted.

The estimator's interval comes from the errors made on past cases. It is widened, or withheld, where those are no guide.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import quote
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.columns import CategoryColumn
from caselore.retrieve.leave_one_out import MAX_PROBES, LeaveOneOut
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache, notes
from caselore.reuse.calibrate.estimator import Estimator, EstimatorFit
from caselore.reuse.kernel import MIN_CASES_TO_FIT
from caselore.reuse.neighbours import Quantity, Tuned, cache_key, restrict, tuned_settings
from caselore.reuse.ridge import Scale, Trends, training_rows

# The trend carries the broad picture, so the neighbours can be few.
DEFAULTS = Tuned(k=40)
# A value of a category that fewer cases have is rare: they cannot show how its cases vary.
_MIN_CASES_PER_VALUE = 3
# A common value shows itself within this many rows, which saves reading the whole column.
_FIRST_ROWS = 5000
# What holds for less than this share of the cases is an exception, which the errors hardly reflect.
_EXCEPTION_SHARE = 0.1
# With less weight on the trend, clipping it changes too little to mention.
_MIN_TREND_SHARE = 0.1
# A filter's own cases set the interval if this many of them were probes.
_MIN_VISIBLE_PROBES = 20
# A table with gaps needs a fit for each of its features, so those are made on fewer probes.
_FEATURE_PROBES = 200
# A result that is always 0 or 1 is estimated between those, and with more decimals would show only smoothing.
_BINARY_DECIMALS = 3
# An estimate is its precedents' common value when it is this close to it, in standard deviations of the target.
_SNAP_DISTANCE = 0.05


def tuning_key(target: str) -> str:
    return f"calibrate:{target}"


def estimable(settings: Settings) -> list[str]:
    """What can be estimated: the results, and then the numeric features."""
    numeric = (name for name, feature in settings.schema.features.items() if feature.traits.numeric)
    return [*settings.results, *numeric]


def target_amounts(view: View, target: str, agent: str | None = None) -> Array:
    """The target for each row, and NaN where it is unknown."""
    column = view.index.columns.get(target)
    amounts = None if column is None else column.amounts()
    return view.observed(target, agent) if amounts is None else amounts


def cases_of(view: View, agent: str | None) -> Array:
    """The mask of visible rows that this agent tried, or with None all of them."""
    return view.visible if agent is None else view.tried_by(agent)


def cases_with(view: View, quantity: Quantity, agent: str | None, amounts: Array) -> tuple[Array, int]:
    """The mask of cases whose amount is known, and their number."""

    def select() -> tuple[Array, int]:
        mask = restrict(cases_of(view, agent), ~np.isnan(amounts))
        return mask, int(np.count_nonzero(mask))

    return view.cached(("cases with", quantity, agent), select)


@dataclass(slots=True)
class Prediction:
    """One query's estimate.

    Attributes:
        estimate: The estimate.
        bounds: Figures that its interval must span. Empty if there is no interval.
        is_clipped: Whether the query lies further out than the trend is followed.
        warnings: Why the interval was widened or withheld.
    """

    estimate: float
    bounds: list[float]
    is_clipped: bool = False
    warnings: list[str] = field(default_factory=list)


class _VisibleTarget(NamedTuple):
    """What the visible cases say of a target: its trends, and the parts that rules have often set from it."""

    trends: Trends
    leaked_parts: set[str]
    is_always_zero: bool
    is_binary: bool

    @classmethod
    def of(cls, view: View, target: str, agent: str | None, eligible: Array, amounts: Array) -> "_VisibleTarget":
        rows = training_rows(view, eligible)
        scale = Scale.for_sample(amounts[rows], amounts[eligible])

        def make() -> _VisibleTarget:
            leaked = _parts_set_by_rules(view, target, rows) if target in view.settings.results else set()
            trends, known = Trends(rows, scale.transform(amounts[rows]), scale), amounts[eligible]
            return cls(trends, leaked, not known.any(), bool(((known == 0) | (known == 1)).all()))

        return fit_cache.cached_by_content(view, (target, agent), (rows, amounts[rows], np.array(scale)), make)


class Target:
    """A result or numeric feature, as some view sees it.

    Args:
        view: The view.
        name: What is estimated.
        agent: Go by this agent's outcomes alone.
        k: How many neighbours to use, instead of the tuned or default number.

    Attributes:
        amounts: Its value for each row, or NaN.
        eligible: The mask of rows that have a value, and `count` their number.
        tuned: The settings that its neighbours are found with.
    """

    def __init__(self, view: View, name: str, agent: str | None, k: int | None) -> None:
        self._view, self.name, self._agent = view, name, agent
        self.amounts = target_amounts(view, name, agent)
        self.eligible, self.count = cases_with(view, name, agent, self.amounts)
        tuned = tuned_settings(view, tuning_key(name), DEFAULTS)
        self.tuned = replace(tuned, k=k) if k else tuned

    def predict(
        self, block: QueryBlock, precedents: Sequence[Sequence[float]], coverage: float
    ) -> list[Prediction] | None:
        """A prediction for each query, given the values of its `precedents`. None if there is no fit."""
        if self._visible.is_always_zero:
            return [Prediction(0.0, [0.0]) for _ in precedents]
        if (estimator := self._estimator(block.parts)) is None:
            return None
        trend = self._visible.trends.on(self._view, block.parts)
        neighbours = block.nearest(self.tuned.k, self.eligible, self.tuned.weights)
        figures, extrapolation = estimator.estimate(block, block.parts, neighbours, self.amounts, trend, coverage)
        if self._visible.is_binary:
            figures = figures.clip(0, 1).round(_BINARY_DECIMALS)
        predictions = [self._snapped(*pair, coverage) for pair in zip(figures.tolist(), precedents, strict=True)]
        if leaked := [name for name in block.parts if name in self._visible.leaked_parts]:
            warning = (
                f"A rule has set {', '.join(leaked)} from {self.name} in past cases, so they cannot show how far "
                "off this estimate may be. For an interval, leave that out of the query or undo those changes."
            )
            return [Prediction(prediction.estimate, [], warnings=[warning]) for prediction in predictions]
        for place, names in extrapolation.clipped.items() if estimator.fit.trend_share > _MIN_TREND_SHARE else ():
            predictions[place].is_clipped = True
            predictions[place].warnings.append(
                f"The trend is not followed as far as this {notes.list_names(names)}, so estimates stop short of it, "
                "and intervals are widened."
            )
        self._widen_for_rare_values(block, predictions, coverage)
        return predictions

    @cached_property
    def _visible(self) -> _VisibleTarget:
        make = partial(_VisibleTarget.of, self._view, self.name, self._agent, self.eligible, self.amounts)
        return self._view.cached(("target", self.name, self._agent), make)

    def _snapped(self, figures: list[float], values: Sequence[float], coverage: float) -> Prediction:
        """The estimate and its two bounds, as exactly the precedents' values where they all but equal those."""
        estimate, *bounds = (_without_rounding_error(figure, values) for figure in figures)
        if not _is_common_value(values, estimate, self._visible.trends):
            return Prediction(estimate, bounds)
        # The next case is like n equal ones at least n times in n + 1, whatever the distribution.
        is_certain = len(values) / (len(values) + 1) >= coverage
        return Prediction(values[0], [values[0]] if is_certain else [values[0], *bounds])

    def _widen_for_rare_values(self, block: QueryBlock, predictions: Sequence[Prediction], coverage: float) -> None:
        """A value with next to no precedent says no more than leaving it out, so the interval must span that too."""
        places_by_parts = defaultdict[tuple[str, ...], list[int]](list)
        for place, rare in _rare_values(block, self.eligible, (self.name, self._agent)).items():
            places_by_parts[tuple(part for part in block.parts if part not in rare)].append(place)
            for part, rows in rare.items():
                predictions[place].bounds += self.amounts[rows].tolist()
                if len(rows):
                    value = block.views[place].query.parts[part]
                    predictions[place].warnings.append(
                        f"{part} {quote(value)} has only {notes.count_cases(len(rows))} to go by, "
                        "so intervals are widened."
                    )
        for kept, places in places_by_parts.items():
            for place, figures in zip(places, self._estimate_from(block.take(places), kept, coverage), strict=False):
                predictions[place].bounds += figures

    def _estimate_from(self, block: QueryBlock, kept: tuple[str, ...], coverage: float) -> list[list[float]]:
        """Each query's estimate and interval, had it only these of its parts. Empty if there is no fit."""
        if (estimator := self._estimator(kept)) is None:
            return []
        weights = {part: (self.tuned.weights or {}).get(part, self._view.schema.parts[part].weight) for part in kept}
        neighbours = block.nearest(self.tuned.k, self.eligible, dict.fromkeys(block.parts, 0.0) | weights)
        if not kept:
            neighbours = Found(neighbours.rows, np.zeros(neighbours.rows.shape))
        trend = self._visible.trends.on(self._view, kept)
        return list(estimator.estimate(block, kept, neighbours, self.amounts, trend, coverage)[0].tolist())

    def _estimator(self, parts: tuple[str, ...]) -> Estimator | None:
        view, target, agent, tuned = self._view, self.name, self._agent, self.tuned
        is_result, scale = target in view.settings.results, self._visible.trends.scale
        # A case that this query does not see may be 0 or negative, and would put the fit on another scale.
        lowest = -np.inf if not scale.is_log else 0.0 if scale.offset else math.ulp(0)

        def cases(view: View) -> Array:
            return np.asarray(cases_of(view, agent) & (target_amounts(view, target, agent) >= lowest))

        def train(view: View, parts: Sequence[str], pool: Array) -> EstimatorFit:
            n_probes = MAX_PROBES if is_result else _FEATURE_PROBES
            sample = LeaveOneOut.search(view, parts, pool, tuned.k, tuned.weights, n_probes)
            return EstimatorFit.train(view, sample, target_amounts(view, target, agent), tuned.shrinkage)

        key = ("estimator", target, agent, cache_key(tuned), lowest)
        shared = [name for name in fit_cache.shared_parts(view, parts, all_features=not is_result) if name != target]
        fit = fit_cache.fitted(view, key, EstimatorFit, cases, train, parts, shared, prepare_for_like=is_result)
        if fit is None:
            return None
        # Each holds its fit, so that no other fit can take that id.
        estimators: dict[int, tuple[EstimatorFit, Estimator | None]] = view.cached("estimators", dict)
        if id(fit) not in estimators:
            usable = _usable_probes(view, fit.slots, self.eligible)
            # An outdated fit's cases may all have been hidden since.
            estimators[id(fit)] = fit, Estimator(fit, usable) if np.count_nonzero(usable) >= MIN_CASES_TO_FIT else None
        return estimators[id(fit)][1]


def _usable_probes(view: View, slots: Array, eligible: Array) -> Array:
    """The visible probes. Where a filter leaves too few, all but those that are hidden or left out by `like`."""
    is_visible = np.isin(slots, view.index.slots.data[eligible])
    if is_visible.all() or np.count_nonzero(is_visible) >= _MIN_VISIBLE_PROBES:
        return is_visible
    active = view.index.slots.data[view.unfiltered(view.query.as_of).visible]
    return np.asarray(np.isin(slots, active) & (slots != view.left_out))


def _without_rounding_error(figure: float, values: Sequence[float]) -> float:
    """The precedent's value that the figure is but for the way to a logarithm and back, if there is one."""
    distance, nearest = min([(abs(value - figure), value) for value in values])
    return nearest if distance <= 1e-9 * max(max(values), -min(values)) else figure


def _is_common_value(values: Sequence[float], estimate: float, trends: Trends) -> bool:
    """Whether the precedents all have one value, and the estimate differs from it by no more than smoothing would."""
    if min(values) != max(values):
        return False
    distance = abs(trends.scale.transform(estimate) - trends.scale.transform(values[0]))
    return bool(distance <= _SNAP_DISTANCE * trends.deviation + 1e-9)


def _rare_values(block: QueryBlock, eligible: Array, mask_key: Hashable) -> Mapping[int, Mapping[str, Array]]:
    """By a query's place, its categories whose value few or none of the `eligible` rows have, with those rows.

    A category whose values are often rare is left out, since the errors already allow for that.
    """

    def is_mostly_common(column: CategoryColumn) -> bool:
        # Code 0 is a missing value.
        counts = np.bincount(column.codes.data[eligible], minlength=len(column.vocabulary.tokens))[1:]
        return bool(counts[counts < _MIN_CASES_PER_VALUE].sum() < _EXCEPTION_SHARE * counts.sum())

    view, rare = block.view, defaultdict[int, dict[str, Array]](dict)
    for name in block.parts:
        column = view.index.columns[name]
        if not isinstance(column, CategoryColumn) or not view.schema.parts[name].weight:
            continue
        rows_if_rare = cache(partial(_rows_if_rare, eligible, column.codes.data))
        for place, value in enumerate(block.values(name)):
            rows = rows_if_rare(column.vocabulary.code(validation.token(value)))
            if rows is not None and view.cached(("mostly common", name, mask_key), partial(is_mostly_common, column)):
                rare[place][name] = rows
    return rare


def _rows_if_rare(eligible: Array, codes: Array, code: int | None) -> Array | None:
    if code is None:
        return np.zeros(0, np.int64)
    if np.count_nonzero(eligible[:_FIRST_ROWS] & (codes[:_FIRST_ROWS] == code)) >= _MIN_CASES_PER_VALUE:
        return None
    rows: Array = (eligible & (codes == code)).nonzero()[0]
    return rows if len(rows) < _MIN_CASES_PER_VALUE else None


def _parts_set_by_rules(view: View, result: str, pool: Array) -> set[str]:
    """The parts that rules have set from `result` in many cases of the `pool` (target leakage)."""
    slots, counts = set(view.index.slots.data[pool].tolist()), Counter[str]()
    for slot, change in view.rule_changes():
        if slot in slots and change["action"] == "set" and change["evidence"]["result"] == result:
            counts.update(change["after"].keys())
    return {name for name, count in counts.items() if count >= _EXCEPTION_SHARE * len(pool)}
