"""The value in a filter that a person has typed, at the terminal or in the console."""

from collections.abc import Callable, Mapping
from typing import Any

from caselore.cases.features import Category, Feature, Number
from caselore.cases.filters import ORDERINGS, STANDING
from caselore.files.cells import parse_value
from caselore.files.numerals import is_code, read_number


def operand(
    name: str, operator: str, text: str, known: Mapping[str, Feature], spelled: Callable[[str, str, Feature], Any]
) -> Any:
    """`spelled(name, text, feature)` reads a value in the spelling that is stored."""
    if name in known:
        return spelled(name, text, known[name])
    if name.startswith("meta."):
        is_amount = operator in ORDERINGS and not is_code(text) and (number := read_number(text, ".")) is not None
        return number if is_amount else spelled(name, text, Category())
    return parse_value(text, Number()) if name.removeprefix("case.") in STANDING else text


def has_members(name: str, known: Mapping[str, Feature]) -> bool:
    """Whether tests on this name ask for members, and so add up."""
    return name in known and known[name].kind in ("set", "paths")


def members(value: Any) -> list[Any]:
    """The labels in a stored value, be it one or a list."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str | int | float)]
