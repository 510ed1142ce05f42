"""What each agent can be expected to do on a query: the fitted model, applied to the query's neighbours."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array, LruCache
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse import fit_cache
from caselore.reuse.kernel import kernel_weights, weighted_sum
from caselore.reuse.neighbours import (
    SUCCESS,
    Observations,
    Quantity,
    Related,
    Tuned,
    cache_key,
    group_means,
    restrict,
    tuned_settings,
)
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
# As many precedents as a person will read, for a routing and for each of its options.
MAX_PRECEDENTS = 5
# An agent is new to such cases with less support than this, and this many times less than its share of all work.
_FAMILIAR_SUPPORT, _UNFAMILIAR_RATIO = 5, 3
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
        follows_trend: Whether the forecast follows the result's trend with the features.
        expected: The forecast.
        interaction: The part of it that comes from the agent's own outcomes on similar cases.
        support: How many outcomes on similar cases the agent has, weighted by the kernel.
        similar_mean: The agent's weighted mean on those.
        evidence: How many outcomes the forecast is worth (its effective sample size).
        has_changed: Whether the agent's success on similar cases has lately changed.
        is_new_to_such_cases: Whether the agent has had far less of such cases than of the work overall.
        precedents: The rows of the nearest cases that the agent tried, and then -1.
    """

    records: AgentRecords
    follows_trend: bool
    expected: Array
    interaction: Array
    support: Array
    similar_mean: Array
    evidence: Array
    has_changed: Array
    is_new_to_such_cases: Array
    precedents: Array


Forecasts = Mapping[Quantity, Forecast]


def tried_rows(view: View) -> Array:
    """The mask of visible rows that have a verdict or a result."""

    def select() -> Array:
        return restrict(view.visible, np.any([~np.isnan(view.observed(name)) for name in _quantities(view)], axis=0))

    return view.cached("tried rows", select)


def _quantities(view: View) -> tuple[Quantity, ...]:
    return SUCCESS, *view.settings.results


class Forecaster:
    """The forecasts for a block of queries.

    Attributes:
        tuned: The router's settings.
        n_agents: The length of the arrays that go by agent code.
        neighbours: The related cases that someone has tried.
    """

    def __init__(self, block: QueryBlock) -> None:
        self._block, self._view, self._eligible = block, block.view, tried_rows(block.view)
        self.tuned = tuned_settings(block.view, TUNING_KEY, DEFAULTS)
        # The named agents, `NO_AGENT`, and one for an agent with no history.
        self.n_agents = len(block.view.index.outcomes.agent_names.tokens) + 2
        found = block.nearest(self.tuned.k, self._eligible, self.tuned.weights)
        self.neighbours = Related.among(found)
        self._kernels = kernel_weights(found.similarities, POWERS)[:, self.neighbours.mask].astype(np.float64)
        self._fit = (self._fitted() if block.parts else None) or NO_FIT

    def forecasts(self) -> list[Forecasts]:
        """For each query, a forecast of each quantity that some visible outcome reports."""
        view, forecasts = self._view, {}
        for quantity in _quantities(view):
            fit = self._fit.quantities.get(quantity, UNFITTED)
            trend = visible_trend(view, quantity) if quantity is not None and fit.follows_trend else None
            if records := self._records(quantity, fit, trend):
                forecasts[quantity] = self._forecast(quantity, fit, trend, records)
        for result, slope in self._fit.success_slopes.items():
            if SUCCESS in forecasts and result in forecasts:
                for of_success, of_result in zip(forecasts[SUCCESS], forecasts[result], strict=True):
                    of_success.expected[:] += slope * of_result.interaction
        return [
            {quantity: by_query[place] for quantity, by_query in forecasts.items()} for place in range(len(self._block))
        ]

    def after_failure(self, place: int, codes: Array, success: Array, results: Mapping[str, Array]) -> AfterFailure:
        """For one query, what each of these agents can be expected to do once another has failed."""
        (rows, similarities), fit = self.neighbours.found.part(place), self._fit.quantities.get(SUCCESS, UNFITTED)
        observed = {name: Observations.on_rows(self._view, rows, name, in_order=True) for name in (SUCCESS, *results)}
        weights = _kernel_mix(fit) @ kernel_weights(similarities, POWERS)
        return AfterFailure.estimate(codes, success, results, observed, weights)

    def _fitted(self) -> RouterFit | None:
        tuned, quantities = self.tuned, _quantities(self._view)

        def train(view: View, parts: Sequence[str], pool: Array) -> RouterFit:
            sample = LeaveOneOut.search(view, parts, pool, tuned.k, tuned.weights)
            return RouterFit.train(view, sample, tuned.shrinkage, quantities)

        return fit_cache.fitted(self._view, ("router", cache_key(tuned), quantities), RouterFit, tried_rows, train)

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

    def _forecast(
        self, quantity: Quantity, fit: QuantityFit, trend: Trend | None, records: AgentRecords
    ) -> list[Forecast]:
        """Arrays go by neighbour, by observation on the neighbours, or by cell, which is a query and an agent."""
        rows, shape = self.neighbours.rows, (len(self._block), self.n_agents)
        observed = as_reported = Observations.on_neighbours(self._view, rows, quantity)
        if trend:
            at_cases = trend.predict_rows(rows)[observed.cases]
            observed = observed._replace(values=without_trend(observed.values, at_cases, trend.scale))
        queries = self.neighbours.queries[observed.cases]
        cells = queries * self.n_agents + observed.agents

        def by_cell(amounts: Array) -> Array:
            return np.bincount(cells, amounts, shape[0] * shape[1]).astype(np.float64, copy=False)

        usual = records.pooled_mean + records.abilities
        difficulties, residuals = self._difficulties(
            fit, observed._replace(values=observed.values - usual[observed.agents])
        )

        # Each observation's weight under every kernel, and under the mix of kernels that the two fits favour.
        weights, mixed = self._kernels[:, observed.cases], weighted_sum(_kernel_mix(fit), self._kernels)[observed.cases]
        has_changed = np.zeros(shape, bool)
        if (
            quantity is SUCCESS
            and ((discounts := change_point_weights(observed._replace(agents=cells), mixed)) < 1).any()
        ):
            weights, mixed, has_changed = (
                weights * discounts,
                mixed * discounts,
                by_cell(discounts < 1).reshape(shape) > 0,
            )

        own_sums = np.array([by_cell(kernel * residuals) for kernel in weights])
        own_totals = np.array([by_cell(kernel) for kernel in weights])
        interaction = fit.interaction_kernel.predict(own_sums, own_totals).reshape(shape)
        expected = usual + difficulties[:, None] + interaction
        support, achieved = by_cell(mixed).reshape(shape), by_cell(mixed * observed.values).reshape(shape)

        # The fit says how far to trust similar cases only while an agent stays as it was. After a change, its
        # recent outcomes lead, and the model counts as one more.
        expected = np.where(has_changed, (achieved + expected) / (support + 1), expected)
        if quantity is not SUCCESS:
            expected = _not_below_scaled(expected, records, difficulties)
            if trend:
                expected = with_trend(expected, trend.predict_queries(self._block)[0][:, None], trend.scale)
            expected = _with_fixed_results(expected, as_reported._replace(agents=cells), mixed)

        local_share = fit.interaction_kernel.predict(own_totals, own_totals).clip(0, 1).reshape(shape)
        evidence = np.where(has_changed, support, _effective_size(local_share, support, records.effective_counts))
        figures = (expected, interaction, support, achieved / np.maximum(support, 1e-30), evidence, has_changed)
        experience = _is_new(support, records), _first_tried(cells, rows[observed.cases], shape)
        return [Forecast(records, bool(trend), *own) for own in zip(*figures, *experience, strict=True)]

    def _difficulties(self, fit: QuantityFit, beyond_usual: Observations) -> tuple[Array, Array]:
        """Each query's difficulty, and each observation's residual after its own case's difficulty.

        Difficulty shows in how far everyone was from their usual on the neighbours.
        """
        rows, queries, cases = self.neighbours.rows, self.neighbours.queries, beyond_usual.cases
        counts, measured = np.bincount(cases, minlength=len(rows)), group_means(cases, beyond_usual.values, len(rows))
        sums, totals = (
            np.array([np.bincount(queries, kernel * amounts, len(self._block)) for kernel in self._kernels])
            for amounts in (counts * measured, counts)
        )
        difficulties = fit.difficulty_kernel.predict(sums, totals)
        # What the fit says of a neighbour came from the cases around it, so it is of no use if any of those is hidden.
        usable_fit = fit if self._sees_all_training_cases() else UNFITTED
        predicted = usable_fit.difficulty_of(self._view.index.slots.data[rows])
        predicted = np.where(np.isnan(predicted), difficulties[queries], predicted)
        of_cases = np.where(beyond_usual.tried_by_several(len(rows)), measured, predicted)
        return difficulties, beyond_usual.values - of_cases[cases]


def _is_new(support: Array, records: AgentRecords) -> Array:
    fair_share = support.sum(axis=1, keepdims=True) * records.counts / records.counts.sum()
    return np.asarray((support < _FAMILIAR_SUPPORT) & (fair_share > _UNFAMILIAR_RATIO * (support + 1)))


def _first_tried(cells: Array, rows: Array, shape: tuple[int, int]) -> Array:
    """For each query and agent, the rows of the first few cases that it has an observation on, and then -1."""
    order = np.argsort(cells.astype(np.min_scalar_type(shape[0] * shape[1])), kind="stable")
    cells, rows = cells[order], rows[order]
    is_new = (np.diff(cells, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)
    cells, rows = cells[is_new], rows[is_new]
    counts = np.bincount(cells, minlength=shape[0] * shape[1])
    places = (counts.cumsum() - counts)[:, None] + np.arange(MAX_PRECEDENTS)
    tried = np.where(np.arange(MAX_PRECEDENTS) < counts[:, None], np.append(rows, -1).take(places, mode="clip"), -1)
    return tried.reshape(*shape, MAX_PRECEDENTS)


def _not_below_scaled(expected: Array, records: AgentRecords, difficulties: Array) -> Array:
    """Adding differences can take a cheap agent below zero on an easy case. Scaling its usual amount cannot."""
    if np.nanmin(records.lowest) < 0 or not records.pooled_mean:
        return expected
    usual = np.fmax((records.pooled_mean + records.abilities).clip(0), records.lowest)
    scales = np.maximum(_MIN_SCALE, 1 + difficulties / records.pooled_mean)
    return np.asarray(np.maximum(expected, _MIN_SHARE_OF_SCALED * (usual * scales[:, None])))


def _kernel_mix(fit: QuantityFit) -> Array:
    """The weight of each power, averaged over the two fitted kernels."""
    return np.asarray((fit.interaction_kernel.weights.sum(axis=0) + fit.difficulty_kernel.weights.sum(axis=0)) / 2)


def _with_fixed_results(forecasts: Array, observed: Observations, weights: Array) -> Array:
    """The forecasts, with the very value for each agent whose result is always the same on such cases.

    They go by query and agent, and the observations' `agents` are cells of that table.
    """
    expected, largest = forecasts.flatten(), np.zeros(len(forecasts))
    is_all_but_equal = np.abs(expected[observed.agents] - observed.values) <= _PENALTY_ERROR * np.abs(observed.values)
    expected[observed.agents[is_all_but_equal]] = observed.values[is_all_but_equal]
    close = observed.take(weights >= _MIN_CLOSE_WEIGHT)
    lowest, highest = np.full(len(expected), np.inf), np.full(len(expected), -np.inf)
    np.minimum.at(lowest, close.agents, close.values)
    np.maximum.at(highest, close.agents, close.values)
    is_fixed = (lowest == highest) & (np.bincount(close.agents, minlength=len(expected)) >= _MIN_CONSTANT_OUTCOMES)
    # A trend may rightly lead away from equal precedents, so only a small difference is put down to smoothing.
    np.maximum.at(largest, observed.agents // forecasts.shape[1], np.abs(observed.values))
    is_near = np.abs(expected - lowest) <= (_SMOOTHING_ERROR * largest + 1e-9).repeat(forecasts.shape[1])
    return np.where(is_fixed & ((lowest == 0) | is_near), lowest, expected).reshape(forecasts.shape)


def _effective_size(local_share: Array, local_count: Array, overall_count: Array) -> Array:
    """How many outcomes a mix of the local and the overall mean is worth: the inverse of its relative variance."""
    local_variance = 1 / (local_count + 1e-9)
    overall_variance = 1 / (overall_count + 1e-9) + 1 / _MAX_RECORD_EVIDENCE
    variance = local_share**2 * local_variance + (1 - local_share**2) * overall_variance
    return np.asarray(np.minimum(1 / variance, overall_count))
