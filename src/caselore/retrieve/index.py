"""What a casebook asks of an index, and the local one's life cycle: load, catch up, answer, save."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal, NamedTuple, Protocol

from caselore.cases.errors import InputError, StoreError
from caselore.cases.query import Query
from caselore.retain import forks
from caselore.retain.books import Book, Session, Settings
from caselore.retain.store import REENTERED
from caselore.retrieve import index_file, value_counts
from caselore.retrieve.arrays import estimate_bytes
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.embedders import Embedders
from caselore.retrieve.fitter import Fitter
from caselore.retrieve.view import View

# Catching up on fewer changes than this share of the rows is cheaper than saving them all.
_WORTH_SAVING = 1 / 200
# From about this many rows on, building an index takes longer than saving and loading it.
_SLOWER_TO_BUILD = 100


class Pool(NamedTuple):
    """The cases that an answer draws neighbours from. With no field set, that is all of them.

    Attributes:
        having: Only the cases that have an outcome, or a plan.
        result: Only the cases with an outcome that reports this result.
        agent: Only the cases with an outcome of this agent's. It wins over `result`, which wins over `having`.
        tuning_key: The stored tuning whose `k` and weights the neighbours are found with.
    """

    having: Literal["outcome", "plan"] | None = None
    result: str | None = None
    agent: str | None = None
    tuning_key: str | None = None


class Need(NamedTuple):
    """What an answer will read, so that an index which does not hold every case can load it.

    Attributes:
        k: How many neighbours the caller asked for, if any.
        feedback: Whether the answer reads the cases' feedback.
        pools: For a job, gives the pools that it draws on, the main one first. A job also reads outcomes, and overall
            figures. None stands for a plain retrieval.
        agents: The agents whose own record the answer reads, however far their cases are from the query.
    """

    k: int = 0
    feedback: bool = False
    pools: Callable[[Settings], Sequence[Pool]] | None = None
    agents: Sequence[str] = ()


NEAREST = Need()


class Index(Protocol):
    """A way to search one casebook. It is derived from the store, and catches up with it before each answer."""

    def view(self, ask: Callable[[Session], Query], need: Need = NEAREST) -> AbstractContextManager[View]:
        """The casebook as it is now, narrowed to what the query may see. `ask` builds the query."""

    def values(self, name: str) -> dict[Any, int]:
        """How many active cases have each value of a feature, `meta.KEY`, "agent" or "action", the commonest first."""

    def forget(self) -> None:
        """Remove the traces of erased cases from what is kept outside the store."""

    def drop(self) -> None:
        """Remove all that is kept outside the store."""

    def memory(self) -> int | None:
        """About how many bytes it holds, or None while a query is using it."""

    def unload(self) -> None:
        """Give up that memory. The next query loads what it needs again."""

    def close(self) -> None:
        """Save what is worth keeping for the next process."""


class LocalIndex(forks.Locking):
    """Keeps a `ColumnarIndex` in this process, and a copy beside the database for the next one."""

    def __init__(self, book: Book, embedders: Embedders) -> None:
        self._book, self._embedders = book, embedders
        self._path = book.store.index_folder and index_file.path_in(book.store.index_folder, book.key)
        self._index: ColumnarIndex | None = None
        self._size: int | None = 0
        self._thread = threading.local()
        self._fitter = Fitter(book)
        super().__init__()

    @contextmanager
    def view(self, ask: Callable[[Session], Query], need: Need = NEAREST) -> Iterator[View]:
        with self._reading() as session:
            query = ask(session)
            yield View(self._catch_up(session), session, query, self._reading, self._fitter)

    def values(self, name: str) -> dict[Any, int]:
        with self._reading() as session:
            target = value_counts.resolve(session, name)
            return value_counts.from_index(self._catch_up(session), target)

    def forget(self) -> None:
        self.drop()

    def drop(self) -> None:
        if self._path:
            try:
                index_file.discard(self._path)
            except OSError as error:
                raise StoreError(f"The saved index cannot be removed: {error}.") from error

    def memory(self) -> int | None:
        if not self._lock.acquire(blocking=False):
            return None
        try:
            if self._size is None:
                self._size = estimate_bytes(self._index)
            return self._size
        finally:
            self._lock.release()

    def unload(self) -> None:
        index = self._take_unsaved()
        if index is not None and self._path and len(index) >= _SLOWER_TO_BUILD:
            index_file.replace(index, self._book, self._path)

    def close(self) -> None:
        self._fitter.close()
        if (index := self._take_unsaved()) is not None and self._path:
            with suppress(OSError):
                # Drafts that a killed process left. Listing the folder for them would be too slow for `unload`.
                index_file.discard_drafts(self._path)
            index_file.replace(index, self._book, self._path)

    def _take_unsaved(self) -> ColumnarIndex | None:
        """Let go of the index, and give it if it may be saved and has enough that is new."""
        with self._lock:
            index, self._index, self._size = self._index, None, 0
        if index is None or index.holds_erased or index.unsaved <= len(index) * _WORTH_SAVING:
            return None
        return index

    @contextmanager
    def _reading(self) -> Iterator[Session]:
        if getattr(self._thread, "is_reading", False):
            raise InputError(REENTERED)
        self._thread.is_reading = True
        try:
            # The lock comes first, so that the index is never ahead of what the transaction sees.
            with self._lock, self._book.reading() as session:
                self._size = None
                yield session
        finally:
            self._thread.is_reading = False

    def _catch_up(self, session: Session) -> ColumnarIndex:
        # Taken out meanwhile: an index interrupted halfway through an update must not be used again.
        index, self._index = self._index, None
        if (
            index is None
            or not session.descends_from(index.seq, index.stamp)
            or not index.suits(session.settings.schema)
        ):
            index = index_file.load(session, self._book.uid, self._path) if self._path else None
        index = ColumnarIndex() if index is None else index
        index.catch_up(session)
        index.embed_with(self._embedders)
        self._index = index
        return index
