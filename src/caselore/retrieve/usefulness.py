"""Ranking by more than similarity: feedback, age and the caller's discount."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from caselore.cases import times, tokenize, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features import Rarity
from caselore.cases.schema import PROBLEM
from caselore.retain import activity, feed, lookup
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.log_columns import CONTEXT_CHARS, NO_CONTEXT
from caselore.retrieve.view import Found, View, running_sums, sums_by_case

# How many of the contexts most like the query have their feedback counted.
_CONTEXTS = 32
# Feedback counts as its context's similarity to the query, to these powers. Help carries over to fairly similar
# questions, but a failure only to very similar ones. Lower powers make search worse.
_HELP_POWER, _FAILURE_POWER = 4, 8
# Neutral feedback that every case starts with, so that a faint signal moves it little.
_PRIOR_WEIGHT = 0.2
# What feedback counts for if it is a failure, if it has no context, and if it is a failure of text since rewritten.
_FAILURE_WEIGHT = 0.25
_NO_CONTEXT_WEIGHT = 0.1
_REWRITTEN_WEIGHT = 0.25
# The most that a case loses, for every question, by a poor record and by age.
_POOR_RECORD_PENALTY, _AGE_PENALTY = 0.3, 0.1
# In a case's whole record, one help offsets this many failures, and this many bring half of the penalty.
_FAILURES_PER_HELP, _FAILURES_TO_HALF = 4, 3
_DAYS_TO_HALF_PENALTY = 730

_RANKS = ("similarity", "usefulness")
Discount = Callable[[Mapping[str, Any]], float]


class Ranking(NamedTuple):
    """The best cases of a view. `scores` is None if they are the similarities."""

    view: View
    found: Found
    scores: list[float] | None


@contextmanager
def rank_cases(
    open_view: Callable[[], AbstractContextManager[View]], k: int, floor: float, rank: str, discount: Discount | None
) -> Iterator[Ranking]:
    """Open a view and find its `k` best cases by `rank`, of those that are at least `floor` similar.

    `discount` is the caller's code and may use the casebook, so it is called with no lock or transaction held. If the
    casebook changes meanwhile, the search is repeated with the factors that are already known.
    """
    if validation.text(rank, "rank") not in _RANKS:
        raise InputError(f"There is no rank {quote(rank)}. {did_you_mean(rank, _RANKS)}")
    if discount is None:
        with open_view() as view:
            if rank == "similarity":
                yield Ranking(view, view.nearest(k, floor=floor), None)
            else:
                yield _best(view, *_score_all(view, floor, rank), k)
        return
    if not callable(discount):
        raise InputError(f"discount must be a function of a case's meta, not {quote(discount)}.")
    discounts, is_repeat = _Discounts(discount), False
    while True:
        with open_view() as view:
            found, scores = discounts.start(view, *_score_all(view, floor, rank))
            if is_repeat and (discounted := _apply_discounts(scores, k, discounts.known)) is not None:
                yield _best(view, found.part(discounted.places), discounted.scores, k)
                return
        discounted, is_repeat = _apply_discounts(scores, k, discounts.compute), True
        with view.reopen() as is_unchanged:
            if is_unchanged and discounted is not None:
                yield _best(view, found.part(discounted.places), discounted.scores, k)
                return


def _score_all(view: View, floor: float, rank: str) -> tuple[Found, Array]:
    found = view.leaders(len(view.index) + 1, floor=floor)
    return found, adjusted_scores(view, *found) if rank == "usefulness" else found.similarities


def _best(view: View, found: Found, scores: Array, k: int) -> Ranking:
    places = view.index.ties.ranked(found.rows, scores, k)
    return Ranking(view, found.part(places), [round(score, 12) or score for score in scores[places].tolist()])


class _Discounts:
    """The factors that one query's discount function has given. It is called once for a case."""

    def __init__(self, discount: Discount) -> None:
        self._discount = discount
        self._by_slot: dict[int, float] = {}
        self._end: int | None = None

    def start(self, view: View, found: Found, scores: Array) -> tuple[Found, Array]:
        """Begin a search. Cases added since the first one are left out, so that a busy writer cannot prolong it."""
        if self._end is None:
            self._end = view.session.slots
        else:
            is_old = view.index.slots.data[found.rows] < self._end
            found, scores = found.part(is_old), scores[is_old]
        self._view = view
        self._slots, self._versions = view.index.slots.data[found.rows], view.index.versions.data[found.rows]
        return found, scores

    def known(self, places: Array) -> list[float] | None:
        """The factors of the cases at these places, or None if any is not known yet."""
        slots = self._slots[places].tolist()
        return [self._by_slot[slot] for slot in slots] if all(slot in self._by_slot for slot in slots) else None

    def compute(self, places: Array) -> list[float] | None:
        """Like `known`, but calling the function for the others. None if one of them has been erased meanwhile."""
        pairs = zip(self._slots[places].tolist(), self._versions[places].tolist(), strict=True)
        wanted = {slot: version for slot, version in pairs if slot not in self._by_slot}
        with self._view.reopen() as is_unchanged:
            if not is_unchanged and feed.erased_among(self._view.session, list(wanted)):
                return None
            bodies = lookup.bodies(self._view.session, list(wanted), list(wanted.values()))
        for slot, body in zip(wanted, bodies, strict=True):
            self._by_slot[slot] = validation.number(self._discount(body.get("meta", {})), "A discount", 0, 1)
        return self.known(places)


class _Discounted(NamedTuple):
    places: Array
    scores: Array


def _apply_discounts(scores: Array, k: int, factors_of: Callable[[Array], list[float] | None]) -> _Discounted | None:
    """Discount the best scores until the rest, which can only fall, cannot reach the top k. None if factors lack."""
    order, lowered = np.argsort(-scores, kind="stable"), np.zeros(0)
    while len(lowered) < len(order):
        needed = np.sort(lowered)[-k] if len(lowered) >= k else 0.0
        batch = order[len(lowered) : len(lowered) + max(k, len(lowered) // 2)]
        if not scores[batch[0]]:
            # Nothing is left to lower, though these may be needed to make up the count.
            return _Discounted(order, np.pad(lowered, (0, len(order) - len(lowered))))
        batch = batch[scores[batch] >= needed]
        if not len(batch):
            break
        if (factors := factors_of(batch)) is None:
            return None
        lowered = np.append(lowered, scores[batch] * factors)
    return _Discounted(order[: len(lowered)], lowered)


def adjusted_scores(view: View, rows: Array, similarities: Array) -> Array:
    """A case rises part of the way to 1 where it helped with such questions, and sinks toward 0 where it failed."""
    # In whole days, so that one query gives one answer all day.
    days = np.maximum((view.query.as_of or view.at) - view.index.since.data[rows], 0) // times.DAY
    scores = similarities * (1 - _AGE_PENALTY * days / (days + _DAYS_TO_HALF_PENALTY))
    if not len(view.index.feedback.slots.data):
        return np.asarray(scores)
    places, by_context = view.index.places(view.index.slots.data[rows]), _context_similarities(view)
    poor, helped, failed = view.cached("ratings", lambda: _overall_feedback(view))
    if by_context:
        helped, failed = (
            usual + more for usual, more in zip((helped, failed), _contextual_feedback(view, by_context), strict=True)
        )
    helped, failed = helped[places], _FAILURE_WEIGHT * failed[places]
    balance = (helped - failed) / (helped + failed + _PRIOR_WEIGHT)
    scores *= 1 - _POOR_RECORD_PENALTY * poor[places]
    return np.asarray(scores + balance * np.where(balance > 0, 1 - scores, scores))


def _overall_feedback(view: View) -> tuple[Array, Array, Array]:
    """By case: how poor its whole record is, and the help and failure that have no context."""
    index, ratings = view.index, view.index.feedback

    def terms(lines: Array) -> list[Array]:
        verdicts, weights = _verdicts(view, lines), _NO_CONTEXT_WEIGHT * (ratings.contexts.data[lines] == NO_CONTEXT)
        return [*verdicts, *(weights * verdict for verdict in verdicts)]

    if view.query.as_of is None:
        good, bad, helped, failed = running_sums(index, ratings, None, terms)
    else:
        lines = ratings.in_force(view.query.as_of).nonzero()[0]
        good, bad, helped, failed = sums_by_case(index, ratings, lines, terms)
    return bad / (bad + _FAILURES_PER_HELP * good + _FAILURES_TO_HALF), helped, failed


def _contextual_feedback(view: View, by_context: dict[int, float]) -> list[Array]:
    """By case, its help and failure with these contexts."""
    ratings, contexts = view.index.feedback, np.fromiter(by_context, np.int64)
    owners, lines, _ = ratings.by_context.of_each(contexts)
    kept = ratings.in_force(view.query.as_of, lines) & (ratings.contexts.data[lines] == contexts[owners])
    owners, similarities = owners[kept], np.fromiter(by_context.values(), float)

    def terms(lines: Array) -> list[Array]:
        helped, failed = _verdicts(view, lines)
        return [helped * (similarities**_HELP_POWER)[owners], failed * (similarities**_FAILURE_POWER)[owners]]

    return sums_by_case(view.index, ratings, lines[kept], terms)


def _verdicts(view: View, lines: Array) -> tuple[Array, Array]:
    """How far each line says that its case helped, and that it failed."""
    index, ratings = view.index, view.index.feedback

    def rows_by_case() -> Array:
        as_of, found = view.query.as_of, np.full(index.place_count, -1)
        rows = (index.population.live.data if as_of is None else view.visible).nonzero()[0]
        found[index.places(index.slots.data[rows])] = rows
        return found

    present = view.query.as_of is None and not view.partial
    row_of = index.current.data if present else view.cached("rows by case", rows_by_case)
    rows, helped = row_of[index.places(ratings.slots.data[lines])], ratings.values.data[lines]
    outdated = _outdated(view, rows, ratings.revisions.data[lines], (helped < 1) & (rows >= 0))
    # For one question, a rating counts by its distance from one half, so that a slightly bad one is a slight failure.
    shared = np.where(ratings.contexts.data[lines] == NO_CONTEXT, 0, np.minimum(helped, 1 - helped))
    return helped - shared, (1 - helped - shared) * np.where(outdated, _REWRITTEN_WEIGHT, 1)


def _outdated(view: View, rows: Array, revisions: Array, among: Array) -> Array:
    """Which of these ratings are of a case that has been rewritten since."""
    slots, current = view.index.slots.data, view.index.revisions.data
    places = defaultdict(list)
    candidates = among.nonzero()[0]
    for place in candidates[revisions[candidates] != current[rows[candidates]]].tolist():
        places[rows[place]].append(place)
    outdated = np.zeros(len(rows), bool)
    for row, own in places.items():
        rated = revisions[own].tolist()
        old = activity.outdated_revisions(view.session, int(slots[row]), set(rated), int(current[row]))
        outdated[own] = [revision in old for revision in rated]
    return outdated


def _context_similarities(view: View) -> dict[int, float]:
    """The tf-idf cosine of the query with the contexts most like it."""
    ratings, problem = view.index.feedback, view.query.parts.get(PROBLEM)
    by_context = {}
    if problem and ratings.texts.tokens:
        keyword_scores = ratings.words.keywords(problem)
        shared = keyword_scores.nonzero()[0]
        if len(shared) > _CONTEXTS:
            shared = shared[keyword_scores[shared] >= np.sort(keyword_scores[shared])[-_CONTEXTS]]
        rarity = cast(TextColumn, view.index.columns[PROBLEM]).rarity()
        known: dict[str, float] = view.index.population.memo.get_or_make("rarities", dict)
        asked = _tfidf_vector(problem, rarity, known)
        for place in shared[np.argsort(-keyword_scores[shared], kind="stable")[:_CONTEXTS]].tolist():
            theirs = _tfidf_vector(ratings.texts.tokens[place], rarity, known)
            by_context[place] = sum(asked[term] * theirs[term] for term in asked.keys() & theirs.keys())
    return by_context


def _tfidf_vector(text: str, rarity: Rarity, known: dict[str, float]) -> dict[str, float]:
    terms = _term_frequencies(text[:CONTEXT_CHARS])
    known.update({term: rarity(term) for term in terms.keys() - known.keys()})
    weights = {term: known[term] * weight for term, weight in terms.items()}
    length = math.hypot(*weights.values())
    return {term: weight / length for term, weight in weights.items()}


@lru_cache(2048)
def _term_frequencies(text: str) -> dict[str, float]:
    return {term: 1 + math.log(count) for term, count in tokenize.bag_of_words(text).telling().items()}
