"""A calibration: for each result and numeric feature, how it ran on the nearest cases and what to expect now."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.format import format_number
from caselore.cases.records import Value
from caselore.cases.results import Match
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.view import Found, View
from caselore.reuse import notes
from caselore.reuse.calibrate.prediction import (
    DEFAULTS,
    Prediction,
    Target,
    cases_of,
    cases_with,
    estimable,
    tuning_key,
)
from caselore.reuse.kernel import MIN_CASES_TO_FIT
from caselore.reuse.neighbours import NO_AGENT, SUCCESS, Observations, Tuned

DEFAULT_COVERAGE = 0.8
# As many precedents as a person will read, leaving out any that are less than half as similar as the best.
_MAX_PRECEDENTS, _MIN_RELATIVE_SIMILARITY = 10, 0.5
# As many cases as stand for the whole casebook when none is nearer than another.
_CASEBOOK_SAMPLE = 200
# The kernel's power with too few cases to fit one: the widest that a fit would try.
_UNFITTED_POWER = 4
# Agents differ widely when one's mean is this many times another's.
_WIDE_RATIO = 2
# An estimate outside its precedents' range gets a note when it is out by this share of their median.
_NOTABLE_EXCESS = 0.25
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


def check_coverage(coverage: object) -> float:
    return validation.number(coverage, "coverage", 0.01, 0.999)


def calibration_need(k: int | None = None, agent: str | None = None) -> Need:
    """What a calibration reads from an index: the nearest cases, and the nearest with each result."""

    def pools(settings: Settings) -> list[Pool]:
        return [Pool(agent=agent), *(Pool(None, name, agent, tuning_key(name)) for name in settings.results)]

    return Need(k=k or 0, pools=pools)


def calibrate(view: View, k: int | None, agent: str | None, coverage: float) -> tuple[Calibration, Array]:
    """The calibration for one query, and the rows of its precedents."""
    calibrator = Calibrator(QueryBlock([view]), k, agent, coverage)
    (estimates,), (success_rate,) = calibrator.estimates(estimable(view.settings)), calibrator.success_rates()
    (found,), (sentences,) = calibrator.precedents(), calibrator.notes([estimates])
    calibration = Calibration(
        id=view.id,
        stats=estimates.stats,
        success_rate=success_rate,
        count=len(found.rows),
        mean_similarity=float(found.similarities.mean()) if len(found.rows) else 0.0,
        precedents=view.matches(found),
        notes=tuple(sentences),
    )
    return calibration, found.rows


@dataclass(slots=True)
class Estimates:
    """One query's figures.

    Attributes:
        stats: By target, its figures.
        with_few_cases: The targets that too few cases have for an interval.
        clipped: The targets whose trend is not followed as far as the query.
        warnings: Other notes on the figures.
    """

    stats: dict[str, Stat] = field(default_factory=dict)
    with_few_cases: list[str] = field(default_factory=list)
    clipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Calibrator:
    """The estimates for a block of queries. Each method gives a list with an element for each query.

    Args:
        block: The queries.
        k: How many neighbours to use and describe, instead of the tuned or default number.
        agent: Go by this agent's outcomes alone.
        coverage: How often an interval should hold the truth.
    """

    def __init__(
        self, block: QueryBlock, k: int | None = None, agent: str | None = None, coverage: float = DEFAULT_COVERAGE
    ) -> None:
        self._block, self._view, self._k, self._agent, self._coverage = block, block.view, k, agent, coverage
        self._cases = cases_of(block.view, agent)

    def precedents(self) -> list[Found]:
        """The nearest cases, whatever is known of them."""
        return self._described(self._cases)

    def success_rates(self) -> list[float | None]:
        """The mean success of the nearest judged cases."""
        successes = self._view.observed(SUCCESS, self._agent)
        judged, _ = cases_with(self._view, SUCCESS, self._agent, successes)
        return [float(successes[rows].mean()) if len(rows) else None for rows, _ in self._described(judged)]

    def estimates(self, targets: Sequence[str]) -> list[Estimates]:
        """The figures for each of these results or numeric features that some case has."""
        estimates = [Estimates() for _ in self._block.views]
        for name in targets:
            if (target := Target(self._view, name, self._agent, self._k)).count:
                self._add_target(target, estimates)
        return estimates

    def notes(self, estimates: Sequence[Estimates]) -> list[list[str]]:
        """Where the evidence for these estimates is thin."""
        if not self._cases.any():
            return [[_no_cases_note(self._view, self._agent)] for _ in estimates]
        return list(map(_notes, self._block.views, self.precedents(), estimates))

    def _add_target(self, target: Target, estimates: Sequence[Estimates]) -> None:
        described = [
            found if len(found.rows) else view.nearest(_CASEBOOK_SAMPLE, target.eligible)
            for view, found in zip(self._block.views, self._described(target.eligible, target.tuned), strict=True)
        ]
        values = [target.amounts[found.rows].tolist() for found in described]
        predictions = self._predict(target, described, values)
        for own, found, own_values, prediction in zip(estimates, described, values, predictions, strict=True):
            own.stats[target.name] = _stat(own_values, prediction, self._view.ids(found.rows))
            own.warnings += prediction.warnings
            if prediction.is_clipped:
                own.clipped.append(target.name)
            if target.count < MIN_CASES_TO_FIT and target.name not in self._block.parts:
                own.with_few_cases.append(target.name)
        if self._agent is None and target.name in self._view.settings.results:
            for place, note in _unlike_agents_notes(self._view, target.name, described):
                estimates[place].warnings.append(note)

    def _predict(self, target: Target, described: Sequence[Found], values: Sequence[list[float]]) -> list[Prediction]:
        has_enough_cases = target.count >= MIN_CASES_TO_FIT
        if target.name in self._block.parts:
            return [Prediction(given, [given] if has_enough_cases else []) for given in self._block.values(target.name)]
        if has_enough_cases and (fitted := target.predict(self._block, values, self._coverage)):
            return fitted
        return list(map(_unfitted_prediction, described, values))

    def _described(self, eligible: Array, tuned: Tuned = DEFAULTS) -> list[Found]:
        """The neighbours to describe: never an unrelated case, and unless `k` was given, none far behind the best."""
        k = self._k or (max(tuned.k, _MAX_PRECEDENTS) if self._block.parts else _CASEBOOK_SAMPLE)
        rows, similarities = self._block.nearest(k, eligible, tuned.weights)
        counts = np.full(len(rows), k)
        if self._block.parts:
            floors = 0 if self._k else similarities[:, :1] * _MIN_RELATIVE_SIMILARITY
            counts = np.minimum((similarities > floors).sum(axis=1), self._k or _MAX_PRECEDENTS)
        return [Found(rows[place, :count], similarities[place, :count]) for place, count in enumerate(counts.tolist())]


def _unfitted_prediction(described: Found, values: list[float]) -> Prediction:
    mean = float(np.average(values, weights=described.similarities**_UNFITTED_POWER + 1e-300))
    return Prediction(min(max(mean, min(values)), max(values)), [])


def _stat(values: list[float], prediction: Prediction, ids: list[str]) -> Stat:
    ordered = sorted(values)
    return Stat(
        count=len(ordered),
        min=ordered[0],
        p25=_quantile(ordered, 0.25),
        median=_quantile(ordered, 0.5),
        p75=_quantile(ordered, 0.75),
        max=ordered[-1],
        estimate=prediction.estimate,
        low=min(prediction.bounds, default=None),
        high=max(prediction.bounds, default=None),
        precedents=tuple(ids),
    )


def _quantile(ordered: list[float], share: float) -> float:
    """By linear interpolation. Many times quicker than NumPy's on so few numbers."""
    below, fraction = divmod(share * (len(ordered) - 1), 1)
    low = ordered[int(below)]
    return low + fraction * (ordered[int(below) + 1] - low) if fraction else low


def _notes(view: View, found: Found, estimates: Estimates) -> list[str]:
    sentences, stats = notes.query_notes(view, found.rows), estimates.stats
    if not len(found.rows):
        ending = ", so the figures are the whole casebook's." if stats else "."
        sentences.append(f"No case resembles the query{ending}")
    if estimates.with_few_cases:
        sentences.append(
            f"Fewer than {MIN_CASES_TO_FIT} cases have {notes.list_names(estimates.with_few_cases)}, "
            "which is too few for an interval."
        )
    explained = {*view.query.parts, *estimates.clipped}
    if outside := [name for name, stat in stats.items() if name not in explained and _is_outside_range(stat)]:
        sentences.append(
            f"The estimate of {notes.list_names(outside)} is outside these cases' range: it also follows the trend."
        )
    return sentences + list(dict.fromkeys(estimates.warnings))[: notes.MAX_LISTED]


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


def _unlike_agents_notes(view: View, result: str, described: Sequence[Found]) -> Iterator[tuple[int, str]]:
    """A note, with its place, for each query whose cases' figures are means over agents that differ widely."""
    rows = np.concatenate([found.rows for found in described])
    observed = Observations.on_neighbours(view, rows, result)
    if len(observed.values) <= len(rows):
        return
    comparable = observed.take(observed.tried_by_several(len(rows))[observed.cases] & (observed.agents != NO_AGENT))
    codes, columns = np.unique(comparable.agents, return_inverse=True)
    queries = np.arange(len(described)).repeat([len(found.rows) for found in described])[comparable.cases]
    cells, shape = queries * len(codes) + columns, (len(described), len(codes))
    sums, counts = (
        np.bincount(cells, terms, shape[0] * shape[1]).reshape(shape) for terms in (comparable.values, None)
    )
    means = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
    spread = np.fmax.reduce(means, axis=1, initial=np.nan) - np.fmin.reduce(means, axis=1, initial=np.nan)
    is_wide = spread > (_WIDE_RATIO - 1) * np.fmin.reduce(np.abs(means), axis=1, initial=np.nan)
    names = view.index.outcomes.agent_names.tokens
    for place in is_wide.nonzero()[0].tolist():
        ends = np.nanargmin(means[place]), np.nanargmax(means[place])
        low, high = (f"{format_number(means[place, end])} for {quote(names[codes[end] - 1])}" for end in ends)
        yield (
            place,
            f"{result} is a mean over agents that differ widely, from {low} to {high}. Name an agent to get its own.",
        )
