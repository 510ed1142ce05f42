"""How far to trust similar cases, learned by predicting each past outcome from the other cases."""

from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.fitting import Trial, credence, votes
from caselore.reuse.routing.records import Tries, abilities

POWERS = (2, 4, 8, 16, 32, 64, 128)
# The last stands for "similar cases tell nothing", which lets the router fall back on the overall record.
_SHRINKS = np.array([0.1, 0.3, 1, 3, 10, 30, 1e9])
_ROUNDS = 3
_PAIRS = 6000


class Blend(NamedTuple):
    """Shares for each way of voting: a line for each shrinkage, and a column for each power."""

    shrinks: Array
    shares: Array

    @classmethod
    def best(cls, sums: Array, totals: Array, truth: Array, shrinks: Array, cases: int, doubt: float) -> "Blend":
        losses = np.array([((sums / (totals + shrink) - truth) ** 2).sum(axis=1) for shrink in shrinks])
        return cls(shrinks, credence(losses, cases, doubt))

    def mean(self, sums: Array, totals: Array) -> Array:
        """The shrunk, weighted mean, from the weighted `sums` and the `totals` of weight at each power."""
        return np.asarray(
            (np.einsum("sp,spn->pn", self.shares, 1 / (totals + self.shrinks[:, None, None])) * sums).sum(axis=0)
        )


UNFITTED = Blend(np.array([2.0]), np.array([[0, 0.5, 0.5, 0, 0, 0, 0]]))


class Model:
    """For one quantity. The arrays `truth`, `predicted` and `departures` go by the `tries` that were checked."""

    def __init__(self, view: View, trial: Trial, result: str | None, shrinkage: float) -> None:
        pool, probes, places = trial.pool, trial.probes, trial.near.places
        tries, agents = Tries.of(view, pool, result), len(view.index.outcomes.agent_names.tokens) + 1
        probe_of = np.full(len(pool), -1)
        probe_of[probes] = np.arange(len(probes))
        probed = (probe_of[tries.cases] >= 0).nonzero()[0]
        weights, mean = votes(trial.near.similarities, POWERS), float(tries.values.mean())
        shrinks = (_SHRINKS + 10 / len(pool)) * shrinkage

        # Where the data cannot tell, a failure is put down to the case and a cost to the agent.
        ones = np.ones(len(tries.values))
        ability = np.zeros(agents) if result is None else abilities(tries.agents, tries.values - mean, ones, agents)
        for _ in range(_ROUNDS):
            tried, beyond, shared = tries.by_case(len(pool), ability, mean)
            sums, totals = (_weighed(weights, each[places]) for each in (tried * beyond, tried))
            judged = tried[probes] > 0
            usual = float(tried[tried > 0].mean())
            self.difficulty = Blend.best(
                sums[:, judged], totals[:, judged], beyond[probes][judged], shrinks * usual, int(judged.sum()), 1
            )
            expected = np.full(len(pool), np.nan)
            expected[probes] = self.difficulty.mean(sums, totals)
            known = np.where(shared, beyond, expected)
            ability = abilities(
                tries.agents[probed], (tries.values - mean - known[tries.cases])[probed], ones[probed], agents
            )

        self._rows, self._expected = pool[probes], expected[probes]
        self._typical = abilities(tries.agents[probed], expected[tries.cases[probed]], ones[probed], agents)
        checked = probed[:: 1 + len(probed) // _PAIRS]
        self.tries = Tries(*(column[checked] for column in tries))
        lines, rest = probe_of[self.tries.cases], tries.values - mean - ability[tries.agents]
        own = _OwnOutcomes(tries, agents, places[lines], self.tries.agents)
        counts, start = own.sums(ones), expected[self.tries.cases]
        residuals = own.sums(rest) - counts * np.where(
            np.isnan(known[places[lines]]), start[:, None], known[places[lines]]
        )
        sums, totals = (
            np.array([np.einsum("nk,nk->n", each[lines], amounts) for each in weights])
            for amounts in (residuals, counts)
        )
        self.truth = rest[checked] - known[self.tries.cases]
        # An agent's own results are few and noisy, so close rivals share widely; less so where many agents tried a case.
        self.departure = Blend.best(sums, totals, self.truth, shrinks, len(np.unique(lines)), 20 / usual**0.5)
        self.departures = self.departure.mean(sums, totals)
        self.predicted = mean + start + ability[self.tries.agents] + self.departures

    def expected(self, size: int) -> Array:
        """For each row, the difficulty that the other cases suggest; NaN if it was not among those checked."""
        found = np.full(size, np.nan)
        found[self._rows] = self._expected
        return found

    def typical(self, agents: int) -> Array:
        """The difficulty of the cases that each agent is usually given."""
        return np.pad(self._typical, (0, agents - len(self._typical)))


def _weighed(weights: Array, amounts: Array) -> Array:
    return np.einsum("pnk,nk->pn", weights, amounts.astype(np.float32)).astype(np.float64)  # type: ignore[no-any-return]


class _OwnOutcomes:
    """For lines of neighbours, each with one agent: what that agent did on each neighbour."""

    def __init__(self, tries: Tries, agents: int, neighbours: Array, whose: Array) -> None:
        keys, self._group = np.unique(tries.cases * agents + tries.agents, return_inverse=True)
        wanted = neighbours * agents + whose[:, None]
        self._places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        self._found = keys[self._places] == wanted

    def sums(self, amounts: Array) -> Array:
        return np.asarray(np.bincount(self._group, amounts)[self._places] * self._found)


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
