"""Conversational case-based reasoning: which unknown feature would tell most about the answer.

The cases that fit what is known so far are weighted by how well they fit. A question's worth is its information gain
on those cases: the mutual information between its answer and theirs.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.records import Value
from caselore.cases.results import Match
from caselore.cases.validation import from_token
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Column, NumberColumn
from caselore.retrieve.columns.labels import MISSING, PairwiseColumn
from caselore.retrieve.columns.sets import SetColumn
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.kernel import MIN_CASES_TO_FIT
from caselore.reuse.suggest.evidence import Evidence
from caselore.reuse.suggest.suggestion import matches_on_parts

# Each known feature that a case contradicts divides its weight by e to this power, and a text counts by its
# similarity to this other power.
_CONTRADICTION, _TEXT_POWER = 4.0, 4
# Once this many cases fit all that is known, the others are set aside.
_ENOUGH_EXACT = 5
# Cases with less than this share of the best one's weight are left out.
_NEGLIGIBLE = 1e-4
# A number is asked about as if its answer fell in one of this many equally likely ranges.
_RANGES = 5
# A set is asked about by its few members that are nearest to an even split.
_MEMBERS = 4
# In bits: a question that tells less is not worth a person's time.
_MIN_GAIN = 0.005
_MAX_ANSWERS, _MAX_PRECEDENTS = 8, 3


@dataclass(frozen=True, kw_only=True, slots=True)
class Question(Value):
    """A feature that is worth asking about.

    Attributes:
        id: Names the query in `explain`. The questions of one call share it.
        feature: The feature's name.
        gain: How much its answer is expected to tell, in bits. One bit halves the possibilities.
        answers: Its likely values, the likeliest first. For a number they are typical values, and for a set, members.
        precedents: The cases that best fit what is known so far.
        notes: Where the evidence is thin.
    """

    id: str
    feature: str
    gain: float
    answers: tuple[Any, ...]
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


class _Answers(NamedTuple):
    """A feature's answer in each case as a small number, or -1 for none, and its likely values."""

    codes: Array
    likely: list[Any]


def best_questions(
    view: View, feature: str | None, skip: Collection[str], k: int
) -> tuple[list[Question], Array, tuple[Match, ...]]:
    """The `k` most telling questions, with the rows and the matches of their precedents.

    Args:
        view: The query's view.
        feature: The category whose value is sought, or None for the solution.
        skip: Features not to ask about.
        k: How many questions to give at most.
    """
    for name in skip if view.session.slots else ():
        if name not in view.schema.features:
            raise InputError(f"There is no feature {quote(name)} to skip. {did_you_mean(name, view.schema.features)}")
    evidence = Evidence(view, feature, keep_unrelated=True)
    weights = _fit(evidence)
    places = (weights > _NEGLIGIBLE * weights.max(initial=0)).nonzero()[0]
    if len(places) < 2:
        return [], places[:0], ()
    rows, weights = evidence.rows[places], weights[places] / weights[places].sum()
    labels = np.unique(evidence.labels[places], return_inverse=True)[1]
    found = sorted(_gains(view, rows, weights, labels, {*skip, *view.query.parts, feature}), key=lambda each: -each[1])

    cited = rows[np.argsort(-weights, kind="stable")[:_MAX_PRECEDENTS]]
    precedents, sentences = matches_on_parts(evidence, cited), list(view.caveats)
    if len(rows) < MIN_CASES_TO_FIT:
        sentences.append(f"With only {notes.count_cases(len(rows))} to go by, the gains are rough.")
    shared: dict[str, Any] = {"id": view.id, "precedents": precedents, "notes": tuple(sentences)}
    questions = [
        Question(feature=name, gain=gain, answers=tuple(likely[:_MAX_ANSWERS]), **shared)
        for name, gain, likely in found[:k]
    ]
    return (questions, cited, precedents) if questions else ([], cited[:0], ())


def _fit(evidence: Evidence) -> Array:
    """How well each case fits what is known, and speaks for its answer."""
    view, weights = evidence.view, np.minimum(evidence.record.support, 1)
    if np.count_nonzero(weights[evidence.is_same]) >= _ENOUGH_EXACT:
        return np.asarray(weights * evidence.is_same)
    mean_share = 1 / max(len(evidence.shares), 1)
    distances = np.zeros(len(evidence.rows))
    for name, offsets in evidence.offsets.items():
        distances += evidence.shares[name] / mean_share * np.abs(offsets)
    weights = weights * np.exp(-_CONTRADICTION * (distances - distances.min(initial=np.inf)))
    for name in evidence.texts:
        similarities = view.scores[name].at(evidence.rows)
        if similarities.any():
            weights = weights * (similarities / similarities.max()) ** _TEXT_POWER
    return np.asarray(weights)


def _gains(
    view: View, rows: Array, weights: Array, labels: Array, known: Collection[str | None]
) -> Iterator[tuple[str, float, list[Any]]]:
    for name, part in view.schema.features.items():
        if name in known or not part.weight or (answers := _answers(view.index.columns[name], rows, weights)) is None:
            continue
        if (gain := _information_gain(answers.codes, labels, weights)) >= _MIN_GAIN:
            yield name, round(gain, 6), answers.likely


def _answers(column: Column, rows: Array, weights: Array) -> _Answers | None:
    """None for a feature that cannot be asked about, such as a text or a vector."""
    if isinstance(column, NumberColumn):
        return _number_answers(column, rows, weights)
    if isinstance(column, SetColumn) and column.feature.traits.labels:
        return _member_answers(column, rows, weights)
    if not isinstance(column, PairwiseColumn) or column.feature.traits.long:
        return None
    stored, firsts, codes = np.unique(column.codes.data[rows], return_index=True, return_inverse=True)
    likeliest = stored[np.lexsort((firsts, -np.bincount(codes, weights).round(9)))][: _MAX_ANSWERS + 1]
    likely = [from_token(column.vocabulary.tokens[code]) for code in likeliest.tolist() if code != MISSING]
    return _Answers(codes - (stored[0] == MISSING), likely)


def _number_answers(column: NumberColumn, rows: Array, weights: Array) -> _Answers | None:
    numbers = column.numbers.data[rows]
    order = np.argsort(numbers, kind="stable")[: np.count_nonzero(~np.isnan(numbers))]
    if not len(order):
        return None
    reached = np.cumsum(weights[order])
    edges = np.unique(numbers[order[reached.searchsorted(np.arange(1, _RANGES) / _RANGES * reached[-1])]])
    codes = np.where(np.isnan(numbers), -1, edges.searchsorted(numbers))
    # Each range is stood for by its median.
    shares = np.bincount(codes[order], weights[order])
    medians = numbers[order].take(reached.searchsorted(np.cumsum(shares) - shares / 2), mode="clip")
    likeliest = np.argsort(-shares.round(9), kind="stable")[: np.count_nonzero(shares)]
    values = map(column.value_at, medians[likeliest].tolist())
    return _Answers(codes, [int(each) if isinstance(each, float) and each.is_integer() else each for each in values])


def _member_answers(column: SetColumn, rows: Array, weights: Array) -> _Answers:
    place_of = np.full(len(column.sizes.data), -1)
    place_of[rows] = np.arange(len(rows))
    members, holders = column.postings.everything()
    members, holders = members[place_of[holders] >= 0], place_of[holders[place_of[holders] >= 0]]
    shares, tokens = np.bincount(members, weights[holders]).round(9), column.vocabulary.tokens
    held = sorted(shares.nonzero()[0].tolist(), key=lambda member: (-shares[member], tokens[member]))
    codes = np.where(column.sizes.data[rows] < 0, -1, 0)
    for bit, member in enumerate(sorted(held, key=lambda member: abs(shares[member] - 0.5))[:_MEMBERS]):
        codes[holders[members == member]] += 1 << bit
    return _Answers(codes, [from_token(tokens[member]) for member in held[:_MAX_ANSWERS]])


def _information_gain(answers: Array, labels: Array, weights: Array) -> float:
    """In bits, the mutual information of answers and labels, scaled by the chance of getting an answer that helps."""
    is_known = answers >= 0
    answers, labels, weights = answers[is_known], labels[is_known], weights[is_known]
    if not len(answers):
        return 0.0
    chance_known = weights.sum()
    weights = weights / chance_known
    pairs = np.unique(answers * (labels.max() + 1) + labels, return_inverse=True)[1]
    by_answer, by_label, by_pair = (np.bincount(codes, weights) for codes in (answers, labels, pairs))
    information = _entropy(by_answer) + _entropy(by_label) - _entropy(by_pair)
    # A value that only one case has, such as a serial number, is unlikely to be given again (Good-Turing).
    n_cases = 1 / np.square(weights).sum()
    unrepeated = weights[np.bincount(answers)[answers] == 1].sum() * n_cases / (n_cases + 2)
    return float(information * chance_known * (1 - unrepeated))


def _entropy(shares: Array) -> float:
    shares = shares[shares > 0]
    return float(-shares @ np.log2(shares))
