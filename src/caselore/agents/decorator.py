"""A decorator that makes each call of a function an attempt."""

import inspect
import typing
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, Unpack

import msgspec

from caselore import InputError
from caselore.agents.integration import BookSource, Integration, Options, Turn, is_function_kind
from caselore.agents.run import AgentRun
from caselore.attempts.callbacks import run_blocking

R = TypeVar("R")


def remembered(book: BookSource, **options: Unpack[Options]) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Make each call of a function, sync or async, an attempt.

    The function's first text argument is the problem, and what it returns is the solution. If it has a parameter named
    `attempt`, that receives the `Attempt`, with the brief, and callers do not pass it.

    With `tries`, the function is called again for each try, with the next `attempt.agent`. With `reuse`, it is not
    called if there is a stored answer, so make `features` of any other argument that the answer depends on. A stored
    answer is converted to the function's return annotation; with none, only text, numbers and booleans are reused.

    Args:
        book: The casebook, or a function that opens it, which is tried on each call until it succeeds.
        **options: Any of `Options`. The payload for rules is the call's arguments, by name.

    Returns:
        The decorator.

    Raises:
        InputError: An option is unknown or not valid, or the function is a generator.
    """
    integration = Integration(book, options)

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        if any(is_function_kind(function, test) for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction)):
            raise InputError("A generator has no one result to remember. Use `with book.attempt(...)` inside it.")
        is_async = is_function_kind(function, inspect.iscoroutinefunction)
        signature = inspect.signature(function)
        callers_parameters = [parameter for name, parameter in signature.parameters.items() if name != "attempt"]
        callers_signature = signature.replace(parameters=callers_parameters)

        def start(*args: Any, **kwargs: Any) -> tuple[AgentRun, Callable[[], Any]]:
            passed = callers_signature.bind(*args, **kwargs)
            passed.apply_defaults()
            arguments = dict(passed.arguments)
            texts = [value for value in arguments.values() if isinstance(value, str)]
            turn = Turn(texts[:1], agent=getattr(function, "__name__", None))
            run = integration.start(turn, arguments, blocking=not is_async, payload=arguments)
            bound = signature.bind_partial()
            bound.arguments.update(arguments, attempt=run.attempt)
            return run, partial(function, *bound.args, **bound.kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            run, call = start(*args, **kwargs)
            async with run:
                output = run.stored_answer(partial(_as_return_type, function))
                is_answered = output is not None and await run.accepts(output)
                while not is_answered:
                    with run.escalating():
                        output = await call()
                        is_answered = await run.accepts(output)
                await run.finish(output)
            return output

        # Not a coroutine that is run blocking, in which the function's own StopIteration would become a RuntimeError.
        def run_sync(*args: Any, **kwargs: Any) -> Any:
            run, call = start(*args, **kwargs)
            with run:
                output = run.stored_answer(partial(_as_return_type, function))
                is_answered = output is not None and run_blocking(run.accepts(output))
                while not is_answered:
                    with run.escalating():
                        output = call()
                        is_answered = run_blocking(run.accepts(output))
                run_blocking(run.finish(output))
            return output

        wrapper: Any = wraps(function)(run_async if is_async else run_sync)
        wrapper.__signature__ = callers_signature
        return wrapper  # type: ignore[no-any-return]

    return decorate


def _as_return_type(function: Callable[..., Any], value: Any) -> Any:
    """A stored JSON value as what the function returns, or None if that cannot be told."""
    try:
        annotation = typing.get_type_hints(function).get("return")
    except NameError:
        return None
    if annotation is None:
        return None if isinstance(value, dict | list) else value
    return msgspec.convert(value, annotation, dec_hook=_validate_model)


def _validate_model(kind: Any, value: Any) -> Any:
    if not hasattr(kind, "model_validate"):
        raise TypeError(f"{kind} cannot be made from JSON")
    return kind.model_validate(value)
