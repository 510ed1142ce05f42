"""Outcomes as the router sees them, and each agent's overall record."""

from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View

# How many standard errors apart an agent's recent and earlier success must be to count as a change.
_CHANGE = 3.3
_OUTDATED = 0.03


class Tries(NamedTuple):
    """Outcomes of some cases. `cases` are places among those cases, and agent 0 is nobody in particular."""

    cases: Array
    agents: Array
    values: Array
    at: Array

    @classmethod
    def of(cls, view: View, rows: Array, result: str | None) -> "Tries":
        """The outcomes of these rows that have the named result, or with None a verdict."""
        outcomes = view.index.outcomes
        cases, lines, _ = outcomes.by_slot.of_each(view.index.slots.data[rows])
        kept = outcomes.in_force(view.query.as_of, lines)
        if view.horizon is not None:
            # A fit samples these, so their order must not depend on how the index came to be built.
            numbers = outcomes.numbers.data[lines]
            order = np.argsort(cases << 32 | numbers, kind="stable")
            cases, lines, kept = cases[order], lines[order], (kept & (numbers < view.horizon))[order]
        values = outcomes.amounts(result)[lines]
        kept &= ~np.isnan(values)
        lines = lines[kept]
        return cls(cases[kept], outcomes.agents.data[lines] + 1, values[kept], outcomes.at.data[lines])

    def by_case(self, count: int, ability: Array, mean: float) -> tuple[Array, Array, Array]:
        """For each case: its outcomes' number, their mean beyond their agents' usual, and whether several tried."""
        tried = np.bincount(self.cases, minlength=count)
        beyond = np.bincount(self.cases, self.values - mean - ability[self.agents], count) / np.maximum(tried, 1)
        someone = np.zeros(count, self.agents.dtype)
        someone[self.cases] = self.agents
        return tried, beyond, np.bincount(self.cases, self.agents != someone[self.cases], count) > 0


def abilities(agents: Array, residuals: Array, weights: Array, count: int) -> Array:
    """Each agent's mean residual, shrunk by how much of the spread between agents could be chance."""
    return _shrunk(agents, residuals, weights, count)[0]


def _shrunk(agents: Array, residuals: Array, weights: Array, count: int) -> tuple[Array, float]:
    """The abilities, and how many outcomes the pull toward 0 is worth."""
    tried = np.bincount(agents, weights, count)
    means = np.bincount(agents, weights * residuals, count) / np.maximum(tried, 1e-9)
    total, active = max(float(tried.sum()), 1e-9), np.count_nonzero(tried)
    spread = float(weights @ residuals**2) / total
    # The overall spread counts as one more observation of noise, or a single outcome each would look exact.
    noise = (float(weights @ (residuals - means[agents]) ** 2) + spread) / (max(total - active, 0) + 1)
    between = max(float(tried @ means**2) / total - noise * active / total, noise / min(100.0, 2 + total))
    pull = noise / (between + 1e-300)
    return np.asarray(means * tried / (tried + pull + 1e-12)), pull


def currency(agents: Array, at: Array, residuals: Array, weights: Array) -> Array:
    """1 for each outcome, but nearly 0 for those from before a clear change in their agent's success."""
    current = np.ones(len(agents))
    if not len(agents) or at.min() == at.max():
        return current
    order = np.lexsort((at, agents))
    agents, at, weights = agents[order], at[order], weights[order]
    first = np.searchsorted(agents, agents)

    def so_far(amounts: Array) -> tuple[Array, Array]:
        running = np.cumsum(amounts) - amounts
        return running - running[first], np.bincount(agents, amounts)[agents]

    (before, count), (sum_before, total) = so_far(weights), so_far(weights * residuals[order])
    after = count - before
    with np.errstate(all="ignore"):
        noise = np.maximum(so_far(weights * residuals[order] ** 2)[1] / count - (total / count) ** 2, 0.12)
        gap = ((total - sum_before) / after - sum_before / before) ** 2 / (noise * (1 / before + 1 / after))
    # Outcomes of one moment have no order, so a change can only lie between two moments.
    gap[(before < 3) | (after < 3) | (at == np.roll(at, 1))] = 0
    for agent in np.unique(agents[gap > _CHANGE**2]):
        own = (agents == agent).nonzero()[0]
        current[order[own[: gap[own].argmax()]]] = _OUTDATED
    return current


class Record(NamedTuple):
    """One quantity over all visible cases: its pooled mean, and each agent's count, plain mean and ability."""

    mean: float
    counts: Array
    means: Array
    ability: Array
    evidence: Array
    never_negative: bool
    pull: float

    @classmethod
    def of(cls, tries: Tries, agents: int, difficulty: Array, watch: bool) -> "Record":
        """`difficulty` is that of each outcome's case. With `watch`, outcomes from before a change hardly count."""
        counts, mean = np.bincount(tries.agents, minlength=agents), float(tries.values.mean())
        residuals, weights = tries.values - mean - difficulty, np.ones(len(tries.values))
        if watch:
            weights = currency(tries.agents, tries.at, residuals, weights)
        means = np.bincount(tries.agents, tries.values, agents) / np.maximum(counts, 1)
        ability, pull = _shrunk(tries.agents, residuals, weights, agents)
        evidence = np.bincount(tries.agents, weights, agents)
        return cls(mean, counts, means, ability, evidence, bool(tries.values.min() >= 0), pull)

    def plus(self, agents: Array, values: Array, difficulty: Array) -> "Record":
        """With a few more outcomes. `difficulty` goes by agent, of whom there may be more by now."""
        size = len(difficulty)
        counts, means, ability, evidence = (
            np.concatenate([each, np.zeros(size - len(each), each.dtype)])
            for each in (self.counts, self.means, self.ability, self.evidence)
        )
        more, sums = np.bincount(agents, minlength=size), np.bincount(agents, values, size)
        weight = evidence + more + self.pull + 1e-12
        ability += (sums - more * (self.mean + difficulty + ability)) / weight
        means += (sums - more * means) / np.maximum(counts + more, 1)
        never_negative = self.never_negative and bool(values.min(initial=0) >= 0)
        return Record(self.mean, counts + more, means, ability, evidence + more, never_negative, self.pull)
