"""Running work that reads a whole casebook on a background thread, so that a page never waits long for it."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from caselore import Casebook

T = TypeVar("T")
# A topic, followed by whatever else the work depends on.
Key = tuple[Hashable, ...]

# A casebook with fewer cases is read afresh for each page.
LARGE_CASEBOOK = 5_000
# How long a page waits for its report before it says that the work is under way.
_WAIT_SECONDS = 0.5
_CACHE_SECONDS = 300
_MAX_CACHED_REPORTS = 16
_MAX_THREADS = 2


class PendingError(Exception):
    """The report is not ready yet."""

    def __init__(self) -> None:
        super().__init__("This page reads every case of a large casebook. It will appear here when it is ready.")


@dataclass(frozen=True)
class Report(Generic[T]):
    """The result of some work. `at` is when the work began, if the result is cached and so may be out of date."""

    value: T
    at: datetime | None = None


class _Cached(NamedTuple):
    report: Report[Any]
    expires: float


_jobs: WeakKeyDictionary[Casebook, dict[Key, Future[_Cached]]] = WeakKeyDictionary()
_jobs_lock = threading.Lock()
_free_threads = threading.BoundedSemaphore(_MAX_THREADS)


def compute(book: Casebook, key: Key, work: Callable[[], T]) -> Report[T]:
    """The result of `work`, which for a large casebook runs in the background and is cached under `key`.

    Raises:
        PendingError: The work is still running, or waiting for a thread. Ask again later.
    """
    if len(book) < LARGE_CASEBOOK:
        return Report(work())
    with _jobs_lock:
        jobs = _jobs.setdefault(book, {})
        job = jobs.get(key)
        if job is None or _has_expired(job):
            if not _free_threads.acquire(blocking=False):
                raise PendingError
            jobs.pop(key, None)
            job = jobs[key] = Future()
            # A daemon, so that stopping the server does not wait for it.
            threading.Thread(target=_run, args=(job, work), daemon=True).start()
            if len(jobs) > _MAX_CACHED_REPORTS:
                del jobs[next(iter(jobs))]
    if not wait([job], _WAIT_SECONDS).done:
        raise PendingError
    if job.exception():
        # A failure is shown once, and the next request tries again.
        with _jobs_lock:
            jobs.pop(key, None)
    return job.result().report


def invalidate(book: Casebook, topic: str) -> None:
    """Drop a casebook's reports whose keys start with `topic`."""
    with _jobs_lock:
        jobs = _jobs.get(book, {})
        for key in [key for key in jobs if key[0] == topic]:
            del jobs[key]


def _has_expired(job: Future[_Cached]) -> bool:
    return job.done() and not job.exception() and job.result().expires < time.monotonic()


def _run(job: Future[_Cached], work: Callable[[], Any]) -> None:
    started_at = datetime.now(UTC)
    try:
        report = Report(work(), started_at)
        job.set_result(_Cached(report, expires=time.monotonic() + _CACHE_SECONDS))
    except Exception as error:
        job.set_exception(error)
    finally:
        _free_threads.release()
