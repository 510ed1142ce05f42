"""Which cases a brief shows: the best fix first, the failures that are as near, and no two that say the same."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caselore.cases import tokenize, validation
from caselore.cases.format import as_text
from caselore.retrieve.view import View
from caselore.reuse.precedents import Candidate, read_candidates, rerank

_CANDIDATES = 30  # Several times what is shown, since near-duplicates are folded into one.
_MIN_SIMILARITY = 0.2  # Below this, a match shares little more than a stray word with the query.
_MIN_FIX_SIMILARITY = 0.1  # Where all that is near has failed, a fix is worth showing from further away.
_MIN_SHARE_OF_BEST = 0.4  # A match far behind the best one would only distract.
_MAX_LEADS, _MAX_PRECEDENTS = 4, 6  # More would lengthen the prompt with ever weaker matches.
_DUPLICATE_OVERLAP = 0.8  # The Jaccard index of two cases' words above which the second adds nothing.
_MANY_WORDS, _MIN_WORD_OVERLAP = 20, 0.4  # Texts so long that share fewer words, unstemmed, cannot reach that.
_COMPARED_CHARS = 5000  # The start of a text is enough to tell a duplicate, and bounds the cost.


def choose_for_brief(view: View) -> list[tuple[Candidate, int]]:
    """The cases worth showing, in the order in which a small budget keeps them, each with its number of duplicates."""
    candidates = read_candidates(view, view.nearest(_CANDIDATES, floor=_MIN_SIMILARITY))
    warnings = [candidate for candidate in _near_the_best(view, candidates) if candidate.worked is False]
    others = [candidate for candidate in candidates if candidate.worked is not False]
    leads = _near_the_best(view, rerank(view, others))
    best_fix = next((candidate for candidate in leads if candidate.worked), None)
    if best_fix is None and warnings:
        best_fix = _nearest_fix(view)
    if best_fix:
        leads = [best_fix, *(candidate for candidate in leads if candidate.row != best_fix.row)]

    kept_leads = _fold_duplicates(leads, _MAX_LEADS)
    # Beside enough that worked, a failure earns its place only by being as near as any of them.
    if len(kept_leads) == _MAX_LEADS:
        warnings = [candidate for candidate in warnings if candidate.relevance >= others[0].relevance]
    kept_warnings = _fold_duplicates(warnings, _MAX_PRECEDENTS - len(kept_leads))
    ordered = [*kept_leads[:1], *kept_warnings[:1], *kept_leads[1:], *kept_warnings[1:]]
    return [(kept.candidate, kept.duplicates) for kept in ordered]


def _near_the_best(view: View, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that are not far behind the first, with any that came to nothing last."""
    ordered = sorted(candidates, key=lambda candidate: _came_to_nothing(view, candidate))
    return [candidate for candidate in ordered if candidate.relevance >= _MIN_SHARE_OF_BEST * ordered[0].relevance]


def _nearest_fix(view: View) -> Candidate | None:
    """The nearest case that worked, however many failures are nearer."""
    found = view.nearest(_CANDIDATES, view.solution_success() > 0, floor=_MIN_FIX_SIMILARITY)
    return next((candidate for candidate in read_candidates(view, found) if candidate.worked), None)


def _came_to_nothing(view: View, candidate: Candidate) -> bool:
    """Whether the case was tried, as a cancelled run was, but has no solution, verdict or result to show."""
    if candidate.solution is not None or candidate.worked is not None:
        return False
    log = view.index.outcomes
    _, lines, _ = log.by_slot.of_each(view.index.slots.data[[candidate.row]])
    lines = lines[log.in_force(view.query.as_of, lines)]
    return bool(len(lines)) and all(np.isnan(log.amounts(name)[lines]).all() for name in (None, *view.settings.results))


class _Wording:
    """A text to tell duplicates by. Splitting a long one into terms is slow, and its plain words seldom leave doubt."""

    def __init__(self, text: str, fallback: Iterable[str] = ()) -> None:
        self._text, self._fallback = text[:_COMPARED_CHARS], fallback
        self._words = set(self._text.casefold().split())

    @cached_property
    def _terms(self) -> set[str]:
        return set(tokenize.terms_in_order(self._text)) or set(self._fallback)

    def resembles(self, other: "_Wording") -> bool:
        if min(len(self._words), len(other._words)) >= _MANY_WORDS and not _overlaps(
            self._words, other._words, _MIN_WORD_OVERLAP
        ):
            return False
        return _overlaps(self._terms, other._terms, _DUPLICATE_OVERLAP)


@dataclass
class _Distinct:
    """A candidate that is unlike those before it, and how many later ones nearly equal it."""

    candidate: Candidate
    problem: _Wording
    solution: _Wording
    duplicates: int = 0

    @classmethod
    def of(cls, candidate: Candidate) -> "_Distinct":
        features = (f"{name}={validation.token(value)}" for name, value in candidate.body.get("features", {}).items())
        actions = (step["action"] for step in candidate.body.get("plan", ()))
        solution = " ".join([*actions, as_text(candidate.solution or "")])
        return cls(candidate, _Wording(candidate.problem, features), _Wording(solution))

    def resembles(self, other: "_Distinct") -> bool:
        return (
            self.candidate.worked == other.candidate.worked
            and self.problem.resembles(other.problem)
            and self.solution.resembles(other.solution)
        )


def _fold_duplicates(candidates: Sequence[Candidate], count: int) -> list[_Distinct]:
    """The first `count` candidates that differ, each with the number of the others that nearly equal it."""
    kept: list[_Distinct] = []
    for new in map(_Distinct.of, candidates):
        if original := next(filter(new.resembles, kept), None):
            original.duplicates += 1
        elif len(kept) < count:
            kept.append(new)
    return kept


def _overlaps(first: set[str], second: set[str], jaccard_index: float) -> bool:
    n_shared = len(first & second)
    return n_shared >= jaccard_index * (len(first) + len(second) - n_shared)
