"""Predicting one number from precedents, with an interval from the errors that the same method makes on the past."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from caselore.retrieve import leave_one_out
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse.kernel import Trial, Tuned, credence, votes
from caselore.reuse.ridge import Scale, Trend

_FITTED = 5000
_POWERS = (4, 12, 36)
_SHRINKS = np.array([0.0, 2.0, 10.0])


class Estimator:
    """Fitted for one target and one set of query parts, since a query that says less deserves a wider interval.

    `errors` are those on the trial's probes, each left out of the fit.
    """

    def __init__(self, view: View, trial: Trial, amounts: Array, tuned: Tuned) -> None:
        pool, probes, near = trial.pool, trial.probes, trial.near
        self.scale, self._shrinks = Scale.suiting(amounts[pool]), _SHRINKS * tuned.shrinkage
        targets = self.scale.forward(amounts[pool])
        fitted = np.union1d(probes, leave_one_out.spread(len(pool), _FITTED))
        names = [name for name in trial.names if view.schema.parts[name].weight]
        self.trend = Trend(view, names, pool[fitted], targets[fitted], self.scale.logged)
        own, theirs = self.trend.without_each(pool[probes], targets[probes], pool[near.places])
        targets = targets - self.trend.mean
        rivals = self._rivals(near.similarities, targets[near.places], theirs, own)
        self._shares = credence(np.abs(rivals - targets[probes]).sum(axis=1), len(probes), 1.0)
        self.adjustment = float(self._shares[: len(rivals) // 2].sum())
        self.errors = targets[probes] - self._shares @ rivals
        scatter = self._scatter(near.similarities, targets[near.places], theirs)
        self._usual_scatter = float(scatter.mean()) + 1e-12
        self._scores = np.sort(self.errors / (scatter + self._usual_scatter))

    def _rivals(self, similarities: Array, targets: Array, trend_theirs: Array, trend_own: Array) -> Array:
        """Each method's prediction for each line of neighbours, relative to the overall mean.

        Precedents are moved along the trend to the query, or left as they are. They vote by mean or median, more or
        less sharply, and the trend, or the overall mean, votes too.
        """
        weights = votes(similarities, _POWERS)
        totals = weights.sum(axis=2) + 1e-30
        trust = totals / (totals + self._shrinks[:, None, None] + 1e-20)
        lines, rivals = np.arange(len(targets)), []
        for start, residuals in ((trend_own, targets - trend_theirs), (0.0, targets)):
            order = np.argsort(residuals, axis=1)
            running = weights[:, lines[:, None], order].cumsum(axis=2)
            median = residuals[lines, order[lines, (running < running[..., -1:] / 2).sum(axis=2)]]
            rivals += [start + trust * local for local in ((weights * residuals).sum(axis=2) / totals, median)]
        return np.reshape(rivals, (-1, len(targets)))

    def _scatter(self, similarities: Array, targets: Array, trend_theirs: Array) -> Array:
        """How much each line's neighbours disagree, which widens or narrows its interval."""
        weights = votes(similarities, _POWERS[0]) + 1e-9
        weights /= weights.sum(axis=1, keepdims=True)
        residuals = targets - self.adjustment * trend_theirs
        return np.asarray((weights * np.abs(residuals - (weights * residuals).sum(axis=1, keepdims=True))).sum(axis=1))

    def estimate(self, parts: Mapping[str, Any], found: Found, amounts: Array, coverage: float) -> list[float]:
        """The estimate, and the low and high ends of its interval."""
        targets = self.scale.forward(amounts[found.rows]) - self.trend.mean
        line = (found.similarities[None], targets[None], self.trend.at_rows(found.rows)[None])
        centre = self.trend.mean + float(
            (self._shares @ self._rivals(*line, np.array([self.trend.at_query(parts)])))[0]
        )
        # The errors were all made among the numbers seen, and say less the further the query is from those.
        stretch, (below, above) = self.trend.stretch(parts), self._margins(coverage)
        width = (float(self._scatter(*line)[0]) + self._usual_scatter) * (1 + stretch.distance)
        forgone = self.adjustment * stretch.forgone
        ends = (0, width * below + min(forgone, 0), width * above + max(forgone, 0))
        return [self.scale.back(centre + end) for end in ends]

    def _margins(self, coverage: float) -> tuple[float, float]:
        """Conformal quantiles: of each tail apart where there are errors enough, else of their sizes."""
        count = len(self._scores)
        tail = (count + 1) * (1 - coverage) / 2
        if tail >= 15:
            return min(0.0, self._scores[round(tail) - 1]), max(0.0, self._scores[-round(tail)])
        margin = float(np.sort(np.abs(self._scores))[min(count, math.ceil((count + 1) * coverage - 1e-9)) - 1])
        return -margin, margin
