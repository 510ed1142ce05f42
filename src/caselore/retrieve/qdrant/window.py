"""A few of a casebook's cases as a columnar index, whose measures use the counts of the whole casebook."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from caselore.cases.features import Rarity
from caselore.cases.query import Query
from caselore.cases.schema import PROBLEM
from caselore.retain import vectors
from caselore.retain.books import Session
from caselore.retain.store import Row
from caselore.retrieve.arrays import Array
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import Categories, Column, EmbeddedTexts, Numbers, column_for
from caselore.retrieve.columns.paths import Trees
from caselore.retrieve.columns.sets import Bags, Sets
from caselore.retrieve.columns.texts import Texts
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.index import Need
from caselore.retrieve.postings import Postings
from caselore.retrieve.qdrant import stored
from caselore.retrieve.qdrant.ledger import Cursor
from caselore.retrieve.qdrant.payloads import mark
from caselore.retrieve.qdrant.searching import has_enough_vectors
from caselore.retrieve.qdrant.statistics import Statistics
from caselore.retrieve.view import View


class _Wide(Bags):
    name: str
    counts: Statistics
    # Where stored cases are compared with each other, every token is asked about.
    eager = False

    def _fetch(self) -> None:
        fetch: Callable[[], None] = partial(self.counts.fetch, [(self.name, self.vocabulary.tokens)])
        self._population().memo.made((self, "fetched"), fetch)

    def rarity(self) -> Rarity:
        if self.eager or getattr(self.feature, "rarity", False):
            self._fetch()
        return self.counts.rarity(self.name)

    def _masses(self, power: int) -> Array:
        def measured() -> Array:
            codes, rows = self.postings.everything()
            rarity = self.rarity()
            holding = np.array([rarity.holding(token) if power else 0 for token in self.vocabulary.tokens])
            return np.bincount(rows, (rarity.of_count(holding) ** power)[codes], len(self.sizes.data))

        return self._population().memo.made((self, "masses", power), measured)


class _Sets(_Wide, Sets):
    pass


class _Trees(_Wide, Trees):
    pass


class _Texts(_Wide, Texts):
    pass


class _EmbeddedTexts(_Wide, EmbeddedTexts):
    def _coverage(self) -> tuple[Array, bool]:
        return super()._coverage()[0], bool(len(self.keys.data)) and has_enough_vectors(self.counts, self.name)


_WIDE: dict[type, type[_Wide]] = {Sets: _Sets, Trees: _Trees, Texts: _Texts, EmbeddedTexts: _EmbeddedTexts}


class _BySlot(Postings):
    """Keyed by a slot's place among a few, so that its size does not follow the casebook's."""

    def __init__(self, slots: Array) -> None:
        super().__init__()
        self._slots = slots

    def add(self, codes: Any, rows: Any, values: Any = ()) -> None:
        super().add(np.searchsorted(self._slots, codes), rows, values)

    def of_each(self, codes: Array) -> tuple[Array, Array, Array]:
        return super().of_each(np.searchsorted(self._slots, codes))


class Window(ColumnarIndex):
    """Those of `slots` that the query may see, as the store has them: Qdrant may be a write ahead or behind."""

    def __init__(self, session: Session, query: Query, slots: list[int], counts: Statistics, need: Need) -> None:
        super().__init__()
        for name, feature in session.settings.schema.parts.items():
            self.columns[name] = self._column(name, column_for(feature, self.population), counts, need)
        self.use(session.settings.schema)
        versions = stored.in_force(session, slots, query.as_of)
        passing = (one for one in versions if all(each.holds(one.value(each.field)) for each in query.conditions))
        rows = sorted((version.row[:9] for version in passing), key=lambda row: row[0])
        slots = [row[0] for row in rows]
        # Only its length is read, and this takes no memory.
        self.current.replace(np.broadcast_to(np.int32(-1), session.slots))
        if rows:
            self._append(rows)
        for log, read, wanted in (
            (self.outcomes, stored.outcomes, need.job),
            (self.feedback, stored.feedback, need.feedback),
        ):
            log.by_slot = _BySlot(self.slots.data)
            if wanted and (lines := read(session, slots)):
                log.take(_renumbered(lines))
        if self.feedback.texts.tokens:
            counts.fetch([(PROBLEM, self.feedback.words.vocabulary.tokens)])
        self._take_embeddings(session, slots)

    def places(self, slots: Array) -> Array:
        return np.searchsorted(self.slots.data, slots)

    @property
    def place_count(self) -> int:
        return len(self)

    def _column(self, name: str, plain: Column, counts: Statistics, need: Need) -> Column:
        if type(plain) not in _WIDE:
            return plain
        column = _WIDE[type(plain)](plain.feature, self.population)
        column.name, column.counts, column.eager = name, counts, need.job is not None
        return column

    def _take_embeddings(self, session: Session, slots: list[int]) -> None:
        for name, column in self.embedded.items():
            if (model := vectors.model(session, name)) is not None:
                column.take(None, model)
        for (part, digest), body in stored.embeddings(session, slots).items() if self.embedded else ():
            if part in self.embedded:
                self.embedded[part].take(digest, vectors.decoded(body))

    def inform(self, query: Query, cursor: Cursor, counts: Statistics, embedders: Embedders) -> None:
        """Tell the columns of the labels and numbers that only other cases have, which notes on a query go by."""
        self.embed_with(embedders)
        for name, value in query.parts.items():
            column = self.columns[name]
            if isinstance(column, Categories):
                column.vocabulary.add(label for label in column.feature.likes(value) if counts.holding(name, label))
            elif isinstance(column, Numbers) and mark(name) in cursor.extents:
                column._extent = (0, *cursor.extents[mark(name)])


def _renumbered(lines: Sequence[Row]) -> list[Row]:
    return [(number, *line[1:]) for number, line in enumerate(lines)]


class WindowView(View):
    @cached_property
    def visible(self) -> Array:
        return np.ones(len(self.index), bool)
