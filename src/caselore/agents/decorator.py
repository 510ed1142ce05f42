"""A decorator that makes each call of a function an attempt."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar, Unpack

from caselore import InputError
from caselore.agents.integration import Integration, Options, Source, is_kind
from caselore.attempts import Attempt

R = TypeVar("R")


class RoutedOptions(Options, total=False):
    candidates: Iterable[str]
    costs: Mapping[str, float]
    explore: bool


def remembered(book: Source, **options: Unpack[RoutedOptions]) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Retain each call as a case: its first text argument is the problem, and what it returns is the solution.

    A parameter named `attempt` receives the `Attempt`. The payload for rules is the other arguments, by name.
    """
    if "candidates" in options and not isinstance(options["candidates"], str):
        options["candidates"] = list(options["candidates"])
    memory = Integration(book, options, RoutedOptions)

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        if is_kind(function, inspect.isgeneratorfunction) or is_kind(function, inspect.isasyncgenfunction):
            raise InputError("A generator has no one result to remember. Use `with book.attempt(...)` inside it.")
        full = inspect.signature(function)
        outer = full.replace(parameters=[each for each in full.parameters.values() if each.name != "attempt"])
        name = None if "candidates" in options else getattr(function, "__name__", None)

        def prepared(*args: Any, **kwargs: Any) -> tuple[Attempt, inspect.BoundArguments]:
            given = outer.bind(*args, **kwargs)
            given.apply_defaults()
            problem = next((each for each in given.arguments.values() if isinstance(each, str)), None)
            attempt = memory.attempt(dict(given.arguments), problem=problem, agent=name)
            call = full.bind_partial()
            call.arguments.update(given.arguments, attempt=attempt)
            return attempt, call

        def run(*args: Any, **kwargs: Any) -> Any:
            attempt, call = prepared(*args, **kwargs)
            with attempt:
                memory.finish(attempt, output := function(*call.args, **call.kwargs))
            return output

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            attempt, call = prepared(*args, **kwargs)
            async with attempt:
                memory.finish(attempt, output := await function(*call.args, **call.kwargs))  # type: ignore[misc]
            return output

        wrapper: Any = wraps(function)(run_async if is_kind(function, inspect.iscoroutinefunction) else run)
        wrapper.__signature__ = outer
        return wrapper  # type: ignore[no-any-return]

    return decorate
