"""Suggesting an answer, and holding it back unless it is sure enough."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.query import weight_shares
from caselore.cases.records import Value
from caselore.cases.results import Match
from caselore.cases.schema import PROBLEM
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View, Weights
from caselore.reuse import notes
from caselore.reuse.kernel import MIN_CASES_TO_FIT
from caselore.reuse.suggest.differences import decisive_difference
from caselore.reuse.suggest.evidence import Evidence
from caselore.reuse.suggest.model import Prediction, predict

# As many options, and precedents for each, as a person will read.
_MAX_OPTIONS, _MAX_PRECEDENTS = 5, 3
# Surer answers may make up for less sure ones, but none is given whose risk is more than this many times the allowed.
_MAX_RISK_RATIO = 5
# How many of an answer's problems show what may vary.
_MAX_EXAMPLES = 30
# Below this probability, the best option is more likely wrong than right.
_DOUBTFUL = 0.5


@dataclass(frozen=True, kw_only=True, slots=True)
class Choice(Value):
    """One answer that past cases suggest.

    Attributes:
        value: The solution, or the category's value.
        probability: The chance that it is right for the query.
        worked: How many times it worked on the similar cases that were consulted. A partial success counts in part.
        failed: How many times it failed on them.
        precedents: The ids of the nearest cases that have this answer: first those that speak for it.
    """

    value: Any
    probability: float
    worked: float
    failed: float
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Suggestion(Value):
    """The likeliest answer to a new problem.

    Attributes:
        id: Pass this to `explain`, or to `record_feedback`.
        value: The best option's value. None if there is nothing to go by, or it is not sure enough for `precision`.
        probability: The chance that the best option is right, even if it is held back. 0 if there is none.
        options: The likeliest answers, best first. What their probabilities leave of 1 goes to other answers,
            including ones that no case has.
        precedents: The options' precedents, in the same order.
        notes: Where the evidence is thin, and why `value` is None if it is.
    """

    id: str
    value: Any
    probability: float
    options: tuple[Choice, ...]
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


def suggest(view: View, feature: str | None, precision: float | None) -> tuple[Suggestion, Array]:
    """The suggestion, and the rows of its precedents.

    Args:
        view: The query's view.
        feature: The category to suggest a value of, or None for the solution.
        precision: How often the answers that are given must be right, or None to give the best in any case.
    """
    evidence = Evidence(view, feature)
    suggestion, rows = suggest_from(evidence, precision)
    return replace(suggestion, precedents=matches_on_parts(evidence, rows) if len(rows) else ()), rows


def suggest_from(evidence: Evidence, precision: float | None) -> tuple[Suggestion, Array]:
    """The suggestion, with only the rows of its precedents, which are slow to read."""
    view, record = evidence.view, evidence.record
    if not len(evidence.rows):
        note = nothing_to_go_by(evidence)
        return Suggestion(
            id=view.id, value=None, probability=0.0, options=(), precedents=(), notes=(note,)
        ), evidence.rows

    prediction = predict(evidence)
    ranked = _ranked(evidence, prediction)
    cited = [evidence.rows[_cited(cases, record.support)] for _, cases in ranked]
    rows, bodies = np.concatenate(cited), view.bodies(np.array([own[0] for own in cited]))
    options = tuple(
        Choice(
            value=evidence.target.value(body),
            probability=round(probability, 6),
            worked=_tidy(record.worked[cases].sum()),
            failed=_tidy(record.failed[cases].sum()),
            precedents=tuple(view.ids(own_rows)),
        )
        for (probability, cases), own_rows, body in zip(ranked, cited, bodies, strict=True)
    )

    best, best_cases = options[0], ranked[0][1]
    supporters = best_cases[record.support[best_cases] > 0]
    objection: str | None
    if not len(supporters):
        objection = "Every solution that was tried on similar cases failed."
    else:
        objection = None if precision is None else _objection(evidence, prediction, supporters, precision)
    sentences = [objection] if objection else _doubts(evidence, best)
    sentences += notes.query_notes(view, rows, _weights(evidence))
    suggestion = Suggestion(
        id=view.id,
        value=None if objection else best.value,
        probability=best.probability,
        options=options,
        precedents=(),
        notes=tuple(sentences),
    )
    return suggestion, rows


def nothing_to_go_by(evidence: Evidence) -> str:
    """The note for a query that has no precedent."""
    feature = evidence.target.feature
    wanted = "a solution" if feature is None else f"a value for {quote(feature)}"
    if evidence.target.eligible.any():
        return f"No case that has {wanted} resembles the query."
    return f"No case has {wanted} to go by.{notes.filter_hint(evidence.view)}"


def matches_on_parts(evidence: Evidence, rows: Array) -> tuple[Match, ...]:
    """These rows as matches, with the similarity that `retrieve` would give them on the parts that were used."""
    view, weights = evidence.view, _weights(evidence)
    similarities = np.zeros(len(rows))
    for name, share in weight_shares(view.query.parts, view.schema, weights).items():
        similarities += share * view.scores[name].at(rows)
    return view.matches(Found(rows, np.minimum(similarities, 1)), weights)


def _weights(evidence: Evidence) -> Weights:
    """The weights that leave out the category which is asked for, if the query gives it."""
    feature, tuned = evidence.target.feature, evidence.tuned.weights
    if feature is not None and feature in evidence.view.query.parts:
        return {**(tuned or {}), feature: 0.0}
    return tuned


def _ranked(evidence: Evidence, prediction: Prediction) -> list[tuple[float, Array]]:
    """The best answers' probabilities, each with the places of its cases, the nearest first."""
    answers = prediction.labels.searchsorted(evidence.labels[prediction.cases])
    nearest = np.unique(answers, return_index=True)[1]
    best = np.lexsort((nearest, -prediction.probabilities.round(6)))[:_MAX_OPTIONS]
    # That the nearest case's solution failed is worth knowing, however many are likelier.
    if answers[0] not in best and evidence.record.against[prediction.cases[0]]:
        best[-1] = answers[0]
    return [(float(prediction.probabilities[answer]), prediction.cases[answers == answer]) for answer in best]


def _cited(cases: Array, support: Array) -> Array:
    """The nearest cases that speak for an answer, with the nearest that speaks against it, if any does."""
    against = cases[support[cases] == 0]
    speaking_for = cases[support[cases] > 0][: _MAX_PRECEDENTS - bool(len(against))]
    return np.concatenate([speaking_for, against])[:_MAX_PRECEDENTS]


def _tidy(amount: float) -> float:
    rounded = round(float(amount), 6)
    return int(rounded) if rounded.is_integer() else rounded


def _objection(evidence: Evidence, prediction: Prediction, supporters: Array, precision: float) -> str | None:
    """Why the best answer must not be given at this precision, if there is a reason."""
    if not _reaches(prediction, precision):
        probability = prediction.probabilities.max()
        return f"Held back: at {probability:.0%}, the best option is not sure enough for a precision of {precision:g}."
    view = evidence.view
    for name in sorted(view.query.parts.keys() - {*evidence.shares, evidence.target.feature}):
        # A feature gets no weight while all cases agree on it, which is no sign that another value would not matter.
        counts = view.index.columns[name].value_counts(evidence.target.eligible) or []
        if len(counts) == 1 and view.scores[name].at(evidence.rows[supporters]).max() < 1:
            return f"The best option is held back, because its precedents all have {name} {quote(counts[0][0])}."
    if evidence.is_same[supporters].any():
        return None
    firsts = np.sort(np.unique(evidence.problems[0][supporters], return_index=True)[1])
    bodies = view.bodies(evidence.rows[supporters[firsts[:_MAX_EXAMPLES]]])
    for name, text in evidence.texts.items():
        wordings = [(body if name == PROBLEM else body.get("features", {})).get(name) or "" for body in bodies]
        if difference := decisive_difference(text.text, wordings):
            return f"The best option is held back, because {difference}."
    for name, offsets in evidence.offsets.items():
        values = [body.get("features", {}).get(name) for body in bodies]
        if offsets[supporters].all() and values[0] is not None and values.count(values[0]) == len(values):
            return f"The best option is held back, because its precedents all have {name} {quote(values[0])}."
    return None


def _reaches(prediction: Prediction, precision: float) -> bool:
    """Whether answers at least as sure as this one are right often enough, going by the problems nearby."""
    probability = float(prediction.probabilities.max())
    if probability >= precision:
        return True
    if 1 - probability > _MAX_RISK_RATIO * (1 - precision):
        return False
    as_sure = prediction.peers >= probability
    expected = np.append(prediction.peers[as_sure], probability).mean()
    observed = np.append(prediction.peers_right[as_sure], probability).mean()
    # Both estimate the same share, the first steadily and the second without trusting the model.
    return bool((expected + observed) / 2 >= precision)


def _doubts(evidence: Evidence, best: Choice) -> list[str]:
    sentences = []
    if not evidence.shares:
        sentences.append("The query has no parts, so this is the casebook's most usual answer.")
    elif best.probability < _DOUBTFUL:
        sentences.append("Even the best option is more likely wrong than right.")
    if len(evidence.rows) < MIN_CASES_TO_FIT:
        sentences.append(f"With only {notes.count_cases(len(evidence.rows))} to go by, the probabilities are rough.")
    return sentences
