"""How feedback and age adjust a case's similarity."""

import math
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from caselore.cases import words
from caselore.cases.features import Rarity
from caselore.cases.schema import PROBLEM
from caselore.retain import activity
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.texts import Texts
from caselore.retrieve.feedback import CONTEXT_CHARS
from caselore.retrieve.view import View

_CONTEXTS = 32
# Help carries over to fairly like questions, but a failure only to very like ones. Softer weights make search worse.
_HELP_POWER, _FAILURE_POWER = 4, 8
_PRIOR, _FAILURE = 0.2, 0.25
_NO_CONTEXT_WEIGHT = 0.1
_REWRITTEN = 0.25
# The most that a case loses, for every question, by a poor record and by age.
_POOR, _OLD = 0.3, 0.1
_DAY, _HALF_OLD = 86_400_000_000, 730


class _InForce(NamedTuple):
    """The lines of feedback about visible cases, and for each row of the index how poor its whole record is."""

    contexts: Array
    rows: Array
    helped: Array
    failed: Array
    poor: Array


def adjusted(view: View, rows: Array, similarities: Array) -> Array:
    """A case rises part of the way to 1 where it helped with such questions, and sinks toward 0 where it failed."""
    # In whole days, so that one query gives one answer all day.
    days = np.maximum((view.query.as_of or view.at) - view.index.since.data[rows], 0) // _DAY
    scores = similarities * (1 - _OLD * days / (days + _HALF_OLD))
    if not len(view.index.feedback.slots.data):
        return np.asarray(scores)
    lines, likeness = view.remembered("ratings", lambda: _in_force(view)), _likeness(view)

    def bearing(amounts: Array, power: int) -> Array:
        # A line with no context has the place -1, which is the weight appended.
        weights = np.append(likeness**power, _NO_CONTEXT_WEIGHT)[lines.contexts]
        return np.bincount(lines.rows, weights * amounts, len(view.index))[rows]

    helped, failed = bearing(lines.helped, _HELP_POWER), _FAILURE * bearing(lines.failed, _FAILURE_POWER)
    lean = (helped - failed) / (helped + failed + _PRIOR)
    scores *= 1 - _POOR * lines.poor[rows]
    return np.asarray(scores + lean * np.where(lean > 0, 1 - scores, scores))


def _in_force(view: View) -> _InForce:
    index, ratings = view.index, view.index.feedback
    row_of_slot = np.full(len(index.current.data), -1)
    row_of_slot[index.slots.data[view.visible]] = view.visible.nonzero()[0]
    lines = (ratings.in_force(view.query.as_of) & (row_of_slot[ratings.slots.data] >= 0)).nonzero()[0]
    rows, helped = row_of_slot[ratings.slots.data[lines]], ratings.values.data[lines]
    failed = (1 - helped) * np.where(_outdated(view, rows, ratings.revisions.data[lines], helped < 1), _REWRITTEN, 1)
    good, bad = (np.bincount(rows, each, len(index)) for each in (helped, failed))
    return _InForce(ratings.contexts.data[lines], rows, helped, failed, bad / (bad + 4 * good + 3))


def _outdated(view: View, rows: Array, revisions: Array, among: Array) -> Array:
    """Which of these ratings are of a case that has been rewritten since."""
    slots, current = view.index.slots.data, view.index.revisions.data
    places = defaultdict(list)
    for place in (among & (revisions != current[rows])).nonzero()[0].tolist():
        places[rows[place]].append(place)
    outdated = np.zeros(len(rows), bool)
    for row, own in places.items():
        rated = revisions[own].tolist()
        old = activity.rewritten(view.session, int(slots[row]), set(rated), int(current[row]))
        outdated[own] = [revision in old for revision in rated]
    return outdated


def _likeness(view: View) -> Array:
    """The tf-idf cosine of the query with the contexts most like it, and 0 for the rest."""
    ratings, problem = view.index.feedback, view.query.parts.get(PROBLEM)
    likeness = np.zeros(len(ratings.texts.tokens))
    if problem and len(likeness):
        rough = ratings.words.keywords(problem)
        shared = rough.nonzero()[0]
        rarity = cast(Texts, view.index.columns[PROBLEM]).rarity()
        known: dict[str, float] = view.index.population.memo.made("rarities", dict)
        asked = _unit(problem, rarity, known)
        for place in shared[np.argsort(-rough[shared], kind="stable")[:_CONTEXTS]].tolist():
            theirs = _unit(ratings.texts.tokens[place], rarity, known)
            likeness[place] = sum(asked[term] * theirs[term] for term in asked.keys() & theirs.keys())
    return likeness


def _unit(text: str, rarity: Rarity, known: dict[str, float]) -> dict[str, float]:
    terms = _terms(text[:CONTEXT_CHARS])
    known.update({term: rarity(term) for term in terms.keys() - known.keys()})
    weights = {term: known[term] * weight for term, weight in terms.items()}
    length = math.hypot(*weights.values())
    return {term: weight / length for term, weight in weights.items()}


@lru_cache(2048)
def _terms(text: str) -> dict[str, float]:
    return {term: 1 + math.log(count) for term, count in words.bag(text).telling().items()}
