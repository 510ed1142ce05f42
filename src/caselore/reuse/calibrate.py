"""The job `calibrate`: what a new problem will cost, from what its precedents cost.

For each result and numeric feature it describes the nearest cases and gives an estimate from `estimator`. The
interval is widened, or withheld, where the errors made on past cases are no guide to this one.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Any, ClassVar, NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.records import Value
from caselore.cases.results import Match
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.leave_one_out import MAX_PROBES, LeaveOneOut
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache, notes
from caselore.reuse.estimator import Estimator, EstimatorFit, sample_trend
from caselore.reuse.holdout import NewBook, PastCase, Score, Split
from caselore.reuse.kernel import MIN_CASES_TO_FIT
from caselore.reuse.neighbours import (
    NO_AGENT,
    SUCCESS,
    Observations,
    Quantity,
    Tuned,
    group_means,
    restrict,
    tuned_settings,
)
from caselore.reuse.ridge import Scale, Trend, Trends, training_rows

# The trend carries the broad picture, so the neighbours can be few.
DEFAULTS = Tuned(k=40)
DEFAULT_COVERAGE = 0.8
# As many precedents as a person will read, leaving out any that are less than half as similar as the best.
_MAX_PRECEDENTS, _MIN_RELATIVE_SIMILARITY = 10, 0.5
# As many cases as stand for the whole casebook when none is nearer than another.
_CASEBOOK_SAMPLE = 200
# The kernel's power with too few cases to fit one: the widest that a fit would try.
_UNFITTED_POWER = 4
# A value of a category that fewer cases have is rare: they cannot show how its cases vary.
_MIN_CASES_PER_VALUE = 3
# A common value shows itself within this many rows, which saves reading the whole column.
_FIRST_ROWS = 5000
# What holds for less than this share of the cases is an exception, which the errors hardly reflect.
_EXCEPTION_SHARE = 0.1
# With less weight on the trend, clipping it changes too little to mention.
_MIN_TREND_SHARE = 0.1
# Agents differ widely when one's mean is this many times another's.
_WIDE_RATIO = 2
# An estimate outside its precedents' range gets a note when it is out by this share of their median.
_NOTABLE_EXCESS = 0.25
# A filter's own cases set the interval if this many of them were probes.
_MIN_VISIBLE_PROBES = 20
# A table with gaps needs a fit for each of its features, so those are made on fewer probes.
_FEATURE_PROBES = 200
# An estimate is its precedents' common value when it is this close to it, in standard deviations of the target.
_SNAP_DISTANCE = 0.05
# Each name checked for a spelling hint costs a pass over the outcome log.
_MAX_HINTED_AGENTS = 200


@dataclass(frozen=True, kw_only=True, slots=True)
class Stat(Value):
    """One number: how it ran on the nearest cases that have it, and its prediction for the query.

    Attributes:
        count: How many cases the five figures below describe.
        min: The smallest value among them.
        p25: Their lower quartile.
        median: Their median.
        p75: Their upper quartile.
        max: The largest value among them.
        estimate: The prediction for the query. It may follow a trend beyond `min` and `max`.
        low: The lower end of the prediction interval, or None if the cases cannot support one.
        high: The upper end of that interval, or None.
        precedents: The ids of the cases described, the most similar first.
    """

    count: int
    min: float
    p25: float
    median: float
    p75: float
    max: float
    estimate: float
    low: float | None
    high: float | None
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Calibration(Value):
    """What to expect of a new problem.

    Attributes:
        id: Pass this to `explain`, or to `record_feedback`.
        stats: By name, the results and then the numeric features.
        success_rate: The mean success of the nearest judged cases, or None if there are none.
        count: How many precedents there are.
        mean_similarity: Their mean similarity to the query.
        precedents: The nearest cases, the most similar first.
        notes: Where the evidence is thin.
    """

    id: str
    stats: Mapping[str, Stat]
    success_rate: float | None
    count: int
    mean_similarity: float
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


def calibration_need(k: int | None = None, agent: str | None = None) -> Need:
    """What a calibration reads from an index: the nearest cases, and the nearest with each result."""

    def pools(settings: Settings) -> list[Pool]:
        return [Pool(agent=agent), *(Pool(None, name, agent, _tuning_key(name)) for name in settings.results)]

    return Need(k=k or 0, pools=pools)


def _tuning_key(target: str) -> str:
    return f"calibrate:{target}"


def _targets(settings: Settings) -> list[str]:
    """What can be estimated: the results, and then the numeric features."""
    numeric = (name for name, feature in settings.schema.features.items() if feature.traits.numeric)
    return [*settings.results, *numeric]


def target_amounts(view: View, target: str, agent: str | None = None) -> Array:
    """The target for each row, and NaN where it is unknown."""
    column = view.index.columns.get(target)
    amounts = None if column is None else column.amounts()
    return view.observed(target, agent) if amounts is None else amounts


class _VisibleTarget(NamedTuple):
    """What the visible cases say of a target: its trends, and the parts that rules have often set from it."""

    trends: Trends
    leaked_parts: set[str]
    is_always_zero: bool

    @classmethod
    def of(cls, view: View, target: str, agent: str | None, eligible: Array, amounts: Array) -> "_VisibleTarget":
        rows = training_rows(view, eligible)
        scale = Scale.for_sample(amounts[rows], amounts[eligible])

        def make() -> _VisibleTarget:
            leaked = _parts_set_by_rules(view, target, rows) if target in view.settings.results else set()
            return cls(
                Trends(rows, scale.transform(amounts[rows]), scale),
                leaked,
                not (scale.is_log or amounts[eligible].any()),
            )

        return fit_cache.cached_by_content(view, (target, agent), (rows, amounts[rows], np.array(scale)), make)


class Calibrator:
    """One query's estimates. It searches once for each distinct set of eligible cases and weights.

    Args:
        view: The query's view.
        k: How many neighbours to use and describe, instead of the tuned or default number.
        agent: Go by this agent's outcomes alone.
        coverage: How often an interval should hold the truth.
    """

    def __init__(
        self, view: View, k: int | None = None, agent: str | None = None, coverage: float = DEFAULT_COVERAGE
    ) -> None:
        self._view, self._k, self._agent, self._coverage = view, k, agent, coverage
        self._cases = view.visible if agent is None else view.tried_by(agent)
        self._searches: dict[Hashable, tuple[Array, Found]] = {}
        self._warnings: list[str] = []
        self._targets_with_few_cases: list[str] = []
        self._clipped_targets: set[str] = set()

    def calibration(self) -> tuple[Calibration, Array]:
        """The calibration, and the rows of its precedents."""
        view, found = self._view, self._precedents(self._cases)
        stats = self.stats(_targets(view.settings))
        calibration = Calibration(
            id=view.id,
            stats=stats,
            success_rate=self.success_rate(),
            count=len(found.rows),
            mean_similarity=float(found.similarities.mean()) if len(found.rows) else 0.0,
            precedents=view.matches(found),
            notes=tuple(self._notes(found, stats)),
        )
        return calibration, found.rows

    def success_rate(self) -> float | None:
        """The mean success of the nearest judged cases."""
        successes = self._view.observed(SUCCESS, self._agent)
        judged, _ = self._cases_with(SUCCESS, successes)
        rows = self._precedents(judged).rows
        return float(successes[rows].mean()) if len(rows) else None

    def stats(self, targets: Sequence[str]) -> dict[str, Stat]:
        """A `Stat` for each of these results or numeric features that some case has."""
        return {target: stat for target in targets if (stat := self._stat(target)) is not None}

    def stats_with_notes(self, targets: Sequence[str]) -> tuple[dict[str, Stat], list[str]]:
        """`stats`, with the notes that a calibration would have on them."""
        stats = self.stats(targets)
        return stats, self._notes(self._precedents(self._cases), stats)

    def _stat(self, target: str) -> Stat | None:
        view, amounts = self._view, target_amounts(self._view, target, self._agent)
        eligible, count = self._cases_with(target, amounts)
        if not count:
            return None
        tuned = tuned_settings(view, _tuning_key(target), DEFAULTS)
        if self._k:
            tuned = replace(tuned, k=self._k)
        described = self._precedents(eligible, tuned)
        if not len(described.rows):
            described = view.nearest(_CASEBOOK_SAMPLE, eligible)

        low = high = None
        if target in view.query.parts:
            estimate = view.query.parts[target]
            if count >= MIN_CASES_TO_FIT:
                low = high = estimate
        elif count >= MIN_CASES_TO_FIT and (fitted := self._estimate(target, eligible, amounts, tuned, described)):
            estimate, low, high = fitted
        else:
            values, weights = amounts[described.rows], described.similarities**_UNFITTED_POWER + 1e-300
            estimate = float(np.average(values, weights=weights).clip(values.min(), values.max()))
            if count < MIN_CASES_TO_FIT:
                self._targets_with_few_cases.append(target)
        if self._agent is None and target in view.settings.results:
            self._warnings += _unlike_agents_notes(view, target, described.rows)
        summary = _five_number_summary(amounts[described.rows])
        return Stat(**summary, estimate=estimate, low=low, high=high, precedents=tuple(view.ids(described.rows)))

    def _estimate(
        self, target: str, eligible: Array, amounts: Array, tuned: Tuned, described: Found
    ) -> tuple[float, float | None, float | None] | None:
        """The estimate and its interval, widened or withheld where past errors are no guide. None with no fit."""
        view, parts = self._view, self._view.query.parts
        visible = view.cached(
            ("target", target, self._agent), lambda: _VisibleTarget.of(view, target, self._agent, eligible, amounts)
        )
        if visible.is_always_zero:
            return 0.0, 0.0, 0.0
        trend = visible.trends.on(view, parts)
        if (estimator := self._estimator(target, tuple(parts), eligible, tuned, trend)) is None:
            return None
        neighbours = self._nearest(eligible, tuned).part(slice(tuned.k))
        figures = estimator.estimate(parts, neighbours, amounts, trend, self._coverage)
        estimate, *bounds = (_without_rounding_error(figure, amounts[described.rows]) for figure in figures)
        if (common := _common_value(amounts[described.rows], estimate, visible.trends)) is not None:
            # The next case is like n equal ones at least n times in n + 1, whatever the distribution.
            is_certain = len(described.rows) / (len(described.rows) + 1) >= self._coverage
            estimate, bounds = common, [common] if is_certain else [common, *bounds]
        if leaked := [name for name in parts if name in visible.leaked_parts]:
            self._warnings.append(
                f"A rule has set {', '.join(leaked)} from {target} in past cases, so they cannot show how far "
                "off this estimate may be. For an interval, leave that out of the query or undo those changes."
            )
            return estimate, None, None
        if estimator.fit.trend_share > _MIN_TREND_SHARE and (clipped := trend.extrapolation(parts).clipped):
            self._clipped_targets.add(target)
            self._warnings.append(
                f"The trend is not followed as far as this {notes.list_names(clipped)}, so estimates stop short of it, "
                "and intervals are widened."
            )
        if rare := _rare_values(view, eligible, (target, self._agent)):
            # A value with next to no precedent says no more than leaving it out.
            kept = {part: value for part, value in parts.items() if part not in rare}
            bounds += self._estimate_from(kept, target, eligible, amounts, tuned, visible.trends.on(view, kept))
            for part, rows in rare.items():
                bounds += amounts[rows].tolist()
                if len(rows):
                    self._warnings.append(
                        f"{part} {quote(parts[part])} has only {notes.count_cases(len(rows))} to go by, "
                        "so intervals are widened."
                    )
        return estimate, min(bounds), max(bounds)

    def _estimate_from(
        self, kept: Mapping[str, Any], target: str, eligible: Array, amounts: Array, tuned: Tuned, trend: Trend
    ) -> tuple[float, ...]:
        """The estimate and interval, had the query only these of its parts."""
        view = self._view
        weights = {part: (tuned.weights or {}).get(part, view.schema.parts[part].weight) for part in kept}
        neighbours = view.nearest(tuned.k, eligible, dict.fromkeys(view.query.parts, 0.0) | weights)
        if not kept:
            neighbours = neighbours._replace(similarities=np.zeros(len(neighbours.rows)))
        estimator = self._estimator(target, tuple(kept), eligible, tuned, trend)
        return estimator.estimate(kept, neighbours, amounts, trend, self._coverage) if estimator else ()

    def _cases_with(self, target: Quantity, amounts: Array) -> tuple[Array, int]:
        """The mask of cases whose target is known, and their number."""

        def select() -> tuple[Array, int]:
            mask = restrict(self._cases, ~np.isnan(amounts))
            return mask, int(np.count_nonzero(mask))

        return self._view.cached(("cases with", target, self._agent), select)

    def _nearest(self, eligible: Array, tuned: Tuned) -> Found:
        k = self._k or (max(tuned.k, _MAX_PRECEDENTS) if self._view.query.parts else _CASEBOOK_SAMPLE)
        key = (id(eligible), k, id(tuned.weights))
        if key not in self._searches:
            # The mask is kept too, so that no other can take its id.
            self._searches[key] = eligible, self._view.nearest(k, eligible, tuned.weights)
        return self._searches[key][1]

    def _precedents(self, eligible: Array, tuned: Tuned = DEFAULTS) -> Found:
        """The neighbours to describe: never an unrelated case, and unless `k` was given, none far behind the best."""
        found = self._nearest(eligible, tuned)
        if not self._view.query.parts or not len(found.rows):
            return found
        floor = 0 if self._k else found.similarities[0] * _MIN_RELATIVE_SIMILARITY
        n_close = int(np.count_nonzero(found.similarities > floor))
        return found.part(slice(min(self._k or _MAX_PRECEDENTS, n_close)))

    def _estimator(
        self, target: str, parts: tuple[str, ...], eligible: Array, tuned: Tuned, trend: Trend
    ) -> Estimator | None:
        view, agent, is_result = self._view, self._agent, target in self._view.settings.results
        is_log = trend.scale.is_log

        def cases(view: View) -> Array:
            visible = view.visible if agent is None else view.tried_by(agent)
            # Another case may be negative where none that this query sees is, and then it has no logarithm.
            return np.asarray(visible & (target_amounts(view, target, agent) >= (0 if is_log else -np.inf)))

        def train(view: View, parts: Sequence[str], pool: Array) -> EstimatorFit:
            n_probes = MAX_PROBES if is_result else _FEATURE_PROBES
            sample = LeaveOneOut.search(view, parts, pool, tuned.k, tuned.weights, n_probes)
            return EstimatorFit.train(view, sample, target_amounts(view, target, agent), tuned.shrinkage)

        key = ("estimator", target, agent, tuned.cache_key, is_log)
        shared = [name for name in fit_cache.shared_parts(view, parts, all_features=not is_result) if name != target]
        fit = fit_cache.fitted(view, key, EstimatorFit, cases, train, parts, shared, prepare_for_like=is_result)
        if fit is None:
            return None
        # Each holds its fit, so that no other fit can take that id.
        estimators: dict[int, Estimator] = view.cached("estimators", dict)
        if id(fit) not in estimators:
            estimators[id(fit)] = Estimator(fit, _usable_probes(view, fit.slots, eligible))
        return estimators[id(fit)]

    def _notes(self, found: Found, stats: Mapping[str, Stat]) -> list[str]:
        view = self._view
        if not self._cases.any():
            return [_no_cases_note(view, self._agent)]
        sentences = notes.query_notes(view, found.rows)
        if not len(found.rows):
            ending = ", so the figures are the whole casebook's." if stats else "."
            sentences.append(f"No case resembles the query{ending}")
        if self._targets_with_few_cases:
            sentences.append(
                f"Fewer than {MIN_CASES_TO_FIT} cases have {notes.list_names(self._targets_with_few_cases)}, "
                "which is too few for an interval."
            )
        explained = {*view.query.parts, *self._clipped_targets}
        if outside := [name for name, stat in stats.items() if name not in explained and _is_outside_range(stat)]:
            sentences.append(
                f"The estimate of {notes.list_names(outside)} is outside these cases' range: it also follows the trend."
            )
        return sentences + list(dict.fromkeys(self._warnings))[: notes.MAX_LISTED]


def _usable_probes(view: View, slots: Array, eligible: Array) -> Array:
    """The visible probes. Where a filter leaves too few, all but those that are hidden or left out by `like`."""
    is_visible = np.isin(slots, view.index.slots.data[eligible])
    if is_visible.all() or np.count_nonzero(is_visible) >= _MIN_VISIBLE_PROBES:
        return is_visible
    active = view.index.slots.data[view.unfiltered(view.query.as_of).visible]
    return np.asarray(np.isin(slots, active) & (slots != view.left_out))


def _without_rounding_error(figure: float, values: Array) -> float:
    """The precedent's value that the figure is but for the way to a logarithm and back, if there is one."""
    nearest = float(values[np.abs(values - figure).argmin()])
    return nearest if abs(nearest - figure) <= 1e-9 * np.abs(values).max() else figure


def _common_value(values: Array, estimate: float, trends: Trends) -> float | None:
    """The value that all the precedents have, if the estimate differs from it by no more than smoothing would."""
    if values.min() != values.max():
        return None
    distance = abs(trends.scale.transform(estimate) - trends.scale.transform(values[0]))
    return float(values[0]) if distance <= _SNAP_DISTANCE * trends.targets.std() + 1e-9 else None


def _five_number_summary(amounts: Array) -> dict[str, Any]:
    ordered = np.sort(amounts)
    # Several times quicker than `np.quantile` on so few numbers.
    quartiles = np.interp(np.arange(5) * (len(ordered) - 1) / 4, np.arange(len(ordered)), ordered).tolist()
    return {"count": len(ordered)} | dict(zip(("min", "p25", "median", "p75", "max"), quartiles, strict=True))


def _is_outside_range(stat: Stat) -> bool:
    excess = max(stat.min - stat.estimate, stat.estimate - stat.max)
    return excess > _NOTABLE_EXCESS * abs(stat.median)


def _no_cases_note(view: View, agent: str | None) -> str:
    filter_hint = notes.filter_hint(view)
    if agent is None:
        return f"There are no cases to go by.{filter_hint}"
    known = view.index.outcomes.agent_names.tokens
    if filter_hint:
        visible = [name for name in known[:_MAX_HINTED_AGENTS] if view.tried_by(name).any()]
        hint = notes.spelling_hint(agent, visible) or filter_hint
    else:
        hint = "" if agent in known else f" {did_you_mean(agent, known)}"
    return f"{quote(agent)} has no outcomes to go by.{hint}"


def _rare_values(view: View, eligible: Array, mask_key: Hashable) -> dict[str, Array]:
    """The query's categories whose value few or none of the `eligible` rows have, with those rows.

    A category whose values are often rare is left out, since the errors already allow for that.
    """

    def is_mostly_common(column: CategoryColumn) -> bool:
        # Code 0 is a missing value.
        counts = np.bincount(column.codes.data[eligible], minlength=len(column.vocabulary.tokens))[1:]
        return bool(counts[counts < _MIN_CASES_PER_VALUE].sum() < _EXCEPTION_SHARE * counts.sum())

    rare = {}
    for name, value in view.query.parts.items():
        column = view.index.columns[name]
        if not isinstance(column, CategoryColumn) or not view.schema.parts[name].weight:
            continue
        rows = _rows_if_rare(eligible, column.codes.data, column.vocabulary.code(validation.token(value)))
        if rows is not None and view.cached(("mostly common", name, mask_key), partial(is_mostly_common, column)):
            rare[name] = rows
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


def _unlike_agents_notes(view: View, result: str, rows: Array) -> Iterator[str]:
    """A note if these cases' figures are means over agents that differ widely."""
    observed = Observations.on_rows(view, rows, result)
    if len(observed.values) <= len(rows):
        return
    comparable = observed.take(observed.tried_by_several(len(rows))[observed.cases] & (observed.agents != NO_AGENT))
    codes, groups = np.unique(comparable.agents, return_inverse=True)
    means = group_means(groups, comparable.values)
    if len(codes) < 2 or np.ptp(means) <= (_WIDE_RATIO - 1) * np.abs(means).min():
        return
    names = view.index.outcomes.agent_names.tokens
    low, high = (f"{means[end]:.3g} for {quote(names[codes[end] - 1])}" for end in (means.argmin(), means.argmax()))
    yield f"{result} is a mean over agents that differ widely, from {low} to {high}. Name an agent to get its own."


class CalibrateJob:
    """How `calibrate` is tuned and evaluated, for one target. `jobs.Job` explains each member."""

    name: ClassVar[str] = "calibrate"
    options: ClassVar[tuple[str, ...]] = ("result",)
    defaults: ClassVar[Tuned] = DEFAULTS
    k_candidates: ClassVar[tuple[int, ...]] = (10, 40, 100)
    baseline: ClassVar[str] = "the overall median"
    higher_is_better: ClassVar[bool] = False

    def __init__(self, settings: Settings, result: str | None, costs: Mapping[str, float] | None) -> None:
        # A casebook's only result need not be named.
        if result is None and len(settings.results) == 1:
            result = settings.results[0]
        if result is None or validation.text(result, "result") not in _targets(settings):
            problem = "Say which result to estimate." if result is None else f"There is no result {quote(result)}."
            raise InputError(f"{problem} {did_you_mean(result or '', _targets(settings))}")
        self.result: str | None = result
        self.target, self._scale = result, Scale()
        self.tuning_key = _tuning_key(result)
        self.metric = _error_name(self._scale)
        self.requirement = f"a value for {quote(result)}"

    def eligible_rows(self, view: View) -> Array:
        return np.asarray(view.visible & ~np.isnan(target_amounts(view, self.target)))

    def loss_name(self, view: View) -> str:
        return _error_name(Scale.for_values(target_amounts(view, self.target)[self.eligible_rows(view)]))

    def losses(self, view: View, sample: LeaveOneOut, tuned: Tuned) -> Array:
        return np.asarray(
            np.abs(EstimatorFit.train(view, sample, target_amounts(view, self.target), tuned.shrinkage).errors)
        )

    def neighbour_losses(self, view: View, sample: LeaveOneOut) -> Array:
        amounts = target_amounts(view, self.target)
        share = EstimatorFit.train(view, sample, amounts, DEFAULTS.shrinkage).trend_share
        trend = sample_trend(view, sample, amounts)
        residuals = trend.scale.transform(amounts[sample.pool]) - share * trend.predict_rows(sample.pool)
        gaps = np.abs(residuals[sample.probes, None] - residuals[sample.neighbours])
        # Saturating, or a few wild amounts would decide the weights.
        return np.asarray(gaps / (gaps + np.median(gaps) + 1e-12))

    def is_usable(self, past: PastCase) -> bool:
        return bool(self._reported(past))

    def targets(self, past: PastCase) -> Mapping[str, float | str]:
        return {quote(self.target): fmean(reported)} if (reported := self._reported(past)) else {}

    def prepare(self, history: Sequence[PastCase]) -> list[str]:
        self._scale = Scale.for_values(np.array([fmean(self._reported(past)) for past in history]))
        self.metric = _error_name(self._scale)
        return []

    def score(self, trained: Any, split: Split, new_book: NewBook) -> Iterator[Score]:
        overall_median = median(fmean(self._reported(past)) for past in split.train)
        for past in split.test:
            actual = fmean(self._reported(past))
            # The target may be a numeric feature, and then the query must not give it away.
            features = {name: value for name, value in past.query_features.items() if name != self.target}
            stat: Stat = trained.calibrate(past.case.problem, features, track=False).stats[self.target]
            # The real casebook gives no interval for such a query, but its copy has no log of rules to know by.
            is_leaked = bool(features.keys() & past.before_rules.keys())
            covered = None
            if stat.low is not None and stat.high is not None and not is_leaked:
                # The way back from a log scale can miss a constant amount by its last digit.
                slack = 1e-9 * abs(actual)
                covered = stat.low - slack <= actual <= stat.high + slack
            prediction = {"id": past.case.id, "actual": actual, "predicted": stat.estimate, "baseline": overall_median}
            errors = self._error(stat.estimate, actual), self._error(overall_median, actual)
            yield Score(*errors, covered, prediction=prediction | {"low": stat.low, "high": stat.high})

    def score_notes(self, scores: Sequence[Score]) -> list[str]:
        return []

    def _reported(self, past: PastCase) -> list[float]:
        if self.target in past.case.features:
            return [past.case.features[self.target]]
        return [outcome.results[self.target] for outcome in past.outcomes if self.target in outcome.results]

    def _error(self, estimate: float, actual: float) -> float:
        return float(abs(self._scale.transform(estimate) - self._scale.transform(actual)))


def _error_name(scale: Scale) -> str:
    return "mean absolute log error" if scale.is_log else "mean absolute error"
