"""Each agent's overall record: its ability by empirical Bayes shrinkage, and whether that has lately changed."""

from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.reuse.neighbours import Observations, group_means

# However alike the agents look, the pull toward the pooled mean is worth at most this many outcomes.
_MAX_PRIOR_STRENGTH = 100.0
# A change point needs this many standard errors (p = 0.001, since every moment is tested),
_MIN_CHANGE_Z_SCORE = 3.3
# and this many outcomes on each side.
_MIN_OUTCOMES_PER_SIDE = 3
# The variance of a success rate of 86%. Without a floor, one slip after a clean run would look like a change.
_MIN_VARIANCE = 0.12
# What an outcome from before a change still counts for.
_OUTDATED_WEIGHT = 0.03


class AgentRecords(NamedTuple):
    """One quantity over all visible cases. The arrays go by agent code.

    Attributes:
        pooled_mean: The mean over all agents.
        counts: How many outcomes each agent has.
        means: Each agent's plain mean.
        abilities: How far above the pooled mean each agent is, allowing for its cases' difficulty.
        effective_counts: The counts, with outcomes from before a change discounted.
        prior_strength: How many outcomes the pull of an ability toward 0 is worth.
        is_non_negative: Whether no value was below 0.
    """

    pooled_mean: float
    counts: Array
    means: Array
    abilities: Array
    effective_counts: Array
    prior_strength: float
    is_non_negative: bool

    @classmethod
    def estimate(cls, observed: Observations, n_agents: int, difficulty: Array, detect_changes: bool) -> "AgentRecords":
        """Estimate the records, given the `difficulty` of each observation's case."""
        pooled_mean = float(observed.values.mean())
        residuals, weights = observed.values - pooled_mean - difficulty, np.ones(len(observed.values))
        if detect_changes:
            weights = change_point_weights(observed._replace(values=residuals), weights)
        abilities, prior_strength = shrunk_means(observed.agents, residuals, n_agents, weights)
        return cls(
            pooled_mean=pooled_mean,
            counts=np.bincount(observed.agents, minlength=n_agents),
            means=group_means(observed.agents, observed.values, n_agents),
            abilities=abilities,
            effective_counts=np.bincount(observed.agents, weights, n_agents),
            prior_strength=prior_strength,
            is_non_negative=bool(observed.values.min() >= 0),
        )

    def updated(self, agents: Array, values: Array, usual_difficulty: Array) -> "AgentRecords":
        """These records with a few more outcomes. `usual_difficulty` goes by agent, of whom there may now be more."""
        n_agents = len(usual_difficulty)
        counts, means, abilities, effective_counts = (
            zero_padded(column, n_agents) for column in (self.counts, self.means, self.abilities, self.effective_counts)
        )
        added, sums = np.bincount(agents, minlength=n_agents), np.bincount(agents, values, n_agents)
        surprise = sums - added * (self.pooled_mean + usual_difficulty + abilities)
        return self._replace(
            counts=counts + added,
            means=means + (sums - added * means) / np.maximum(counts + added, 1),
            abilities=abilities + surprise / (effective_counts + added + self.prior_strength + 1e-12),
            effective_counts=effective_counts + added,
            is_non_negative=self.is_non_negative and bool(values.min(initial=0) >= 0),
        )


def zero_padded(by_agent: Array, n_agents: int) -> Array:
    return np.concatenate([by_agent, np.zeros(n_agents - len(by_agent), by_agent.dtype)])


def shrunk_means(agents: Array, residuals: Array, n_agents: int, weights: Array | None = None) -> tuple[Array, float]:
    """Each agent's mean residual shrunk toward 0, and how many outcomes that pull is worth.

    This is the empirical Bayes estimate in a one-way random-effects model, with variances by the method of moments:
    the more of the spread between agents could be chance, the harder they are pulled together.
    """
    weights = np.ones(len(residuals)) if weights is None else weights
    counts = np.bincount(agents, weights, n_agents)
    means = np.bincount(agents, weights * residuals, n_agents) / np.maximum(counts, 1e-9)
    total, n_active = max(float(counts.sum()), 1e-9), int(np.count_nonzero(counts))
    overall_variance = float(weights @ residuals**2) / total
    within_squares = float(weights @ (residuals - means[agents]) ** 2)
    # The overall variance counts as one more observation of noise, or a single outcome each would look exact.
    within_variance = (within_squares + overall_variance) / (max(total - n_active, 0) + 1)
    between_variance = float(counts @ means**2) / total - within_variance * n_active / total
    # A few outcomes cannot show that agents are alike, so the pull grows no faster than their number.
    between_variance = max(between_variance, within_variance / min(_MAX_PRIOR_STRENGTH, 2 + total))
    prior_strength = within_variance / (between_variance + 1e-300)
    return np.asarray(means * counts / (counts + prior_strength + 1e-12)), prior_strength


def change_point_weights(observed: Observations, weights: Array) -> Array:
    """1 for each observation, but nearly 0 for those from before a clear change in their agent's mean.

    For each agent, every moment is tested as a single change point, by a weighted two-sample z-test.
    """
    factors = np.ones(len(observed.agents))
    if not len(factors) or observed.times.min() == observed.times.max():
        return factors
    order = np.lexsort((observed.times, observed.agents))
    (_, agents, values, times), weights = observed.take(order), weights[order]
    first_of_agent = np.searchsorted(agents, agents)

    def before_and_total(amounts: Array) -> tuple[Array, Array]:
        """For each observation: the sum over its agent's earlier ones, and over all its agent's."""
        running = np.cumsum(amounts) - amounts
        return running - running[first_of_agent], np.bincount(agents, amounts)[agents]

    n_before, n_total = before_and_total(weights)
    sum_before, sum_total = before_and_total(weights * values)
    _, sum_of_squares = before_and_total(weights * values**2)
    n_after = n_total - n_before
    with np.errstate(all="ignore"):
        variance = np.maximum(sum_of_squares / n_total - (sum_total / n_total) ** 2, _MIN_VARIANCE)
        difference = (sum_total - sum_before) / n_after - sum_before / n_before
        z_squared = difference**2 / (variance * (1 / n_before + 1 / n_after))
    too_few = np.minimum(n_before, n_after) < _MIN_OUTCOMES_PER_SIDE
    # Outcomes of one moment have no order, so a change can only lie between two moments.
    z_squared[too_few | (times == np.roll(times, 1))] = 0
    for agent in np.unique(agents[z_squared > _MIN_CHANGE_Z_SCORE**2]):
        own = (agents == agent).nonzero()[0]
        factors[order[own[: z_squared[own].argmax()]]] = _OUTDATED_WEIGHT
    return factors
