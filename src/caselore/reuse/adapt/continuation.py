"""How half-done work goes on: an interpolated n-gram model over the plans that did not fail.

Every point in every past plan votes for the rest of that plan. A point counts for more the more of the work so far it
shares: the last action, the last two, the same set of actions, the very same sequence, and then a similar case too.
Each of these levels is smoothed with the one before it, as a Dirichlet prior.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from caselore.cases.records import Value
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse.adapt.consensus import median_of
from caselore.reuse.adapt.library import Actions, PlanLibrary
from caselore.reuse.kernel import kernel_weights

# How many plans each level counts the one before it as.
_PRIOR_STRENGTH = 3
# The kernel's power: narrow, since the work so far has already said most of what there is to say.
_POWER = 8
# These bound one query's work: the points that vote, and the endings that the median is taken of.
_MAX_POINTS, _MAX_ENDINGS = 2000, 150
# A less likely step is only the smoothing's doing.
_MIN_PROBABILITY = 0.005
# Stands for the action before a plan's first.
_START = -1


@dataclass(frozen=True, kw_only=True, slots=True)
class NextStep(Value):
    """One thing that may come next.

    Attributes:
        action: The action, or None for "finished".
        probability: How likely it is, from 0 to 1.
    """

    action: str | None
    probability: float


class _Points(NamedTuple):
    """An element for the point after each step of some plans, with what had been done by then.

    Attributes:
        plans: The plan's position among those given.
        lengths: How many of its steps were done.
        contexts: For each level, a number that is equal for two points that agree at that level.
    """

    plans: Array
    lengths: Array
    contexts: tuple[Array, ...]

    @classmethod
    def of(cls, plans: Array, actions: Array) -> "_Points":
        """From each step's plan and action, with the steps of each plan together and in order."""
        actions, starts = actions.astype(np.int64), np.searchsorted(plans, plans)
        lengths = np.arange(len(plans)) - starts + 1
        previous = np.where(lengths > 1, np.roll(actions, 1), _START)
        is_first_use = np.zeros(len(plans), bool)
        is_first_use[np.unique(plans << 32 | actions, return_index=True)[1]] = True

        def running_sum(hashes: Array) -> Array:
            sums = np.cumsum(hashes)
            return np.asarray(sums - (sums - hashes)[starts])

        same_set = running_sum(_hash(actions) * is_first_use) + _hash(~actions)
        same_sequence = running_sum(_hash(lengths << 32 | actions))
        return cls(plans, lengths, (actions, previous << 32 | actions, same_set, same_sequence))


def _hash(numbers: Array) -> Array:
    """The SplitMix64 mix, so that a sum of hashes stands for a set."""
    mixed = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(mixed ^ mixed >> np.uint64(31))


class PastPlans(NamedTuple):
    """The distinct sequences of the plans that have a vote.

    Attributes:
        codes: Their codes in the library, in ascending order.
        counts: How many cases followed each.
        points: The points in them.
        actions: The codes of the actions in them.
    """

    codes: Array
    counts: Array
    points: _Points
    actions: frozenset[int]

    @classmethod
    def for_view(cls, view: View, library: PlanLibrary) -> "PastPlans":
        return view.cached(("past plans", library), lambda: cls.of(library, library.voting_rows(view).nonzero()[0]))

    @classmethod
    def of(cls, library: PlanLibrary, rows: Array) -> "PastPlans":
        codes, first_rows, counts = np.unique(library.codes.data[rows], return_index=True, return_counts=True)
        steps = library.steps(rows[first_rows])
        actions = frozenset(np.unique(steps.actions).tolist())
        return cls(codes, counts, _Points.of(steps.cases, steps.actions), actions)

    def endings(self, library: PlanLibrary, done: Actions, neighbours: Found) -> Counter[Actions]:
        """What may remain after `done`, each with its weight. `done` holds only `actions`, and at least one."""
        points, here = self.points, _Points.of(np.zeros(len(done), np.int64), np.array(done))
        counts = self.counts[points.plans]
        weights, closest = counts / counts.sum(), np.zeros(len(counts), bool)
        for theirs, ours in zip(points.contexts, here.contexts, strict=True):
            if (agrees := theirs == ours[-1]).any():
                weights, closest = _smooth(counts * agrees, weights), agrees
        if len(neighbours.rows):
            plans = np.searchsorted(self.codes, library.codes.data[neighbours.rows])
            nearness = np.bincount(plans, kernel_weights(neighbours.similarities, _POWER), len(self.codes))
            weights = _smooth(nearness[points.plans] * closest, weights)

        heaviest = np.argsort(-weights, kind="stable")[:_MAX_POINTS]
        columns = self.codes[points.plans[heaviest]], points.lengths[heaviest], weights[heaviest]
        endings = Counter[Actions]()
        for code, length, weight in zip(*(column.tolist() for column in columns), strict=True):
            endings[library.sequences[code][length:]] += weight
        return endings


def _smooth(votes: Array, prior: Array) -> Array:
    return np.asarray((votes + _PRIOR_STRENGTH * prior) / (votes.sum() + _PRIOR_STRENGTH))


def likeliest_ending(endings: Counter[Actions]) -> Actions:
    """The likeliest next action, and then the median of what follows it."""
    [(first, _)] = _by_first_action(endings, ()).most_common(1)
    if first is None:
        return ()
    rests = Counter({ending[1:]: weight for ending, weight in endings.items() if ending[:1] == (first,)})
    sequences, weights = zip(*rests.most_common(_MAX_ENDINGS), strict=True)
    return first, *median_of(list(sequences), np.array(weights) / sum(weights))


def next_steps(library: PlanLibrary, endings: Counter[Actions], dropped: Collection[int]) -> tuple[NextStep, ...]:
    """What comes first in these endings, less the dropped actions, the likeliest first."""
    ranked = _by_first_action(endings, dropped).most_common()
    floor = min(_MIN_PROBABILITY * endings.total(), ranked[0][1])
    total = sum(weight for _, weight in ranked if weight >= floor)
    return tuple(
        NextStep(action=None if action is None else library.action_names.tokens[action], probability=weight / total)
        for action, weight in ranked
        if weight >= floor
    )


def _by_first_action(endings: Counter[Actions], dropped: Collection[int]) -> Counter[int | None]:
    weights = Counter[int | None]()
    for ending, weight in endings.items():
        weights[next((action for action in ending if action not in dropped), None)] += weight
    return weights
