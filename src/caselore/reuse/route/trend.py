"""The trend of a result with the features, as the router uses it: the ridge regression of `calibrate`, by agent.

Agents are controlled for, so that a dear agent who takes the large jobs does not steepen the slope. An amount that is
never negative is divided by its trend, which keeps the model's means those of the amounts and not of their logarithms.
"""

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse import fit_cache
from caselore.reuse.kernel import MIN_CASES_TO_FIT
from caselore.reuse.neighbours import Observations, group_means
from caselore.reuse.ridge import Scale, Trend, Trends, training_rows

# The busiest agents each get a column of their own. The others count as one.
_MAX_CONTROLLED_AGENTS = 30
# A trend can scale a result by no more than exp of this, however far a case lies from the others.
_MAX_LOG_RATIO = 30


def without_trend(values: Array, trend: Array, scale: Scale) -> Array:
    return np.asarray(values / np.exp(trend.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)) if scale.is_log else values - trend)


def with_trend(values: Array, trend: Array | float, scale: Scale) -> Array:
    return without_trend(values, -np.asarray(trend), scale)


def visible_trend(view: View, result: str) -> Trend | None:
    """The trend on the query's features among the visible cases. None if there is nothing to fit one on."""

    def trends() -> Trends | None:
        rows = training_rows(view, ~np.isnan(view.observed(result)))
        observed = Observations.on_rows(view, rows, result, in_order=True)
        inputs = (rows, observed.cases, observed.agents, observed.values)
        return fit_cache.cached_by_content(view, ("route trends", result), inputs, lambda: _trends(rows, observed))

    found = view.cached(("route trends", result), trends)
    trend = found and found.on(view, view.query.parts)
    return trend if trend and trend.has_features else None


def left_out_trend(view: View, sample: LeaveOneOut, observed: Observations) -> tuple[Scale, Array] | None:
    """The trend at each case of the sample's pool. At a probe, it is fitted without that probe."""
    on_probes = observed.take(np.isin(observed.cases, sample.probes))
    trends = _trends(sample.pool, on_probes)
    if trends is None or not (trend := trends.on(view, sample.parts)).has_features:
        return None
    at_cases = trend.predict_rows(sample.pool)
    at_cases[np.isin(sample.pool, trends.rows)] = trend.predict_training_rows()
    return trend.scale, at_cases


def _trends(rows: Array, observed: Observations) -> Trends | None:
    scale = Scale(is_log=not (observed.values < 0).any())
    if scale.is_log:
        # Work that is free stays free, whatever the trend.
        observed = observed.take(observed.values > 0)
    cases, groups = np.unique(observed.cases, return_inverse=True)
    if len(cases) < MIN_CASES_TO_FIT:
        return None
    agents, first_seen, counts = np.unique(observed.agents, return_index=True, return_counts=True)
    busiest = agents[np.lexsort((first_seen, -counts))[:_MAX_CONTROLLED_AGENTS]]
    shares = np.column_stack([group_means(groups, observed.agents == agent) for agent in busiest])
    return Trends(rows[cases], group_means(groups, scale.transform(observed.values)), scale, shares)
