"""Each agent's overall record: its ability by empirical Bayes shrinkage, and whether that has lately changed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.log_columns import LogPosition
from caselore.retrieve.view import View
from caselore.reuse.fit_cache import round_down
from caselore.reuse.neighbours import SUCCESS, Observations, Quantity, group_means
from caselore.reuse.ridge import Trend
from caselore.reuse.route.trend import without_trend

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
# Up to this many outcomes, records are quick enough to estimate after each write. Beyond, it is at each 3% of growth.
_MAX_OUTCOMES_TO_RECOUNT, _RECOUNT_STEP = 5000, 0.03


class AgentRecords(NamedTuple):
    """One quantity over all visible cases. The arrays go by agent code.

    Attributes:
        pooled_mean: The mean over all agents.
        counts: How many outcomes each agent has.
        means: Each agent's plain mean.
        abilities: How far above the pooled mean each agent is, allowing for its cases' difficulty.
        effective_counts: The counts, with outcomes from before a change discounted.
        prior_strength: How many outcomes the pull of an ability toward 0 is worth.
        usual_difficulty: The difficulty of the cases that each agent is usually given.
        lowest: Each agent's lowest value, or NaN.
    """

    pooled_mean: float
    counts: Array
    means: Array
    abilities: Array
    effective_counts: Array
    prior_strength: float
    usual_difficulty: Array
    lowest: Array

    @classmethod
    def estimate(cls, observed: Observations, n_agents: int, difficulty: Array, detect_changes: bool) -> "AgentRecords":
        """Estimate the records, given the `difficulty` of each observation's case, or NaN where it is not known."""
        is_known = ~np.isnan(difficulty)
        known = difficulty[is_known] - (difficulty[is_known].mean() if is_known.any() else 0)
        usual_difficulty, _ = shrunk_means(observed.agents[is_known], known, n_agents)
        difficulty = usual_difficulty[observed.agents]
        difficulty[is_known] = known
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
            usual_difficulty=usual_difficulty,
            lowest=_lowest(np.zeros(0), observed.agents, observed.values, n_agents),
        )

    def updated(self, agents: Array, values: Array, n_agents: int) -> "AgentRecords":
        """These records with a few more outcomes. There may now be more agents."""
        counts, means, abilities, effective_counts, usual_difficulty = (
            _padded(column, n_agents, 0)
            for column in (self.counts, self.means, self.abilities, self.effective_counts, self.usual_difficulty)
        )
        added, sums = np.bincount(agents, minlength=n_agents), np.bincount(agents, values, n_agents)
        surprise = sums - added * (self.pooled_mean + usual_difficulty + abilities)
        return self._replace(
            counts=counts + added,
            means=means + (sums - added * means) / np.maximum(counts + added, 1),
            abilities=abilities + surprise / (effective_counts + added + self.prior_strength + 1e-12),
            effective_counts=effective_counts + added,
            usual_difficulty=usual_difficulty,
            lowest=_lowest(self.lowest, agents, values, n_agents),
        )


def _padded(by_agent: Array, n_agents: int, fill: float) -> Array:
    return np.concatenate([by_agent, np.full(n_agents - len(by_agent), fill, by_agent.dtype)])


def _lowest(so_far: Array, agents: Array, values: Array, n_agents: int) -> Array:
    lowest = _padded(so_far, n_agents, np.nan)
    np.fmin.at(lowest, agents, values)
    return lowest


class RecordKeeper:
    """One quantity's records among the cases that some queries may see, brought up to date after each write.

    A long log is estimated up to a round number of outcomes, with the later ones added on. The result depends on the
    stored outcomes alone, and not on when it was last asked for.
    """

    def __init__(self, quantity: Quantity, difficulty_of: Callable[[Array], Array], trend: Trend | None) -> None:
        self._quantity, self._difficulty_of, self._trend = quantity, difficulty_of, trend
        self._base: AgentRecords | None = None
        self._base_lines = self._later_lines = self._later_rows = np.zeros(0, np.int64)
        self._position, self._visible, self._n_slots = LogPosition(0, 0), np.zeros(0, bool), 0

    def records(self, view: View, n_agents: int) -> AgentRecords | None:
        """None if no visible outcome reports the quantity."""
        log = view.index.outcomes
        if not self._follow(view):
            lines, rows = self._visible_lines(view, np.arange(len(log.slots.data)))
            n_base = _round_count(len(lines))
            if self._base is None or self._trend or not np.array_equal(lines[:n_base], self._base_lines):
                self._base = self._estimate(view, lines[:n_base], rows[:n_base], n_agents)
            self._base_lines, self._later_lines, self._later_rows = lines[:n_base], lines[n_base:], rows[n_base:]
        self._position, self._visible, self._n_slots = log.mark(), view.visible.copy(), view.index.place_count
        later = self._observations(view, self._later_lines, self._later_rows)
        return self._base and self._base.updated(later.agents, later.values, n_agents)

    def _follow(self, view: View) -> bool:
        """Take in the writes since the last call, if they only added cases and outcomes, and not too many."""
        if self._base is None or view.query.as_of is not None:
            return False
        (added, corrected), n_rows = view.index.outcomes.after(self._position), len(self._visible)
        only_new_cases = (view.index.slots.data[n_rows:] >= self._n_slots).all()
        if len(corrected) or not only_new_cases or not np.array_equal(self._visible, view.visible[:n_rows]):
            return False
        lines, rows = self._visible_lines(view, added)
        if _round_count(len(self._base_lines) + len(self._later_lines) + len(lines)) != len(self._base_lines):
            return False
        self._later_lines, self._later_rows = np.append(self._later_lines, lines), np.append(self._later_rows, rows)
        return True

    def _visible_lines(self, view: View, lines: Array) -> tuple[Array, Array]:
        """Those of these rows of the outcome log that count, in stored order, and the rows of their cases."""
        log = view.index.outcomes
        lines = lines[log.in_force(view.query.as_of, lines) & ~np.isnan(log.amounts(self._quantity)[lines])]
        lines = lines[np.argsort(log.numbers.data[lines], kind="stable")]
        rows = view.rows_of(log.slots.data[lines])
        return lines[rows >= 0], rows[rows >= 0]

    def _observations(self, view: View, lines: Array, rows: Array) -> Observations:
        log = view.index.outcomes
        values = log.amounts(self._quantity)[lines]
        if self._trend:
            values = without_trend(values, self._trend.predict_rows(rows), self._trend.scale)
        return Observations(rows, log.agents.data[lines] + 1, values, log.at.data[lines])

    def _estimate(self, view: View, lines: Array, rows: Array, n_agents: int) -> AgentRecords | None:
        if not len(lines):
            return None
        observed, difficulty = self._observations(view, lines, rows), self._difficulty_of(view.index.slots.data[rows])
        return AgentRecords.estimate(observed, n_agents, difficulty, detect_changes=self._quantity is SUCCESS)


def _round_count(n_outcomes: int) -> int:
    return n_outcomes if n_outcomes <= _MAX_OUTCOMES_TO_RECOUNT else round_down(n_outcomes, _RECOUNT_STEP)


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
