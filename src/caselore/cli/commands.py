"""Builds a Typer command from a verb's function.

Verbs as Typer commands, with options that several verbs share declared once.

A verb's parameter whose type is a dataclass stands for that dataclass's fields, each an option or argument.
A verb's own parameter hides a field of the same name, which then keeps its default.

Plain values bypass Typer's conversion, which loads pydantic and so takes a third of a query's time.

Whatever is not plainly valid still goes to Typer, which words the error.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Any, get_type_hints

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


_SINGLE = {each: kind for kind in (str, int, float) for each in (kind, kind | None)}
_SEVERAL = (list[str], list[str] | None)


def take_shortcuts(built: Any, function: Callable[..., None]) -> None:
    """Speed up the parameters of `built`, the command that Typer made from `function`."""
    skip_help_conversion(built)
    hints = get_type_hints(function)
    for parameter in built.params:
        if parameter.callback is None and (hint := hints.get(parameter.name)) in (*_SINGLE, *_SEVERAL):
            parameter.process_value = partial(_processed, parameter, hint, parameter.process_value)


def skip_help_conversion(built: Any) -> None:
    """An absent --help is None, which Typer would convert, whereas it lets False through."""
    built.context_settings = {**built.context_settings, "default_map": {"help": False}}


def _processed(parameter: Any, hint: Any, fully: Callable[[Any, Any], Any], context: Any, value: Any) -> Any:
    if value is None or value == ():
        return fully(context, value) if parameter.required else () if hint in _SEVERAL else None
    if hint in _SEVERAL and isinstance(value, list | tuple) and value:
        return list(value)
    if hint in _SINGLE and isinstance(value, str | int | float):
        with suppress(ValueError):
            converted = _SINGLE[hint](value)
            if isinstance(converted, str) or _is_in_range(converted, parameter):
                return converted
    return fully(context, value)


def _is_in_range(number: float, parameter: Any) -> bool:
    bounds = parameter if hasattr(parameter, "min") else parameter.type  # Older Typers keep them in the type.
    low, high = getattr(bounds, "min", None), getattr(bounds, "max", None)
    return (low is None or number >= low) and (high is None or number <= high)
