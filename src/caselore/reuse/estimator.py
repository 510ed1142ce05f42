"""Predicting one number from precedents, with an interval from the errors that the same method makes on the past."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from caselore.retrieve import peers
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View, Weights
from caselore.reuse.trend import Scale, Trend

ENOUGH = 10
NEIGHBOURS = 40
_FITTED, _PROBES = 5000, 1500


class Method(NamedTuple):
    """Each precedent is moved by `adjust` times the trend's difference from the query, and votes with weight
    (similarity / best similarity) ** `power`. The trend itself votes with weight `shrink`."""

    adjust: float = 1.0
    power: float = 8.0
    shrink: float = 1.0
    median: bool = False

    def predict(self, similarities: Array, targets: Array, trend_theirs: Array, trend_own: Array) -> Array:
        """One prediction for each line of neighbours. Targets and trends are relative to the overall mean."""
        votes = (similarities / np.maximum(similarities[:, :1], 1e-300)) ** self.power
        residuals = targets - self.adjust * trend_theirs
        if self.median:
            local = _weighted_median(residuals, votes)
        else:
            local = (votes * residuals).sum(axis=1) / np.maximum(votes.sum(axis=1), 1e-300)
        return np.asarray(
            self.adjust * trend_own + local * votes.sum(axis=1) / (votes.sum(axis=1) + self.shrink + 1e-300)
        )


def _weighted_median(values: Array, votes: Array) -> Array:
    order = np.argsort(values, axis=1)
    running = np.cumsum(np.take_along_axis(votes, order, axis=1), axis=1)
    middle = (running < running[:, -1:] / 2).sum(axis=1)
    return np.asarray(values[np.arange(len(values)), order[np.arange(len(values)), middle]])


METHODS = [Method(*each) for each in product((1.0, 0.0), (4.0, 16.0, 48.0), (0.0, 2.0, 10.0), (False,))]


class Estimator:
    """Fitted for one target and one set of query parts, since a query that says less deserves a wider interval."""

    def __init__(self, view: View, names: Sequence[str], weights: Weights, pool: Array, amounts: Array, k: int) -> None:
        self.scale = Scale.suiting(amounts)
        targets = self.scale.forward(amounts)
        fitted = peers.spread(len(pool), _FITTED)
        probes = fitted[peers.spread(len(fitted), max(400, min(_PROBES, 20_000_000 // len(pool))))]
        useful = [name for name in names if view.schema.parts[name].weight]
        self._trend = Trend(view, useful, pool[fitted], targets[fitted])
        near = peers.peers(view, names, weights, pool, probes, k)
        own, theirs = self._trend.without_each(pool[probes], targets[probes], pool[near.places])
        targets = targets - self._trend.mean
        errors = [
            targets[probes] - method.predict(near.similarities, targets[near.places], theirs, own) for method in METHODS
        ]
        best = int(np.argmin([np.abs(each).mean() for each in errors]))
        self._method, self._errors = METHODS[best], np.sort(np.abs(errors[best]))

    def estimate(
        self, parts: Mapping[str, Any], found: Found, amounts: Array, coverage: float
    ) -> tuple[float, float, float]:
        trend = self._trend
        targets = self.scale.forward(amounts) - trend.mean
        lines = (
            found.similarities[None],
            targets[None],
            trend.at_rows(found.rows)[None],
            np.array([trend.at_query(parts)]),
        )
        centre = trend.mean + float(self._method.predict(*lines)[0])
        margin = float(self._errors[min(len(self._errors), math.ceil((len(self._errors) + 1) * coverage)) - 1])
        return self.scale.back(centre), self.scale.back(centre - margin), self.scale.back(centre + margin)
