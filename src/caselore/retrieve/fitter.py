"""Running fits on a thread, against a snapshot of the index, so that they hold no lock that a query needs."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from copy import copy
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from caselore.retain import forks
from caselore.retain.books import Book
from caselore.retrieve.arrays import GrowableArray, LruCache, Persistent, Postings, Strings
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import Column
from caselore.retrieve.topk import TieBreaker

T = TypeVar("T")

# Closing waits this long for the fits, so that the next process finds them stored.
_CLOSING_SECONDS = 10
# Smaller arrays are always copied. They cost nothing, and some of them do change in place.
_MIN_SHARED_BYTES = 1 << 16
_log = logging.getLogger("caselore")


class OutdatedFitError(Exception):
    """A fit was given up, because a case was erased or the schema changed. A query that wants it should start anew."""


class PendingFit(NamedTuple):
    """A fit that a query would have used, had it been ready.

    Attributes:
        future: The fit.
        patience: How many seconds it is worth waiting for.
        has_fallback: Whether an older fit stood in for it, and not the defaults.
    """

    future: "Future[Any]"
    patience: float
    has_fallback: bool


class _Task(NamedTuple):
    name: Hashable
    fit: Callable[[], Any]
    save: Callable[[Any], object] | None
    future: "Future[Any]"


class _Turn(forks.Locking):
    """Lets one tenant's fits run one at a time, so that its many casebooks cannot crowd out the other tenants."""

    def run(self, fit: Callable[[], T]) -> T:
        with self._lock:
            return fit()


# By database and tenant, for as long as any of its casebooks is open.
_turns = WeakValueDictionary[tuple[object, str], _Turn]()


class Fitter(forks.Locking):
    """Runs one casebook's fits, in order.

    Attributes:
        book: The casebook.
        in_background: False for a database in memory, which has one connection and fits on the spot.
        is_overdue: Whether a query has given up waiting. No other waits until the queue is empty again.
    """

    def __init__(self, book: Book) -> None:
        self.book, self.in_background, self.is_overdue = book, book.store.place is not None, False
        self._turn = _turns.setdefault((book.store.place, book.tenant), _Turn())
        self._queue: deque[_Task] = deque()
        self._thread: threading.Thread | None = None
        self._running: _Task | None = None
        super().__init__()

    def after_fork(self, child: bool) -> None:
        super().after_fork(child)
        if child:
            for task in filter(None, [self._running, *self._queue]):
                task.future.cancel()
            self._queue, self._thread, self._running, self.is_overdue = deque(), None, None, False

    def start(self, name: Hashable, fit: Callable[[], T], save: Callable[[T], object] | None = None) -> "Future[T]":
        """Queue `fit` in place of any other of that name, and then `save` it. A forked child finds it cancelled."""
        task = _Task(name, fit, save, Future())
        if not (self.in_background and self._enqueue(task)):
            task.future.set_result(fit())
        return task.future

    def hurry(self, future: "Future[Any]") -> None:
        """Move a fit that a query waits for ahead of those that are only being kept up to date."""
        with self._lock:
            self._queue = deque(sorted(self._queue, key=lambda task: task.future is not future))

    def give_up_waiting(self) -> None:
        with self._lock:
            self.is_overdue = self._thread is not None

    def close(self) -> None:
        if thread := self._thread:
            thread.join(_CLOSING_SECONDS)

    def _enqueue(self, task: _Task) -> bool:
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="caselore fit", daemon=True)
                try:
                    thread.start()
                except RuntimeError:
                    # No thread can start while the interpreter shuts down.
                    return False
                self._thread = thread
            for outdated in [queued for queued in self._queue if queued.name == task.name]:
                self._queue.remove(outdated)
                outdated.future.set_exception(OutdatedFitError())
            self._queue.append(task)
        return True

    def _work(self) -> None:
        while task := self._next_task():
            try:
                result = self._turn.run(task.fit)
            except Exception as error:
                task.future.set_exception(error)
                continue
            task.future.set_result(result)
            if task.save:
                try:
                    task.save(result)
                except Exception:
                    _log.exception("A fit could not be stored")

    def _next_task(self) -> _Task | None:
        with self._lock:
            self._running = self._queue.popleft() if self._queue else None
            if self._running is None:
                self._thread, self.is_overdue = None, False
            return self._running


def snapshot(index: ColumnarIndex) -> ColumnarIndex:
    """A copy that later writes do not change. The large arrays only ever grow, so they are shared and not copied."""
    copies: dict[int, Any] = {}

    def copied(part: Any, only_grows: bool) -> Any:
        if id(part) not in copies:
            copies[id(part)] = new_copy(part, only_grows or isinstance(part, Column | Postings | Strings))
        return copies[id(part)]

    def new_copy(part: Any, only_grows: bool) -> Any:
        if type(part) is dict:
            return {name: copied(value, only_grows) for name, value in part.items()}
        if type(part) is tuple:
            return tuple(copied(value, only_grows) for value in part)
        if type(part) is list:
            return list(part)
        if isinstance(part, LruCache):
            return LruCache(part._size)
        if not isinstance(part, Persistent | TieBreaker):
            return part
        twin = copy(part)
        if isinstance(twin, GrowableArray):
            # Replacing also gives up the spare room, which the original goes on writing to.
            twin.replace(twin.data if only_grows and twin.data.nbytes >= _MIN_SHARED_BYTES else twin.data.copy())
            return twin
        vars(twin).update({name: copied(value, only_grows) for name, value in vars(part).items()})
        if isinstance(twin, Column):
            twin.join(copied(twin._population(), False))
        return twin

    frozen: ColumnarIndex = copied(index, False)
    # The two functions refer to each other, and would keep the copies until the next full collection.
    copies.clear()
    return frozen
