"""An index in Qdrant: catch up, find candidates, and load them from the store into columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.features import OverlapMeasure, Rarity, measure_of
from caselore.cases.query import Query
from caselore.cases.schema import PROBLEM
from caselore.retain import feed, forks, vectors
from caselore.retain.books import Book, CasebookGoneError, Session
from caselore.retrieve import value_counts
from caselore.retrieve.arrays import Array, LruCache, Postings
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import CategoryColumn, Column, EmbeddedTextColumn, NumberColumn, column_for
from caselore.retrieve.columns.labels import PairwiseColumn
from caselore.retrieve.columns.sets import PathColumn, SetColumn, TokenColumn
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.index import NEAREST, LocalIndex, Need
from caselore.retrieve.qdrant import payloads
from caselore.retrieve.qdrant.client import Collection, Connection, MissingError
from caselore.retrieve.qdrant.ledger import Cursor, Statistics
from caselore.retrieve.qdrant.payloads import keyword
from caselore.retrieve.qdrant.points import Layout
from caselore.retrieve.qdrant.search import Search, has_enough_vectors
from caselore.retrieve.qdrant.sync import Follower
from caselore.retrieve.view import View

# How often a query starts again when its collection is replaced under it.
_TRIES = 3
# How many names' value counts are kept up to date.
_COUNTED_NAMES = 256


class QdrantIndex(forks.Locking):
    """An `Index` that keeps no case in this process between queries."""

    def __init__(self, connection: Connection, book: Book, embedders: Embedders) -> None:
        self._book, self._embedders = book, embedders
        self._collection = Collection(connection, book.uid)
        self._follower = Follower(book, self._collection)
        self._counts = LruCache(_COUNTED_NAMES)
        super().__init__()

    def _catch_up(self) -> Cursor:
        try:
            # Threads would be safe without the lock, but would all do the same work.
            with self._lock:
                return self._follower.catch_up()
        except CasebookGoneError:
            # This may have created the collection again after the process that dropped the casebook had removed it.
            self._collection.drop()
            raise

    @contextmanager
    def view(self, ask: Callable[[Session], Query], need: Need = NEAREST) -> Iterator[View]:
        with self._book.reading() as session:
            # A slip in the query is reported at once, and not after the collection has been built.
            payloads.check(ask(session))
        for _ in range(_TRIES):
            cursor = self._catch_up()
            with self._book.reading() as session:
                if view := self._view(session, ask(session), cursor, need):
                    yield view
                    return
        raise MissingError(f"{self._book.label} had its Qdrant collection replaced during the query. Try again.")

    def _view(self, session: Session, query: Query, cursor: Cursor, need: Need) -> View | None:
        """None if the schema or the collection has been replaced since `cursor`."""
        layout, counts = Layout.of(session), Statistics(self._follower.ledger, cursor)
        if not layout.extends(cursor.shapes):
            return None
        try:
            slots = Search(self._collection, session, query, counts, self._embedders).slots(layout, cursor.epoch, need)
        except MissingError:
            return None
        if (now := self._follower.ledger.cursor()) is None or now.epoch != cursor.epoch:
            return None
        candidates = CandidateIndex(session, query, slots, counts, need)
        candidates.add_whole_book_facts(query, cursor, counts, self._embedders)
        view = CandidateView(candidates, session, query, self._book.reading)
        view.caveats = tuple(_caveats(candidates, query, need))
        return view

    def values(self, name: str) -> dict[Any, int]:
        """Qdrant holds hashes and no values, so these counts follow the store."""
        with self._lock, self._book.reading() as session:
            target = value_counts.resolve(session, name)
            return self._counts.get_or_make(target, partial(value_counts.StoreCounts, target)).current(session)

    def forget(self) -> None:
        # The database may also have been opened with no index, which saves one beside it.
        LocalIndex(self._book, self._embedders).forget()
        if self._follower.ledger.cursor() is not None:
            self._catch_up()

    def drop(self) -> None:
        LocalIndex(self._book, self._embedders).drop()
        self._collection.drop()

    def memory(self) -> int | None:
        return 0

    def unload(self) -> None:
        with self._lock:
            self._counts.clear()

    def close(self) -> None:
        pass


class CandidateView(View):
    """Every candidate has already passed the query's filter."""

    @cached_property
    def visible(self) -> Array:
        return np.ones(len(self.index), bool)


class CandidateIndex(ColumnarIndex):
    """Those of `slots` that the query may see, as the store has them: Qdrant may be a write ahead or behind."""

    def __init__(self, session: Session, query: Query, slots: list[int], counts: Statistics, need: Need) -> None:
        super().__init__()
        for name, feature in session.settings.schema.parts.items():
            self.columns[name] = self._column(name, column_for(feature, self.population), counts, need)
        self.use(session.settings.schema)
        versions = feed.versions_as_of(session, slots, query.as_of)
        passing = (
            version for version in versions if all(test.holds(version.value(test.field)) for test in query.conditions)
        )
        rows = sorted((version.row for version in passing), key=lambda row: row.slot)
        slots = [row.slot for row in rows]
        # Only its length is read, and this takes no memory.
        self.current.replace(np.broadcast_to(np.int32(-1), session.slots))
        if rows:
            self._append(rows)
        for log, read, wanted in (
            (self.outcomes, feed.outcomes_of, need.pools is not None),
            (self.feedback, feed.feedback_of, need.feedback),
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
        if type(plain) not in _WHOLE_BOOK_COLUMNS:
            return plain
        column = _WHOLE_BOOK_COLUMNS[type(plain)](plain.feature, self.population)
        column.name, column.counts, column.eager = name, counts, need.pools is not None
        return column

    def _take_embeddings(self, session: Session, slots: list[int]) -> None:
        for name, column in self.embedded.items():
            if (model := vectors.model(session, name)) is not None:
                column.take(None, model)
        for (part, digest), body in feed.embeddings_of(session, slots).items() if self.embedded else ():
            if part in self.embedded:
                self.embedded[part].take(digest, vectors.decode(body))

    def add_whole_book_facts(self, query: Query, cursor: Cursor, counts: Statistics, embedders: Embedders) -> None:
        """Tell the columns of the labels and numbers that only other cases have, which notes on a query go by."""
        self.embed_with(embedders)
        for name, value in query.parts.items():
            column = self.columns[name]
            if isinstance(column, CategoryColumn):
                column.vocabulary.add(label for label in column.feature.likes(value) if counts.holding(name, label))
            elif isinstance(column, NumberColumn) and keyword(name) in cursor.extents:
                column._extent = (0, *cursor.extents[keyword(name)])


def _caveats(candidates: CandidateIndex, query: Query, need: Need) -> Iterator[str]:
    if need.pools:
        yield "Approximate: Qdrant chose the nearest cases, and overall figures come from those and a sample."
    else:
        yield "Approximate: Qdrant chose the candidates, so a closer case may have been missed."
    if PROBLEM in query.parts and candidates.columns[PROBLEM].feature.memory is not None:
        yield "The text memory scored only the candidates that Qdrant chose, and drew none of its own."
    for name in query.parts:
        if type(candidates.columns[name]) is PairwiseColumn:
            yield f"Qdrant cannot compare {quote(name)}, a type of your own, so only an equal value drew candidates."


def _renumbered(lines: Sequence[feed.LogRow]) -> list[feed.LogRow]:
    return [row._replace(line=number) for number, row in enumerate(lines)]


class _BySlot(Postings):
    """Keyed by a slot's place among a few, so that its size does not follow the casebook's."""

    def __init__(self, slots: Array) -> None:
        super().__init__()
        self._slots = slots

    def add(self, codes: Any, rows: Any, values: Any = ()) -> None:
        super().add(np.searchsorted(self._slots, codes), rows, values)

    def of_each(self, codes: Array, *, in_order: bool = False) -> tuple[Array, Array, Array]:
        return super().of_each(np.searchsorted(self._slots, codes), in_order=in_order)


class _WholeBookColumn(TokenColumn):
    """Mixed into a column of candidates, so that tokens are as rare as they are in the whole casebook."""

    name: str
    counts: Statistics
    # Where stored cases are compared with each other, every token is asked about.
    eager = False

    def _fetch(self) -> None:
        fetch: Callable[[], None] = partial(self.counts.fetch, [(self.name, self.vocabulary.tokens)])
        self._population().memo.get_or_make((self, "fetched"), fetch)

    def is_weighted_by_rarity(self) -> bool:
        measure = measure_of(self.feature)
        return isinstance(measure, OverlapMeasure) and measure.rarity_power > 0

    def rarity(self) -> Rarity:
        if self.eager or self.is_weighted_by_rarity():
            self._fetch()
        return self.counts.rarity(self.name)

    def _row_weights(self, power: int) -> Array:
        def compute() -> Array:
            codes, rows = self.postings.everything()
            rarity = self.rarity()
            holding = np.array([rarity.holding(token) if power else 0 for token in self.vocabulary.tokens])
            return np.bincount(rows, (rarity.of_count(holding) ** power)[codes], len(self.sizes.data))

        return self._population().memo.get_or_make((self, "masses", power), compute)


class _SetColumn(_WholeBookColumn, SetColumn):
    pass


class _PathColumn(_WholeBookColumn, PathColumn):
    pass


class _TextColumn(_WholeBookColumn, TextColumn):
    pass


class _EmbeddedTextColumn(_WholeBookColumn, EmbeddedTextColumn):
    def _coverage(self) -> tuple[Array, bool]:
        return super()._coverage()[0], bool(len(self.keys.data)) and has_enough_vectors(self.counts, self.name)


_WHOLE_BOOK_COLUMNS: dict[type, type[_WholeBookColumn]] = {
    SetColumn: _SetColumn,
    PathColumn: _PathColumn,
    TextColumn: _TextColumn,
    EmbeddedTextColumn: _EmbeddedTextColumn,
}
