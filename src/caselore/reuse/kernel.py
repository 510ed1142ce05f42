"""Kernel regression over neighbours (Nadaraya-Watson), with shrinkage toward a prior.

A neighbour's weight is its similarity, relative to the nearest neighbour's, raised to a power. A higher power is a
narrower kernel. The prior counts as some number of extra neighbours, its strength. No one power and strength is
chosen: every pair on a grid is a candidate, and the candidates are averaged by their leave-one-out losses.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array

# With fewer cases, leave-one-out losses are noise, so jobs use fixed kernels instead.
MIN_CASES_TO_FIT = 10
# Weights stop at exp(-40), clear of denormal numbers, which are slow.
MIN_LOG_WEIGHT = -40
# A candidate with less than this share of the best one's weight is dropped, so that a clear winner answers exactly.
_NEGLIGIBLE_WEIGHT = 1e-3


def kernel_weights(similarities: Array, powers: Sequence[int] | int) -> Array:
    """`(similarity / best similarity) ** power`, and 0 for an unrelated case.

    Args:
        similarities: Neighbours along the last axis, the most similar first.
        powers: One power, or several, which add a first axis to the result.
    """
    relative = similarities / np.maximum(similarities[..., :1], 1e-300)
    log_relative = np.log(np.maximum(relative, 1e-30)).astype(np.float32)
    log_weights = np.multiply.outer(np.asarray(powers, np.float32), log_relative)
    return np.asarray(np.exp(np.maximum(log_weights, MIN_LOG_WEIGHT)) * (similarities > 0))


def weighted_sum(weights: Array, terms: Array) -> Array:
    """`weights @ terms` over the first axis. Unlike a matrix product, it rounds a query alike in any block."""
    return np.asarray(np.add.accumulate((terms.T * weights).T, axis=0)[-1])


def ensemble_weights(losses: Array, n_cases: int, temperature: float, prior: Array | float = 1.0) -> Array:
    """Softmax weights for candidate models, from their leave-one-out losses. Averaging is steadier than picking.

    With squared errors and a temperature of 1, this is Bayesian model averaging under Gaussian noise.

    Args:
        losses: Each candidate's summed loss.
        n_cases: How many cases the losses cover.
        temperature: Higher values spread the weight more evenly.
        prior: Each candidate's weight before the data is seen.
    """
    noise = losses.min() / max(n_cases, 1)
    weights = prior * np.exp((losses.min() - losses) / (2 * temperature * noise + 1e-300))
    weights[weights < _NEGLIGIBLE_WEIGHT * weights.max()] = 0
    return np.asarray(weights / weights.sum())


class KernelEnsemble(NamedTuple):
    """A weighted average of kernel regressions, one for each pair of a prior strength and a power.

    Attributes:
        powers: The kernels' powers.
        prior_strengths: How many neighbours of weight 1 the prior counts as.
        weights: Each candidate's weight, of shape (prior strengths, powers).
    """

    powers: Sequence[int]
    prior_strengths: Array
    weights: Array

    @classmethod
    def unfitted(cls, powers: Sequence[int], prior_strength: float) -> "KernelEnsemble":
        """For too short a history: an even mix of the powers 4 and 8, which suit most casebooks."""
        return cls(powers, np.array([prior_strength]), np.isin(powers, (4, 8))[None] / 2)

    def predict(self, sums: Array, totals: Array) -> Array:
        """The weighted mean of the neighbours' values, shrunk toward a prior of 0, for each of n queries.

        Args:
            sums: The kernel-weighted sums of the neighbours' values, of shape (powers, n).
            totals: The sums of the kernel weights, of the same shape.
        """
        scale = np.einsum("sp,spn->pn", self.weights, 1 / (totals + self.prior_strengths[:, None, None]))
        return np.asarray((scale * sums).sum(axis=0))

    def neighbour_shares(self, similarities: Array) -> Array:
        """Each neighbour's share of the prediction, along the last axis. What is left of 1 is the prior's."""
        kernels = kernel_weights(similarities, self.powers)
        scale = np.einsum("sp,p...s->p...", self.weights, 1 / (kernels.sum(axis=-1)[..., None] + self.prior_strengths))
        return np.asarray(np.einsum("p...,p...k->...k", scale, kernels))
