"""How much each neighbour's plan counts against the casebook's, learned by predicting each plan from the others."""

from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache
from caselore.reuse.adapt.consensus import Poll, likeness
from caselore.reuse.adapt.library import Library
from caselore.reuse.kernel import ENOUGH, Trial, Tuned, credence, fitted, votes

TUNING_KEY = "adapt"
DEFAULTS = Tuned(k=200)

_POWERS = (2, 4, 8, 16, 32, 64)
_SHRINKS = np.array([0.1, 0.3, 1, 3, 10, 30, 100])
_LANDMARKS = 24


class Voting(NamedTuple):
    """Shares for each way of voting: a line for each shrinkage, and a column for each power."""

    shrinks: Array
    shares: Array

    def weights(self, similarities: Array) -> Array:
        """Each neighbour's share of the vote, along the last axis. What is left of 1 goes to the whole casebook."""
        cast = votes(similarities, _POWERS)
        worth = np.einsum("sp,p...s->p...", self.shares, 1 / (cast.sum(axis=-1)[..., None] + self.shrinks))
        return np.asarray(np.einsum("p...,p...k->...k", worth, cast))


_UNFITTED = Voting(np.array([0.3]), np.array([[0, 0.5, 0.5, 0, 0, 0]]))


class Rehearsal:
    """A trial in which each plan is described by its likeness to the commonest courses, the landmarks."""

    def __init__(self, library: Library, trial: Trial) -> None:
        codes = library.codes.data[trial.pool]
        poll, self._near = Poll.of(codes), trial.near
        self._importance = (poll.shares[:_LANDMARKS] / poll.shares[:_LANDMARKS].sum()).astype(np.float32)
        distinct, group = np.unique(codes[np.column_stack([trial.probes, trial.near.places])], return_inverse=True)
        landmarks = poll.courses(library)[:_LANDMARKS]
        table = likeness([library.courses[code] for code in distinct.tolist()], landmarks)
        described = table[group.reshape(len(trial.probes), -1)]
        self.truth, self.theirs = described[:, 0], described[:, 1:]
        self._usual = (likeness(landmarks, poll.courses(library)) @ poll.shares).astype(np.float32)
        # A young casebook has not yet shown that its features tell nothing.
        self._shrinks = _SHRINKS[len(codes) / 20 >= _SHRINKS]

    def voting(self, shrinkage: float) -> Voting:
        cast, shrinks = votes(self._near.similarities, _POWERS), self._shrinks * shrinkage
        totals = cast.sum(axis=-1)[..., None]
        sums = (cast.transpose(1, 0, 2) @ self.theirs).transpose(1, 0, 2) - totals * self._usual
        errors = (self._usual + sums / (totals + shrink) - self.truth for shrink in self._shrinks)
        losses = np.array([self.spread(each).sum(axis=-1) for each in errors])
        return Voting(shrinks, credence(losses + 1e-9, len(self.truth), 2))

    def spread(self, errors: Array) -> Array:
        """The variance over the landmarks: an error common to all of them would not change which one wins."""
        return np.asarray((errors - (errors @ self._importance)[..., None]) ** 2 @ self._importance)

    def losses(self, voting: Voting) -> Array:
        """How far each probe's plan is from the landmark that the others would have chosen for it."""
        weights = voting.weights(self._near.similarities).astype(np.float32)
        expected = (weights[:, None] @ self.theirs)[:, 0] + (1 - weights.sum(axis=1))[:, None] * self._usual
        return np.asarray(1 - self.truth[np.arange(len(expected)), expected.argmax(axis=1)], np.float64)


def overall(view: View, library: Library) -> Poll:
    """The poll of the whole casebook, the last stored first among equals."""

    def polled() -> Poll:
        rows = library.sound(view).nonzero()[0]
        return Poll.of(library.codes.data[rows[np.argsort(-view.index.slots.data[rows])]])

    # Codes mean something only in the library that gave them.
    return view.cached(("overall plans", library), polled)


def poll(view: View, library: Library, near: Found, tuned: Tuned) -> Poll:
    """The neighbours' votes, with the casebook's making up for what they lack."""
    names = tuple(view.query.parts)

    def fit(view: View, pool: Array) -> Voting:
        if len(pool) < ENOUGH:
            return _UNFITTED
        return Rehearsal(library, Trial.of(view, names, tuned, pool)).voting(tuned.shrinkage)

    # A row's plan never changes, so the fit depends on nothing but which rows there are.
    voting = fitted(view, ("voting", names, tuned.key), names, fit_cache.cases(view, library.sound(view), None), fit)
    weights, usual = voting.weights(near.similarities), overall(view, library)
    codes = np.concatenate([library.codes.data[near.rows], usual.codes])
    return Poll.of(codes, np.concatenate([weights, max(1 - weights.sum(), 0) * usual.shares]))
