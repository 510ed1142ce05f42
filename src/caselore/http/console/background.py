"""Reports that read a whole casebook. A large one's are made in the background, in the tenant's turn, and kept."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

from starlette.responses import Response

from caselore import admin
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
# For one casebook and for the server. The oldest go, and if one of those has not yet begun, it never does.
_MAX_CASEBOOK_REPORTS, _MAX_REPORTS = 16, 256
# How often a client that is not a browser is told to look for a report again.
_RELOAD_SECONDS = 1
# The topic of the reports that list cases. A change to a case makes them out of date.
SCAN_TOPIC = "scanned cases"
SIGNALS_TOPIC = "signals"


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


class _Job(NamedTuple):
    """A report that is made or under way, and how many cases had been erased when it was asked for."""

    future: Future[_Cached | None]
    n_erased: int

    @property
    def has_expired(self) -> bool:
        is_made = self.future.done() and not self.future.cancelled() and not self.future.exception()
        return bool(is_made and (cached := self.future.result()) and cached.expires < time.monotonic())


# By `Visit.casebook_id` and key, since the server may close a casebook and open it again while a page waits.
_jobs: dict[tuple[str, Key], _Job] = {}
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
    name, n_erased = (visit.casebook_id, key), admin.count_erased(book)
    with _jobs_lock:
        for old_name, old in list(_jobs.items()):
            if old.has_expired or (old_name[0] == name[0] and old.n_erased < n_erased):
                del _jobs[old_name]
        if name not in _jobs:
            own = [old_name for old_name in _jobs if old_name[0] == name[0]]
            for old_name in {*own[: 1 - _MAX_CASEBOOK_REPORTS], *list(_jobs)[: 1 - _MAX_REPORTS]}:
                del _jobs[old_name]
            lane: AnyLane = "slow" if slow else "report"
            future = visit.scheduler.in_background(visit.lore.tenant, lane, book.name, lambda: _run(name, work))
            _jobs[name] = _Job(future, n_erased)
        future = _jobs[name].future
    if not wait([future], _WAIT_SECONDS).done:
        raise PendingError(future)
    if future.exception() or future.result() is None:
        # A failure is shown once, and the next request tries again.
        with _jobs_lock:
            _jobs.pop(name, None)
    if (cached := future.result()) is None:
        raise PendingError(future)
    return cached.report


class WaitingPage(Response):
    """A page that lacks a report, and is to be loaded again when `job` is done."""

    def __init__(self, page: Response, pending: PendingError) -> None:
        super().__init__(page.body, page.status_code, {**page.headers, "Refresh": str(_RELOAD_SECONDS)})
        self.job = pending.job


def invalidate(visit: Visit, topic: str | None = None) -> None:
    """Drop the casebook's finished reports, or all those whose keys start with `topic`."""
    casebook_id = visit.casebook_id
    with _jobs_lock:
        for (owner, key), job in list(_jobs.items()):
            if owner == casebook_id and (key[0] == topic if topic else job.future.done()):
                del _jobs[owner, key]


def _run(name: tuple[str, Key], work: Callable[[], Any]) -> _Cached | None:
    """None if the report was dropped while it waited for its turn."""
    with _jobs_lock:
        if name not in _jobs:
            return None
    started_at = datetime.now(UTC)
    return _Cached(Report(work(), started_at), expires=time.monotonic() + 60 * _CACHE_MINUTES)
