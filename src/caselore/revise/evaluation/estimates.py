"""Scoring `calibrate` against the overall median."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median

import numpy as np

from caselore.cases.errors import quote
from caselore.reuse.ridge import Scale
from caselore.revise.evaluation.books import Casebook
from caselore.revise.evaluation.history import Past
from caselore.revise.evaluation.judge import Mark
from caselore.revise.evaluation.splits import Split


class Estimates:
    baseline, higher_is_better = "the overall median", False

    def __init__(self, result: str) -> None:
        self._result, self._scale = result, Scale()
        self.needs, self.metric = f"a value for {quote(result)}", "mean absolute error"

    def usable(self, past: Past) -> bool:
        return bool(self._amounts(past))

    def prepare(self, history: Sequence[Past]) -> None:
        self._scale = Scale.suiting(np.array([fmean(self._amounts(past)) for past in history]))
        if self._scale.logged:
            self.metric = "mean absolute log error"

    def marks(self, trained: Casebook, split: Split) -> Iterator[Mark]:
        usual = median(fmean(self._amounts(past)) for past in split.train)
        for past in split.test:
            actual = fmean(self._amounts(past))
            # A numeric feature can be what is estimated, and then the query must not give it away.
            asked = {name: value for name, value in past.asked.items() if name != self._result}
            stat = trained.calibrate(past.case.problem, asked, track=False, coverage=0.8).stats[self._result]
            # The way back from log space can miss a constant amount by its last digit.
            slack = 1e-9 * abs(actual)
            covered = None if stat.low is None or stat.high is None else stat.low - slack <= actual <= stat.high + slack
            # The casebook itself gives no interval for such a query, but its copy has no log of rules to know by.
            covered = None if asked.keys() & past.unset.keys() else covered
            yield Mark(self._error(stat.estimate, actual), self._error(usual, actual), covered)

    def _amounts(self, past: Past) -> list[float]:
        if self._result in past.case.features:
            return [past.case.features[self._result]]
        return [each.results[self._result] for each in past.outcomes if self._result in each.results]

    def _error(self, estimate: float, actual: float) -> float:
        return float(abs(self._scale.forward(estimate) - self._scale.forward(actual)))
