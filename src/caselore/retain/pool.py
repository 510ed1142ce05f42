"""Connections shared between threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from caselore.cases.errors import StoreError
from caselore.retain import forks

CLOSED = "The database has been closed. Open it again with caselore.open()."


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Pool(Generic[C]):
    """Lends at `most` so many connections. With `inherited` they survive a fork, as an in-memory database must."""

    def __init__(self, connect: Callable[[], C], *, most: int | None = None, inherited: bool = False) -> None:
        self._connect, self._most, self._inherited = connect, most, inherited
        self._idle: list[C] = []
        self._lent = self._forking = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self._turns: dict[int | None, threading.Lock] = {}
        forks.watch(self)

    def take(self, wait: float | None = None) -> C:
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
            self._close_idle()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def before_fork(self) -> None:
        # A child that inherits a connection shares its socket, or believes it holds file locks that it does not.
        self._changed.acquire()
        self._forking += 1
        self._changed.wait_for(lambda: not self._lent, timeout=60)
        if not self._inherited:
            self._close_idle()

    def after_fork(self, child: bool) -> None:
        self._forking -= 1
        self._changed.notify_all()
        self._changed.release()
        if child:
            self._changed, self._turns = threading.Condition(threading.Lock()), {}
            self._lent = self._forking = 0
