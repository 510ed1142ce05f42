"""What each agent can be expected to do on one query: the fitted model, applied to the query's neighbours."""

from functools import partial
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache
from caselore.reuse.kernel import MIN_CASES_TO_FIT, kernel_weights
from caselore.reuse.neighbours import SUCCESS, Observations, Quantity, Tuned, group_means, restrict, tuned_settings
from caselore.reuse.route.abilities import AgentRecords, change_point_weights
from caselore.reuse.route.model import NO_FIT, POWERS, UNFITTED, RouterFit

TUNING_KEY = "route"
# Each agent has only its share of the neighbours, so there must be many. The kernel decides how many really count.
DEFAULTS = Tuned(k=200)
# Up to this many outcomes, the agents' records are quick enough to estimate afresh after each write.
_MAX_OUTCOMES_TO_RECOUNT = 5000
# However long an agent's overall record, it says no more about one kind of case than this many outcomes on it would.
_MAX_RECORD_EVIDENCE = 50
# An amount that is never negative is forecast at no less than this share of what scaling the agent's usual gives,
_MIN_SHARE_OF_SCALED = 0.5
# and no case scales it by less than this.
_MIN_SCALE = 0.1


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
    """

    records: AgentRecords
    expected: Array
    interaction: Array
    support: Array
    similar_mean: Array
    evidence: Array
    has_changed: Array
    observed: Observations


def tried_rows(view: View) -> Array:
    """The mask of visible rows that have a verdict or a result."""

    def select() -> Array:
        return restrict(view.visible, np.any([~np.isnan(view.observed(name)) for name in _quantities(view)], axis=0))

    return view.cached("tried rows", select)


def _quantities(view: View) -> tuple[Quantity, ...]:
    return SUCCESS, *view.session.settings.results


class Forecaster:
    """The forecasts for one query.

    Attributes:
        tuned: The router's settings.
        neighbours: The related cases that someone has tried, the most similar first.
    """

    def __init__(self, view: View) -> None:
        self._view, self._parts, self._eligible = view, tuple(view.query.parts), tried_rows(view)
        self.tuned = tuned_settings(view, TUNING_KEY, DEFAULTS)
        # The named agents, `NO_AGENT`, and one for an agent with no history.
        self._n_agents = len(view.index.outcomes.agent_names.tokens) + 2
        found = view.nearest(self.tuned.k, self._eligible, self.tuned.weights)
        self.neighbours: Found = found.part(found.similarities > 0)
        self._kernels = kernel_weights(self.neighbours.similarities, POWERS).astype(np.float64)
        self._key = ("router", self._parts, self.tuned.cache_key, _quantities(view))
        self._fit = NO_FIT
        if self._parts and self._eligible.any():
            self._fit = fit_cache.cached_fit(view, self._key, self._parts, self._split_history()[0], self._train)

    def forecasts(self) -> dict[Quantity, Forecast]:
        """A forecast for each quantity that some visible outcome reports."""
        forecasts = {}
        for quantity in _quantities(self._view):
            if records := self._view.cached((self._key, "records", quantity), partial(self._records, quantity)):
                forecasts[quantity] = self._forecast(quantity, records)
        for result, slope in self._fit.success_slopes.items():
            forecasts[SUCCESS].expected[:] += slope * forecasts[result].interaction
        return forecasts

    def _split_history(self) -> tuple[fit_cache.TrainingSet, Array]:
        wanted = fit_cache.OutcomeFilter(_quantities(self._view))
        return fit_cache.training_outcomes(self._view, self._eligible, wanted)

    def _train(self, earlier: View, pool: Array) -> RouterFit:
        if len(pool) < MIN_CASES_TO_FIT:
            return NO_FIT
        sample = LeaveOneOut.search(earlier, self._parts, pool, self.tuned.k, self.tuned.weights)
        return RouterFit.train(earlier, sample, self.tuned.shrinkage, _quantities(earlier))

    def _records(self, quantity: Quantity) -> AgentRecords | None:
        """In a long log, the records at the last checkpoint, with the later outcomes added on."""
        view, log = self._view, self._view.index.outcomes
        if view.query.as_of is None and len(log.slots.data) > _MAX_OUTCOMES_TO_RECOUNT:
            training, later = self._split_history()
            later = later[~np.isnan(log.amounts(quantity)[later])]
            estimate = partial(self._estimate_records, quantity)
            records = fit_cache.cached_fit(view, (self._key, "records", quantity), self._parts, training, estimate)
            if records is None and not len(later):
                return None
            if records is not None and records.counts.sum() > _MAX_OUTCOMES_TO_RECOUNT:
                agents, values = log.agents.data[later] + 1, log.amounts(quantity)[later]
                return records.updated(agents, values, self._usual_difficulty(quantity))
        return self._estimate_records(quantity, view, (~np.isnan(view.observed(quantity))).nonzero()[0])

    def _estimate_records(self, quantity: Quantity, view: View, rows: Array) -> AgentRecords | None:
        observed = Observations.on_rows(view, rows, quantity)
        if not len(observed.values):
            return None
        difficulty = self._predicted_difficulty(quantity, rows)[observed.cases]
        difficulty = np.where(np.isnan(difficulty), self._usual_difficulty(quantity)[observed.agents], difficulty)
        return AgentRecords.estimate(observed, self._n_agents, difficulty, detect_changes=quantity is SUCCESS)

    def _usual_difficulty(self, quantity: Quantity) -> Array:
        model = self._fit.models.get(quantity)
        return model.usual_difficulty(self._n_agents) if model else np.zeros(self._n_agents)

    def _predicted_difficulty(self, quantity: Quantity, rows: Array) -> Array:
        model = self._fit.models.get(quantity)
        return model.predicted_difficulty(rows) if model else np.full(len(rows), np.nan)

    def _forecast(self, quantity: Quantity, records: AgentRecords) -> Forecast:
        rows, model = self.neighbours.rows, self._fit.models.get(quantity)
        difficulty_kernel = model.difficulty_kernel if model else UNFITTED
        interaction_kernel = model.interaction_kernel if model else UNFITTED
        observed = Observations.on_rows(self._view, rows, quantity)
        usual = records.pooled_mean + records.abilities

        def by_agent(amounts: Array) -> Array:
            return np.bincount(observed.agents, amounts, self._n_agents).astype(np.float64)

        # The query's difficulty, from how far everyone was from their usual on the neighbours.
        beyond_usual = observed.values - usual[observed.agents]
        counts = np.bincount(observed.cases, minlength=len(rows))
        measured = group_means(observed.cases, beyond_usual, len(rows))
        sums, totals = self._kernels @ (counts * measured), self._kernels @ counts
        difficulty = float(difficulty_kernel.predict(sums[:, None], totals[:, None])[0])

        # Each observation's residual, after its own case's difficulty.
        predicted = self._predicted_difficulty(quantity, rows)
        predicted = np.where(np.isnan(predicted), difficulty, predicted)
        residuals = beyond_usual - np.where(observed.tried_by_several(len(rows)), measured, predicted)[observed.cases]

        # Each observation's weight under every kernel, and under the mix of kernels that the two fits favour.
        weights = self._kernels[:, observed.cases]
        mixed = (interaction_kernel.weights.sum(axis=0) + difficulty_kernel.weights.sum(axis=0)) / 2 @ weights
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
        if quantity is not SUCCESS and records.is_non_negative and records.pooled_mean:
            # Adding differences can take a cheap agent below zero on an easy case. Scaling cannot.
            scaled = np.maximum(usual, 0) * max(_MIN_SCALE, 1 + difficulty / records.pooled_mean)
            expected = np.maximum(expected, _MIN_SHARE_OF_SCALED * scaled)

        local_share = np.clip(interaction_kernel.predict(own_totals, own_totals), 0, 1)
        evidence = np.where(has_changed, support, _effective_size(local_share, support, records.effective_counts))
        similar_mean = achieved / np.maximum(support, 1e-30)
        return Forecast(records, expected, interaction, support, similar_mean, evidence, has_changed, observed)


def _effective_size(local_share: Array, local_count: Array, overall_count: Array) -> Array:
    """How many outcomes a mix of the local and the overall mean is worth: the inverse of its relative variance."""
    local_variance = 1 / (local_count + 1e-9)
    overall_variance = 1 / (overall_count + 1e-9) + 1 / _MAX_RECORD_EVIDENCE
    variance = local_share**2 * local_variance + (1 - local_share**2) * overall_variance
    return np.asarray(np.minimum(1 / variance, overall_count))
