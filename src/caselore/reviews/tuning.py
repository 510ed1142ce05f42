"""Learning the review settings by replaying the project's own history."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from caselore import Casebook, Match
from caselore.cases.records import Value
from caselore.reviews import changes, votes
from caselore.reviews.changes import person
from caselore.reviews.settings import PARTS, Measure, part_name
from caselore.reviews.votes import Scope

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
    parts, opened = changes.comparison_parts(change), min(filter(None, [change.created_at, votes.closed(match)]))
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


_MOST, _FEWEST, _HELD_OUT = 200, 40, 0.4
_WEIGHTS = (0.0, 0.3, 1.0, 2.5, 6.0)
_VOTING = {
    "power": (1.0, 2.0, 3.0, 5.0),
    "days": (2.0, 7.0, 30.0),
    "decay": (0.0, 0.5, 1.0, 2.0),
    "authorship": (0.0, 1.0),
}
_STEPS, _LEAST_GAIN = 5, 0.005
# How many standard errors the gain must reach, which chance alone does one time in twenty.
_SURE = 1.645


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuning(Value):
    """`before` and `after` are mean reciprocal ranks on `changes` held out. `settings` are those now in force."""

    kept: bool
    before: float | None = None
    after: float | None = None
    changes: int = 0
    settings: Mapping[str, Any]
    note: str


def tune(book: Casebook, current: Measure) -> tuple[Tuning, Measure]:
    asked = questions(book, current, _MOST)
    if len(asked) < _FEWEST:
        note = f"Tuning needs {_FEWEST} changes with reviewers and with earlier changes; there are {len(asked)}."
        return Tuning(kept=False, settings=asdict(current), note=note), current
    cut = round(len(asked) * (1 - _HELD_OUT))
    learned = _climbed(current, asked[:cut])
    before, after = _ranks(current, asked[cut:]), _ranks(learned, asked[cut:])
    gains = after - before
    kept = bool(gains.mean() > _SURE * gains.std(ddof=1) / np.sqrt(len(gains)))
    best = learned if kept else current
    return Tuning(
        kept=kept,
        before=float(before.mean()),
        after=float(after.mean()),
        changes=len(gains),
        settings=asdict(best),
        note="The new settings did better on later changes." if kept else "No settings did clearly better.",
    ), best


def _ranks(measure: Measure, asked: Sequence[Question]) -> Array:
    return np.array([question.reciprocal_rank(measure) for question in asked])


def _climbed(measure: Measure, asked: Sequence[Question]) -> Measure:
    """Change the one setting that helps most, a few times over. More steps would fit the noise."""
    best = _ranks(measure, asked).mean()
    for _ in range(_STEPS):
        tried = [(_ranks(each, asked).mean(), each) for each in _one_step_from(measure)]
        score, leader = max(tried, key=lambda pair: pair[0])
        if score < best + _LEAST_GAIN:
            break
        best, measure = score, leader
    return measure


def _one_step_from(measure: Measure) -> Iterator[Measure]:
    for name, options in _VOTING.items():
        yield from (replace(measure, **{name: option}) for option in options)
    for name in PARTS:
        for option in _WEIGHTS:
            if weights := {part: weight for part, weight in (measure.weights | {name: option}).items() if weight}:
                yield replace(measure, weights=weights)
