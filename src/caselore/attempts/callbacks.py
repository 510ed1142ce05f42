"""Calling the application's judge and reflection, sync or async, with a view of the run."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from caselore.cases.records import Step

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, slots=True)
class Run:
    """A run of an agent, as a `judge` or a `reflect` function sees it.

    Attributes:
        id: The id of its case.
        problem: What it was asked, with its thread's task.
        features: The task's feature values.
        agent: Who did the work.
        steps: Its tool calls, with their arguments, errors and outputs, masked as they will be stored.
        output: What it answered.
        results: What has been measured, such as `tokens`.
        success: Its verdict. A judge sees None.
        context: The framework's context or deps, or a decorated function's arguments. None for a plain attempt.
    """

    id: str
    problem: str | None
    features: Mapping[str, Any]
    agent: str | None
    steps: tuple[Step, ...]
    output: Any
    results: Mapping[str, float]
    success: bool | float | None
    context: Any


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, with no event loop.

    Logic that serves both sync and async callers is written once, as a coroutine that is told whether to block.
    """
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    coroutine.close()
    raise RuntimeError("A blocking call was suspended.")


async def call(function: Callable[..., Any], *arguments: Any, blocking: bool) -> Any:
    """Call a function that may be async, and wait for its result."""
    result = function(*arguments)
    if not inspect.isawaitable(result):
        return result
    if not blocking:
        return await result
    # On a thread of its own, since sync code may be running inside an event loop, as in a notebook.
    with ThreadPoolExecutor(1, "caselore-callback") as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, _awaited(result)).result()


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable
