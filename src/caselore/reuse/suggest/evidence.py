"""What a suggestion goes by: the nearest cases that have an answer, and how each answer fared."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.query import weight_shares
from caselore.cases.records import PASS_MARK
from caselore.cases.schema import Schema
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns.base import dense_scores
from caselore.retrieve.columns.labels import MISSING, PairwiseColumn
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.solutions import NO_SOLUTION
from caselore.retrieve.view import View
from caselore.reuse.neighbours import Tuned, tuned_settings
from caselore.reuse.suggest.words import QueryText

# How many distinct problems vote on which answers deserve a closer look.
DEFAULTS = Tuned(k=150)
# An answer that nobody has judged counts for a little less than one that worked.
UNJUDGED_SUPPORT = 0.8
# How many of the nearest cases are looked at, and how many at most when the last of them tie.
_CANDIDATES, _MAX_CANDIDATES = 1000, 3000
# A case that shares only common words with a query is unrelated, unless they make up this share of the query.
_MIN_COMMON_OVERLAP = 0.5
# Until the job is tuned, texts have at least this share of the similarity.
_MIN_TEXT_SHARE = 0.75
# How many candidates an index that does not hold every case is asked for.
_REMOTE_CANDIDATES = 300


def tuning_key(feature: str | None) -> str:
    return "suggest" if feature is None else f"suggest:{feature}"


def suggestion_need(feature: str | None) -> Need:
    """What a suggestion reads from an index."""
    return Need(k=_REMOTE_CANDIDATES, pools=lambda settings: [Pool(tuning_key=tuning_key(feature))])


def check_category(schema: Schema, feature: str) -> None:
    """Raise `InputError` unless `feature` is one whose value can be suggested."""
    categories = [name for name, part in schema.features.items() if part.traits.labels and not part.traits.listed]
    if validation.text(feature, "feature") in categories:
        return
    if feature not in schema.features:
        hint = did_you_mean(feature, categories) if categories else "This casebook has no categories."
        raise InputError(f"There is no feature {quote(feature)}. {hint}")
    way_out = "Use calibrate to estimate a number." if schema.features[feature].traits.numeric else ""
    raise InputError(f"{quote(feature)} is not a category, so no value of it can be suggested. {way_out}".strip())


class Target(NamedTuple):
    """What is suggested: the solution, or a category.

    Attributes:
        feature: The category's name, or None for the solution.
        labels: For each row, a number that rows with equal answers share.
        eligible: The mask of visible rows that have an answer of their own.
    """

    feature: str | None
    labels: Array
    eligible: Array

    @classmethod
    def of(cls, view: View, feature: str | None) -> "Target":
        return view.cached(("target", feature), lambda: _solutions(view) if feature is None else _values(view, feature))

    def value(self, body: dict[str, Any]) -> Any:
        """The answer in a case's stored content."""
        return body["solution"] if self.feature is None else body["features"][self.feature]


def _solutions(view: View) -> Target:
    column = view.index.solutions
    eligible = view.visible & (column.digests.data != NO_SOLUTION)
    if column.is_reused.data.any():
        # A reused answer would otherwise vouch for itself.
        eligible &= ~column.is_reused.data | ~np.isnan(view.solution_success())
    return Target(None, column.digests.data, eligible)


def _values(view: View, feature: str) -> Target:
    if not view.session.slots and feature not in view.schema.features:
        # The features will be learned from the first case.
        return Target(feature, np.zeros(0, np.int64), np.zeros(0, bool))
    check_category(view.schema, feature)
    column = view.index.columns[feature]
    assert isinstance(column, PairwiseColumn), "a column of labels stores a code for each row"
    return Target(feature, column.codes.data, view.visible & (column.codes.data != MISSING))


class Record(NamedTuple):
    """How the answers of some cases fared, with an element for each case.

    Attributes:
        worked: The sum of its verdicts.
        failed: The sum of what they fell short by.
        support: How much it speaks for its answer.
        against: How much it speaks against it.
    """

    worked: Array
    failed: Array
    support: Array
    against: Array


class Evidence:
    """The nearest cases that have an answer, the most similar first.

    Cases that the query cannot tell apart are one problem, so that a request made a thousand times neither crowds out
    the others nor vouches for itself in a leave-one-out check.

    Args:
        view: The query's view.
        feature: The category whose value is sought, or None for the solution.
        keep_unrelated: Whether to take cases that have nothing in common with the query, if there are too few others.

    Attributes:
        shares: The weight of each of the query's parts. The category that is asked for is not among them.
        texts: The query's texts, by name.
        rows: The cases' rows in the index.
        similarities: Their similarities to the query, with every word counted.
        labels: Their answers.
    """

    def __init__(self, view: View, feature: str | None, keep_unrelated: bool = False) -> None:
        self.view, self.target = view, Target.of(view, feature)
        self.tuned = tuned_settings(view, tuning_key(feature), DEFAULTS)
        parts = {name: value for name, value in view.query.parts.items() if name != feature}
        shares = weight_shares(parts, view.schema, self.tuned.weights)
        self.shares = {name: share for name, share in shares.items() if share}
        if self.tuned.weights is None:
            self.shares = _with_text_leading(self.shares, view.schema)
        self.texts = {
            name: QueryText(column, parts[name], self.target.eligible)
            for name in self.shares
            if isinstance(column := view.index.columns[name], TextColumn)
        }
        self.rows, self.similarities = self._search(keep_unrelated)
        self.labels = self.target.labels[self.rows]

    def _search(self, keep_unrelated: bool) -> tuple[Array, Array]:
        view, scores = self.view, {name: self.view.scores[name] for name in self.shares}
        for name, text in self.texts.items():
            by_search, overlap = scores[name].at(slice(None)), text.overlap()
            is_related = np.any((by_search > 0) | (overlap >= _MIN_COMMON_OVERLAP), where=self.target.eligible)
            scores[name] = dense_scores((by_search + overlap) / 2 * is_related)
        weighted = [(share, scores[name]) for name, share in self.shares.items()]
        floor = 1e-9 if weighted and not keep_unrelated else 0
        rows, similarities = topk.top_k(weighted, len(view.index), self.target.eligible, _CANDIDATES, floor)
        slots = view.index.slots.data[rows]
        if len(rows) > _MAX_CANDIDATES:
            # A file is often sorted by its answers, so the ties that stay are spread over the casebook.
            scattered = slots.astype(np.uint32) * np.uint32(2654435761) / 2**32
            kept = np.argpartition(scattered - 2.0 * (similarities > similarities.min()), _MAX_CANDIDATES)
            rows, similarities, slots = (column[kept[:_MAX_CANDIDATES]] for column in (rows, similarities, slots))
        order = np.lexsort((-slots, -similarities))
        return rows[order], similarities[order] if weighted else np.ones(len(rows))

    @cached_property
    def offsets(self) -> dict[str, Array]:
        """For each part that is not a text, each case's distance from the query: 0 to 1, or to -1 below a number."""
        view, offsets = self.view, {}
        for name in self.shares:
            if name not in self.texts:
                # The root makes the usual bell curve of a number rise in proportion to the difference.
                offsets[name] = np.sqrt(np.maximum(1 - view.scores[name].at(self.rows), 0)).astype(np.float32)
                if (amounts := view.index.columns[name].amounts()) is not None:
                    offsets[name][amounts[self.rows] < view.query.parts[name]] *= -1
        return offsets

    @cached_property
    def is_same(self) -> Array:
        """Whether each case is the query's own problem again, in every part that the query gives."""
        same = [text.column.wordings.data[self.rows] == text.wording for text in self.texts.values()]
        same += [offsets == 0 for offsets in self.offsets.values()]
        return np.asarray(np.all([np.ones(len(self.rows), bool), *same], axis=0))

    @cached_property
    def problems(self) -> tuple[Array, Array]:
        """The number of each case's problem, and the first case of each problem. The nearest problem is 0."""
        keys = np.zeros(len(self.rows), np.int64)
        wordings = [text.column.wordings.data[self.rows] for text in self.texts.values()]
        for part in (*wordings, *((offsets + np.float32(0)).view(np.int32) for offsets in self.offsets.values())):
            # A polynomial hash, which may overflow.
            keys = keys * 0x1F3D5B79A2C4E681 + part
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[numbers], np.sort(firsts)

    @cached_property
    def record(self) -> Record:
        """How each case's answer fared. Outcomes judge a solution, so they say nothing of a category's value."""
        verdicts = _Verdicts.on_rows(self.view, self.rows)
        is_current = np.ones(len(verdicts.cases), bool)
        replaced = _replaced_solutions(self.view, self.rows) if self.target.feature is None else []
        for case, _, changed_at in replaced:
            is_current &= (verdicts.cases != case) | (verdicts.times >= changed_at)
        verdicts = _Verdicts(*(column[is_current] for column in verdicts))
        worked = np.bincount(verdicts.cases, verdicts.values, len(self.rows)).astype(np.float64)
        failed = np.bincount(verdicts.cases, 1 - verdicts.values, len(self.rows)).astype(np.float64)
        if self.target.feature is not None:
            return Record(worked, failed, np.ones(len(self.rows)), np.zeros(len(self.rows)))
        support = np.where(worked + failed > 0, worked, UNJUDGED_SUPPORT)
        if self.texts and (failed.any() or replaced):
            support[self._corrected(verdicts, replaced, support)] = 0
        return Record(worked, failed, support, failed)

    def _corrected(self, verdicts: "_Verdicts", replaced: list[tuple[int, int, int]], support: Array) -> Array:
        """The mask of cases whose solution has since failed on their problem, and been followed by another."""
        problems, rejected = self.problems[0], {}
        stands_since = self.view.index.since.data[self.rows]
        has_worked = verdicts.values >= PASS_MARK
        np.maximum.at(stands_since, verdicts.cases[has_worked], verdicts.times[has_worked])
        failures = verdicts.cases[~has_worked]
        rejections = [*zip(failures, self.labels[failures], verdicts.times[~has_worked], strict=True), *replaced]
        is_repeated = np.bincount(problems)[problems] > 1
        for case, label, time in sorted(rejections, key=lambda rejection: rejection[2]):
            if is_repeated[case]:
                rejected[problems[case], label] = time
        corrected = np.zeros(len(self.rows), bool)
        for (problem, label), time in rejected.items():
            standing = (problems == problem) & (support > 0) & (stands_since >= time)
            if standing.any() and label not in self.labels[standing]:
                corrected |= (problems == problem) & (self.labels == label)
        return corrected


def _with_text_leading(shares: dict[str, float], schema: Schema) -> dict[str, float]:
    """The shares, with the texts' raised so that many features which may mean nothing cannot drown them."""
    texts = [name for name in shares if schema.parts[name].traits.text]
    text_share = sum(shares[name] for name in texts)
    if not 0 < text_share < _MIN_TEXT_SHARE:
        return shares
    scales = {True: _MIN_TEXT_SHARE / text_share, False: (1 - _MIN_TEXT_SHARE) / (1 - text_share)}
    return {name: share * scales[name in texts] for name, share in shares.items()}


class _Verdicts(NamedTuple):
    """The verdicts on some cases' solutions: the place of each one's case, its value, and when it became known."""

    cases: Array
    values: Array
    times: Array

    @classmethod
    def on_rows(cls, view: View, rows: Array) -> "_Verdicts":
        log, (cases, lines) = view.index.outcomes, view.solution_verdicts(rows)
        return cls(cases, log.values.data[lines], log.since.data[lines])


def _replaced_solutions(view: View, rows: Array) -> list[tuple[int, int, int]]:
    """For each row whose case once had another solution: its place, that solution's digest and when it ended."""
    index = view.index
    revised = (index.revisions.data[rows] > 1).nonzero()[0]
    if not len(revised):
        return []
    place_of = dict(zip(index.slots.data[rows[revised]].tolist(), revised.tolist(), strict=True))
    earlier = np.isin(index.slots.data, list(place_of)).nonzero()[0]
    replaced = {}
    for row in earlier[np.argsort(index.versions.data[earlier])].tolist():
        place = place_of[int(index.slots.data[row])]
        old, new = index.solutions.digests.data[[row, rows[place]]].tolist()
        if old not in (new, NO_SOLUTION) and index.versions.data[row] < index.versions.data[rows[place]]:
            replaced[place] = (place, old, int(index.until.data[row]))
    return list(replaced.values())
