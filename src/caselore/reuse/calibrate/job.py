"""How `calibrate` is tuned, and how it is evaluated against the overall median."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, median
from typing import Any, ClassVar

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse.calibrate.calibration import Stat
from caselore.reuse.calibrate.estimator import EstimatorFit, sample_trend
from caselore.reuse.calibrate.prediction import DEFAULTS, estimable, target_amounts, tuning_key
from caselore.reuse.holdout import NewBook, PastCase, Score, Split
from caselore.reuse.neighbours import Tuned
from caselore.reuse.ridge import Scale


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
        if result is None or validation.text(result, "result") not in estimable(settings):
            problem = "Say which result to estimate." if result is None else f"There is no result {quote(result)}."
            raise InputError(f"{problem} {did_you_mean(result or '', estimable(settings))}")
        self.result: str | None = result
        self.target, self._scale = result, Scale()
        self.tuning_key = tuning_key(result)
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

    def targets(self, past: PastCase) -> Mapping[str, float | str]:
        return {quote(self.target): fmean(reported)} if (reported := self._reported(past)) else {}

    def is_usable(self, past: PastCase) -> bool:
        return bool(self._reported(past))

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
