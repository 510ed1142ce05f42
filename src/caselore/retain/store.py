"""What a database engine must provide, and the connection pool that engines share. tests/retain holds the contract."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from caselore.cases.errors import InputError, StoreError
from caselore.retain import forks

Row = tuple[Any, ...]


class Transaction(Protocol):
    """Runs portable SQL with `?` placeholders. A statement's failure may surface at a later one, or at the commit."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Row]: ...

    def stream(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Row]:
        """`execute`, for a SELECT whose rows may not fit in memory."""

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Store(Protocol):
    """A transactional SQL database in caselore's layout. Engine failures surface as `StoreError`."""

    @property
    def place(self) -> str | None:
        """Its path, or its URL without credentials. One in memory has none."""

    @property
    def scrub_leaves(self) -> str | None:
        """A sentence on what `scrub` cannot remove, if anything."""

    @property
    def index_folder(self) -> Path | None:
        """Where indexes may be saved, if anywhere."""

    @property
    def snapshot_folder(self) -> Path | None:
        """Where snapshots go unless the caller says, if anywhere."""

    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent view of what is committed. It never waits for a writer."""

    def write(
        self, book: int | None, wait: float | None = None, durable: bool = True
    ) -> AbstractContextManager[Transaction]:
        """An all-or-nothing change, serialised with other writes to `book`, or with None to any casebook.

        `wait` is in seconds. A write that is not `durable` does not wait for the disk, so a power cut may undo it.
        """

    def scrub(self) -> None:
        """Remove what deleted rows have left behind in the engine's files."""

    def damage(self) -> list[str]:
        """What the engine's own check finds wrong with its files, as sentences."""

    def close(self) -> None: ...


def first_row(rows: Iterable[Row]) -> Row | None:
    return next(iter(list(rows)), None)


def insert(tx: Transaction, table: str, rows: Sequence[Row]) -> None:
    """Add whole rows, in the form of statement that an engine can load in bulk."""
    if rows:
        tx.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def select_in(tx: Transaction, sql: str, parameters: Sequence[Any], keys: Sequence[Any]) -> Iterator[Row]:
    """Run `sql`, whose last placeholder is `IN ({})`, over any number of keys."""
    for start in range(0, len(keys), 500):
        some = keys[start : start + 500]
        yield from tx.execute(sql.format(",".join("?" * len(some))), (*parameters, *some))


CLOSED = "The database has been closed. Open it again with caselore.open()."

REENTERED = (
    "A function that caselore was calling, such as an embedder or a feature's similarity, used the same casebook or "
    "database, and would have waited for itself. Read what it needs before the query."
)


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class _ThreadCount(threading.local):
    count = 0


def _close_all(connections: list[C]) -> None:
    while connections:
        connections.pop().close()


class ConnectionPool(Generic[C]):
    """Lends at most `most` connections. With `inherited` they survive a fork, as an in-memory database must."""

    def __init__(self, connect: Callable[[], C], *, most: int | None = None, inherited: bool = False) -> None:
        self._connect, self._most, self._inherited = connect, most, inherited
        self._idle: list[C] = []
        self._lent = self._forking = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self._turns: dict[int | None, threading.Lock] = {}
        self._borrowed = _ThreadCount()
        forks.watch(self)
        # For a pool that nobody closes.
        weakref.finalize(self, _close_all, self._idle)

    def take(self, wait: float | None = None) -> C:
        """Borrow a connection, which the same thread must `give_back`."""
        if self._borrowed.count == self._most:
            raise InputError(REENTERED)
        connection = self._take(wait)
        self._borrowed.count += 1
        return connection

    def _take(self, wait: float | None) -> C:
        with self._changed:
            if not self._changed.wait_for(lambda: self._lent != self._most, wait):
                raise StoreError("Every connection to the database is in use; try again, or raise its pool_size.")
            self._changed.wait_for(lambda: not self._forking and self._lent != self._most)
            if self._closed:
                raise StoreError(CLOSED)
            self._lent += 1
            if self._idle:
                return self._idle.pop()
        # Outside the lock, since a server may be slow to answer.
        try:
            return self._connect()
        except BaseException:
            with self._changed:
                self._lent -= 1
                self._changed.notify_all()
            raise

    def give_back(self, connection: C, *, reuse: bool = True) -> None:
        self._borrowed.count -= 1
        with self._changed:
            self._lent -= 1
            if reuse and not self._closed:
                self._idle.append(connection)
            else:
                connection.close()
            self._changed.notify_all()

    @contextmanager
    def turn(self, key: int | None, wait: float, name: str) -> Iterator[None]:
        """Lets one thread at a time write under `key` to the database called `name`."""
        lock = self._turns.setdefault(key, threading.Lock())
        if not lock.acquire(timeout=wait):
            raise StoreError(f"{name} is busy with another thread's write; try again when that has finished.")
        try:
            yield
        finally:
            lock.release()

    def drain(self) -> None:
        with self._changed:
            _close_all(self._idle)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            _close_all(self._idle)

    def before_fork(self) -> None:
        # A child that inherits a connection shares its socket, or believes it holds file locks that it does not.
        self._changed.acquire()
        self._forking += 1
        self._changed.wait_for(lambda: not self._lent, timeout=60)
        if not self._inherited:
            _close_all(self._idle)

    def after_fork(self, child: bool) -> None:
        self._forking -= 1
        self._changed.notify_all()
        self._changed.release()
        if child:
            self._changed, self._turns = threading.Condition(threading.Lock()), {}
            self._lent = self._forking = 0
