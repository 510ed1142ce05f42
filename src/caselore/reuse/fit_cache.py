"""When a job's fit is made, shared, stored and replaced.

A fit holds what hardly depends on any one case: kernel weights, and the leave-one-out errors of some cases. So one
fit, made on all active cases, serves every filter, every `like` and every pattern of missing features. Whatever does
depend on single cases, such as neighbours, trends and agents' records, a job takes from the visible cases alone.

Each time the history has changed by a step, a new fit starts in the background, and the one that was started a step
earlier comes into use. So the answers depend on the order of the calls and not on how fast a thread ran. Fits are
stored, for other processes to load.

A job never waits: it answers from the last fit, or from defaults. Where a better fit is on its way, `run_job` waits
for it with no lock or transaction held, and runs the job again.
"""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from caselore.cases.features import Unregistered
from caselore.cases.schema import PROBLEM
from caselore.retain import fits
from caselore.retain.feed import Checkpoint
from caselore.retrieve.arrays import Array, LruCache
from caselore.retrieve.columns.texts import TextColumn
from caselore.retrieve.fitter import Fitter, OutdatedFitError, PendingFit
from caselore.retrieve.leave_one_out import in_stored_order
from caselore.retrieve.view import View
from caselore.reuse.kernel import MIN_CASES_TO_FIT

T = TypeVar("T")
# Makes a fit from a view, the parts to compare cases on, and the rows to learn from in stored order.
Train = Callable[[View, Sequence[str], Array], T]

# Raise this whenever a fit's fields or meaning change, so that stored ones are not read.
_FORMAT = 4
# Up to this many cases and outcomes, one case does matter and a fit takes milliseconds, so each query gets its own.
_MAX_EXACT_CASES, _MAX_EXACT_OUTCOMES = 100, 2000
# A history that has changed by a tenth still fits much the same.
_STEP = 0.1
# Steps alone never leave the fit in use this far behind, so there has been a bulk change, and the new fit is awaited.
_STALE = 0.3
# Cases are often hidden because they were wrong, so each counts as this many new ones.
_HIDDEN_WEIGHT = 5
# A query with no good fit waits this many seconds for one, so that a busy machine seldom changes its answer,
_WAIT_SECONDS = 3.0
# and one whose fit is merely due to be replaced waits this many.
_GRACE_SECONDS = 0.05
# A query with at most this many features, and a third of all, is another kind of question and not a row with gaps.
_MAX_OWN_FEATURES, _MAX_OWN_SHARE = 3, 1 / 3
# Enough for every pattern of gaps in a table, and for a few filters that are used in turn.
_MAX_EXACT_FITS, _RECENT_CONTENTS = 512, 4
_log = logging.getLogger("caselore")
# The monotonic time past which no query waits, for a caller that has a timeout of its own.
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


def run_job(
    open_view: Callable[[], AbstractContextManager[View]], job: Callable[[View], T], *, is_urgent: bool = True
) -> T:
    """Run a job on a view, and again if a fit that it lacked is ready in time. So it must have no side effects.

    Work that is not urgent, such as a batch, waits for as long as its fits take.
    """
    started: float | None = None
    while True:
        with open_view() as view:
            answer = job(view)
        started = started or time.monotonic()
        if not view.pending_fits or not _await_fits(view, started if is_urgent else None):
            return answer


@contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    """Limit the time in which the queries in this block may wait for fits, all together."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def _await_fits(view: View, started: float | None) -> bool:
    """Wait for the view's pending fits, and say whether any has arrived. With no start, there is no time limit."""
    assert view.fitter is not None
    pending = {fit.future: fit for fit in view.pending_fits}
    for future in reversed(pending):
        view.fitter.hurry(future)
    has_arrived = False
    for future, patience, has_fallback in pending.values():
        seconds_left = None if started is None else min(started + patience, _deadline.get()) - time.monotonic()
        if seconds_left is not None and (seconds_left <= 0 or view.fitter.is_overdue):
            continue
        if not wait([future], seconds_left).done:
            view.fitter.give_up_waiting()
        elif (error := future.exception()) is None or isinstance(error, OutdatedFitError):
            has_arrived = True
        elif not has_fallback:
            raise error
    return has_arrived


def fitted(
    view: View,
    key: tuple[Any, ...],
    kind: type[T],
    eligible: Callable[[View], Array],
    train: Train[T],
    parts: Sequence[str] | None = None,
    shared: Sequence[str] | None = None,
    *,
    prepare_for_like: bool = False,
) -> T | None:
    """The fit to answer a query with.

    Args:
        view: The query's view.
        key: Names the fit, with every setting that it depends on.
        kind: Its type: a named tuple of numbers, strings, arrays and dicts. It names cases by slot, and holds no text.
        eligible: Gives the mask of a view's visible rows that the fit can learn from.
        train: Makes the fit. It may run on another thread, so it must use only the view that it is given.
        parts: The parts to answer from, if not all the query's.
        shared: The parts of the fit that serves such queries, if not their `shared_parts`.
        prepare_for_like: Also keep a fit on all the parts that cases have, which is what `like` asks by.

    Returns:
        None if there are too few cases, or if no fit is ready. That one is then among `view.pending_fits`.
    """
    parts = tuple(view.query.parts if parts is None else parts)
    if view.fitter is None:
        return _exact_fit(view, key, eligible, train, parts)
    whole = view.unfiltered(view.query.as_of if _cuts_history(view) else None)
    known: LruCache = whole.cached("sizes and names of fits", lambda: LruCache(_MAX_EXACT_FITS))
    size = known.get_or_make(key, lambda: _HistorySize.of(whole, eligible(whole)))
    if size.cases <= _MAX_EXACT_CASES and len(view.index.outcomes.slots.data) <= _MAX_EXACT_OUTCOMES:
        return _exact_fit(view, key, eligible, train, parts)
    parts = shared_parts(view, parts) if shared is None else tuple(shared)
    if size.cases < MIN_CASES_TO_FIT:
        return None
    fitter = view.fitter
    if whole.query.as_of is not None:
        return _past_fit(whole, fitter, key, eligible, train, parts)

    def up_to_date(parts: tuple[str, ...]) -> _Versions[T]:
        name = known.get_or_make((key, parts), lambda: _stored_name(view, key, parts))
        versions: _Versions[T] = view.index.fits.get_or_make(name, lambda: _Versions(name, kind))
        versions.update(whole, fitter, size, lambda frozen, pool: train(frozen, parts, pool), eligible)
        return versions

    fit = up_to_date(parts).choose(view, size)
    if prepare_for_like and fitter.in_background:
        up_to_date(known.get_or_make("stored parts", lambda: _stored_parts(view)))
    return fit


def _exact_fit(
    view: View, key: Hashable, eligible: Callable[[View], Array], train: Train[T], parts: Sequence[str]
) -> T | None:
    """A fit on just what the query may see, made at once and kept until the next write."""

    exact_fits: LruCache = view.cached("exact fits", lambda: LruCache(_MAX_EXACT_FITS))
    return exact_fits.get_or_make((key, tuple(parts)), lambda: _train_if_enough(view, eligible, train, parts))


def _train_if_enough(view: View, eligible: Callable[[View], Array], train: Train[T], parts: Sequence[str]) -> T | None:
    pool = in_stored_order(view, eligible(view))
    return train(view, parts, pool) if len(pool) >= MIN_CASES_TO_FIT else None


def cached_by_content(view: View, key: Hashable, inputs: Sequence[Array], make: Callable[[], T]) -> T:
    """`make()`, kept across writes and filters for as long as it is asked for with the same `inputs`."""
    recent: LruCache = view.index.fits.get_or_make(("by content", key), lambda: LruCache(_RECENT_CONTENTS))
    return recent.get_or_make(tuple(array.tobytes() for array in inputs), make)


def comparable_parts(view: View) -> list[str]:
    """The parts that count toward similarity."""
    return [name for name, part in view.schema.parts.items() if part.weight and not isinstance(part, Unregistered)]


def shared_parts(view: View, parts: Sequence[str], *, all_features: bool = False) -> tuple[str, ...]:
    """The parts of the fit that serves a query: its problem text if it has one, and as a rule all the features."""
    comparable = comparable_parts(view)
    features = [name for name in comparable if name != PROBLEM]
    asked = [name for name in features if name in parts]
    if not asked or (not all_features and len(asked) <= min(_MAX_OWN_FEATURES, max(1, _MAX_OWN_SHARE * len(features)))):
        features = asked
    return tuple(name for name in comparable if name in features or (name == PROBLEM and name in parts))


def _stored_parts(view: View) -> tuple[str, ...]:
    problems = view.index.columns[PROBLEM]
    has_problems = isinstance(problems, TextColumn) and problems.sizes.data.max(initial=-1) >= 0
    return tuple(name for name in comparable_parts(view) if name != PROBLEM or has_problems)


def round_down(count: int, step: float) -> int:
    """The largest power of `1 + step` up to `count`, which stays put while `count` grows by that share."""
    return min(count, int((1 + step) ** int(np.log(max(count, 1)) / np.log(1 + step))))


class _HistorySize(NamedTuple):
    """How far a history has come.

    Attributes:
        cases: How many cases a fit can learn from.
        changes: How often a case or outcome has been added, replaced or hidden.
        hidden: How many cases are retired or superseded.
    """

    cases: int
    changes: int
    hidden: int

    @classmethod
    def of(cls, view: View, eligible: Array) -> "_HistorySize":
        current = (view.index.population.live.data, view.index.outcomes.in_force(None))
        changes = sum(2 * len(mask) - int(np.count_nonzero(mask)) for mask in current)
        return cls(int(np.count_nonzero(eligible)), changes, int(np.count_nonzero(view.index.current.data < 0)))

    def drift(self, now: "_HistorySize") -> float:
        """By what share the history has changed since it had this size."""
        in_cases = max(abs(now.cases - self.cases), _HIDDEN_WEIGHT * abs(now.hidden - self.hidden))
        return max(in_cases / max(self.cases, 1), abs(now.changes - self.changes) / max(self.changes, 1))


class _Versions(Generic[T]):
    """The last two versions of one fit, the older first, each with the size of the history that it was made on."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self._name, self._kind = name, kind
        self._versions: list[tuple[_HistorySize, Future[T]]] = []

    def update(
        self,
        whole: View,
        fitter: Fitter,
        size: _HistorySize,
        train: Callable[[View, Array], T],
        eligible: Callable[[View], Array],
    ) -> None:
        """If the newest version is a step behind, load a newer one, or else start making it."""
        self._versions = [(made_on, future) for made_on, future in self._versions if not _has_failed(future)]
        if self._is_current(size) or (self._versions and not self._versions[-1][1].done()):
            return
        self._versions = self._load(whole, size) or self._versions
        if self._is_current(size):
            return
        previous = [(made_on, future.result()) for made_on, future in self._versions[-1:]]
        pool = in_stored_order(whole, eligible(whole))
        frozen, checkpoint = _for_fitter(whole, fitter), Checkpoint.of(whole.session)

        def save(fit: T) -> None:
            body = msgspec.msgpack.encode([*previous, (size, fit)], enc_hook=_encode_array)
            fits.save(fitter.book, self._name, body, checkpoint)

        self._versions = [*self._versions[-1:], (size, fitter.start(self._name, lambda: train(frozen, pool), save))]

    def choose(self, view: View, size: _HistorySize) -> T | None:
        """The version to answer with. If that one is not ready, it is noted as pending, and the older stands in."""
        (older_size, older), (newest_size, newest) = self._versions[0], self._versions[-1]
        is_older_usable = older is not newest and older_size.drift(size) < _STALE
        if is_older_usable and newest_size.drift(size) < _STEP:
            return older.result()
        if _has_succeeded(newest):
            return newest.result()
        patience = _GRACE_SECONDS if is_older_usable else _WAIT_SECONDS
        view.pending_fits.append(PendingFit(newest, patience, has_fallback=older is not newest))
        return None if older is newest else older.result()

    def _is_current(self, size: _HistorySize) -> bool:
        return bool(self._versions) and self._versions[-1][0].drift(size) < _STEP

    def _load(self, view: View, size: _HistorySize) -> list[tuple[_HistorySize, "Future[T]"]]:
        """The stored versions, unless they are unreadable or no nearer to the present than those in hand."""
        layout = list[tuple[_HistorySize, self._kind]]  # type: ignore[name-defined]
        try:
            stored = msgspec.msgpack.decode(view.stored_fit(self._name) or b"", type=layout, dec_hook=_decode_array)
        except msgspec.DecodeError:
            return []
        if not stored or (self._versions and stored[-1][0].drift(size) >= self._versions[-1][0].drift(size)):
            return []
        return [(made_on, _finished(fit)) for made_on, fit in stored]


def _for_fitter(view: View, fitter: Fitter) -> View:
    return view.cached("frozen", view.frozen) if fitter.in_background else view


def _has_succeeded(future: "Future[Any]") -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


def _has_failed(future: "Future[Any]") -> bool:
    if future.cancelled():
        return True
    if (error := future.done() and future.exception()) and not isinstance(error, OutdatedFitError):
        _log.warning("A fit failed, and will be tried again: %r", error)
    return bool(error)


def _finished(fit: T) -> "Future[T]":
    future: Future[T] = Future()
    future.set_result(fit)
    return future


def _stored_name(view: View, key: tuple[Any, ...], parts: Sequence[str]) -> str:
    """A digest of all that a fit depends on besides the cases, so that no agent's name is stored."""
    measures = []
    for name in parts:
        feature, embedded = view.schema.parts[name], view.index.embedded.get(name)
        # An inferred feature's scale follows the data, which is what steps are for.
        settings = (feature.kind, feature.weight) if name in view.settings.inferred else feature.to_dict()
        measures.append((name, settings, embedded and embedded.vectors_in_use()))
    return hashlib.sha256(repr((_FORMAT, key, measures)).encode()).hexdigest()[:32]


def _encode_array(array: Any) -> Any:
    return array.item() if isinstance(array, np.generic) else (array.dtype.str, array.shape, array.tobytes())


def _decode_array(kind: type, stored: Any) -> Array:
    dtype, shape, data = stored
    return np.frombuffer(data, dtype).reshape(shape)


def _cuts_history(view: View) -> bool:
    """Whether `as_of` hides any case or outcome, which a fit made on the present would then have seen."""
    as_of = view.query.as_of
    return as_of is not None and any(as_of < table.since.data.max(initial=as_of) for table in _dated_tables(view))


def _dated_tables(view: View) -> tuple[Any, Any]:
    """The cases and the outcomes, whose rows each have a `since` and an `until`."""
    return view.index, view.index.outcomes


def _past_fit(
    whole: View, fitter: Fitter, key: Hashable, eligible: Callable[[View], Array], train: Train[T], parts: Sequence[str]
) -> T | None:
    """A fit that knows nothing after `as_of`. It is made a little earlier, for a walk through time to share."""
    times = np.concatenate([table.since.data for table in _dated_tables(whole)])
    times = times[times <= whole.query.as_of]
    if not len(times):
        return None
    rank = round_down(len(times), _STEP) - 1
    moment = int(np.partition(times, rank)[rank])
    # What is known of that moment can still change, by a correction or by the import of older cases.
    known = [
        int(np.count_nonzero(column.data <= moment))
        for table in _dated_tables(whole)
        for column in (table.since, table.until)
    ]
    entry = ("past fit", key, parts, moment, *known)
    if entry in whole.index.fits and _has_failed(whole.index.fits[entry]):
        del whole.index.fits[entry]

    def start() -> Future[T | None]:
        earlier = _for_fitter(whole.unfiltered(moment), fitter)
        return fitter.start(entry, lambda: _train_if_enough(earlier, eligible, train, parts))

    if _has_succeeded(future := whole.index.fits.get_or_make(entry, start)):
        return future.result()
    whole.pending_fits.append(PendingFit(future, _WAIT_SECONDS, has_fallback=False))
    return None
