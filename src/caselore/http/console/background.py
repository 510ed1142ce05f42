"""Reports that read a whole casebook. A large one's are made in the background, in the tenant's turn, and kept."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from starlette.responses import Response

from caselore import Casebook
from caselore.http.console.pages import Visit
from caselore.http.queues import AnyLane

T = TypeVar("T")
# A topic, followed by whatever else the work depends on.
Key = tuple[Hashable, ...]

# A casebook with fewer cases is read afresh for each page.
LARGE_CASEBOOK = 5_000
# How long a page waits for its report before it says that the work is under way.
_WAIT_SECONDS = 1.0
_CACHE_MINUTES = 5
_MAX_CACHED_REPORTS = 16
# How often a client that is not a browser is told to look for a report again.
_RELOAD_SECONDS = 1
# The topic of the reports that list cases. A change to a case makes them out of date.
SCAN_TOPIC = "scanned cases"


class PendingError(Exception):
    """The report is not ready yet. `job` is done when it is."""

    def __init__(self, job: Future[Any]) -> None:
        super().__init__("This page reads every case of a large casebook. It will appear here when it is ready.")
        self.job = job


@dataclass(frozen=True)
class Report(Generic[T]):
    """The result of some work.

    Attributes:
        value: The result.
        at: When the work began, if the result is kept and so may be out of date.
        minutes_kept: For how long such a result is kept.
    """

    value: T
    at: datetime | None = None
    minutes_kept: int = _CACHE_MINUTES


class _Cached(NamedTuple):
    report: Report[Any]
    expires: float


_jobs: WeakKeyDictionary[Casebook, dict[Key, Future[_Cached]]] = WeakKeyDictionary()
_jobs_lock = threading.Lock()


def compute(visit: Visit, key: Key, work: Callable[[], T], *, slow: bool = False) -> Report[T]:
    """The result of `work`, which for a large casebook runs in the background and is kept under `key`.

    Args:
        visit: The request, which says whose turn the work takes.
        key: Names the work, among the casebook's reports.
        work: Makes the report.
        slow: Whether it takes seconds at any size, as an evaluation does. It then queues with the API's slow requests.

    Raises:
        PendingError: The work is still running, or waiting for its turn. Ask again later.
    """
    book = visit.book
    if len(book) < LARGE_CASEBOOK and not slow:
        return Report(work())
    with _jobs_lock:
        jobs = _jobs.setdefault(book, {})
        job = jobs.get(key)
        if job is None or _has_expired(job):
            jobs.pop(key, None)
            # The oldest go. Those under way stay, or asking for one again would queue it twice.
            for old_key in [old_key for old_key, old in jobs.items() if old.done()][: 1 - _MAX_CACHED_REPORTS]:
                del jobs[old_key]
            lane: AnyLane = "slow" if slow else "report"
            job = jobs[key] = visit.scheduler.in_background(visit.lore.tenant, lane, book.name, lambda: _run(work))
    if not wait([job], _WAIT_SECONDS).done:
        raise PendingError(job)
    if job.exception():
        # A failure is shown once, and the next request tries again.
        with _jobs_lock:
            jobs.pop(key, None)
    return job.result().report


class WaitingPage(Response):
    """A page that lacks a report, and is to be loaded again when `job` is done."""

    def __init__(self, page: Response, pending: PendingError) -> None:
        super().__init__(page.body, page.status_code, {**page.headers, "Refresh": str(_RELOAD_SECONDS)})
        self.job = pending.job


def invalidate(book: Casebook, topic: str | None = None) -> None:
    """Drop a casebook's finished reports, or all those whose keys start with `topic`."""
    with _jobs_lock:
        jobs = _jobs.get(book, {})
        for key in [key for key, job in jobs.items() if (key[0] == topic if topic else job.done())]:
            del jobs[key]


def _has_expired(job: Future[_Cached]) -> bool:
    return job.done() and not job.exception() and job.result().expires < time.monotonic()


def _run(work: Callable[[], Any]) -> _Cached:
    started_at = datetime.now(UTC)
    return _Cached(Report(work(), started_at), expires=time.monotonic() + 60 * _CACHE_MINUTES)
