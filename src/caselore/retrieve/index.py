"""What a casebook asks of an index, and the local one's life cycle: load, catch up, answer, save."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from caselore.cases.errors import InputError, StoreError
from caselore.cases.query import Query, build_query
from caselore.cases.schema import PROBLEM
from caselore.retain import entries, forks
from caselore.retain.books import Book, Session
from caselore.retrieve import index_file
from caselore.retrieve.arrays import Array
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import EmbeddedTextColumn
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
        self._path = book.store.index_folder and index_file.path_in(book.store.index_folder, book.key)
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
            index = index_file.load(session, self._book.uid, self._path) if self._path else None
        index = ColumnarIndex() if index is None else index
        index.catch_up(session)
        index.embed_with(self._embedders)
        self._index = index
        return index

    def forget(self) -> None:
        if self._path:
            try:
                index_file.discard(self._path)
            except OSError as error:
                raise StoreError(f"The saved index cannot be removed: {error}.") from error

    def close(self) -> None:
        with self._lock:
            index, self._index = self._index, None
            # Catching up on a few cases is cheaper than saving them all.
            if index is None or not self._path or index.holds_erased or index.unsaved <= len(index) // 200:
                return
            try:
                index_file.discard(self._path)
                index_file.save(index, self._book.uid, self._path)
                with self._book.reading() as session:
                    # Checked after saving, so that whichever of this and an erase comes last removes the file.
                    if session.erased != index.erased:
                        index_file.discard(self._path)
            except (OSError, StoreError) as error:
                _log.debug("The index was not saved: %s", error)


NONE, SOUND, REBUILT = "none", "sound", "rebuilt"
_PROBES = 8


def check_saved_index(book: Book) -> str:
    """NONE if no index is saved, SOUND if the saved one agrees with the store, and otherwise REBUILT."""
    path = book.store.index_folder and index_file.path_in(book.store.index_folder, book.key)
    while True:
        # Looked at first, since an index that is saved during the transaction may be ahead of it.
        before = _identity(path)
        with book.reading() as session:
            # Built even with none to compare, which shows that the cases can be searched.
            fresh = ColumnarIndex()
            fresh.catch_up(session)
            if path is None or before is None:
                return NONE
            if _agrees(session, index_file.load(session, book.uid, path), fresh):
                return SOUND
        del fresh
        if _identity(path) == before:
            _rebuild(book)
            return REBUILT


def _identity(path: Path | None) -> tuple[int, int] | None:
    with suppress(OSError):
        if path:
            return (found := path.stat()).st_ino, found.st_mtime_ns
    return None


def _rebuild(book: Book) -> None:
    index = LocalIndex(book, Embedders())
    index.forget()
    with index.view(lambda session: build_query(session.settings.schema, session.label, None, None, None, None, None)):
        pass
    index.close()


def _agrees(session: Session, saved: ColumnarIndex | None, fresh: ColumnarIndex) -> bool:
    if saved is None:
        return False
    probes = _probes(session, fresh)
    expected = list(_traits(fresh, probes))
    try:
        saved.catch_up(session)
        return all(_same(*pair) for pair in zip(_traits(saved, probes), expected, strict=True))
    except (LookupError, ValueError):
        # Arrays that do not fit one another.
        return False


def _probes(session: Session, index: ColumnarIndex) -> list[dict[str, Any]]:
    """The parts of a few cases, spread over the casebook."""
    rows = np.unique(np.linspace(0, len(index) - 1, min(len(index), _PROBES), dtype=int))
    bodies = entries.bodies(session, index.slots.data[rows].tolist(), index.versions.data[rows].tolist())
    return [{**body.get("features", {}), PROBLEM: body.get(PROBLEM)} for body in bodies]


def _traits(index: ColumnarIndex, probes: list[dict[str, Any]]) -> Iterator[Array]:
    """What two indexes of one store share, in whatever order their rows arrived."""
    rows = np.lexsort((index.versions.data, index.slots.data))
    for column in (index.slots, index.versions, index.revisions, index.created, index.since, index.until):
        yield column.data[rows]
    yield index.population.live.data[rows]
    yield np.array(index.ids.get(rows), object)
    for column in (index.confidence, index.outcome_count, index.usefulness, index.feedback_count):
        yield column.data
    for log in (index.outcomes, index.feedback):
        lines = log.row_of_line.data[log.row_of_line.data >= 0]
        for column in (log.slots, log.values, log.at, log.since, log.until):
            yield column.data[lines]
        if log is index.outcomes:
            yield np.array([*index.outcomes.agent_names.tokens, None], object)[index.outcomes.agents.data[lines]]
            for result in sorted(index.outcomes.result_names.tokens):
                yield index.outcomes.amounts(result)[lines]
    for probe in probes:
        for name, value in probe.items():
            if value not in (None, "") and (scores := _scores(index, name, value, rows)) is not None:
                yield scores


def _scores(index: ColumnarIndex, name: str, value: Any, rows: Array) -> Array | None:
    column = index.columns[name]
    if isinstance(column, EmbeddedTextColumn):
        # A check loads no model.
        return np.asarray(column.keywords(value)[rows])
    try:
        return column.scores(value).at(rows)
    except InputError:
        # A type of the user's own, which this process has not registered.
        return None


def _same(ours: Array, theirs: Array) -> bool:
    if ours.shape == theirs.shape and ours.dtype.kind == "f":
        return np.allclose(ours, theirs, rtol=1e-6, atol=1e-6, equal_nan=True)
    return np.array_equal(ours, theirs)
