"""Estimating one number from a query's neighbours, with a conformal prediction interval.

The estimate averages candidate models by their leave-one-out errors. A candidate takes the kernel-weighted mean or
median of the neighbours, either as they are or moved along a ridge trend to the query. The interval comes from the
same errors, each divided by how much its neighbours disagreed (normalised conformal prediction).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.leave_one_out import LeaveOneOut, sample_positions
from caselore.retrieve.view import Found, View
from caselore.reuse.kernel import ensemble_weights, kernel_weights, weighted_sum
from caselore.reuse.ridge import MAX_TREND_CASES, Extrapolation, Scale, Trend, Trends

# From a wide kernel to a narrow one. With the strengths, the trend and the two averages, that is 48 candidates.
_POWERS = (2, 4, 12, 36)
_DISPERSION_POWER = 4
# The casebook's distribution takes part in a median as this many of its quantiles.
_PRIOR_QUANTILES = (np.arange(15) + 0.5) / 15
# Texts that are written together share words and sizes, as a new one will not. So a probe's neighbours are not taken
# from this share of the cases on either side of it (h-block cross-validation), unless they are as good as the same.
_BLOCK_SHARE, _SAME_TEXT = 0.02, 0.95
# A neighbour this similar is a twin, and an error this small is none, within single precision.
_TWIN, _EXACT_ERROR = 1 - 1e-5, 1e-5
# How many neighbours the trend, or the overall mean, counts as: none, a few, or many.
_PRIOR_STRENGTHS = np.array([0.0, 2.0, 10.0])
# Each end of the interval gets its own quantile once this many errors lie beyond it. Fewer are too noisy.
_MIN_TAIL_ERRORS = 15


class _Neighbourhoods(NamedTuple):
    """Arrays of shape (queries, k). `targets` and `trend` are scaled, and relative to the overall mean."""

    similarities: Array
    targets: Array
    trend: Array


class EstimatorFit(NamedTuple):
    """What the estimator learns for one target.

    Attributes:
        weights: Each candidate's weight. The first half use the trend.
        shrinkage: Multiplies the prior strengths.
        parts: The parts that the cases were compared on.
        slots: The cases that were predicted from the others. The arrays below go by these.
        errors: Each one's leave-one-out error.
        dispersions: How much its neighbours disagreed.
    """

    weights: Array
    shrinkage: float
    parts: tuple[str, ...]
    slots: Array
    errors: Array
    dispersions: Array

    @classmethod
    def train(cls, view: View, sample: LeaveOneOut, amounts: Array, shrinkage: float) -> "EstimatorFit":
        """Fit on a leave-one-out sample. `amounts` has the target for every row of the index."""
        # Only for text alone: a table is often sorted by a feature, and then adjacent rows are the evidence.
        if all(view.schema.parts[name].traits.text for name in sample.parts):
            is_adjacent = np.abs(sample.neighbours - sample.probes[:, None]) <= _BLOCK_SHARE * len(sample.pool)
            sample = _without(sample, is_adjacent & (sample.similarities < _SAME_TEXT))
        fit = cls._train(view, sample, amounts, shrinkage)
        is_twin = sample.similarities > _TWIN
        has_numbers = any(view.schema.parts[name].traits.ordered for name in sample.parts)
        if has_numbers and is_twin[:, 0].mean() > 0.5 and np.median(np.abs(fit.errors)) < _EXACT_ERROR:
            # Copying a twin is exact, but shows nothing of how to predict a number that no case has.
            return cls._train(view, _without(sample, is_twin), amounts, shrinkage)
        return fit

    @classmethod
    def _train(cls, view: View, sample: LeaveOneOut, amounts: Array, shrinkage: float) -> "EstimatorFit":
        pool, probes, trend = sample.pool, sample.probes, sample_trend(view, sample, amounts)
        targets = trend.scale.transform(amounts[pool])
        at_probes, at_neighbours = trend.predict_left_out(pool[probes], targets[probes], pool[sample.neighbours])
        targets = targets - trend.mean
        near = _Neighbourhoods(sample.similarities, targets[sample.neighbours], at_neighbours)
        predictions = _candidate_predictions(near, at_probes, trend, shrinkage)
        losses = np.abs(predictions - targets[probes]).sum(axis=1)
        weights = ensemble_weights(losses, len(probes), temperature=1.0)
        slots, errors = view.index.slots.data[pool[probes]], targets[probes] - weights @ predictions
        dispersions = _dispersions(near, _trend_share(weights))
        return cls(weights, shrinkage, tuple(sample.parts), slots, errors, dispersions)

    @property
    def trend_share(self) -> float:
        """The total weight of the candidates that use the trend."""
        return _trend_share(self.weights)


def sample_trend(view: View, sample: LeaveOneOut, amounts: Array) -> Trend:
    """A trend whose training cases include all the probes, so that each can be left out of it."""
    others = sample_positions(len(sample.pool), max(MAX_TREND_CASES - len(sample.probes), len(sample.probes)))
    rows = sample.pool[np.union1d(sample.probes, others)]
    scale = Scale.for_values(amounts[sample.pool])
    return Trends(rows, scale.transform(amounts[rows]), scale).on(view, sample.parts)


class Estimator:
    """A fit, with its errors narrowed to the cases that a query may learn from.

    Args:
        fit: The fit.
        usable: Which of the fit's probes those are.
    """

    def __init__(self, fit: EstimatorFit, usable: Array) -> None:
        self.fit, dispersions = fit, fit.dispersions[usable]
        # Added to each query's own, so that neighbours who agree by chance give no interval of zero width.
        self._mean_dispersion = float(dispersions.mean()) + 1e-12
        self._conformity_scores = np.sort(fit.errors[usable] / (dispersions + self._mean_dispersion))

    def estimate(
        self, block: QueryBlock, parts: Sequence[str], found: Found, amounts: Array, trend: Trend, coverage: float
    ) -> tuple[Array, Extrapolation]:
        """For each query, its estimate and its interval's two ends; and how far the queries are from the cases.

        Args:
            block: The queries.
            parts: Those of their parts to go by.
            found: Their neighbours.
            amounts: The target for every row of the index.
            trend: The trend on those parts.
            coverage: How often an interval should hold the truth.
        """
        fit, scale = self.fit, trend.scale
        targets = scale.transform(amounts[found.rows]) - trend.mean
        near = _Neighbourhoods(found.similarities, targets, trend.predict_rows(found.rows))
        at_queries, extrapolation = trend.predict_queries(block)
        predictions = _candidate_predictions(near, at_queries, trend, fit.shrinkage)
        centres = trend.mean + weighted_sum(fit.weights, predictions)

        dispersions = _dispersions(near, fit.trend_share)
        # If the probes knew more than these queries, their usual dispersion is only a lower bound.
        knew_more = any(name not in parts for name in fit.parts)
        usual = np.maximum(self._mean_dispersion, dispersions) if knew_more else self._mean_dispersion
        # The errors were all made among the numbers seen, and say less the further a query is from those.
        widths = (dispersions + usual) * (1 + extrapolation.distances)
        omitted = fit.trend_share * extrapolation.omitted
        lower_score, upper_score = self._conformal_quantiles(coverage)
        below = widths * lower_score + np.minimum(omitted, 0)
        above = widths * upper_score + np.maximum(omitted, 0)
        return scale.invert(np.stack([centres, centres + below, centres + above], axis=1)), extrapolation

    def _conformal_quantiles(self, coverage: float) -> tuple[float, float]:
        """The scores that bound the interval: of each tail where there are errors enough, else symmetric."""
        scores, count = self._conformity_scores, len(self._conformity_scores)
        in_each_tail = (count + 1) * (1 - coverage) / 2
        if in_each_tail >= _MIN_TAIL_ERRORS:
            return min(0.0, scores[round(in_each_tail) - 1]), max(0.0, scores[-round(in_each_tail)])
        rank = min(count, math.ceil((count + 1) * coverage - 1e-9))
        margin = float(np.sort(np.abs(scores))[rank - 1])
        return -margin, margin


def _trend_share(weights: Array) -> float:
    return float(weights[: len(weights) // 2].sum())


def _without(sample: LeaveOneOut, is_dropped: Array) -> LeaveOneOut:
    similarities = np.where(is_dropped, 0, sample.similarities)
    order = np.argsort(-similarities, axis=1, kind="stable")
    neighbours, similarities = (np.take_along_axis(table, order, axis=1) for table in (sample.neighbours, similarities))
    return sample._replace(neighbours=neighbours, similarities=similarities)


def _candidate_predictions(near: _Neighbourhoods, trend_at_queries: Array, trend: Trend, shrinkage: float) -> Array:
    """Predictions of shape (candidates, queries), relative to the overall mean. The first half use the trend."""
    weights, strengths = kernel_weights(near.similarities, _POWERS), shrinkage * _PRIOR_STRENGTHS
    totals = weights.sum(axis=2) + 1e-30
    neighbours_share = totals / (totals + strengths[:, None, None] + 1e-20)
    residuals = near.targets - near.trend
    mean_residuals, median_residuals = (weights * residuals).sum(axis=2) / totals, _weighted_medians(residuals, weights)
    means = (weights * near.targets).sum(axis=2) / totals

    # Without the trend, the median is that of the neighbours mixed with the casebook. So it is a value that cases
    # have, and where the neighbours say little, it is the overall median.
    quantiles = trend.sorted_targets[(_PRIOR_QUANTILES * len(trend.sorted_targets)).astype(int)]
    mixed = np.hstack([near.targets, np.broadcast_to(quantiles, (len(near.targets), len(quantiles)))])
    mixed_weights = np.empty((len(strengths), len(_POWERS), *mixed.shape), np.float32)
    mixed_weights[..., : -len(quantiles)] = weights
    mixed_weights[..., -len(quantiles) :] = (strengths / len(quantiles) + 1e-20)[:, None, None, None]
    medians = _weighted_medians(mixed, mixed_weights.reshape(-1, *mixed.shape))

    predictions = (
        trend_at_queries + neighbours_share * mean_residuals,
        trend_at_queries + neighbours_share * median_residuals,
        neighbours_share * means,
        medians.reshape(neighbours_share.shape),
    )
    return np.reshape(predictions, (-1, len(near.targets)))


def _dispersions(near: _Neighbourhoods, trend_share: float) -> Array:
    """The mean absolute deviation among each query's neighbours, under the widest kernel."""
    weights = kernel_weights(near.similarities, _DISPERSION_POWER) + 1e-9
    weights /= weights.sum(axis=1, keepdims=True)
    residuals = near.targets - trend_share * near.trend
    means = (weights * residuals).sum(axis=1, keepdims=True)
    return np.asarray((weights * np.abs(residuals - means)).sum(axis=1))


def _weighted_medians(values: Array, weights: Array) -> Array:
    """For `values` of shape (queries, k) and `weights` of shape (kernels, queries, k)."""
    queries, order = np.arange(len(values)), np.argsort(values, axis=1)
    cumulative = weights[:, queries[:, None], order].cumsum(axis=2)
    middle = (cumulative < cumulative[..., -1:] / 2).sum(axis=2)
    return np.asarray(values[queries, order[queries, middle]])
