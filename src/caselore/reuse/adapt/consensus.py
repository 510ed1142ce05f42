"""The course that is nearest, by edit distance, to those that were voted for."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.reuse.adapt.library import Course, Library

_VOTERS, _CANDIDATES = 150, 40
_EDITABLE, _INSERTABLE, _ROUNDS = 40, 8, 6
# A course that nobody has followed must beat the best real one by this much.
_MARGIN = 0.01


def likeness(ours: Sequence[Course], theirs: Sequence[Course]) -> Array:
    """1 less the edits between each pair, over the longer length. Swapping two adjacent steps is one edit."""
    from rapidfuzz.distance import OSA
    from rapidfuzz.process import cdist

    return np.asarray(cdist(ours, theirs, scorer=OSA.normalized_similarity))


class Poll(NamedTuple):
    """The best supported courses, as codes, the best first. `shares` add up to 1."""

    codes: Array
    shares: Array

    @classmethod
    def of(cls, codes: Array, weights: Array | None = None) -> "Poll":
        distinct, first, group = np.unique(codes, return_index=True, return_inverse=True)
        totals = np.bincount(group, weights)
        order = np.lexsort((first, -totals))[:_VOTERS]
        return cls(distinct[order], totals[order] / totals[order].sum())

    def courses(self, library: Library) -> list[Course]:
        return [library.courses[code] for code in self.codes.tolist()]


def median(library: Library, poll: Poll) -> Course:
    """The real course that agrees best with the poll, edited a step at a time while that clearly helps."""
    voters = poll.courses(library)
    best: Course = ()
    rivals, agreement = voters[:_CANDIDATES], -1.0
    for _ in range(_ROUNDS):
        scores = (likeness(rivals, voters) @ poll.shares).round(6)
        if scores.max() < agreement + _MARGIN:
            break
        best, agreement = rivals[int(scores.argmax())], float(scores.max())
        if len(best) > _EDITABLE or (best == voters[0] and poll.shares[0] >= 0.5):
            break
        rivals = list(dict.fromkeys(_edits(best, _popular(voters, poll.shares))))
    return best


def _popular(voters: list[Course], shares: Array) -> list[int]:
    support: dict[int, float] = {}
    for course, share in zip(voters, shares.tolist(), strict=True):
        for action in dict.fromkeys(course):
            support[action] = support.get(action, 0) + share
    return sorted((action for action in support if support[action] > 0.3), key=lambda action: -support[action])


def _edits(course: Course, actions: list[int]) -> Iterator[Course]:
    yield course
    absent = [action for action in actions if action not in course][:_INSERTABLE]
    for place in range(len(course) + 1):
        before, after = course[:place], course[place:]
        if after and len(course) > 1:
            yield before + after[1:]
        if len(after) > 1:
            yield (*before, after[1], after[0], *after[2:])
        for action in absent:
            yield (*before, action, *after)
            yield (*before, action, *after[1:])
