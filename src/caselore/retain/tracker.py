"""The buffer in front of the retrieval log, which lets a read return without waiting for a write."""

import logging
import threading
from contextlib import suppress

from caselore.cases.errors import StoreError
from caselore.retain import decisions, forks
from caselore.retain.books import Book
from caselore.retain.decisions import Decision

_DELAY = 0.5
_MOST = 20_000
_log = logging.getLogger("caselore")


class Tracker:
    """Best effort: while the database is busy or read-only, retrievals wait here, and the oldest are dropped."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self.after_fork(child=True)
        forks.watch(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, child: bool) -> None:
        if child:
            self._waiting: dict[str, Decision] = {}
            self._lock, self._flushing = threading.Lock(), threading.Lock()
            self._timer: threading.Timer | None = None
            self._closed = False

    def add(self, decision: Decision) -> None:
        with self._lock:
            if len(self._waiting) >= _MOST:
                del self._waiting[next(iter(self._waiting))]
            self._waiting[decision.id] = decision
            self._schedule(_DELAY)

    def _schedule(self, delay: float) -> None:
        if self._waiting and self._timer is None and not self._closed:
            self._timer = threading.Timer(delay, self._on_timer)
            self._timer.daemon = True
            # No thread can start while the interpreter shuts down; closing flushes instead.
            with suppress(RuntimeError):
                self._timer.start()

    def _on_timer(self) -> None:
        flushed = self.flush()
        with self._lock:
            self._timer = None
            self._schedule(_DELAY if flushed else 4 * _DELAY)

    def waiting(self, decision_id: str) -> Decision | None:
        return self._waiting.get(decision_id)

    def flush(self, wait: float | None = 0.25) -> bool:
        with self._flushing:
            with self._lock:
                batch = list(self._waiting.values())
            try:
                if batch:
                    with self._book.writing(wait) as session:
                        decisions.write(session, batch)
            except StoreError as error:
                _log.debug("%d retrievals are not logged yet: %s", len(batch), error)
                return False
            except Exception:
                # Trying again would fail again, and keep every later retrieval out of the log.
                _log.warning("%d retrievals cannot be logged, and are dropped.", len(batch), exc_info=True)
            with self._lock:
                for each in batch:
                    self._waiting.pop(each.id, None)
            return True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._timer is not None:
                self._timer.cancel()
        self.flush()
