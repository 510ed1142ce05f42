"""Writing the retrieval log in the background, a batch at a time."""

import logging
import threading
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from caselore.cases.errors import StoreError
from caselore.retain import forks, retrieval_log
from caselore.retain.books import Book, CasebookGoneError
from caselore.retain.retrieval_log import Decision
from caselore.retain.store import Store

# Seconds between a retrieval and the write that logs it, with any others of that time.
_DELAY = 0.5
_MAX_WAITING = 20_000
_log = logging.getLogger("caselore")


class LogBuffer:
    """Holds a casebook's retrievals for a moment, so that a query returns without waiting for a write.

    It does its best: while the database is busy or read-only they stay here, and past a limit the oldest are dropped.
    """

    def __init__(self, book: Book) -> None:
        self._book = book
        self._flusher = _flushers.get(book.store) or _flushers.setdefault(book.store, _Flusher())
        self._closed = False
        self.after_fork(child=True)
        forks.watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            self._waiting: dict[str, Decision] = {}
            self._lock, self._flushing = threading.Lock(), threading.Lock()

    def add(self, decision: Decision) -> None:
        with self._lock:
            if len(self._waiting) >= _MAX_WAITING:
                del self._waiting[next(iter(self._waiting))]
            self._waiting[decision.id] = decision
        if not self._closed:
            self._flusher.schedule(self)

    def waiting(self, decision_id: str) -> Decision | None:
        return self._waiting.get(decision_id)

    def flush(self, wait: float | None = 0.25) -> bool:
        """Write what is waiting, and say whether that worked. `wait` is in seconds, and None is the store's timeout."""
        with self._flushing:
            with self._lock:
                batch = list(self._waiting.values())
            try:
                if batch:
                    with self._book.writing(wait, durable=False) as session:
                        retrieval_log.write(session, batch)
            except CasebookGoneError:
                _log.debug("%d retrievals of a casebook that is gone are dropped.", len(batch))
            except StoreError as error:
                _log.debug("%d retrievals are not logged yet: %s", len(batch), error)
                return False
            except Exception:
                # Trying again would fail again, and keep every later retrieval out of the log.
                _log.warning("%d retrievals cannot be logged, and are dropped.", len(batch), exc_info=True)
            with self._lock:
                for decision in batch:
                    self._waiting.pop(decision.id, None)
            return True

    def flush_or_retry(self) -> None:
        if not self.flush() and not self._closed:
            self._flusher.schedule(self)

    def close(self) -> None:
        self._closed = True
        self._flusher.cancel(self)
        self.flush()


class _Flusher:
    """One thread that flushes all of a database's buffers, however many casebooks are open. It ends when none waits."""

    def __init__(self) -> None:
        self.after_fork(child=True)
        forks.watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            # When each buffer is due, the earliest first.
            self._due: dict[LogBuffer, float] = {}
            self._lock, self._is_running = threading.Lock(), False

    def schedule(self, buffer: LogBuffer) -> None:
        with self._lock:
            self._due.setdefault(buffer, time.monotonic() + _DELAY)
            if not self._is_running:
                # No thread can start while the interpreter shuts down; closing flushes instead.
                with suppress(RuntimeError):
                    threading.Thread(target=self._run, name="caselore-log", daemon=True).start()
                    self._is_running = True

    def cancel(self, buffer: LogBuffer) -> None:
        with self._lock:
            self._due.pop(buffer, None)

    def _run(self) -> None:
        while (seconds := self._flush_next()) is not None:
            time.sleep(seconds)

    def _flush_next(self) -> float | None:
        """Flush the first buffer if it is due. Returns how long to sleep, or None if no buffer waits."""
        with self._lock:
            if not self._due:
                self._is_running = False
                return None
            buffer, due = next(iter(self._due.items()))
            if (seconds := due - time.monotonic()) > 0:
                return seconds
            del self._due[buffer]
        buffer.flush_or_retry()
        return 0


_flushers: WeakKeyDictionary[Store, _Flusher] = WeakKeyDictionary()
