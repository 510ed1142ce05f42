"""Estimating one number from a query's neighbours, with a conformal prediction interval.

The estimate averages candidate models by their leave-one-out errors. A candidate takes the kernel-weighted mean or
median of the neighbours, either as they are or moved along a ridge trend to the query. The interval comes from the
same errors, each divided by how much its neighbours disagreed (normalised conformal prediction).
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut, sample_positions
from caselore.retrieve.view import Found, View
from caselore.reuse.kernel import ensemble_weights, kernel_weights
from caselore.reuse.ridge import Scale, Trend

# A wide, a middling and a narrow kernel. With the strengths, the trend and the two averages, that is 36 candidates.
_POWERS = (4, 12, 36)
# How many neighbours the trend, or the overall mean, counts as: none, a few, or many.
_PRIOR_STRENGTHS = np.array([0.0, 2.0, 10.0])
# More cases would hardly move the trend's few coefficients.
_MAX_TREND_CASES = 5000
# Each end of the interval gets its own quantile once this many errors lie beyond it. Fewer are too noisy.
_MIN_TAIL_ERRORS = 15


class _Neighbourhoods(NamedTuple):
    """Arrays of shape (queries, k). `targets` and `trend` are scaled, and relative to the overall mean."""

    similarities: Array
    targets: Array
    trend: Array


class Estimator:
    """A fit for one target and one set of query parts, since a query that says less deserves a wider interval.

    Args:
        view: Gives the features' columns.
        sample: The leave-one-out neighbours to fit on.
        amounts: The target, for every row of the index.
        shrinkage: Multiplies the prior strengths.

    Attributes:
        scale: The scale that the target is modelled on.
        trend: The ridge regression of the scaled target.
        trend_share: The total weight of the candidates that use the trend.
        errors: The leave-one-out error on each probe, on that scale.
    """

    def __init__(self, view: View, sample: LeaveOneOut, amounts: Array, shrinkage: float) -> None:
        pool, probes = sample.pool, sample.probes
        self.scale, self._prior_strengths = Scale.for_values(amounts[pool]), _PRIOR_STRENGTHS * shrinkage
        targets = self.scale.transform(amounts[pool])

        training = np.union1d(probes, sample_positions(len(pool), _MAX_TREND_CASES))
        parts = [name for name in sample.parts if view.schema.parts[name].weight]
        self.trend = Trend(view, parts, pool[training], targets[training], self.scale.is_log)
        at_probes, at_neighbours = self.trend.predict_left_out(pool[probes], targets[probes], pool[sample.neighbours])

        targets = targets - self.trend.mean
        near = _Neighbourhoods(sample.similarities, targets[sample.neighbours], at_neighbours)
        predictions = self._candidate_predictions(near, at_probes)
        losses = np.abs(predictions - targets[probes]).sum(axis=1)
        self._weights = ensemble_weights(losses, len(probes), temperature=1.0)
        self.trend_share = float(self._weights[: len(predictions) // 2].sum())
        self.errors = targets[probes] - self._weights @ predictions

        dispersion = self._dispersion(near)
        # Added to each query's own, so that neighbours who agree by chance give no interval of zero width.
        self._mean_dispersion = float(dispersion.mean()) + 1e-12
        self._conformity_scores = np.sort(self.errors / (dispersion + self._mean_dispersion))

    def estimate(
        self, parts: Mapping[str, Any], found: Found, amounts: Array, coverage: float
    ) -> tuple[float, float, float]:
        """The estimate for a query with these `parts` and `found` neighbours, and its interval's two ends."""
        targets = self.scale.transform(amounts[found.rows]) - self.trend.mean
        near = _Neighbourhoods(found.similarities[None], targets[None], self.trend.predict_rows(found.rows)[None])
        predictions = self._candidate_predictions(near, np.array([self.trend.predict_query(parts)]))
        centre = self.trend.mean + float((self._weights @ predictions)[0])

        # The errors were all made among the numbers seen, and say less the further the query is from those.
        extrapolation = self.trend.extrapolation(parts)
        width = (float(self._dispersion(near)[0]) + self._mean_dispersion) * (1 + extrapolation.distance)
        omitted = self.trend_share * extrapolation.omitted
        lower_score, upper_score = self._conformal_quantiles(coverage)
        below = width * lower_score + min(omitted, 0)
        above = width * upper_score + max(omitted, 0)
        return self.scale.invert(centre), self.scale.invert(centre + below), self.scale.invert(centre + above)

    def _candidate_predictions(self, near: _Neighbourhoods, trend_at_queries: Array) -> Array:
        """Predictions of shape (candidates, queries), relative to the overall mean. The first half use the trend."""
        weights = kernel_weights(near.similarities, _POWERS)
        totals = weights.sum(axis=2) + 1e-30
        neighbours_share = totals / (totals + self._prior_strengths[:, None, None] + 1e-20)
        predictions = []
        for prior, residuals in ((trend_at_queries, near.targets - near.trend), (0.0, near.targets)):
            means = (weights * residuals).sum(axis=2) / totals
            medians = _weighted_medians(residuals, weights)
            predictions += [prior + neighbours_share * means, prior + neighbours_share * medians]
        return np.reshape(predictions, (-1, len(near.targets)))

    def _dispersion(self, near: _Neighbourhoods) -> Array:
        """The mean absolute deviation among each query's neighbours, under the widest kernel."""
        weights = kernel_weights(near.similarities, _POWERS[0]) + 1e-9
        weights /= weights.sum(axis=1, keepdims=True)
        residuals = near.targets - self.trend_share * near.trend
        means = (weights * residuals).sum(axis=1, keepdims=True)
        return np.asarray((weights * np.abs(residuals - means)).sum(axis=1))

    def _conformal_quantiles(self, coverage: float) -> tuple[float, float]:
        """The scores that bound the interval: of each tail where there are errors enough, else symmetric."""
        scores, count = self._conformity_scores, len(self._conformity_scores)
        in_each_tail = (count + 1) * (1 - coverage) / 2
        if in_each_tail >= _MIN_TAIL_ERRORS:
            return min(0.0, scores[round(in_each_tail) - 1]), max(0.0, scores[-round(in_each_tail)])
        rank = min(count, math.ceil((count + 1) * coverage - 1e-9))
        margin = float(np.sort(np.abs(scores))[rank - 1])
        return -margin, margin


def _weighted_medians(values: Array, weights: Array) -> Array:
    """For `values` of shape (queries, k) and `weights` of shape (powers, queries, k)."""
    queries, order = np.arange(len(values)), np.argsort(values, axis=1)
    cumulative = weights[:, queries[:, None], order].cumsum(axis=2)
    middle = (cumulative < cumulative[..., -1:] / 2).sum(axis=2)
    return np.asarray(values[queries, order[queries, middle]])
