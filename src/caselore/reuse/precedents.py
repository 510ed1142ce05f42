"""Which of the nearest cases a model will learn most from. The brief and the examples both choose by this.

Search finds cases that share rare words, and in a short request the rarest is often a value: "rivers in Texas" finds
"cities in Texas" before "rivers in Ohio". So where requests follow patterns, the candidates are reranked with their
values blanked out (delexicalised). A kernel ridge regression from wording to solution, fitted on the candidates alone,
then says whose solution is most like the one that the query needs.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import tokenize
from caselore.cases.format import as_text
from caselore.cases.records import PASS_MARK
from caselore.cases.results import Match
from caselore.cases.schema import PROBLEM
from caselore.retrieve import usefulness
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse.neighbours import group_means

# A longer request is prose, in which word order is no guide.
_MAX_PATTERN_CHARS = 400
_SOLUTION_CHARS = 1000
# The query follows a pattern if this share of its words, in order, are those of some candidate.
_MIN_PATTERN_MATCH = 0.5
_RIDGE_PENALTY = 0.1
# The shares of the regression, of the wording itself, and of the search's own score, which keeps the values.
_PREDICTED_SHARE, _WORDING_SHARE, _SEARCH_SHARE = 0.7, 0.15, 0.15
# A quoted text or a number.
_LITERAL = re.compile(r"'([^'\n]{1,60})'|\"([^\"\n]{1,60})\"|\b(\d+)\b")
_BLANK = "_"


class Candidate(NamedTuple):
    """A case that may be shown. Few are, and outcomes are slow to read, so `read_matches` reads only theirs.

    Attributes:
        row: Its row in the index.
        body: Its stored content.
        similarity: Its similarity to the query.
        relevance: That, adjusted for feedback and age, and by `rerank`.
        worked: Whether its solution's mean verdict and its latest one both pass, or None if it was never judged.
    """

    row: int
    body: Mapping[str, Any]
    similarity: float
    relevance: float
    worked: bool | None

    @property
    def problem(self) -> str:
        return self.body.get("problem") or ""

    @property
    def solution(self) -> Any:
        return self.body.get("solution")


def read_candidates(view: View, found: Found) -> list[Candidate]:
    """These rows as candidates, the most relevant first."""
    relevance, worked = usefulness.adjusted_scores(view, *found).tolist(), _worked(view, found.rows)
    rows, similarities = found.rows.tolist(), found.similarities.tolist()
    return _most_relevant_first(map(Candidate, rows, view.bodies(found.rows), similarities, relevance, worked))


def read_matches(view: View, candidates: Sequence[Candidate]) -> list[Match]:
    """The candidates as results, with their outcomes."""
    rows = np.array([candidate.row for candidate in candidates], np.int64)
    return list(view.matches(Found(rows, np.array([candidate.similarity for candidate in candidates]))))


def _worked(view: View, rows: Array) -> list[bool | None]:
    log, (cases, lines) = view.index.outcomes, view.solution_verdicts(rows)
    order = np.lexsort((log.numbers.data[lines], log.at.data[lines]))
    cases, verdicts = cases[order], log.values.data[lines[order]]
    latest = dict(zip(cases.tolist(), verdicts.tolist(), strict=True))
    means = group_means(cases, verdicts, len(rows)).tolist()
    return [min(mean, latest[case]) >= PASS_MARK if case in latest else None for case, mean in enumerate(means)]


def rerank(view: View, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates, with those whose solution the query is likeliest to need first."""
    problem, n_solved = view.query.parts.get(PROBLEM), sum(candidate.solution is not None for candidate in candidates)
    if not problem or len(problem) > _MAX_PATTERN_CHARS or n_solved < 2:
        return list(candidates)
    values = _values_pattern(candidates)
    problems = [_terms(text, values) for text in (problem, *(candidate.problem for candidate in candidates))]
    in_order = _overlaps(problems)
    if in_order[0, 1:].max() < _MIN_PATTERN_MATCH:
        return list(candidates)

    kernel = (in_order + _overlaps([sorted(set(terms)) for terms in problems])) / 2
    # These similarities need not be positive definite, and least squares cannot fail.
    weights = np.linalg.lstsq(kernel[1:, 1:] + _RIDGE_PENALTY * np.eye(len(candidates)), kernel[0, 1:], rcond=None)[0]
    solutions = [_terms(as_text(candidate.solution or "")[:_SOLUTION_CHARS], values) for candidate in candidates]
    predicted = (_overlaps(solutions) @ weights).clip(0, 1)
    by_pattern = _PREDICTED_SHARE * predicted + _WORDING_SHARE * in_order[0, 1:] ** 2

    rows, _, similarities, relevance, _ = zip(*candidates, strict=True)
    shares = {name: share for name, share in view.shares().items() if name in view.schema.features}
    by_features = sum(share * view.scores[name].at(np.array(rows)) for name, share in shares.items())
    by_text = (1 - sum(shares.values())) * by_pattern + _SEARCH_SHARE * (np.array(similarities) - by_features)
    rescored = (by_features + by_text) * np.array(relevance) / np.maximum(similarities, 1e-9)
    return _most_relevant_first(
        candidate._replace(relevance=score) for candidate, score in zip(candidates, rescored.tolist(), strict=True)
    )


def _most_relevant_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    # Rounded, so that equals keep the search's order.
    return sorted(candidates, key=lambda candidate: -round(candidate.relevance, 9))


def _values_pattern(cases: Iterable[Candidate]) -> re.Pattern[str] | None:
    """Matches the values: what a solution copies from its own problem, as a quoted text or a number."""
    values = set()
    for case in cases:
        problem = case.problem[:_MAX_PATTERN_CHARS].casefold()
        literals = chain.from_iterable(_LITERAL.findall(as_text(case.solution or "")[:_SOLUTION_CHARS].casefold()))
        values |= {literal for literal in literals if literal.strip() and literal in problem}
    longest_first = sorted(values, key=lambda value: (-len(value), value))
    return re.compile(rf"(?i)\b(?:{'|'.join(map(re.escape, longest_first))})\b") if values else None


def _terms(text: str, values: re.Pattern[str] | None) -> list[str]:
    """A text's terms in order, common words too, with each value blanked."""
    blanked = values.sub(_BLANK, text[:_SOLUTION_CHARS]) if values else text[:_SOLUTION_CHARS]
    return list(chain.from_iterable(map(tokenize.terms_of, blanked.split())))


def _overlaps(sequences: Sequence[Sequence[str]]) -> Array:
    """For each pair, the share of their terms that are in their longest common subsequence."""
    from rapidfuzz.distance import Indel
    from rapidfuzz.process import cdist

    return np.asarray(cdist(sequences, sequences, scorer=Indel.normalized_similarity), np.float64)
