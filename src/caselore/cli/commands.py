"""Verbs as Typer commands, with options that several verbs share declared once.

A verb's parameter whose type is a dataclass stands for that dataclass's fields, each an option or argument.
"""

from collections.abc import Callable
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from typing import Any

from caselore.cases.errors import InputError
from caselore.cli import terminal


class UsageError(InputError):
    """The command line itself is wrong, which is exit code 2."""


def command(verb: Callable[..., None]) -> Callable[..., None]:
    """`verb` with the flat signature that Typer reads."""

    def run(**given: Any) -> None:
        try:
            _called(verb, given)
        except BrokenPipeError:
            # Typer would make this a failure, though the reader has all that it wanted.
            terminal.discard_output()

    flat = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in _flattened(verb)]
    run.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    run.__doc__ = verb.__doc__
    return run


def _flattened(target: Callable[..., Any]) -> list[Parameter]:
    parameters = signature(target).parameters.values()
    own = [each for each in parameters if not _is_group(each)]
    return own + [inner for each in parameters if _is_group(each) for inner in _flattened(each.annotation)]


def _called(target: Callable[..., Any], given: dict[str, Any]) -> Any:
    parameters = signature(target).parameters.items()
    return target(
        **{name: _called(each.annotation, given) if _is_group(each) else given[name] for name, each in parameters}
    )


def _is_group(parameter: Parameter) -> bool:
    return is_dataclass(parameter.annotation)
