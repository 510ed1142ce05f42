"""Fitting the router: how far a query's neighbours can be trusted on difficulty, and on who is good at what.

The model is `outcome = pooled mean + difficulty + ability + interaction`. A result that follows the features is first
divided by its trend. Difficulty and interaction each have their own kernel ensemble, weighted by how well it predicts
past outcomes from the other cases.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse.kernel import MIN_CASES_TO_FIT, KernelEnsemble, ensemble_weights, kernel_weights
from caselore.reuse.neighbours import SUCCESS, Observations, Quantity, group_means
from caselore.reuse.route.abilities import shrunk_means
from caselore.reuse.route.trend import left_out_trend, with_trend, without_trend

# From a kernel that hears most neighbours to one that hears only the nearest.
POWERS = (2, 4, 8, 16, 32, 64, 128)
# With too few cases to fit, the overall record counts as two neighbours.
_UNFITTED_KERNEL = KernelEnsemble.unfitted(POWERS, prior_strength=2.0)
# How many outcomes the overall record counts as. The last stands for "similar cases tell nothing".
_PRIOR_STRENGTHS = np.array([0.1, 0.3, 1, 3, 10, 30, 1e9])
# Each strength's weight before the data is seen: until shown otherwise, one outcome is not taken at its word.
_STRENGTH_PRIOR = np.array([0.15, 0.3, 1, 1.5, 1.5, 1, 1])
# The more agents, the fewer and noisier each one's outcomes, so the more evenly the interaction's candidates share.
_TEMPERATURE_PER_AGENT, _MAX_TEMPERATURE = 3, 20
# The interaction is fitted on about this many outcomes at most, which bounds time and memory.
_MAX_PROBE_OUTCOMES = 6000
# Up to this many (case, agent) pairs, an 80 MB lookup table is used, which is quicker than a binary search.
_MAX_TABLE_CELLS = 20_000_000
# Propensities are measured with this kernel, and smoothed with this many outcomes shared evenly among the agents.
_PROPENSITY_KERNEL, _PROPENSITY_SMOOTHING = POWERS.index(4), 10
# The ridge penalty on standardised slopes: a result must foretell success over about this many outcomes to count.
_SLOPE_PENALTY = 1000
# A trend is followed only if it brings the squared error below this share of what it is without. It may
# instead do that for the relative error, as long as the squared error rises by no more than the second factor.
_MAX_TREND_LOSS, _MAX_TOLERATED_LOSS = 0.9, 1.05
# A result is wild when it lies this many ranges beyond the range of all but these two tails. Hiding more cases than
# a tail holds makes a new fit.
_WILD_RANGES, _TAIL = 3, 0.06


class QuantityFit(NamedTuple):
    """What the router learns for success, or for one result.

    Attributes:
        difficulty_kernel: Predicts a case's difficulty from its neighbours'.
        interaction_kernel: Predicts an agent's interaction from its own residuals on the neighbours.
        follows_trend: Whether the result is modelled relative to its trend.
        slots: The probes, ascending. Empty if the trend stands in for their difficulty.
        difficulties: Each probe's difficulty, as the other cases suggest it.
    """

    difficulty_kernel: KernelEnsemble
    interaction_kernel: KernelEnsemble
    follows_trend: bool
    slots: Array
    difficulties: Array

    def difficulty_of(self, slots: Array) -> Array:
        """The difficulty of each of these cases, and NaN for one that was not a probe."""
        if not len(self.slots):
            return np.full(len(slots), np.nan)
        positions = np.searchsorted(self.slots, slots).clip(max=len(self.slots) - 1)
        return np.where(self.slots[positions] == slots, self.difficulties[positions], np.nan)


UNFITTED = QuantityFit(_UNFITTED_KERNEL, _UNFITTED_KERNEL, False, np.zeros(0, np.int32), np.zeros(0))


class RouterFit(NamedTuple):
    """Everything that the router learns.

    Attributes:
        quantities: A fit for each quantity that enough cases report.
        success_slopes: By result, how much its interaction adds to success. An agent that is unusually quick on such
            cases seldom times out on them.
        n_cases: How many cases it was made on.
        last_slot: The newest of them.
    """

    quantities: Mapping[Quantity, QuantityFit]
    success_slopes: Mapping[str, float]
    n_cases: int = 0
    last_slot: int = -1

    @classmethod
    def train(cls, view: View, sample: LeaveOneOut, shrinkage: float, quantities: Sequence[Quantity]) -> "RouterFit":
        models = outcome_models(view, sample, shrinkage, quantities)
        slots, fits = view.index.slots.data[sample.pool], {}
        for quantity, model in models.items():
            if quantity is not SUCCESS and (detrended := _detrended_model(view, sample, model, shrinkage)):
                models[quantity] = detrended
                fits[quantity] = UNFITTED._replace(
                    difficulty_kernel=detrended.difficulty_kernel,
                    interaction_kernel=detrended.interaction_kernel,
                    follows_trend=True,
                )
            else:
                kernels = model.difficulty_kernel, model.interaction_kernel
                fits[quantity] = QuantityFit(*kernels, False, slots[sample.probes], model.probe_difficulties)
        return cls(fits, _success_slopes(models) if SUCCESS in models else {}, len(slots), int(slots[-1]))


NO_FIT = RouterFit({}, {})


def outcome_models(
    view: View, sample: LeaveOneOut, shrinkage: float, quantities: Sequence[Quantity]
) -> dict[Quantity, "OutcomeModel"]:
    """A model of each of the quantities that enough of the probes report."""
    models = {}
    for quantity in quantities:
        observed = Observations.on_rows(view, sample.pool, quantity, in_order=True)
        if quantity is not SUCCESS and len(observed.values):
            observed = _trimmed(observed)
        if len(np.intersect1d(observed.cases, sample.probes)) >= MIN_CASES_TO_FIT:
            models[quantity] = OutcomeModel(sample, observed, quantity is SUCCESS, shrinkage)
    return models


def _trimmed(observed: Observations) -> Observations:
    """Without wild values. Otherwise one slip would spoil the fit, and go on doing so once its case is hidden."""
    low, high = np.quantile(observed.values, (_TAIL, 1 - _TAIL), method="nearest")
    reach = _WILD_RANGES * (high - low)
    return observed.take((observed.values >= low - reach) & (observed.values <= high + reach)) if reach else observed


def _detrended_model(view: View, sample: LeaveOneOut, plain: "OutcomeModel", shrinkage: float) -> "OutcomeModel | None":
    """The model of a result relative to its trend, if that predicts the probes better than the plain one."""
    observed = plain.observed
    if (found := left_out_trend(view, sample, observed)) is None:
        return None
    scale, trend = found
    relative = observed._replace(values=without_trend(observed.values, trend[observed.cases], scale))
    model = OutcomeModel(sample, relative, False, shrinkage)
    at_probed, actual = trend[model.probed.cases], plain.probed.values
    errors = np.array([with_trend(model.predictions, at_probed, scale) - actual, plain.predictions - actual])
    with_it, without_it = np.square(errors).sum(axis=1)
    if with_it < _MAX_TREND_LOSS * without_it:
        return model
    if not scale.is_log or with_it > _MAX_TOLERATED_LOSS * without_it:
        return None
    # Noise in the largest amounts can hide that the smallest are forecast many times too high.
    with_it, without_it = np.square(without_trend(errors, at_probed, scale)).sum(axis=1)
    return model if with_it < _MAX_TREND_LOSS * without_it else None


class OutcomeModel:
    """One quantity, fitted on a leave-one-out sample.

    Attributes:
        difficulty_kernel: Predicts a case's difficulty from its neighbours'.
        interaction_kernel: Predicts an agent's interaction from its own residuals on the neighbours.
        probe_difficulties: The difficulty that its neighbours suggest for each probe.
        observed: The observations on all the sample's cases.
        probed: The observations that were predicted from the other cases. The arrays below go by these.
        residuals: What is left of each after the mean, the difficulty and the ability.
        interactions: The prediction of that residual.
        predictions: The prediction of the observed value itself.
    """

    def __init__(self, sample: LeaveOneOut, observed: Observations, is_success: bool, shrinkage: float) -> None:
        self.observed = observed
        n_agents, pooled_mean = int(observed.agents.max()) + 1, float(observed.values.mean())
        centred = observed._replace(values=observed.values - pooled_mean)
        weights, strengths = kernel_weights(sample.similarities, POWERS), _PRIOR_STRENGTHS * shrinkage

        # Difficulty. Where the data cannot tell, a failure is put down to the case, and a cost to the agent.
        abilities = np.zeros(n_agents)
        if not is_success:
            abilities, _ = shrunk_means(centred.agents, centred.values, n_agents)
        difficulty = _fit_difficulty(sample, _less(centred, abilities), weights, strengths)
        self.difficulty_kernel = difficulty.kernel
        self.probe_difficulties = difficulty.predicted[sample.probes]

        # Ability, from what difficulty leaves unexplained.
        on_probes = np.isin(observed.cases, sample.probes).nonzero()[0]
        cases, agents, values, _ = centred.take(on_probes)
        abilities, _ = shrunk_means(agents, values - difficulty.best_guess[cases], n_agents)

        # Interaction, from what both leave unexplained.
        chosen = on_probes[:: 1 + len(on_probes) // _MAX_PROBE_OUTCOMES]
        self.probed, less_ability = observed.take(chosen), _less(centred, abilities)
        self.residuals = less_ability.values[chosen] - difficulty.best_guess[self.probed.cases]
        sums, totals = _own_residual_sums(sample, less_ability, self.probed, weights, difficulty, n_agents)
        everyones_totals = difficulty.totals[:, np.searchsorted(sample.probes, self.probed.cases)]
        n_active = len(np.unique(observed.agents))
        self._fit_interaction(sums, totals, everyones_totals, strengths, n_active, difficulty.outcomes_per_case)

        expected_of_anyone = pooled_mean + difficulty.predicted[self.probed.cases]
        self.predictions = expected_of_anyone + abilities[self.probed.agents] + self.interactions

    def _fit_interaction(
        self, sums: Array, totals: Array, all_totals: Array, strengths: Array, n_active: int, outcomes_per_case: float
    ) -> None:
        """`sums` and `totals` cover the agent's own outcomes on the neighbours, and `all_totals` everyone's."""
        # Inverse propensity weighting: once work goes to whoever suits it, only the rare exceptions show what the
        # others would have done.
        own, everyone = totals[_PROPENSITY_KERNEL], all_totals[_PROPENSITY_KERNEL]
        inverse_propensity = (everyone + _PROPENSITY_SMOOTHING) / (own + _PROPENSITY_SMOOTHING / n_active)
        root_weights = (inverse_propensity / inverse_propensity.mean()) ** 0.5
        temperature = min(_MAX_TEMPERATURE, _TEMPERATURE_PER_AGENT * n_active) / outcomes_per_case**0.5
        cases, groups = np.unique(self.probed.cases, return_inverse=True)
        kernel = _fit_kernel(
            sums * root_weights, totals, self.residuals * root_weights, strengths, len(cases), temperature
        )
        gains = np.bincount(groups, self.residuals**2 - (self.residuals - kernel.predict(sums, totals)) ** 2)
        self.interaction_kernel = kernel._replace(weights=kernel.weights * _interaction_gate(gains, outcomes_per_case))
        self.interactions = self.interaction_kernel.predict(sums, totals)


def _less(observed: Observations, abilities: Array) -> Observations:
    return observed._replace(values=observed.values - abilities[observed.agents])


class _Difficulty(NamedTuple):
    """The fit of difficulty.

    Attributes:
        kernel: The fitted kernel.
        predicted: By case, the difficulty that its neighbours suggest. NaN unless it is a probe.
        best_guess: By case, its measured difficulty if several agents tried it, or else the predicted one.
        totals: The kernel-weighted number of outcomes on each probe's neighbours, of shape (powers, probes).
        outcomes_per_case: The mean number of outcomes on a case that has any.
    """

    kernel: KernelEnsemble
    predicted: Array
    best_guess: Array
    totals: Array
    outcomes_per_case: float


def _fit_difficulty(sample: LeaveOneOut, residuals: Observations, weights: Array, strengths: Array) -> _Difficulty:
    n_cases = len(sample.pool)
    counts = np.bincount(residuals.cases, minlength=n_cases)
    measured, outcomes_per_case = (
        group_means(residuals.cases, residuals.values, n_cases),
        float(counts[counts > 0].mean()),
    )
    sums = _kernel_sums(weights, (counts * measured)[sample.neighbours])
    totals = _kernel_sums(weights, counts[sample.neighbours])
    tried = counts[sample.probes] > 0
    targets = measured[sample.probes][tried]
    kernel = _fit_kernel(sums[:, tried], totals[:, tried], targets, strengths * outcomes_per_case, len(targets), 1)
    predicted = np.full(n_cases, np.nan)
    predicted[sample.probes] = kernel.predict(sums, totals)
    # With one agent on a case, its outcome cannot be split into difficulty and interaction.
    best_guess = np.where(residuals.tried_by_several(n_cases), measured, predicted)
    return _Difficulty(kernel, predicted, best_guess, totals, outcomes_per_case)


def _own_residual_sums(
    sample: LeaveOneOut,
    less_ability: Observations,
    probed: Observations,
    weights: Array,
    difficulty: _Difficulty,
    n_agents: int,
) -> tuple[Array, Array]:
    """For each probed observation: its agent's residuals on its case's neighbours, as weighted sums and totals."""
    probes = np.searchsorted(sample.probes, probed.cases)
    own = _OwnOutcomes(less_ability, n_agents, sample.neighbours[probes], probed.agents)
    counts = own.sums(np.ones(len(less_ability.values)))
    of_neighbours = difficulty.best_guess.astype(np.float32)[sample.neighbours][probes]
    # A neighbour whose difficulty is unknown is taken to be as hard as the probe.
    of_probes = difficulty.predicted[probed.cases, None].astype(np.float32)
    residuals = own.sums(less_ability.values) - counts * np.where(np.isnan(of_neighbours), of_probes, of_neighbours)
    stacked = np.stack([residuals, counts])
    by_power = [np.einsum("nk,ank->an", kernel[probes], stacked) for kernel in weights]
    sums, totals = np.stack(by_power, axis=1).astype(np.float64)
    return sums, totals


def _kernel_sums(weights: Array, amounts: Array) -> Array:
    """For `weights` of shape (powers, probes, k) and `amounts` of shape (probes, k)."""
    return np.asarray(np.einsum("pnk,nk->pn", weights, amounts.astype(np.float32)), np.float64)


def _fit_kernel(
    sums: Array, totals: Array, targets: Array, strengths: Array, n_cases: int, temperature: float
) -> KernelEnsemble:
    losses = np.array([((sums / (totals + strength) - targets) ** 2).sum(axis=1) for strength in strengths])
    return KernelEnsemble(POWERS, strengths, ensemble_weights(losses, n_cases, temperature, _STRENGTH_PRIOR[:, None]))


def _interaction_gate(gains: Array, outcomes_per_case: float) -> float:
    """From 0 to 1, how far to believe that agents have specialities, from what believing it gained on each case.

    It rises from 0 to 1 as the gain's t statistic goes from 1 to 2. Where many agents tried each case, a speciality
    would have shown, so no clear gain means that there is none. With one agent a case, it could well be hidden.
    """
    t_statistic = float(gains.sum() / (gains.std() * len(gains) ** 0.5 + 1e-300))
    return max(min(t_statistic - 1, 1.0), 1 / outcomes_per_case)


class _OwnOutcomes:
    """For some lists of neighbours, each with one agent: that agent's observations on each of the neighbours."""

    def __init__(self, observed: Observations, n_agents: int, neighbours: Array, agents: Array) -> None:
        pairs, self._pair_of_observation = np.unique(observed.cases * n_agents + observed.agents, return_inverse=True)
        wanted = neighbours * n_agents + agents[:, None]
        # One position past the pairs stands for "did not try it".
        self._absent = len(pairs)
        if (n_cells := int(max(wanted.max(initial=0), pairs[-1])) + 1) <= _MAX_TABLE_CELLS:
            table = np.full(n_cells, self._absent, np.int32)
            table[pairs] = np.arange(len(pairs))
            self._positions = table[wanted]
        else:
            positions = np.searchsorted(pairs, wanted).clip(max=len(pairs) - 1)
            self._positions = np.where(pairs[positions] == wanted, positions, self._absent)

    def sums(self, amounts: Array) -> Array:
        """From an amount for each observation, their sum for each neighbour of each list."""
        by_pair = np.bincount(self._pair_of_observation, amounts, self._absent + 1)
        return np.asarray(by_pair.astype(np.float32)[self._positions])


def _success_slopes(models: Mapping[Quantity, OutcomeModel]) -> dict[str, float]:
    """A ridge regression of what the model of success leaves unexplained on the results' interactions."""
    success = models[SUCCESS]

    def is_usable(model: OutcomeModel) -> bool:
        same_outcomes = np.array_equal(model.probed.cases, success.probed.cases) and np.array_equal(
            model.probed.agents, success.probed.agents
        )
        # Standardising an interaction that is mere rounding would blow it up.
        return same_outcomes and bool(model.interactions.std() > 1e-3 * model.probed.values.std() > 0)

    results = [name for name, model in models.items() if name is not None and is_usable(model)]
    if not results:
        return {}
    design = np.column_stack([models[name].interactions for name in results])
    deviations = design.std(axis=0)
    design = design / deviations
    gram = design.T @ design + _SLOPE_PENALTY * np.eye(len(results))
    slopes = np.linalg.solve(gram, design.T @ (success.residuals - success.interactions))
    return dict(zip(results, (slopes / deviations).tolist(), strict=True))
