"""How far to trust similar cases, learned by predicting each past outcome from the other cases."""

from typing import Any, NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.kernel import Trial, credence, votes
from caselore.reuse.route.abilities import Tries, abilities

POWERS = (2, 4, 8, 16, 32, 64, 128)
# The last stands for "similar cases tell nothing", which lets the router fall back on the overall record.
_SHRINKS = np.array([0.1, 0.3, 1, 3, 10, 30, 1e9])
# Until the casebook shows otherwise, one outcome is not to be taken at its word.
_PLAUSIBLE = np.array([0.15, 0.3, 1, 1.5, 1.5, 1, 1])
_ROUNDS = 3
_PAIRS = 6000
_DENSE = 20_000_000


class Blend(NamedTuple):
    """Shares for each way of voting: a line for each shrinkage, and a column for each power."""

    shrinks: Array
    shares: Array

    @classmethod
    def best(cls, sums: Array, totals: Array, truth: Array, shrinks: Array, cases: int, doubt: float) -> "Blend":
        losses = np.array([((sums / (totals + shrink) - truth) ** 2).sum(axis=1) for shrink in shrinks])
        return cls(shrinks, credence(losses, cases, doubt, _PLAUSIBLE[:, None]))

    def mean(self, sums: Array, totals: Array) -> Array:
        """The shrunk, weighted mean, from the weighted `sums` and the `totals` of weight at each power."""
        return np.asarray(
            (np.einsum("sp,spn->pn", self.shares, 1 / (totals + self.shrinks[:, None, None])) * sums).sum(axis=0)
        )


UNFITTED = Blend(np.array([2.0]), np.array([[0, 0.5, 0.5, 0, 0, 0, 0]]))


class _Levels(NamedTuple):
    """By case: the difficulty `expected` from other cases, and `known` from its own outcomes where several tried it."""

    ability: Array
    expected: Array
    known: Array
    nearby: Array
    outcomes_a_case: float
    checked: Array


class Model:
    """For one quantity. The arrays `truth`, `predicted` and `departures` go by the `tries` that were checked."""

    def __init__(self, view: View, trial: Trial, result: str | None, shrinkage: float) -> None:
        tries = Tries.of(view, trial.pool, result)
        self._agents, self._mean = len(view.index.outcomes.agent_names.tokens) + 1, float(tries.values.mean())
        self._shrinks = (_SHRINKS + 10 / len(trial.pool)) * shrinkage
        weights = votes(trial.near.similarities, POWERS)
        self._fit_departure(trial, tries, weights, self._fit_difficulty(trial, tries, weights, result is None))

    def _fit_difficulty(self, trial: Trial, tries: Tries, weights: Array, verdicts: bool) -> _Levels:
        """Difficulty and ability in turn, each from what the other leaves unexplained."""
        probes, beyond_mean = trial.probes, tries.values - self._mean
        probed = np.isin(tries.cases, probes).nonzero()[0]

        def by_agent(amounts: Array, which: Any) -> Array:
            return abilities(tries.agents[which], amounts[which], np.ones(len(amounts))[which], self._agents)

        # Where the data cannot tell, a failure is put down to the case and a cost to the agent.
        ability = np.zeros(self._agents) if verdicts else by_agent(beyond_mean, slice(None))
        for _ in range(_ROUNDS):
            tried, beyond, shared = tries.by_case(len(trial.pool), ability, self._mean)
            sums, totals = (_weighed(weights, each[trial.near.places]) for each in (tried * beyond, tried))
            judged, usual = tried[probes] > 0, float(tried[tried > 0].mean())
            self.difficulty = Blend.best(
                sums[:, judged], totals[:, judged], beyond[probes][judged], self._shrinks * usual, int(judged.sum()), 1
            )
            expected = np.full(len(trial.pool), np.nan)
            expected[probes] = self.difficulty.mean(sums, totals)
            known = np.where(shared, beyond, expected)
            ability = by_agent(beyond_mean - known[tries.cases], probed)
        order = probes[np.argsort(trial.pool[probes])]
        self._rows, self._expected = trial.pool[order], expected[order]
        self._typical = by_agent(expected[tries.cases], probed)
        return _Levels(ability, expected, known, totals[1], usual, probed[:: 1 + len(probed) // _PAIRS])

    def _fit_departure(self, trial: Trial, tries: Tries, weights: Array, levels: _Levels) -> None:
        self.tries = Tries(*(column[levels.checked] for column in tries))
        lines = np.searchsorted(trial.probes, self.tries.cases)
        rest, start = tries.values - self._mean - levels.ability[tries.agents], levels.expected[self.tries.cases]
        own = _OwnOutcomes(tries, self._agents, trial.near.places[lines], self.tries.agents)
        counts, theirs = own.sums(np.ones(len(rest))), levels.known.astype(np.float32)[trial.near.places][lines]
        residuals = own.sums(rest) - counts * np.where(np.isnan(theirs), start[:, None].astype(np.float32), theirs)
        both = np.stack([residuals, counts])
        sums, totals = np.stack([np.einsum("nk,ank->an", each[lines], both) for each in weights], 1).astype(np.float64)
        self.truth, cases = rest[levels.checked] - levels.known[self.tries.cases], np.unique(lines)

        # Once work goes to whoever suits it, only the rare exceptions show what the others would have done.
        active = len(np.unique(tries.agents))
        rarity = (levels.nearby[lines] + 10) / (totals[1] + 10 / active)
        stress = (rarity / rarity.mean()) ** 0.5
        # The more agents, the fewer and noisier each one's outcomes, so the more widely close rivals share.
        doubt = min(20, 3 * active) / levels.outcomes_a_case**0.5
        blend = Blend.best(sums * stress, totals, self.truth * stress, self._shrinks, len(cases), doubt)
        gains = np.bincount(lines, self.truth**2 - (self.truth - blend.mean(sums, totals)) ** 2)[cases]
        self.departure = blend._replace(shares=blend.shares * _belief(gains, levels.outcomes_a_case))
        self.departures = self.departure.mean(sums, totals)
        self.predicted = self._mean + start + levels.ability[self.tries.agents] + self.departures

    def expected(self, rows: Array) -> Array:
        """For each row, the difficulty that the other cases suggest; NaN if it was not among those checked."""
        places = np.searchsorted(self._rows, rows).clip(max=len(self._rows) - 1)
        return np.where(self._rows[places] == rows, self._expected[places], np.nan)

    def typical(self, agents: int) -> Array:
        """The difficulty of the cases that each agent is usually given."""
        return np.concatenate([self._typical, np.zeros(agents - len(self._typical))])


def _belief(gains: Array, outcomes_a_case: float) -> float:
    """How far to believe that agents have specialities, from what believing it gained on each case.

    Where many agents tried each case, a speciality would have shown, so no clear gain means there is none. With one
    agent a case it could well be hidden.
    """
    clearness = float(gains.sum() / (gains.std() * len(gains) ** 0.5 + 1e-300))
    return max(min(clearness - 1, 1.0), 1 / outcomes_a_case)


def _weighed(weights: Array, amounts: Array) -> Array:
    return np.einsum("pnk,nk->pn", weights, amounts.astype(np.float32)).astype(np.float64)  # type: ignore[no-any-return]


class _OwnOutcomes:
    """For lines of neighbours, each with one agent: what that agent did on each neighbour."""

    def __init__(self, tries: Tries, agents: int, neighbours: Array, whose: Array) -> None:
        keys, self._group = np.unique(tries.cases * agents + tries.agents, return_inverse=True)
        wanted, self._count = neighbours * agents + whose[:, None], len(keys)
        # One place past the keys stands for "did not try it".
        if (cells := int(max(wanted.max(initial=0), keys[-1])) + 1) <= _DENSE:
            places = np.full(cells, len(keys), np.int32)
            places[keys] = np.arange(len(keys))
            self._places = places[wanted]
        else:
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            self._places = np.where(keys[places] == wanted, places, len(keys))

    def sums(self, amounts: Array) -> Array:
        return np.asarray(np.bincount(self._group, amounts, self._count + 1).astype(np.float32)[self._places])


def hints(success: Model, results: dict[str, Model]) -> dict[str, float]:
    """How much a departure in each result foretells success: an agent that is quick on such cases seldom times out."""
    pairs = [np.column_stack(model.tries[:2]) for model in (success, *results.values())]
    usable = [name for name, each in zip(results, pairs[1:], strict=True) if np.array_equal(each, pairs[0])]
    usable = [name for name in usable if results[name].departures.std() > 1e-3 * results[name].tries.values.std() > 0]
    if not usable:
        return {}
    design = np.column_stack([results[name].departures for name in usable])
    spread = design.std(axis=0)
    design = design / spread
    slopes = np.linalg.solve(
        design.T @ design + 1000 * np.eye(len(usable)), design.T @ (success.truth - success.departures)
    )
    return dict(zip(usable, (slopes / spread).tolist(), strict=True))
