"""What an agent would have earned on a case that it may not have tried: a doubly robust estimate."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from caselore.revise.evaluation.books import Casebook
from caselore.revise.evaluation.history import Past
from caselore.revise.evaluation.judge import Mark

K = TypeVar("K")
_NEIGHBOURS = 100
_PRIOR_TRIES = 2


def means(rows: Iterable[Mapping[K, float]]) -> dict[K, float]:
    """Each key's mean over the rows that have it."""
    columns: dict[K, list[float]] = {}
    for row in rows:
        for key, amount in row.items():
            columns.setdefault(key, []).append(amount)
    return {key: fmean(amounts) for key, amounts in columns.items()}


class Counterfactual:
    """`peers` holds the cases in `earned`. The router's own forecasts play no part: it would be marking itself."""

    def __init__(self, peers: Casebook, earned: Mapping[str | None, Mapping[str, float]]) -> None:
        self._peers, self._earned, self._overall = peers, earned, means(earned.values())
        self._k = min(max(len(earned) // 4, 20), _NEIGHBOURS)
        utilities = [utility for each in earned.values() for utility in each.values()]
        self._spread = max(utilities) - min(utilities)

    def mark(self, past: Past, ours: str, theirs: str) -> Mark:
        case = past.case
        matches = self._peers.retrieve(case.problem, past.asked, track=False, k=self._k).matches
        near = [self._earned[match.case.id] for match in matches if match.case.id != case.id]
        if len(near) < self._k // 2:
            near = [each for case_id, each in self._earned.items() if case_id != case.id]
        own = self._earned[case.id]
        untried = any(all(agent not in each for each in [own, *near]) for agent in (ours, theirs))
        return Mark(
            self._utility(ours, own, near),
            self._utility(theirs, own, near),
            estimated=True,
            doubt=self._spread if untried and ours != theirs else 0.0,
        )

    def _utility(self, agent: str, own: Mapping[str, float], near: Sequence[Mapping[str, float]]) -> float:
        tries = [each[agent] for each in near if agent in each]
        expected = (sum(tries) + _PRIOR_TRIES * self._overall[agent]) / (len(tries) + _PRIOR_TRIES)
        if agent not in own:
            return expected
        # Counting the case itself keeps the propensity above 0, and its inverse nearly unbiased.
        propensity = (len(tries) + 1) / (len(near) + 1)
        return expected + (own[agent] - expected) / propensity
