"""SQLite connections shared between threads."""

import sqlite3
import threading
from collections.abc import Callable

from caselore.cases.errors import StoreError
from caselore.retain import forks


class Pool:
    """Lends connections. With `single`, there is just one, as an in-memory database needs."""

    def __init__(self, connect: Callable[[], sqlite3.Connection], *, single: bool) -> None:
        self._connect, self._single = connect, single
        self._idle: list[sqlite3.Connection] = []
        self._lent = self._forking = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())
        self.writer = threading.Lock()
        forks.watch(self)

    def take(self) -> sqlite3.Connection:
        with self._changed:
            while self._forking or (self._single and self._lent):
                self._changed.wait()
            if self._closed:
                raise StoreError("The database has been closed. Open it again with caselore.open().")
            connection = self._idle.pop() if self._idle else self._connect()
            self._lent += 1
            return connection

    def give_back(self, connection: sqlite3.Connection, *, reuse: bool = True) -> None:
        with self._changed:
            self._lent -= 1
            if reuse and not self._closed:
                self._idle.append(connection)
            else:
                connection.close()
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def before_fork(self) -> None:
        # A child that inherits an open connection believes it holds file locks that it does not, and loses writes.
        self._changed.acquire()
        self._forking += 1
        self._changed.wait_for(lambda: not self._lent, timeout=60)
        if not self._single:
            self._close_idle()

    def after_fork(self, child: bool) -> None:
        self._forking -= 1
        self._changed.notify_all()
        self._changed.release()
        if child:
            self._changed, self.writer = threading.Condition(threading.Lock()), threading.Lock()
            self._lent = self._forking = 0
