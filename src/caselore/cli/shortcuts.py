"""Plain values bypass Typer's conversion, which loads pydantic and so takes a third of a query's time.

Whatever is not plainly valid still goes to Typer, which words the error.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, get_type_hints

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
