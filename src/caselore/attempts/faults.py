"""Failing open: store calls with a timeout, and whose fault an exception is."""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from caselore.cases.errors import CaseloreError, InputError, NotFoundError, StoreError, quote

ExceptionTypes = tuple[type[BaseException], ...]

# Every overdue call holds a thread, so a store that hangs must not be allowed to collect them without end.
MAX_OVERDUE_CALLS = 32

# Exceptions that pause or cancel work, as (package, class name), so that no framework has to be imported to know them.
_INTERRUPTS = {
    ("asyncio", "CancelledError"),
    ("concurrent", "CancelledError"),
    ("langgraph", "GraphBubbleUp"),
    ("pydantic_ai", "ApprovalRequired"),
    ("pydantic_ai", "CallDeferred"),
    ("pydantic_ai", "RunCancelled"),
}

_log = logging.getLogger("caselore")


class StoreCall(threading.Thread):
    """A call to the store on a thread of its own, so that the caller can stop waiting for it.

    A thread pool would not do: a stuck store would hold up the calls queued behind it, and then the interpreter's exit.

    Args:
        work: The call. It must not raise.
        resource: What the call waits for. Overdue calls are counted for each resource.
        timeout: Seconds after which the call is overdue.
    """

    def __init__(self, work: Callable[[], None], resource: object, timeout: float) -> None:
        super().__init__(name="caselore-attempt", daemon=True)
        self._work = work
        self._resource = resource
        self._timeout = timeout
        self._variables = contextvars.copy_context()
        self._deadline = time.monotonic() + timeout
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()

    def begin(self) -> None:
        """Start the call without waiting for it, unless too many like it are overdue."""
        now = time.monotonic()
        calls = (thread for thread in threading.enumerate() if isinstance(thread, StoreCall))
        overdue = sum(call._resource == self._resource and call._deadline < now for call in calls)
        if overdue >= MAX_OVERDUE_CALLS:
            raise StoreError(
                f"{MAX_OVERDUE_CALLS} earlier calls are still waiting for the store, so this one was not made."
            )
        self.start()

    def run(self) -> None:
        try:
            self._variables.run(self._work)
        finally:
            self._done.set_result(None)

    async def wait(self, *, blocking: bool) -> None:
        """Start the call and wait for it. After the timeout it goes on in the background, and this raises."""
        self.begin()
        try:
            if blocking:
                self._done.result(self._timeout)
            else:
                await asyncio.wait_for(asyncio.wrap_future(self._done), self._timeout)
        except TimeoutError:
            # A busy event loop can notice the deadline before the answer.
            if not self._done.done():
                raise StoreError(
                    f"No answer in {self._timeout:g} s. If the store is only slow, raise the attempt's timeout."
                ) from None


def log_fault(attempt_id: str, omitted: str, error: Exception) -> None:
    """Log what an attempt goes on without. A caller's mistake is an error, since it will not pass by itself."""
    is_mistake = isinstance(error, InputError | NotFoundError)
    _log.log(
        logging.ERROR if is_mistake else logging.WARNING,
        "Attempt %s goes on without %s. %s: %s",
        quote(attempt_id),
        omitted,
        "Caller's mistake" if is_mistake else "Store fault",
        error,
        exc_info=None if isinstance(error, CaseloreError) else error,
        extra={"fault": "caller" if is_mistake else "store", "attempt": attempt_id},
    )


def exception_types(exclude: object) -> ExceptionTypes:
    """Check the option `exclude`: one exception type, or several."""
    kinds = tuple(exclude) if isinstance(exclude, list | tuple | set | frozenset) else (exclude,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InputError(f"exclude takes exception types, such as (TimeoutError,), not {quote(exclude)}.")
    return kinds


def is_failure(error: BaseException, exclude: ExceptionTypes) -> bool:
    """Whether an exception counts against the agent. An interrupt, a cancellation or an excluded type does not."""
    if isinstance(error, exclude):
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(is_failure(member, exclude) for member in error.exceptions)
    ancestry = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    return isinstance(error, Exception) and ancestry.isdisjoint(_INTERRUPTS)
