"""A decorator that makes each call of a function an attempt."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar, Unpack

from caselore import Attempt, InputError
from caselore.agents.integration import BookSource, Integration, Options, is_function_kind

R = TypeVar("R")


class RoutedOptions(Options, total=False):
    """The options of an integration that can choose who does the work.

    Attributes:
        candidates: The agents to choose among. The choice is `attempt.agent`.
        costs: How much success one unit of each result is worth, such as `{"dollars": 0.1}`.
        explore: Sample the choice, so that every candidate gets tried.
        seed: Makes the sampled choice repeatable.
    """

    candidates: Iterable[str]
    costs: Mapping[str, float]
    explore: bool
    seed: int


def remembered(book: BookSource, **options: Unpack[RoutedOptions]) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Make each call of a function, sync or async, an attempt.

    The function's first text argument is the problem, and what it returns is the solution. If it has a parameter named
    `attempt`, that receives the `Attempt`, with the brief, and callers do not pass it.

    Args:
        book: The casebook, or a function that opens it, which is tried on each call until it succeeds.
        **options: Any of `Options` and `RoutedOptions`. The payload for rules is the call's arguments, by name.

    Returns:
        The decorator.

    Raises:
        InputError: An option is unknown or not valid, or the function is a generator.
    """
    if "candidates" in options and not isinstance(options["candidates"], str):
        # An iterator would be used up by the first call.
        options["candidates"] = list(options["candidates"])
    integration = Integration(book, options, RoutedOptions)

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        if any(is_function_kind(function, test) for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction)):
            raise InputError("A generator has no one result to remember. Use `with book.attempt(...)` inside it.")
        signature = inspect.signature(function)
        callers_parameters = [parameter for name, parameter in signature.parameters.items() if name != "attempt"]
        callers_signature = signature.replace(parameters=callers_parameters)
        agent = None if "candidates" in options else getattr(function, "__name__", None)

        def prepare(*args: Any, **kwargs: Any) -> tuple[Attempt, inspect.BoundArguments]:
            passed = callers_signature.bind(*args, **kwargs)
            passed.apply_defaults()
            problem = next((value for value in passed.arguments.values() if isinstance(value, str)), None)
            attempt = integration.attempt(dict(passed.arguments), problem=problem, agent=agent)
            call = signature.bind_partial()
            call.arguments.update(passed.arguments, attempt=attempt)
            return attempt, call

        def run(*args: Any, **kwargs: Any) -> Any:
            attempt, call = prepare(*args, **kwargs)
            with attempt:
                output = function(*call.args, **call.kwargs)
                integration.finish(attempt, output)
            return output

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            attempt, call = prepare(*args, **kwargs)
            async with attempt:
                output = await function(*call.args, **call.kwargs)  # type: ignore[misc]
                integration.finish(attempt, output)
            return output

        is_async = is_function_kind(function, inspect.iscoroutinefunction)
        wrapper: Any = wraps(function)(run_async if is_async else run)
        wrapper.__signature__ = callers_signature
        return wrapper  # type: ignore[no-any-return]

    return decorate
