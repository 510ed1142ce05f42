"""Verbs as Typer commands, with options that several verbs share declared once.

A verb's parameter whose type is a dataclass stands for that dataclass's fields, each an option or argument.
A verb's own parameter hides a field of the same name, which then keeps its default.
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


def explain_dashes(built: Any) -> None:
    """If the command that Typer `built` takes free text, say how to give some that looks like an option."""
    parse = built.parse_args

    def parse_args(context: Any, words: list[str]) -> Any:
        try:
            return parse(context, words)
        except Exception as error:
            # Told by its name, since the class is Click's in older Typers and private in newer ones.
            if type(error).__name__ != "NoSuchOption":
                raise
            said = error.format_message().removesuffix(".")  # type: ignore[attr-defined]
            raise UsageError(
                f"{said}\nText that starts with a dash goes last, after --. See {context.command_path} --help."
            ) from None

    if any(each.name == "words" for each in built.params):
        built.parse_args = parse_args


def _flattened(target: Callable[..., Any]) -> list[Parameter]:
    parameters = signature(target).parameters.values()
    own = [each for each in parameters if not _is_group(each)]
    shared = [inner for each in parameters if _is_group(each) for inner in _flattened(each.annotation)]
    return own + [each for each in shared if each.name not in {mine.name for mine in own}]


def _called(target: Callable[..., Any], given: dict[str, Any]) -> Any:
    parameters = signature(target).parameters
    groups = {name: each.annotation for name, each in parameters.items() if _is_group(each)}
    own = {name: given[name] for name in parameters if name in given and name not in groups}
    rest = {name: value for name, value in given.items() if name not in own}
    return target(**own, **{name: _called(group, rest) for name, group in groups.items()})


def _is_group(parameter: Parameter) -> bool:
    return is_dataclass(parameter.annotation)
