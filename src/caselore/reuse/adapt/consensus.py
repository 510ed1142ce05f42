"""The sequence of actions that a query's neighbours agree on.

Each neighbour votes for its own sequence with a kernel weight, and the whole casebook votes as the prior. The
consensus is the median string of those votes: the sequence with the least weighted edit distance to them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache
from caselore.reuse.adapt.library import Actions, PlanLibrary
from caselore.reuse.kernel import KernelEnsemble, ensemble_weights, kernel_weights
from caselore.reuse.neighbours import Tuned, cache_key

# From a kernel that hears most neighbours to one that hears only the nearest.
_POWERS = (2, 4, 8, 16, 32, 64)
# How many neighbours the whole casebook's vote counts as.
_PRIOR_STRENGTHS = np.array([0.1, 0.3, 1, 3, 10, 30, 100])
# A young casebook has not yet shown that its features tell nothing, so a strength of 1 needs this many cases.
_CASES_PER_STRENGTH = 20
# With too few cases to fit, the neighbours lead.
_UNFITTED = KernelEnsemble.unfitted(_POWERS, prior_strength=0.3)
# The loss over landmarks only stands in for edit distance, so candidates share weight more evenly than it suggests.
_TEMPERATURE = 2
# The commonest sequences, which cover most cases and are few enough to score every neighbour against.
_N_LANDMARKS = 24

# These bound the edit distances of one query: the sequences that vote, and those that may win as they are.
_MAX_VOTED, _MAX_CANDIDATES = 150, 40
# These bound the local search: the length of a sequence to edit, the actions to try inserting, and the rounds.
_MAX_EDITED_LENGTH, _MAX_INSERTED, _MAX_ROUNDS = 40, 8, 6
# An action with a smaller share of the vote cannot improve a sequence.
_MIN_ACTION_SHARE = 0.3
# A sequence that nobody has followed must beat the best real one by this much.
_MIN_GAIN = 0.01


def edit_similarity(first: Sequence[Actions], second: Sequence[Actions]) -> Array:
    """For each pair, 1 less their edit distance over the longer length. A swap of two adjacent steps is one edit."""
    from rapidfuzz.distance import OSA
    from rapidfuzz.process import cdist

    return np.asarray(cdist(first, second, scorer=OSA.normalized_similarity))


class Votes(NamedTuple):
    """The best supported sequences as library `codes`, the best first, with `shares` that add up to 1."""

    codes: Array
    shares: Array

    @classmethod
    def tally(cls, codes: Array, weights: Array | None = None) -> "Votes":
        """Of sequences with equal support, the one that comes first in `codes` leads."""
        distinct, first_seen, groups = np.unique(codes, return_index=True, return_inverse=True)
        totals = np.bincount(groups, weights)
        order = np.lexsort((first_seen, -totals))[:_MAX_VOTED]
        return cls(distinct[order], totals[order] / totals[order].sum())

    def sequences(self, library: PlanLibrary) -> list[Actions]:
        return [library.sequences[code] for code in self.codes.tolist()]


def casebook_votes(view: View, library: PlanLibrary) -> Votes:
    """One vote for each case, the last stored leading among equals."""

    def tally() -> Votes:
        rows = library.voting_rows(view).nonzero()[0]
        return Votes.tally(library.codes.data[rows[np.argsort(-view.index.slots.data[rows])]])

    # Codes mean something only in the library that gave them.
    return view.cached(("casebook votes", library), tally)


def neighbour_votes(view: View, library: PlanLibrary, neighbours: Found, tuned: Tuned) -> Votes:
    """The neighbours' votes, with the casebook's making up what they lack."""

    def train(view: View, parts: Sequence[str], pool: Array) -> KernelEnsemble:
        sample = LeaveOneOut.search(view, parts, pool, tuned.k, tuned.weights)
        return LandmarkEmbedding(library, sample).fit_kernel(tuned.shrinkage)

    def voters(view: View) -> Array:
        return PlanLibrary.for_view(view).voting_rows(view)

    kernel = fit_cache.fitted(view, ("plan kernel", cache_key(tuned)), KernelEnsemble, voters, train) or _UNFITTED
    shares, prior = kernel.neighbour_shares(neighbours.similarities), casebook_votes(view, library)
    codes = np.concatenate([library.codes.data[neighbours.rows], prior.codes])
    return Votes.tally(codes, np.concatenate([shares, max(1 - shares.sum(), 0) * prior.shares]))


def median_sequence(library: PlanLibrary, votes: Votes) -> Actions:
    """The median of these votes."""
    return median_of(votes.sequences(library), votes.shares)


def median_of(voted: list[Actions], shares: Array) -> Actions:
    """Of sequences ordered by their shares, the one that agrees best, improved by hill climbing on single edits."""
    best: Actions = ()
    candidates, best_agreement = voted[:_MAX_CANDIDATES], -1.0
    for _ in range(_MAX_ROUNDS):
        agreement = (edit_similarity(candidates, voted) @ shares).round(6)
        if agreement.max() < best_agreement + _MIN_GAIN:
            break
        best, best_agreement = candidates[int(agreement.argmax())], float(agreement.max())
        has_majority = best == voted[0] and shares[0] >= 0.5
        if has_majority or len(best) > _MAX_EDITED_LENGTH:
            break
        candidates = list(dict.fromkeys(_single_edits(best, _popular_actions(voted, shares))))
    return best


def _popular_actions(sequences: list[Actions], shares: Array) -> list[int]:
    support: dict[int, float] = {}
    for sequence, share in zip(sequences, shares.tolist(), strict=True):
        for action in dict.fromkeys(sequence):
            support[action] = support.get(action, 0) + share
    popular = (action for action in support if support[action] > _MIN_ACTION_SHARE)
    return sorted(popular, key=lambda action: -support[action])


def _single_edits(sequence: Actions, actions: list[int]) -> Iterator[Actions]:
    """The sequence itself, and each deletion, swap, insertion and substitution."""
    yield sequence
    absent = [action for action in actions if action not in sequence][:_MAX_INSERTED]
    for position in range(len(sequence) + 1):
        before, after = sequence[:position], sequence[position:]
        if after and len(sequence) > 1:
            yield before + after[1:]
        if len(after) > 1:
            yield (*before, after[1], after[0], *after[2:])
        for action in absent:
            yield (*before, action, *after)
            yield (*before, action, *after[1:])


class LandmarkEmbedding:
    """A leave-one-out sample in which each plan is a vector: its similarity to each of the commonest sequences.

    Vectors can be averaged, so a kernel can be fitted by regression, with no median string for each probe.

    Attributes:
        probes: The probes' vectors, of shape (probes, landmarks).
        neighbours: Their neighbours' vectors, of shape (probes, k, landmarks).
    """

    def __init__(self, library: PlanLibrary, sample: LeaveOneOut) -> None:
        codes = library.codes.data[sample.pool]
        votes = Votes.tally(codes)
        landmarks, landmark_shares = votes.sequences(library)[:_N_LANDMARKS], votes.shares[:_N_LANDMARKS]
        distinct, groups = np.unique(codes[np.column_stack([sample.probes, sample.neighbours])], return_inverse=True)
        table = edit_similarity([library.sequences[code] for code in distinct.tolist()], landmarks)
        vectors = table[groups.reshape(len(sample.probes), -1)]
        self.probes, self.neighbours = vectors[:, 0], vectors[:, 1:]
        self._similarities = sample.similarities
        self._landmark_weights = (landmark_shares / landmark_shares.sum()).astype(np.float32)
        self._prior = (edit_similarity(landmarks, votes.sequences(library)) @ votes.shares).astype(np.float32)
        self._prior_strengths = _PRIOR_STRENGTHS[len(codes) / _CASES_PER_STRENGTH >= _PRIOR_STRENGTHS]

    def fit_kernel(self, shrinkage: float) -> KernelEnsemble:
        weights = kernel_weights(self._similarities, _POWERS)
        totals = weights.sum(axis=-1)[..., None]
        sums = (weights.transpose(1, 0, 2) @ self.neighbours).transpose(1, 0, 2) - totals * self._prior
        errors = (self._prior + sums / (totals + strength) - self.probes for strength in self._prior_strengths)
        losses = np.array([self.error_variance(error).sum(axis=-1) for error in errors])
        candidate_weights = ensemble_weights(losses + 1e-9, len(self.probes), _TEMPERATURE)
        return KernelEnsemble(_POWERS, self._prior_strengths * shrinkage, candidate_weights)

    def error_variance(self, errors: Array) -> Array:
        """The variance over the landmarks: an error common to all of them would not change which one wins."""
        centred = errors - (errors @ self._landmark_weights)[..., None]
        return np.asarray(centred**2 @ self._landmark_weights)

    def losses(self, kernel: KernelEnsemble) -> Array:
        """The edit distance from each probe's plan to the landmark that its neighbours would have chosen."""
        shares = kernel.neighbour_shares(self._similarities).astype(np.float32)
        predicted = (shares[:, None] @ self.neighbours)[:, 0] + (1 - shares.sum(axis=1))[:, None] * self._prior
        chosen = predicted.argmax(axis=1)
        return np.asarray(1 - self.probes[np.arange(len(chosen)), chosen], np.float64)
