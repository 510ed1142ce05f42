"""Cells."""

from typing import Any

from caselore.cases import literals, validation
from caselore.cases.errors import Argument, InputError
from caselore.cases.features import Vector
from caselore.cases.literals import BOOLEANS, MISSING, date_order_of, decimal_mark_of, is_code

TYPED = "\0"
FORMULA = ("=", "+", "-", "@")
PLACEHOLDERS = frozenset({"na", "none", "nil", "unknown", "missing", "tbd", "tbc", "."})


def as_cell(value: Any) -> str:
    if type(value) is str and not value.startswith(TYPED):
        return value
    if value is None or value != value:
        return ""
    if type(value) is bool or (type(value) is int and abs(value) < 10**15):
        return str(value).lower()
    return TYPED + validation.encode_json(validation.json_value(value, "The value")).decode()


def json_in(cell: str) -> Any:
    """The value of a typed cell, or of one that holds a JSON list or object. Otherwise None."""
    if cell[:1] in (TYPED, "[", "{"):
        try:
            return validation.decode_json(cell.removeprefix(TYPED))
        except (ValueError, RecursionError):
            pass
    return None


def classify(cell: str) -> tuple[str, str]:
    """What kind of value a cell looks like, and what it shows of the file's decimal mark or date order."""
    if cell.startswith(TYPED):
        return {"[": "list", "{": "object", '"': "text"}.get(cell[1], "code" if is_code(cell[1:]) else "number"), ""
    if len(cell) < 130:
        lower = cell.lower()
        if lower in MISSING:
            return "missing", ""
        if lower in PLACEHOLDERS:
            return "placeholder", ""
        if lower in BOOLEANS:
            return "flag", ""
        if is_code(cell):
            return "code", ""
        if (mark := decimal_mark_of(cell)) is not None:
            return "number", mark
        if (order := date_order_of(cell)) is not None:
            return "date", order
    return ("list" if _list_in(cell) is not None else "text"), ""


def _list_in(cell: str) -> list[Any] | None:
    if isinstance(value := json_in(cell), list):
        return value
    if cell.startswith("['") and cell.endswith("']") and '"' not in cell:
        return cell[2:-2].split("', '")  # How pandas writes a list of text.
    return None


def to_text(cell: str) -> str:
    if cell.startswith(TYPED):
        return value if isinstance(value := json_in(cell), str) else cell[1:]
    return cell[1:] if cell[:1] == "'" and (cell[1:2] in FORMULA or cell[1:].isdigit()) else cell


def to_items(cell: str, separators: str = ";|,") -> list[Any]:
    """A JSON list, or what lies between the first of `separators` that the cell has, in order and with repeats."""
    if (listed := _list_in(cell)) is not None:
        return listed
    text = to_text(cell)
    separator = next((each for each in separators if each in text), TYPED)
    return list(filter(None, map(str.strip, text.split(separator))))


def to_members(cell: str, separators: str = ";|,") -> list[Any]:
    return listed if (listed := _list_in(cell)) is not None else list(dict.fromkeys(to_items(cell, separators)))


def _asking(parse: Any, cell: str, setting: str | None) -> Any:
    try:
        return parse(cell.removeprefix(TYPED), setting)
    except literals.AmbiguousValueError as error:
        one, other = (Argument(error.setting, choice).as_flag() for choice in error.choices)
        raise InputError(f"{error.readings} Pass {one} or {other}") from None


def to_number(cell: str, decimal: str | None) -> Any:
    return _asking(literals.parse_number, cell, "." if cell.startswith(TYPED) else decimal)


def to_date(cell: str, order: str | None) -> Any:
    return _asking(literals.parse_date, cell, order)


def is_serial(cell: str) -> bool:
    return bool(literals.is_serial_date(cell.removeprefix(TYPED)))


def parse_verdict(cell: str) -> Any:
    return literals.parse_verdict(cell.removeprefix(TYPED))


def to_vector(cell: str) -> Any:
    return Vector().from_text(cell.removeprefix(TYPED))


def without_unit(text: str, unit: str) -> str:
    number, found = literals.split_unit(text)
    return number if found == unit else text
