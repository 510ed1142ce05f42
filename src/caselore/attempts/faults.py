"""Whose fault an exception is: the agent's, the caller's, the store's or nobody's."""

import logging

from caselore.cases.errors import CaseloreError, InputError, NotFoundError, shown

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
        *(shown(attempt_id), step, "Caller's mistake" if mistake else "Store fault", error),
        exc_info=None if isinstance(error, CaseloreError) else error,
        extra={"fault": "caller" if mistake else "store", "attempt": attempt_id},
    )


def excluded(given: object) -> Excluded:
    kinds = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise InputError(f"exclude takes exception types, such as (TimeoutError,), not {shown(given)}.")
    return kinds


def is_failure(error: BaseException, exclude: Excluded) -> bool:
    if isinstance(error, exclude):
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(is_failure(each, exclude) for each in error.exceptions)
    names = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
    return isinstance(error, Exception) and not names & _INTERRUPTS
