"""What a casebook asks of an index, and the default one's life cycle: load, catch up, answer, save."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol

from caselore.cases.errors import StoreError
from caselore.cases.query import Query
from caselore.retain import forks
from caselore.retain.books import Book, Session
from caselore.retrieve import saving
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.view import View

_log = logging.getLogger("caselore")


class Need(NamedTuple):
    """What an answer will read, for an index that does not hold every case. `job` is None for a retrieval."""

    job: str | None = None
    k: int = 0
    agents: Sequence[str] = ()
    feedback: bool = False


NEAREST = Need()


class Index(Protocol):
    def view(self, ask: Callable[[Session], Query], need: Need = NEAREST) -> AbstractContextManager[View]:
        """The casebook as it is now, narrowed to what the query may see."""

    def forget(self) -> None:
        """Remove what is kept outside the store, because a case has been erased."""

    def close(self) -> None: ...


class LocalIndex(forks.Locking):
    """Keeps a `ColumnarIndex` in this process, and a copy beside the database for the next one."""

    def __init__(self, book: Book, embedders: Embedders) -> None:
        self._book, self._embedders = book, embedders
        self._path = book.store.index_folder and saving.path_in(book.store.index_folder, book.key)
        self._index: ColumnarIndex | None = None
        super().__init__()

    @contextmanager
    def view(self, ask: Callable[[Session], Query], need: Need = NEAREST) -> Iterator[View]:
        # The lock comes first, so that the index is never ahead of what the transaction sees.
        with self._lock, self._book.reading() as session:
            query = ask(session)
            yield View(self._caught_up(session), session, query)

    def _caught_up(self, session: Session) -> ColumnarIndex:
        # Let go of meanwhile: an index interrupted halfway through an update must not be used again.
        index, self._index = self._index, None
        if (
            index is None
            or not session.descends_from(index.seq, index.stamp)
            or not index.suits(session.settings.schema)
        ):
            index = saving.load(session, self._book.uid, self._path) if self._path else None
        index = ColumnarIndex() if index is None else index
        index.catch_up(session)
        index.embed_with(self._embedders)
        self._index = index
        return index

    def forget(self) -> None:
        if self._path:
            try:
                saving.discard(self._path)
            except OSError as error:
                raise StoreError(f"The saved index cannot be removed: {error}.") from error

    def close(self) -> None:
        with self._lock:
            index, self._index = self._index, None
            # Catching up on a few cases is cheaper than saving them all.
            if index is None or not self._path or index.holds_erased or index.unsaved <= len(index) // 200:
                return
            try:
                saving.discard(self._path)
                saving.save(index, self._book.uid, self._path)
                with self._book.reading() as session:
                    # Checked after saving, so that whichever of this and an erase comes last removes the file.
                    if session.erased != index.erased:
                        saving.discard(self._path)
            except (OSError, StoreError) as error:
                _log.debug("The index was not saved: %s", error)
