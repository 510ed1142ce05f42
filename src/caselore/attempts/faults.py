"""Failing open: store calls with a timeout, and whose fault an exception is."""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from caselore.cases.errors import CaseloreError, InputError, NotFoundError, StoreError, quote

Excluded = tuple[type[BaseException], ...]

_log = logging.getLogger("caselore")
# By name, so that an attempt inside a framework knows its interrupts without importing it.
_INTERRUPTS = {
    ("asyncio", "CancelledError"),
    ("concurrent", "CancelledError"),
    ("langgraph", "GraphBubbleUp"),
    ("pydantic_ai", "ApprovalRequired"),
    ("pydantic_ai", "CallDeferred"),
    ("pydantic_ai", "RunCancelled"),
}


def report(attempt_id: str, step: str, error: Exception) -> None:
    """A caller's mistake is an error, since it will not pass by itself. A store's fault is a warning."""
    mistake = isinstance(error, InputError | NotFoundError)
    _log.log(
        logging.ERROR if mistake else logging.WARNING,
        "Attempt %s goes on without %s. %s: %s",
        *(quote(attempt_id), step, "Caller's mistake" if mistake else "Store fault", error),
        exc_info=None if isinstance(error, CaseloreError) else error,
        extra={"fault": "caller" if mistake else "store", "attempt": attempt_id},
    )


def excluded(given: object) -> Excluded:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InputError(f"exclude takes exception types, such as (TimeoutError,), not {quote(given)}.")
    return kinds


def is_failure(error: BaseException, exclude: Excluded) -> bool:
    if isinstance(error, exclude):
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(is_failure(each, exclude) for each in error.exceptions)
    names = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    return isinstance(error, Exception) and not names & _INTERRUPTS


MAX_OVERDUE_CALLS = 32


class StoreCall(threading.Thread):
    """`work`, which must not raise, on a thread of its own. Calls in one `lane` wait for the same thing.

    Not a pool: a stuck store would hold up the calls queued behind it, and then the interpreter's exit.
    """

    def __init__(self, work: Callable[[], None], lane: object, timeout: float) -> None:
        super().__init__(name="caselore-attempt", daemon=True)
        self._work, self._lane, self._timeout = work, lane, timeout
        self._variables = contextvars.copy_context()
        self._deadline = time.monotonic() + timeout
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()

    def begin(self) -> None:
        now = time.monotonic()
        calls = (each for each in threading.enumerate() if isinstance(each, StoreCall))
        if sum(each._lane == self._lane and each._deadline < now for each in calls) >= MAX_OVERDUE_CALLS:
            raise StoreError(
                f"{MAX_OVERDUE_CALLS} earlier calls are still waiting for the store, so this one was not made."
            )
        self.start()

    def run(self) -> None:
        try:
            self._variables.run(self._work)
        finally:
            self._done.set_result(None)

    def wait(self) -> None:
        self.begin()
        try:
            self._done.result(self._timeout)
        except TimeoutError:
            raise self._late() from None

    async def wait_async(self) -> None:
        self.begin()
        try:
            await asyncio.wait_for(asyncio.wrap_future(self._done), self._timeout)
        except TimeoutError:
            # A busy event loop can notice the deadline before the answer.
            if not self._done.done():
                raise self._late() from None

    def _late(self) -> StoreError:
        return StoreError(f"No answer in {self._timeout:g} s. If the store is only slow, raise the attempt's timeout.")
