"""Work that reads a whole casebook. It runs beside the request, so that a page never waits long for it."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from caselore import Casebook

T = TypeVar("T")
Key = tuple[Hashable, ...]
# A smaller casebook is read afresh for each page.
LARGE = 5_000
_PATIENCE = 0.5
_KEPT_SECONDS = 300
_KEPT = 16
_running = threading.BoundedSemaphore(2)
_lock = threading.Lock()


class PendingError(Exception):
    def __init__(self) -> None:
        super().__init__("This page reads every case of a large casebook. It will appear here when it is ready.")


@dataclass(frozen=True)
class Report(Generic[T]):
    """`at` is when the work began, if it may be out of date."""

    value: T
    at: datetime | None = None


_jobs: WeakKeyDictionary[Casebook, dict[Key, Future[tuple[float, Report[Any]]]]] = WeakKeyDictionary()


def report(book: Casebook, key: Key, work: Callable[[], T]) -> Report[T]:
    """What `work` gives, or lately gave for this `key`. Raises `PendingError` while it is still running."""
    if len(book) < LARGE:
        return Report(work())
    with _lock:
        jobs = _jobs.setdefault(book, {})
        job = jobs.get(key)
        if job is None or (job.done() and not job.exception() and job.result()[0] < time.monotonic()):
            if not _running.acquire(blocking=False):
                raise PendingError
            jobs.pop(key, None)
            job = jobs[key] = Future()
            # A daemon, so that stopping the server does not wait for it.
            threading.Thread(target=_run, args=(job, work), daemon=True).start()
            if len(jobs) > _KEPT:
                del jobs[next(iter(jobs))]
    if not wait([job], _PATIENCE).done:
        raise PendingError
    if job.exception():
        with _lock:
            jobs.pop(key, None)
    return job.result()[1]


def forget(book: Casebook, topic: str) -> None:
    """Drop the reports whose keys start with `topic`."""
    with _lock:
        jobs = _jobs.get(book, {})
        for key in [key for key in jobs if key[0] == topic]:
            del jobs[key]


def _run(job: Future[tuple[float, Report[T]]], work: Callable[[], T]) -> None:
    began = datetime.now(UTC)
    try:
        made = Report(work(), began)
        job.set_result((time.monotonic() + _KEPT_SECONDS, made))
    except Exception as error:
        job.set_exception(error)
    finally:
        _running.release()
