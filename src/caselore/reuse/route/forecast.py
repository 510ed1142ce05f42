"""What each agent can be expected to do on one query: the fitted model, applied to the query's neighbours."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array, LruCache
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache
from caselore.reuse.kernel import kernel_weights
from caselore.reuse.neighbours import SUCCESS, Observations, Quantity, Tuned, group_means, restrict, tuned_settings
from caselore.reuse.ridge import Trend
from caselore.reuse.route.abilities import AgentRecords, RecordKeeper, change_point_weights
from caselore.reuse.route.escalation import AfterFailure
from caselore.reuse.route.model import NO_FIT, POWERS, UNFITTED, QuantityFit, RouterFit
from caselore.reuse.route.trend import visible_trend, with_trend, without_trend

TUNING_KEY = "route"
# The code of an agent with no history: the last element of every array that goes by agent.
UNKNOWN_AGENT = -1
# Each agent has only its share of the neighbours, so there must be many. The kernel decides how many really count.
DEFAULTS = Tuned(k=200)
# Records are kept for this many combinations of a quantity, a filter and a trend.
_MAX_KEEPERS = 128
# However long an agent's overall record, it says no more about one kind of case than this many outcomes on it would.
_MAX_RECORD_EVIDENCE = 50
# An amount that is never negative is forecast at no less than this share of what scaling the agent's usual gives,
_MIN_SHARE_OF_SCALED = 0.5
# and no case scales it by less than this.
_MIN_SCALE = 0.1
# An agent's result is fixed on such cases if it is the same on this many neighbours that have at least this weight,
_MIN_CONSTANT_OUTCOMES, _MIN_CLOSE_WEIGHT = 4, 0.02
# and the forecast is off by no more than this share of the largest value on any neighbour.
_SMOOTHING_ERROR = 0.02
# The ridge's smallest penalty leaves an exact trend up to this far, relatively, from its own values.
_PENALTY_ERROR = 1e-4


class Forecast(NamedTuple):
    """One quantity for one query. The arrays go by agent code, and the last element is for an unknown agent.

    Attributes:
        records: The agents' overall records.
        expected: The forecast.
        interaction: The part of it that comes from the agent's own outcomes on similar cases.
        support: How many outcomes on similar cases the agent has, weighted by the kernel.
        similar_mean: The agent's weighted mean on those.
        evidence: How many outcomes the forecast is worth (its effective sample size).
        has_changed: Whether the agent's success on similar cases has lately changed.
        observed: The observations on the neighbours.
        follows_trend: Whether the forecast follows the result's trend with the features.
    """

    records: AgentRecords
    expected: Array
    interaction: Array
    support: Array
    similar_mean: Array
    evidence: Array
    has_changed: Array
    observed: Observations
    follows_trend: bool


Forecasts = Mapping[Quantity, Forecast]


def tried_rows(view: View) -> Array:
    """The mask of visible rows that have a verdict or a result."""

    def select() -> Array:
        return restrict(view.visible, np.any([~np.isnan(view.observed(name)) for name in _quantities(view)], axis=0))

    return view.cached("tried rows", select)


def _quantities(view: View) -> tuple[Quantity, ...]:
    return SUCCESS, *view.settings.results


class Forecaster:
    """The forecasts for one query.

    Attributes:
        tuned: The router's settings.
        n_agents: The length of the arrays that go by agent code.
        neighbours: The related cases that someone has tried, the most similar first.
    """

    def __init__(self, view: View) -> None:
        self._view, self._parts, self._eligible = view, tuple(view.query.parts), tried_rows(view)
        self.tuned = tuned_settings(view, TUNING_KEY, DEFAULTS)
        # The named agents, `NO_AGENT`, and one for an agent with no history.
        self.n_agents = len(view.index.outcomes.agent_names.tokens) + 2
        self._nearest = found = view.nearest(self.tuned.k, self._eligible, self.tuned.weights)
        self.neighbours: Found = found.part(found.similarities > 0)
        self._kernels = kernel_weights(self.neighbours.similarities, POWERS).astype(np.float64)
        self._fit = (self._fitted() if self._parts else None) or NO_FIT

    def forecasts(self) -> dict[Quantity, Forecast]:
        """A forecast for each quantity that some visible outcome reports."""
        view, forecasts = self._view, {}
        for quantity in _quantities(view):
            fit = self._fit.quantities.get(quantity, UNFITTED)
            trend = visible_trend(view, quantity) if quantity is not None and fit.follows_trend else None
            if records := self._records(quantity, fit, trend):
                forecasts[quantity] = self._forecast(quantity, fit, trend, records)
        for result, slope in self._fit.success_slopes.items():
            if SUCCESS in forecasts and result in forecasts:
                forecasts[SUCCESS].expected[:] += slope * forecasts[result].interaction
        return forecasts

    def after_failure(self, codes: Array, success: Array, results: Mapping[str, Array]) -> AfterFailure:
        """What each of these agents can be expected to do once another has failed, from their plain forecasts."""
        view, rows, fit = self._view, self._nearest.rows, self._fit.quantities.get(SUCCESS, UNFITTED)
        observed = {name: Observations.on_rows(view, rows, name, in_order=True) for name in (SUCCESS, *results)}
        weights = _kernel_mix(fit) @ kernel_weights(self._nearest.similarities, POWERS)
        return AfterFailure.estimate(codes, success, results, observed, weights)

    def _fitted(self) -> RouterFit | None:
        tuned, quantities = self.tuned, _quantities(self._view)

        def train(view: View, parts: Sequence[str], pool: Array) -> RouterFit:
            sample = LeaveOneOut.search(view, parts, pool, tuned.k, tuned.weights)
            return RouterFit.train(view, sample, tuned.shrinkage, quantities)

        return fit_cache.fitted(self._view, ("router", tuned.cache_key, quantities), RouterFit, tried_rows, train)

    def _records(self, quantity: Quantity, fit: QuantityFit, trend: Trend | None) -> AgentRecords | None:
        view = self._view
        # A keeper holds its fit and its trend, so that no others can take their ids.
        key = (quantity, id(fit), id(trend))

        def catch_up() -> tuple[RecordKeeper, AgentRecords | None]:
            keepers: LruCache = view.index.fits.get_or_make("record keepers", lambda: LruCache(_MAX_KEEPERS))
            # Taken out meanwhile, so that one interrupted halfway is not used again.
            keeper = keepers.pop((view.scope, key), None) or RecordKeeper(quantity, fit.difficulty_of, trend)
            records = keeper.records(view, self.n_agents)
            return keepers.get_or_make((view.scope, key), lambda: keeper), records

        since_last_write: LruCache = view.cached("agent records", lambda: LruCache(_MAX_KEEPERS))
        return since_last_write.get_or_make(key, catch_up)[1]

    def _sees_all_training_cases(self) -> bool:
        view, fit = self._view, self._fit

        def check() -> bool:
            return bool(np.count_nonzero(self._eligible & (view.index.slots.data <= fit.last_slot)) >= fit.n_cases)

        return view.cached(("sees all", fit.last_slot, fit.n_cases), check)

    def _forecast(self, quantity: Quantity, fit: QuantityFit, trend: Trend | None, records: AgentRecords) -> Forecast:
        view, rows = self._view, self.neighbours.rows
        difficulty_kernel, interaction_kernel = fit.difficulty_kernel, fit.interaction_kernel
        observed = as_reported = Observations.on_rows(view, rows, quantity)
        if trend:
            at_cases = trend.predict_rows(rows)[observed.cases]
            observed = observed._replace(values=without_trend(observed.values, at_cases, trend.scale))
        usual = records.pooled_mean + records.abilities

        def by_agent(amounts: Array) -> Array:
            return np.bincount(observed.agents, amounts, self.n_agents).astype(np.float64)

        # The query's difficulty, from how far everyone was from their usual on the neighbours.
        beyond_usual = observed.values - usual[observed.agents]
        counts = np.bincount(observed.cases, minlength=len(rows))
        measured = group_means(observed.cases, beyond_usual, len(rows))
        sums, totals = self._kernels @ (counts * measured), self._kernels @ counts
        difficulty = float(difficulty_kernel.predict(sums[:, None], totals[:, None])[0])

        # Each observation's residual, after its own case's difficulty.
        # What the fit says of a neighbour came from the cases around it, so it is of no use if any of those is hidden.
        predicted = (fit if self._sees_all_training_cases() else UNFITTED).difficulty_of(view.index.slots.data[rows])
        predicted = np.where(np.isnan(predicted), difficulty, predicted)
        residuals = beyond_usual - np.where(observed.tried_by_several(len(rows)), measured, predicted)[observed.cases]

        # Each observation's weight under every kernel, and under the mix of kernels that the two fits favour.
        weights = self._kernels[:, observed.cases]
        mixed = _kernel_mix(fit) @ weights
        discounts = change_point_weights(observed, mixed) if quantity is SUCCESS else np.ones(len(mixed))
        weights, mixed = weights * discounts, mixed * discounts

        own_sums = np.array([by_agent(kernel * residuals) for kernel in weights])
        own_totals = np.array([by_agent(kernel) for kernel in weights])
        interaction = interaction_kernel.predict(own_sums, own_totals)
        expected = usual + difficulty + interaction
        support, achieved = by_agent(mixed), by_agent(mixed * observed.values)

        # The fit says how far to trust similar cases only while an agent stays as it was. After a change, its
        # recent outcomes lead, and the model counts as one more.
        has_changed = by_agent(discounts < 1) > 0
        expected[has_changed] = ((achieved + expected) / (support + 1))[has_changed]
        if quantity is not SUCCESS:
            if np.nanmin(records.lowest) >= 0 and records.pooled_mean:
                # Adding differences can take a cheap agent below zero on an easy case. Scaling cannot.
                scaled = np.fmax(usual.clip(0), records.lowest)
                scaled *= max(_MIN_SCALE, 1 + difficulty / records.pooled_mean)
                expected = np.maximum(expected, _MIN_SHARE_OF_SCALED * scaled)
            if trend:
                expected = with_trend(expected, trend.predict_query(view.query.parts), trend.scale)
            expected = _with_fixed_results(expected, as_reported, mixed)

        local_share = np.clip(interaction_kernel.predict(own_totals, own_totals), 0, 1)
        evidence = np.where(has_changed, support, _effective_size(local_share, support, records.effective_counts))
        similar_mean = achieved / np.maximum(support, 1e-30)
        return Forecast(
            records, expected, interaction, support, similar_mean, evidence, has_changed, observed, bool(trend)
        )


def _kernel_mix(fit: QuantityFit) -> Array:
    """The weight of each power, averaged over the two fitted kernels."""
    return np.asarray((fit.interaction_kernel.weights.sum(axis=0) + fit.difficulty_kernel.weights.sum(axis=0)) / 2)


def _with_fixed_results(expected: Array, observed: Observations, weights: Array) -> Array:
    """The forecasts, with the very value for each agent whose result is always the same on such cases."""
    is_all_but_equal = np.abs(expected[observed.agents] - observed.values) <= _PENALTY_ERROR * np.abs(observed.values)
    expected = expected.copy()
    expected[observed.agents[is_all_but_equal]] = observed.values[is_all_but_equal]
    close = observed.take(weights >= _MIN_CLOSE_WEIGHT)
    lowest, highest = np.full(len(expected), np.inf), np.full(len(expected), -np.inf)
    np.minimum.at(lowest, close.agents, close.values)
    np.maximum.at(highest, close.agents, close.values)
    is_fixed = (lowest == highest) & (np.bincount(close.agents, minlength=len(expected)) >= _MIN_CONSTANT_OUTCOMES)
    # A trend may rightly lead away from equal precedents, so only a small difference is put down to smoothing.
    tolerance = _SMOOTHING_ERROR * np.abs(observed.values).max(initial=0) + 1e-9
    return np.where(is_fixed & ((lowest == 0) | (np.abs(expected - lowest) <= tolerance)), lowest, expected)


def _effective_size(local_share: Array, local_count: Array, overall_count: Array) -> Array:
    """How many outcomes a mix of the local and the overall mean is worth: the inverse of its relative variance."""
    local_variance = 1 / (local_count + 1e-9)
    overall_variance = 1 / (overall_count + 1e-9) + 1 / _MAX_RECORD_EVIDENCE
    variance = local_share**2 * local_variance + (1 - local_share**2) * overall_variance
    return np.asarray(np.minimum(1 / variance, overall_count))
