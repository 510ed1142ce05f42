"""Running slow work on a background thread, so that a page either comes quickly or says that it is coming."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from starlette.responses import Response, StreamingResponse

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
# How often a page that waits for a report loads itself again.
_RELOAD_SECONDS = 2
# How long a query may take before its page says that it is under way.
_PATIENCE_SECONDS = 1.0
# The topic of the reports that list cases. A change to a case makes them out of date.
SCAN_TOPIC = "scanned cases"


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
_changed: WeakKeyDictionary[Casebook, dict[str, float]] = WeakKeyDictionary()
_jobs_lock = threading.Lock()
_free_threads = threading.BoundedSemaphore(_MAX_THREADS)


def compute(book: Casebook, key: Key, work: Callable[[], T], *, always: bool = False) -> Report[T]:
    """The result of `work`, which for a large casebook, or `always`, runs in the background and is cached under `key`.

    Raises:
        PendingError: The work is still running, or waiting for a thread. Ask again later.
    """
    if len(book) < LARGE_CASEBOOK and not always:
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


def reloading(response: Response) -> Response:
    """A page that loads itself again shortly, to look for a report."""
    response.headers["Refresh"] = str(_RELOAD_SECONDS)
    return response


def with_progress(make_page: Callable[[], Response], notice: Callable[[], Response]) -> Response:
    """The page, if it is made quickly. Otherwise the `notice` is sent at once, and the page's body follows it.

    `make_page` should show its own errors, since by then the status may have been sent.
    """
    page = Future[Response]()

    def run() -> None:
        try:
            page.set_result(make_page())
        except Exception as error:
            page.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if wait([page], _PATIENCE_SECONDS).done:
        return page.result()
    start = notice()

    def parts() -> Iterator[bytes]:
        yield bytes(start.body)
        yield bytes(page.result().body).partition(b"<body>")[2]

    headers = {name: value for name, value in start.headers.items() if name != "content-length"}
    # The last header asks a proxy not to hold the notice back.
    return StreamingResponse(parts(), headers=headers | {"X-Accel-Buffering": "no"})


def invalidate(book: Casebook, topic: str | None = None) -> None:
    """Drop a casebook's finished reports, or all those whose keys start with `topic`."""
    with _jobs_lock:
        jobs = _jobs.get(book, {})
        for key in [key for key, job in jobs.items() if (key[0] == topic if topic else job.done())]:
            del jobs[key]


def note_change(book: Casebook, case_id: str) -> None:
    """Say that a case has been changed, which the reports that are kept may not know."""
    invalidate(book, SCAN_TOPIC)
    with _jobs_lock:
        # Twice as long as a report is kept, since one that was under way may also have missed it.
        now = time.monotonic()
        recent = {changed: until for changed, until in _changed.get(book, {}).items() if until > now}
        _changed[book] = recent | {case_id: now + 2 * _CACHE_SECONDS}


def changed_cases(book: Casebook) -> set[str]:
    """The ids of the cases that this server's console has changed lately."""
    with _jobs_lock:
        return set(_changed.get(book, ()))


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
