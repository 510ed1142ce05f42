"""How feedback and age adjust a case's similarity."""

import math
from functools import lru_cache
from typing import cast

import numpy as np

from caselore.cases import words
from caselore.cases.features import Rarity
from caselore.cases.schema import PROBLEM
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.texts import Texts
from caselore.retrieve.feedback import NO_CONTEXT
from caselore.retrieve.view import View

_CONTEXTS = 32
_SHARPNESS, _PRIOR, _FAILURE = 4, 0.2, 0.25
_RISE = 1.0
_SINK = 2.0
_ELSEWHERE = 0.0
_ANYWHERE = 0.1
_REWRITTEN = 0.25
_DAY = 86_400_000_000


def adjusted(view: View, rows: Array, similarities: Array) -> Array:
    """A case rises part of the way to 1 where it helped with such questions, and sinks toward 0 where it failed."""
    # In whole days, so that one query gives one answer all day.
    days = np.maximum((view.query.as_of or view.at) - view.index.since.data[rows], 0) // _DAY
    scores = similarities * (1 - 0.1 * days / (days + 730))
    if not len(view.index.feedback.slots.data):
        return np.asarray(scores)
    helped, failed = (each[rows] for each in _evidence(view))
    lean = (helped - _FAILURE * failed) / (helped + _FAILURE * failed + _PRIOR)
    return np.where(lean > 0, scores + _RISE * lean * (1 - scores), scores * (1 + lean) ** _SINK)


def _evidence(view: View) -> tuple[Array, Array]:
    """For each row, the weight of the feedback for it and against it, as far as that bears on this query."""
    index, ratings = view.index, view.index.feedback
    lines, rows, worth = view.remembered("ratings", lambda: _in_force(view))
    likeness = np.append(_likeness(view) ** _SHARPNESS + _ELSEWHERE, _ANYWHERE)
    assert NO_CONTEXT == -1
    weights, helped = worth * likeness[ratings.contexts.data[lines]], ratings.values.data[lines]
    return np.bincount(rows, weights * helped, len(index)), np.bincount(rows, weights * (1 - helped), len(index))


def _in_force(view: View) -> tuple[Array, Array, Array]:
    """The lines about visible cases, with each one's row, and its worth: less if the case was rewritten since."""
    index, ratings = view.index, view.index.feedback
    row_of_slot = np.full(len(index.current.data), -1)
    row_of_slot[index.slots.data[view.visible]] = view.visible.nonzero()[0]
    lines = (ratings.in_force(view.query.as_of) & (row_of_slot[ratings.slots.data] >= 0)).nonzero()[0]
    rows = row_of_slot[ratings.slots.data[lines]]
    outdated = (ratings.revisions.data[lines] < index.revisions.data[rows]) & (ratings.values.data[lines] < 0.5)
    return lines, rows, np.where(outdated, _REWRITTEN, 1.0)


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
    terms = _terms(text[:4000])
    known.update({term: rarity(term) for term in terms.keys() - known.keys()})
    weights = {term: known[term] * weight for term, weight in terms.items()}
    length = math.hypot(*weights.values())
    return {term: weight / length for term, weight in weights.items()}


@lru_cache(2048)
def _terms(text: str) -> dict[str, float]:
    return {term: 1 + math.log(count) for term, count in words.bag(text).telling().items()}
