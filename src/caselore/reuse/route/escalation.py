"""Escalation: what each agent can be expected to do once others have failed, and the order that is worth most.

A case that one agent failed is harder for the next, unless their strengths differ. So the chance that B succeeds after
A has failed is measured on the neighbours where that happened. It is shrunk toward B's plain chance, times the
discount that all such pairs show.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from caselore.cases.records import PASS_MARK
from caselore.retrieve.arrays import Array
from caselore.reuse.neighbours import Observations

# Until cases show otherwise, an agent keeps this share of its chance once another has failed.
_PRIOR_DISCOUNT = 0.7
# How many tries the prior counts as: of that discount, of a pair on all the neighbours, and of a pair on the closest.
_DISCOUNT_STRENGTH, _PAIR_STRENGTH, _CLOSE_STRENGTH = 5, 5, 3
# If fewer than this share of the later tries followed a success, work was passed on only when it failed.
_MAX_TRIES_AFTER_SUCCESS = 0.05


class AfterFailure(NamedTuple):
    """Matrices that go by the agent who failed, and then by the agent who is next.

    Attributes:
        success: The next agent's chance.
        evidence: How many tries that chance is worth.
        results: By name, its expected results.
    """

    success: Array
    evidence: Array
    results: Mapping[str, Array]

    @classmethod
    def estimate(
        cls,
        codes: Array,
        success: Array,
        results: Mapping[str, Array],
        observed: Mapping[str | None, Observations],
        weights: Array,
    ) -> "AfterFailure":
        """Estimate them for some agents.

        Args:
            codes: The agents' codes.
            success: Their plain chances on the query.
            results: Their plain expected results.
            observed: By result, and under None for success, the observations on the neighbours in stored order.
            weights: Each neighbour's kernel weight.
        """
        verdicts, turns = _by_case_and_agent(observed[None], codes, len(weights))
        # By neighbour, by the agent who failed, and by the agent who also tried.
        followed = (
            (verdicts < PASS_MARK)[:, :, None] & ~np.isnan(verdicts)[:, None, :] & ~np.eye(len(codes), dtype=bool)
        )
        is_later = turns[:, :, None] < turns[:, None, :]
        after_success = np.count_nonzero(is_later & (verdicts >= PASS_MARK)[:, :, None])
        if after_success < _MAX_TRIES_AFTER_SUCCESS * np.count_nonzero(is_later):
            # An agent who came earlier is on record only because it failed, which says nothing of its chance.
            followed &= is_later

        def shrunk_means(values: Array, prior: Array) -> tuple[Array, Array]:
            counted, values = followed & ~np.isnan(values)[:, None, :], np.nan_to_num(values)[:, None, :]
            on_all = ((counted * values).sum(axis=0) + _PAIR_STRENGTH * prior) / (counted.sum(axis=0) + _PAIR_STRENGTH)
            close = counted * weights[:, None, None]
            evidence = close.sum(axis=0) + _CLOSE_STRENGTH
            return ((close * values).sum(axis=0) + _CLOSE_STRENGTH * on_all) / evidence, evidence

        times_next = followed.sum(axis=1)
        achieved, expected = (times_next * np.nan_to_num(verdicts)).sum(), (times_next @ success).sum()
        discount = min(1, (achieved + _DISCOUNT_STRENGTH * _PRIOR_DISCOUNT) / (expected + _DISCOUNT_STRENGTH))
        later_results = {}
        for name, plain in results.items():
            # A try that follows a failure also runs longer or costs more than the plain forecast.
            values = _by_case_and_agent(observed[name], codes, len(weights))[0]
            counted = times_next * ~np.isnan(values)
            excess = (counted * np.nan_to_num(values - plain)).sum(axis=0)
            prior = plain * (
                1 + excess.sum() / ((counted @ np.abs(plain)).sum() + _DISCOUNT_STRENGTH * np.abs(plain).mean() + 1e-30)
            )
            later_results[name] = shrunk_means(values, prior)[0]
        return cls(*shrunk_means(verdicts, discount * success), later_results)

    def given(self, failed: Sequence[int]) -> tuple[Array, Array, dict[str, Array]]:
        """Each agent's chance, evidence and results once all of these have failed. The most telling failure counts."""
        agents = np.arange(self.success.shape[1])
        worst = np.asarray(failed)[self.success[list(failed)].argmin(axis=0)]
        results = {name: matrix[worst, agents] for name, matrix in self.results.items()}
        return self.success[worst, agents], self.evidence[worst, agents], results


def _by_case_and_agent(observed: Observations, codes: Array, n_cases: int) -> tuple[Array, Array]:
    """Each agent's last value on each case, and its turn among the observations. NaN where it has none."""
    values, turns = np.full((2, n_cases, len(codes)), np.nan)
    entries, agents = (observed.agents[:, None] == codes).nonzero()
    values[observed.cases[entries], agents], turns[observed.cases[entries], agents] = observed.values[entries], entries
    return values, turns


def follow_ups(
    success: Array, spent: Array, failed: Sequence[int], available: Array, tries: int
) -> tuple[list[int], float]:
    """Whom to try after these have failed, in order, and what that is worth. Nobody who is not worth the cost.

    Each is chosen with one more try in view, so that a cheap agent goes before a dear one who is surer.

    Args:
        success: The matrix of chances after a failure.
        spent: The matrix of costs after a failure, in units of success.
        failed: The agents who have failed.
        available: The mask of agents who may be tried.
        tries: How many more may be.
    """
    available, agents = available.copy(), np.arange(len(available))
    available[list(failed)] = False
    if not tries or not available.any():
        return [], 0.0
    worst = np.asarray(failed)[success[list(failed)].argmin(axis=0)]
    chance, cost = success[worst, agents], spent[worst, agents]
    worth = chance - cost
    if tries > 1:
        one_more = np.where(available & ~np.eye(len(agents), dtype=bool), np.minimum(success, chance) - spent, 0)
        worth = worth + (1 - chance) * one_more.max(axis=1).clip(0)
    best = int(np.where(available & (chance > cost), worth, -np.inf).argmax())
    if not available[best] or chance[best] <= cost[best]:
        return [], 0.0
    rest, rest_worth = follow_ups(success, spent, [*failed, best], available, tries - 1)
    return [best, *rest], float(chance[best] - cost[best] + (1 - chance[best]) * rest_worth)
