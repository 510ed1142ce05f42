"""Past changes asked again as they were opened, in arrays, so that many measures can be tried on them quickly."""

from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from caselore import Casebook, Match
from caselore.reviews import changes, votes
from caselore.reviews.changes import person
from caselore.reviews.measures import PARTS, Measure, part_name
from caselore.reviews.scope import Scope

Array = NDArray[Any]
_ANY_AGE = 20
_INSTANT = timedelta(microseconds=1)


class Question(NamedTuple):
    """A change and the earlier ones that might vote on it. `reviewed` and `wrote` have a row for each person."""

    given: Array
    likeness: Array
    ages: Array
    reviewed: Array
    wrote: Array
    right: Array

    def reciprocal_rank(self, measure: Measure) -> float:
        weights = self.given * [measure.weights.get(name, 0) for name in PARTS]
        worth = measure.vote(np.maximum(self.likeness @ weights / (weights.sum() or 1), votes.UNRELATED), self.ages)
        worth[np.argsort(-worth)[measure.votes :]] = 0
        totals = self.reviewed @ worth + measure.authorship * (self.wrote @ worth)
        best = totals[self.right].max(initial=0)
        rank = 1 + np.count_nonzero(totals[~self.right] >= best)
        return 1 / rank if best and rank <= votes.SUGGESTED else 0.0


def questions(book: Casebook, measure: Measure, most: int) -> list[Question]:
    """The latest reviewed changes that had any before them, the oldest first."""
    latest = [match for match in Scope(book).nearest({}, 10 * most) if match.case.meta.get("reviewers")][:most]
    return [question for match in reversed(latest) if (question := _question(book, match, measure))]


def _question(book: Casebook, match: Match, measure: Measure) -> Question | None:
    change = changes.from_entry(match)
    parts, opened = changes.parts(change), min(filter(None, [change.created_at, votes.closed(match)]))
    scope = votes.others(Scope(book, opened - _INSTANT).within("repo", eq=change.repo), parts.get("author"), None)
    # The nearest of any age are there so that a slower decay, or a faster one, has something to find.
    voters = [vote.match for vote in votes.cast_by(scope, parts, replace(measure, votes=max(measure.votes, 50)))]
    pool = list({each.case.id: each for each in (*scope.nearest(parts, _ANY_AGE), *reversed(voters))}.values())
    if not pool:
        return None
    roles = [(person(name), wrote, place) for place, each in enumerate(pool) for name, wrote in votes.people(each)]
    names = sorted({name for name, _, _ in roles} - {parts.get("author")})
    rows, took_part = {name: row for row, name in enumerate(names)}, np.zeros((2, len(names), len(pool)))
    for name, wrote, place in roles:
        if name in rows:
            took_part[int(wrote), rows[name], place] = 1
    likeness = [{part_name(name): part.similarity for name, part in each.breakdown.items()} for each in pool]
    newest, reviewers = votes.present(pool), set(map(person, change.reviewers or ()))
    return Question(
        given=np.array([name in parts for name in PARTS], float),
        likeness=np.array([[each.get(name, 0) for name in PARTS] for each in likeness]),
        ages=np.array([votes.age(each, newest) for each in pool]),
        reviewed=took_part[0],
        wrote=took_part[1],
        right=np.array([name in reviewers for name in names], bool),
    )
