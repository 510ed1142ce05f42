"""One query's view of a casebook: its neighbours, and the cases and outcomes behind them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from caselore.cases import times, values
from caselore.cases.query import Query, given_parts, shares
from caselore.cases.results import Match, Part
from caselore.retain import decisions, entries
from caselore.retain.books import Session
from caselore.retrieve import ranking, totals, visibility
from caselore.retrieve.arrays import Array
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import Scores

T = TypeVar("T")
Weights = Mapping[str, float] | None


class Found(NamedTuple):
    """Rows of the index, the most similar first."""

    rows: Array
    similarities: Array

    def part(self, which: Any) -> "Found":
        return Found(self.rows[which], self.similarities[which])


class View:
    # Why answers from this view are approximate, if they are.
    caveats: tuple[str, ...] = ()
    # If set, outcomes from this line of the log on are out of sight.
    horizon: int | None = None

    def __init__(self, index: ColumnarIndex, session: Session, query: Query) -> None:
        self.index, self.session, self.query = index, session, query
        self.schema = session.settings.schema
        self.at = times.now()
        self.id = decisions.new_id(self.at)
        self.scope = (values.encode(query.asked.get("where")), query.as_of, query.origin)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, which must not depend on the query's values, kept until the next write."""
        return self.index.population.memo.made((self.scope, self.horizon, key), make)

    @cached_property
    def visible(self) -> Array:
        return self.remembered("visible", lambda: visibility.visible(self.index, self.session, self.query))

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {name: self.index.columns[name].scores(value) for name, value in self.query.parts.items()}

    def leaders(self, k: int, among: Array | None = None, weights: Weights = None, floor: float = 0) -> Found:
        """The `k` most similar rows and all that tie with them, in no order. `among` is a mask within `visible`."""
        return self._leaders(k, among, weights, floor, None)

    def _leaders(
        self, k: int, among: Array | None, weights: Weights, floor: float, favoured: ranking.Favoured | None
    ) -> Found:
        among = self.visible if among is None else among
        everything = among is self.index.population.live.data and self.index.population.all_live
        parts = [(share, self.scores[name]) for name, share in shares(self.query.parts, self.schema, weights).items()]
        return Found(*ranking.leaders(parts, len(self.index), None if everything else among, k, floor, favoured))

    def nearest(self, k: int, among: Array | None = None, weights: Weights = None, floor: float = 0) -> Found:
        found = self._leaders(k, among, weights, floor, self.index.ties.favoured)
        return found.part(self.index.ties.ranked(*found, k))

    def ids(self, rows: Array) -> list[str]:
        return self.index.ids.get(rows)

    def stored(self, rows: Array) -> tuple[list[int], list[int]]:
        """The slots and versions by which the store knows these rows."""
        return self.index.slots.data[rows].tolist(), self.index.versions.data[rows].tolist()

    def bodies(self, rows: Array) -> list[dict[str, Any]]:
        return entries.bodies(self.session, *self.stored(rows))

    def matches(
        self, found: Found, weights: Weights = None, scores: Sequence[float] | None = None
    ) -> tuple[Match, ...]:
        parts = [
            (name, share, self.scores[name].at(found.rows).tolist())
            for name, share in shares(self.query.parts, self.schema, weights).items()
        ]
        similarities = [round(each, 12) or each for each in found.similarities.tolist()]
        matches = []
        for place, fields in enumerate(
            entries.fields(self.session, *self.stored(found.rows), entries.Moment(self.query.as_of))
        ):
            has = given_parts(self.schema, fields["case"].problem, fields["case"].features)
            breakdown = {
                name: Part(similarity=each[place], weight=share, missing=name not in has) for name, share, each in parts
            }
            score = similarities[place] if scores is None else scores[place]
            matches.append(Match(**fields, similarity=similarities[place], score=score, breakdown=breakdown))
        return tuple(matches)

    @property
    def partial(self) -> bool:
        """Whether the index holds only this query's candidates, and so does not follow the writes."""
        return self.index.seq != self.session.seq

    def before(self, line: int) -> "View":
        earlier = copy(self)
        earlier.horizon = line
        return earlier

    def observed(self, result: str | None, agent: str | None = None) -> Array:
        """For each row, its case's mean of a result, or with None of success. NaN if hidden or there is none."""
        log = self.index.outcomes

        def terms(lines: Array) -> list[Array]:
            amounts = log.amounts(result)[lines]
            counted = ~np.isnan(amounts) & log.by(agent, lines)
            return [np.where(counted, amounts, 0), counted]

        def averaged() -> Array:
            with np.errstate(invalid="ignore"):
                means = np.divide(*self._totals((result, agent), terms)).take(self.index.places(self.index.slots.data))
            means[~self.visible] = np.nan
            return np.asarray(means)

        return self.remembered(("observed", result, agent), averaged)

    def tried_by(self, agent: str) -> Array:
        """Which visible rows have an outcome of this agent's."""

        def tried() -> Array:
            (counts,) = self._totals(agent, lambda lines: [np.asarray(self.index.outcomes.by(agent, lines))])
            return np.asarray(self.visible & (counts > 0).take(self.index.places(self.index.slots.data)))

        return self.remembered(("tried by", agent), tried)

    def _totals(self, key: Hashable, terms: totals.Terms) -> list[Array]:
        log = self.index.outcomes
        if self.query.as_of is None and self.horizon is None:
            return totals.current(self.index, log, key, terms)
        lines = log.in_force(self.query.as_of) & (self.horizon is None or log.numbers.data < self.horizon)
        return totals.by_case(self.index, log, lines.nonzero()[0], terms)
