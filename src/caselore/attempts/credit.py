"""Credit assignment: the weak feedback that a judged attempt gives the precedents that it was shown.

A precedent is rated by the run's *advantage*: its verdict less the success rate of similar cases. So on hard tasks a
failure costs a precedent little and a success earns it much, and only one that keeps preceding failure sinks.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b

from caselore.attempts.protocol import CasebookLike
from caselore.attempts.runs import is_failed, is_run_key, run_outcomes
from caselore.cases import tokenize, validation
from caselore.cases.errors import CaseloreError, NotFoundError, quote
from caselore.cases.records import Case, mean_verdict, solution_outcomes
from caselore.cases.results import Entry

_NEUTRAL = 0.5
# How far from neutral a whole unit of advantage moves a rating. A person's own rating is 0 or 1, and so counts more.
_STRENGTH = 0.5
_NEIGHBOURS = 20
# Similar cases were shown the same precedents, so a rate of 0 may be their doing. So failure always costs.
_MIN_EXPECTED, _MAX_EXPECTED = 0.25, 0.75
# The run is taken to have followed a precedent if their work overlaps this much (Jaccard index) ...
_MIN_OVERLAP = 0.3
# ... and nearly as much as with the closest one.
_MIN_SHARE_OF_CLOSEST = 0.8
_COMPARED_CHARS = 5000

_log = logging.getLogger("caselore")


def rate_precedents(book: CasebookLike, entry: Entry) -> None:
    """Bring the ratings that a case's attempt gave into line with its verdict, which may be new, changed or gone."""
    case_id = str(entry.case.id)
    cited = [citation.case_id for citation in book.citations(source=case_id)]
    if not cited:
        return
    # One key for each attempt, so that a corrected verdict corrects its ratings.
    key = f"attempt:{blake2b(case_id.encode(), digest_size=8).hexdigest()}"
    ratings = _ratings(book, entry, cited)
    for precedent_id in cited:
        # The precedent may have been erased meanwhile, or never rated.
        with suppress(NotFoundError):
            if precedent_id in ratings:
                helped = ratings[precedent_id]
                book.record_feedback(precedent_id, helped, context=entry.case.problem, source=case_id, key=key)
            elif book.get(precedent_id).feedback_count:
                book.retract(precedent_id, key)


def rate_after_verdict(book: CasebookLike, entry: Entry, key: str | None) -> None:
    """As `rate_precedents`, if `key` is a run's. Its verdict is stored, and stands even if the index is unreachable."""
    if not is_run_key(key):
        return
    try:
        rate_precedents(book, entry)
    except CaseloreError as error:
        _log.warning("The verdict on %s is stored, but its precedents were not rated: %s", quote(entry.case.id), error)


def _ratings(book: CasebookLike, entry: Entry, cited: Sequence[str]) -> dict[str, float]:
    last_run = next(reversed(solution_outcomes(run_outcomes(entry.outcomes))), None)
    # A crash says nothing about the advice.
    if last_run is None or last_run.success is None or last_run.exception is not None:
        return {}
    precedents = [book.get(precedent_id) for precedent_id in cited if precedent_id in book]
    work = _work_terms(entry.case)
    overlaps = {str(precedent.case.id): _jaccard(work, _work_terms(precedent.case)) for precedent in precedents}
    closest = max(overlaps.values(), default=0)
    threshold = max(_MIN_OVERLAP, _MIN_SHARE_OF_CLOSEST * closest)
    followed = {precedent_id for precedent_id, overlap in overlaps.items() if overlap >= threshold}
    warnings = {str(precedent.case.id) for precedent in precedents if _is_warning(precedent)}

    advantage = float(last_run.success) - _expected_success(book, str(entry.case.id))
    # With no sign of which example was followed, they all share the result.
    rated = (followed or set(overlaps)) - warnings
    if advantage > 0:
        # A warning is credited for a success that steered clear of it. It is never blamed: it did not say what to do.
        rated |= warnings - followed
    return dict.fromkeys(rated, round(_NEUTRAL + _STRENGTH * advantage, 3))


def _expected_success(book: CasebookLike, case_id: str) -> float:
    """The success rate of similar cases, weighted by similarity, with one imaginary even case as a prior."""
    total, weight = _NEUTRAL, 1.0
    for match in book.retrieve(like=case_id, k=_NEIGHBOURS, track=False).matches:
        if (verdict := mean_verdict(match.outcomes)) is not None:
            total += match.similarity * verdict
            weight += match.similarity
    return min(max(total / weight, _MIN_EXPECTED), _MAX_EXPECTED)


def _is_warning(precedent: Entry) -> bool:
    return is_failed(mean_verdict(precedent.outcomes))


def _work_terms(case: Case) -> set[str]:
    """The words of what was done. Those of the problem are left out, since every precedent shares them."""
    work = [case.solution or "", *([step.action, *step.params.values()] for step in case.plan)]
    text = validation.encode_json(work).decode()[:_COMPARED_CHARS]
    return set(tokenize.bag_of_words(text).counts) - set(tokenize.bag_of_words(case.problem or "").counts)


def _jaccard(first: set[str], second: set[str]) -> float:
    return len(first & second) / len(first | second) if first or second else 0.0
