"""The life cycle of an index in Qdrant: catch up, find candidates, and load them from the store."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from caselore.cases.errors import shown
from caselore.cases.query import Query
from caselore.cases.schema import PROBLEM
from caselore.retain import forks
from caselore.retain.books import Book, Session
from caselore.retrieve.columns.labels import Labels
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.index import NEAREST, LocalIndex, Need
from caselore.retrieve.qdrant import payloads
from caselore.retrieve.qdrant.collection import Collection
from caselore.retrieve.qdrant.connection import Connection, MissingError
from caselore.retrieve.qdrant.following import Follower
from caselore.retrieve.qdrant.layout import Layout
from caselore.retrieve.qdrant.ledger import Cursor
from caselore.retrieve.qdrant.searching import Search
from caselore.retrieve.qdrant.statistics import Statistics
from caselore.retrieve.qdrant.window import Window, WindowView
from caselore.retrieve.view import View

_TRIES = 3


class QdrantIndex(forks.Locking):
    """Keeps nothing of the cases between queries."""

    def __init__(self, connection: Connection, book: Book, embedders: Embedders) -> None:
        self._book, self._embedders = book, embedders
        self._collection = Collection(connection, book.uid)
        self._follower = Follower(book, self._collection)
        super().__init__()

    @staticmethod
    def drop(connection: Connection, uid: str) -> None:
        """Remove the collection of a casebook that is gone."""
        Collection(connection, uid).drop()

    def _caught_up(self) -> Cursor:
        # Threads would be safe without it, but would all do the same work.
        with self._lock:
            return self._follower.caught_up()

    @contextmanager
    def view(self, ask: Callable[[Session], Query], need: Need = NEAREST) -> Iterator[View]:
        with self._book.reading() as session:
            # A slip in the query is reported at once, and not after the collection has been built.
            payloads.check(ask(session))
        for _ in range(_TRIES):
            cursor = self._caught_up()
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
        window = Window(session, query, slots, counts, need)
        window.inform(query, cursor, counts, self._embedders)
        view = WindowView(window, session, query)
        view.caveats = tuple(_caveats(window, query, need))
        return view

    def forget(self) -> None:
        # The database may also have been opened with no index, which saves one beside it.
        LocalIndex(self._book, self._embedders).forget()
        if self._book.is_gone():
            self._collection.drop()
        elif self._follower.ledger.cursor() is not None:
            self._caught_up()

    def close(self) -> None:
        pass


def _caveats(window: Window, query: Query, need: Need) -> Iterator[str]:
    if need.job:
        yield "Approximate: Qdrant chose the nearest cases, and overall figures come from those and a sample."
    else:
        yield "Approximate: Qdrant chose the candidates, so a closer case may have been missed."
    if PROBLEM in query.parts and window.columns[PROBLEM].feature.memory is not None:
        yield "The text memory scored only the candidates that Qdrant chose, and drew none of its own."
    for name in query.parts:
        if type(window.columns[name]) is Labels:
            yield f"Qdrant cannot compare {shown(name)}, a type of your own, so only an equal value drew candidates."
