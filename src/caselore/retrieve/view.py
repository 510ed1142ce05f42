"""One query's view of a casebook: the cases that it may see, its neighbours, and their outcomes."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from caselore.cases import times, validation
from caselore.cases.errors import Argument, InputError, Message
from caselore.cases.filters import TRACK_RECORD, Condition
from caselore.cases.interchange import ACTIVE
from caselore.cases.query import Query, build_query, present_parts, weight_shares
from caselore.cases.records import json_features
from caselore.cases.results import Match, Part
from caselore.cases.schema import PROBLEM
from caselore.retain import feed, fits, lookup, retrieval_log
from caselore.retain.books import Session
from caselore.retrieve import topk
from caselore.retrieve.arrays import Array, GrowableArray
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import Scores, numbers
from caselore.retrieve.columns.base import dense_scores
from caselore.retrieve.fitter import Fitter, OutdatedFitError, PendingFit, snapshot
from caselore.retrieve.log_columns import LogColumns, LogPosition
from caselore.retrieve.side_texts import ALL_TEXT, ALL_TEXT_SHARE

# For some lines in force, what each adds to each sum.
Terms = Callable[[Array], Sequence[Array]]

T = TypeVar("T")
# By part, weights that replace the schema's.
Weights = Mapping[str, float] | None


class Found(NamedTuple):
    """Rows of the index, the most similar first."""

    rows: Array
    similarities: Array

    def part(self, which: Any) -> "Found":
        return Found(self.rows[which], self.similarities[which])


class _ScoresByPart(dict[str, Scores]):
    """Scores a part when it is first asked for."""

    def __init__(self, index: ColumnarIndex, parts: Mapping[str, Any]) -> None:
        self._index, self._parts = index, parts

    def __missing__(self, name: str) -> Scores:
        scores = self[name] = self._index.columns[name].scores(self._parts[name])
        return scores


class View:
    """All that a job sees of a casebook while it answers one query. Cases are rows of `index`.

    Attributes:
        index: The cases as columns. A job reads it, and changes only its caches.
        session: The transaction that the index has caught up to.
        query: What was asked.
        schema: The casebook's schema.
        at: When it was asked.
        id: The id under which the answer is logged.
        left_out: The slot of the case that the query is about, if there is one.
        scope: What decides which rows are visible: the filter, the time and the case left out.
        caveats: Why answers from this view are approximate, if they are.
        settings: The casebook's settings.
        fitter: Runs fits in the background. None if the index holds only this query's candidates.
        pending_fits: The fits that the answer would have used, had they been ready.
    """

    caveats: tuple[str, ...] = ()

    def __init__(
        self,
        index: ColumnarIndex,
        session: Session,
        query: Query,
        reading: Callable[[], AbstractContextManager[Session]],
        fitter: Fitter | None = None,
    ) -> None:
        self.index, self.session, self.query, self.fitter = index, session, query, fitter
        self._reading, self._write = reading, (session.seq, session.stamp)
        self.settings, self.schema = session.settings, session.settings.schema
        self.pending_fits: list[PendingFit] = []
        self.at = times.now()
        self.id = retrieval_log.new_id(self.at)
        # An attempt leaves out a case that seldom exists yet, and then it sees what any other query does.
        self.left_out = None if query.origin is None else session.find([query.origin]).get(query.origin)
        self.scope = (validation.encode_json(query.asked.get("where")), query.as_of, self.left_out)

    @contextmanager
    def reopen(self) -> Iterator[bool]:
        """Take the index's lock and a new `session` after the view's block has ended.

        Yields whether the casebook is unchanged. If it is not, only `session` may be used.
        """
        with self._reading() as self.session:
            yield (self.session.seq, self.session.stamp) == self._write

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which must not depend on the query's values, kept until the next write."""
        return self.index.population.memo.get_or_make((self.scope, key), make)

    @cached_property
    def visible(self) -> Array:
        """Which rows the query may see."""
        return self.cached("visible", lambda: visible_rows(self.index, self.session, self.query))

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """By part of the query, its similarity to the rows."""
        return _ScoresByPart(self.index, self.query.parts)

    def with_parts(self, parts: Mapping[str, Any]) -> "View":
        """This view, for a query that compares other values. It has the same `id`, so only one may be logged."""
        sibling = copy(self)
        sibling.query, sibling.scores = replace(self.query, parts=parts), _ScoresByPart(self.index, parts)
        return sibling

    def with_all_text(self) -> "View":
        """This view, with the problem also compared with solutions, steps' errors and notes, as the part `ALL_TEXT`."""
        if PROBLEM not in self.query.parts or (best := best_side_text(self.index, self.query)) is None:
            return self
        all_text = dense_scores(np.maximum(best, self.scores[PROBLEM].at(slice(None))))
        wider = self.with_parts(self.query.parts)
        wider.scores |= {**self.scores, ALL_TEXT: all_text}
        return wider

    def shares(self, weights: Weights = None) -> dict[str, float]:
        """Each part's share of the similarity."""
        shares = weight_shares(self.query.parts, self.schema, weights)
        if ALL_TEXT in self.scores:
            shares[ALL_TEXT] = ALL_TEXT_SHARE * shares[PROBLEM]
            shares[PROBLEM] -= shares[ALL_TEXT]
        return shares

    def scored(self, rows: Array) -> Found:
        """These rows, in the order given, with their similarities."""
        parts = (share * self.scores[name].at(rows) for name, share in self.shares().items())
        return Found(rows, sum(parts, np.zeros(len(rows))))

    def leaders(self, k: int, among: Array | None = None, weights: Weights = None, floor: float = 0) -> Found:
        """The `k` most similar rows and all that tie with them, in no order. `among` is a mask within `visible`."""
        return self._leaders(k, among, weights, floor, None)

    def _leaders(
        self, k: int, among: Array | None, weights: Weights, floor: float, favoured: topk.Favoured | None
    ) -> Found:
        among = self.visible if among is None else among
        everything = among is self.index.population.live.data and self.index.population.all_live
        parts = [(share, self.scores[name]) for name, share in self.shares(weights).items()]
        return Found(*topk.top_k(parts, len(self.index), None if everything else among, k, floor, favoured))

    def nearest(self, k: int, among: Array | None = None, weights: Weights = None, floor: float = 0) -> Found:
        """The `k` most similar rows, in order. `among` is a mask within `visible`."""
        found = self._leaders(k, among, weights, floor, self.index.ties.favoured)
        return found.part(self.index.ties.ranked(*found, k))

    def ids(self, rows: Array) -> list[str]:
        return self.index.ids.get(rows)

    def rows_of(self, slots: Array) -> Array:
        """The visible row of each of these cases, or -1."""
        index = self.index
        if self.query.as_of is None and not self.partial:
            rows = index.current.data[slots]
            return np.where((rows >= 0) & self.visible[rows], rows, -1)
        row_of_case = np.full(index.place_count, -1)
        row_of_case[index.places(index.slots.data[self.visible])] = self.visible.nonzero()[0]
        return np.asarray(row_of_case[index.places(slots)])

    def stored(self, rows: Array) -> tuple[list[int], list[int]]:
        """The slots and versions by which the store knows these rows."""
        return self.index.slots.data[rows].tolist(), self.index.versions.data[rows].tolist()

    def bodies(self, rows: Array) -> list[dict[str, Any]]:
        """The stored content of these rows."""
        return lookup.bodies(self.session, *self.stored(rows))

    def matches(
        self, found: Found, weights: Weights = None, scores: Sequence[float] | None = None
    ) -> tuple[Match, ...]:
        """These rows as results, each with the breakdown of its similarity."""
        parts = [
            (name, share, self.scores[name].at(found.rows).tolist()) for name, share in self.shares(weights).items()
        ]
        similarities = [round(value, 12) or value for value in found.similarities.tolist()]
        matches = []
        for place, fields in enumerate(
            lookup.fields(self.session, *self.stored(found.rows), lookup.Moment(self.query.as_of))
        ):
            present = present_parts(self.schema, fields["case"].problem, fields["case"].features)
            breakdown = {
                name: Part(similarity=values[place], weight=share, missing=name not in present and name != ALL_TEXT)
                for name, share, values in parts
            }
            score = similarities[place] if scores is None else scores[place]
            matches.append(Match(**fields, similarity=similarities[place], score=score, breakdown=breakdown))
        return tuple(matches)

    @property
    def partial(self) -> bool:
        """Whether the index holds only this query's candidates, and so does not follow the writes."""
        return self.index.seq != self.session.seq

    def unfiltered(self, as_of: int | None) -> "View":
        """A view of the whole casebook at that time, or with None now. Its query has no parts."""
        whole = copy(self)
        whole.query = replace(self.query, parts={}, conditions=(), as_of=as_of, origin=None, asked={})
        whole.left_out, whole.scope = None, (validation.encode_json(None), as_of, None)
        for name in ("visible", "scores"):
            vars(whole).pop(name, None)
        return whole

    def frozen(self) -> "View":
        """This view on a snapshot of the index, for use on another thread after the query has ended."""
        frozen = copy(self)
        frozen.__class__, frozen.index = _FrozenView, snapshot(self.index)
        vars(frozen).pop("visible", None)
        return frozen

    def observed(self, result: str | None, agent: str | None = None) -> Array:
        """For each row, its case's mean of a result, or with None of success. NaN if hidden or there is none."""
        return self._means((result, agent), result, lambda lines: self.index.outcomes.by(agent, lines))

    def solution_success(self) -> Array:
        """As `observed` success, without the failed tries that were passed on. They judge no solution or plan."""
        passed_on = self.index.outcomes.passed_on.data
        if not self.cached("has tries", passed_on.any):
            return self.observed(None)
        return self._means("solution success", None, lambda lines: ~passed_on[lines])

    def solution_verdicts(self, rows: Array) -> tuple[Array, Array]:
        """The outcomes that judge these rows' solutions: each one's place among the rows, and its row in the log."""
        log = self.index.outcomes
        cases, lines, _ = log.by_slot.of_each(self.index.slots.data[rows])
        counted = log.in_force(self.query.as_of, lines) & ~np.isnan(log.values.data[lines]) & ~log.passed_on.data[lines]
        return cases[counted], lines[counted]

    def _means(self, key: Hashable, result: str | None, is_counted: Callable[[Array], Array | bool]) -> Array:
        log = self.index.outcomes

        def terms(lines: Array) -> list[Array]:
            amounts = log.amounts(result)[lines]
            counted = ~np.isnan(amounts) & is_counted(lines)
            return [np.where(counted, amounts, 0), counted]

        def averaged() -> Array:
            with np.errstate(invalid="ignore"):
                means = np.divide(*self._totals(key, terms)).take(self.index.places(self.index.slots.data))
            means[~self.visible] = np.nan
            return np.asarray(means)

        return self.cached(("observed", key), averaged)

    def tried_by(self, agent: str | None) -> Array:
        """Which visible rows have an outcome of this agent's, or with None of any named agent's."""
        log = self.index.outcomes

        def terms(lines: Array) -> list[Array]:
            return [np.asarray(log.agents.data[lines] >= 0 if agent is None else log.by(agent, lines))]

        def tried() -> Array:
            (counts,) = self._totals(("tried by", agent, "count"), terms)
            return np.asarray(self.visible & (counts > 0).take(self.index.places(self.index.slots.data)))

        return self.cached(("tried by", agent), tried)

    def stored_fit(self, key: str) -> bytes | None:
        """The fit that some process has stored under this key, if any."""
        return fits.load(self.session, key)

    def rule_changes(self) -> Iterator[tuple[int, Any]]:
        """The slot and content of each change that a rule had made by the query's time, and that is not undone."""
        return feed.rule_changes(self.session, self.query.as_of)

    def _totals(self, key: Hashable, terms: Terms) -> list[Array]:
        log = self.index.outcomes
        if self.query.as_of is None:
            return running_sums(self.index, log, key, terms)
        return sums_by_case(self.index, log, log.in_force(self.query.as_of).nonzero()[0], terms)


class _FrozenView(View):
    """Its `session` has ended, so it reads cases in transactions of its own. A version's content never changes."""

    def bodies(self, rows: Array) -> list[dict[str, Any]]:
        assert self.fitter is not None
        with self.fitter.book.reading() as session:
            if session.erased != self.index.erased:
                raise OutdatedFitError
            return lookup.bodies(session, *self.stored(rows))


class AttemptId(str):
    """An attempt's id, passed as `like`. Its case is left out, but gives the query nothing and need not exist yet."""

    __slots__ = ()


def query_builder(
    problem: Any = None, features: Any = None, where: Any = None, as_of: Any = None, like: Any = None
) -> Callable[[Session], Query]:
    """A function that checks a caller's arguments and builds the query, inside the transaction that answers it."""

    def ask(session: Session) -> Query:
        if isinstance(problem, Mapping):
            raise InputError(Message("problem must be text. Pass a mapping of features as ", Argument("features"), "."))
        settings = session.settings
        origin = None if like is None else validation.name(like, "like")
        text, values = problem, features
        if origin is not None and not isinstance(like, AttemptId):
            case = lookup.entries(session, [session.slot(origin)])[0].case
            text = case.problem if problem is None else problem
            values = {**case.features, **validation.mapping(features, "features")}
        if values is not None and not session.slots and not settings.has_schema:
            # The first problem comes before the first case, from which the features will be learned.
            query = build_query(settings.schema, session.label, text, None, where, as_of, origin)
            unscored = json_features(values)
            return replace(query, asked={**query.asked, "features": unscored}) if unscored else query
        if isinstance(like, AttemptId) and not settings.declared:
            # A new feature is learned when the attempt's case is retained.
            known = {*settings.schema.features, *settings.schema.aliases}
            values = {name: value for name, value in values.items() if name in known}
        return build_query(settings.schema, session.label, text, values, where, as_of, origin)

    return ask


def best_side_text(index: ColumnarIndex, query: Query) -> Array | None:
    """For each row, the best match of the query's problem with a solution, error or note. None if nothing matches."""
    texts, log, problem = index.side_texts, index.outcomes, query.parts[PROBLEM]
    if not len(texts) and not len(log.notes):
        return None
    is_active = np.isin(log.slots.data[log.notes.owners.data], index.slots.data[index.population.live.data])
    lines, note_scores = log.notes.search(problem, log.in_force(None, log.notes.owners.data) & is_active)
    counted, by_case = log.in_force(query.as_of, lines), np.zeros(index.place_count)
    np.maximum.at(by_case, index.places(log.slots.data[lines[counted]]), note_scores[counted])
    best = by_case[index.places(index.slots.data)]
    np.maximum.at(best, *texts.search(problem, index.population.live.data[texts.owners.data]))
    return best if best.any() else None


def visible_rows(index: ColumnarIndex, session: Session, query: Query) -> Array:
    """Which rows pass the query's `as_of` and `where`, leaving out the case that it is about."""
    if query.as_of is None:
        visible = index.population.live.data
    else:
        visible = (index.since.data <= query.as_of) & (index.until.data > query.as_of)
    for slot in session.find([query.origin]).values() if query.origin is not None else ():
        visible = visible & (index.slots.data != slot)
    unanswered = []
    for condition in query.conditions:
        passes = _passing(index, session, condition, query.as_of)
        if passes is None:
            unanswered.append(condition)
        else:
            visible = visible & passes
    return _filter_in_store(index, session, visible, unanswered, query.as_of) if unanswered else visible


def _passing(index: ColumnarIndex, session: Session, condition: Condition, as_of: int | None) -> Array | None:
    """Which rows pass a condition, or None if the index does not keep enough to tell."""
    source, name = condition.field.source, condition.field.name
    if source == "feature":
        return index.columns[name].passing(condition)
    if source == "meta":
        return index.meta.passing(condition, len(index))
    if name == "created_at":
        return numbers.filter_numbers(index.created.data, condition)
    if name == "status":
        return np.full(len(index), condition.holds(ACTIVE))
    if name in TRACK_RECORD:
        return numbers.filter_numbers(getattr(index, name).data, condition)[index.slots.data] if as_of is None else None
    if condition.operator in ("eq", "in", "ne"):
        slots = session.find([case_id for case_id in condition.operands if case_id is not None])
        return np.isin(index.slots.data, list(slots.values()), invert=condition.operator == "ne")
    return np.fromiter(map(condition.holds, index.ids.get(np.arange(len(index)))), bool, len(index))


def _filter_in_store(
    index: ColumnarIndex, session: Session, visible: Array, conditions: list[Condition], as_of: int | None
) -> Array:
    """The slow way, for the rare filters that need a text's exact wording, or a past confidence."""
    rows, passes = visible.nonzero()[0], np.zeros(len(index), bool)
    for start in range(0, len(rows), 500):
        batch = rows[start : start + 500]
        slots, versions = index.slots.data[batch].tolist(), index.versions.data[batch].tolist()
        found = lookup.entries(session, slots, versions, lookup.Moment(as_of))
        passes[batch] = [all(test.holds(test.field.of(entry)) for test in conditions) for entry in found]
    return passes


def sums_by_case(index: ColumnarIndex, log: LogColumns, lines: Array, terms: Terms) -> list[Array]:
    """The sums over these lines, at the index's `places`."""
    owners = index.places(log.slots.data[lines])
    return [np.bincount(owners, term, index.place_count).astype(np.float64, copy=False) for term in terms(lines)]


def running_sums(index: ColumnarIndex, log: LogColumns, key: Hashable, terms: Terms) -> list[Array]:
    """`sums_by_case` over the lines in force, kept up to date. Terms may depend on a line and its case's version."""
    # Taken out meanwhile, so that sums interrupted halfway are not used again.
    kept: tuple[LogPosition, int, list[GrowableArray]] | None = log.totals.pop(key, None)
    if kept is None:
        sums = []
        for term in sums_by_case(index, log, log.in_force(None).nonzero()[0], terms):
            sums.append(GrowableArray(np.float64))
            sums[-1].replace(term)
    else:
        mark, rows, sums = kept
        added, changed = log.after(mark)
        # Summed afresh and not subtracted from, so that the last digits are those of a new process.
        stale = np.union1d(log.slots.data[changed], index.slots.data[rows:])
        lines = np.concatenate([log.by_slot.of_each(stale)[1], added[~np.isin(log.slots.data[added], stale)]])
        lines = lines[log.in_force(None, lines)]
        for column, term in zip(sums, terms(lines), strict=True):
            column.pad(index.place_count, 0)
            column.data[stale] = 0
            np.add.at(column.data, log.slots.data[lines], term.astype(np.float64, copy=False))
    log.totals.get_or_make(key, lambda: (log.mark(), len(index), sums))
    return [column.data for column in sums]
