"""Running fits on a thread, against a snapshot of the index, so that they hold no lock that a query needs."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from typing import Any, TypeVar

from caselore.retain import fits, forks
from caselore.retain.books import Book
from caselore.retain.feed import Checkpoint
from caselore.retrieve.arrays import GrowableArray, LruCache, Persistent, Postings, Strings
from caselore.retrieve.columnar import ColumnarIndex
from caselore.retrieve.columns import Column
from caselore.retrieve.topk import TieBreaker

T = TypeVar("T")

# Closing waits this long for a fit, so that the next process finds it stored.
_CLOSING_SECONDS = 10
# Smaller arrays are always copied. They cost nothing, and some of them do change in place.
_MIN_SHARED_BYTES = 1 << 16


class Fitter(forks.Locking):
    """Runs one casebook's fits, one at a time.

    Attributes:
        book: The casebook.
        in_background: False for a database in memory. It has one connection, which the query holds.
    """

    def __init__(self, book: Book) -> None:
        self.book, self.in_background = book, book.store.place is not None
        self._running: dict[threading.Thread, Future[Any]] = {}
        super().__init__()

    def after_fork(self, child: bool) -> None:
        super().after_fork(child)
        if child:
            for future in self._running.values():
                future.cancel()
            self._running = {}

    def start(self, fit: Callable[[], T], key: str, encode: Callable[[T], bytes], made_at: Checkpoint) -> "Future[T]":
        """Run `fit`, and store its result under `key`. The future is cancelled in a forked child."""
        future: Future[T] = Future()
        if not self.in_background:
            future.set_result(fit())
            return future

        def run() -> None:
            try:
                with self._lock:
                    result = fit()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)
                fits.save(self.book, key, encode(result), made_at)
            finally:
                self._running.pop(thread, None)

        thread = threading.Thread(target=run, name="caselore fit", daemon=True)
        self._running[thread] = future
        try:
            thread.start()
        except RuntimeError:
            # No thread can start while the interpreter shuts down.
            del self._running[thread]
            future.set_result(fit())
        return future

    def close(self) -> None:
        for thread in list(self._running):
            thread.join(_CLOSING_SECONDS)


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
            population = copied(twin._population(), False)
            twin._population = lambda: population
        return twin

    frozen: ColumnarIndex = copied(index, False)
    return frozen
