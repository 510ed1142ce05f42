"""Typed text as feature values, filters and names, read one way on every interface.

Single values as people write them.

A cell is always text. One that arrives already typed, from JSON or a spreadsheet, is `TYPED` followed by
its JSON, so that no guess about spelling is applied to it.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features import Category, Feature, Number
from caselore.cases.filters import ORDERINGS, TRACK_RECORD
from caselore.cases.literals import date_orders, decimal_marks, is_code, is_too_large, read_date, read_number
from caselore.cases.times import to_iso

TYPED = "\0"
FORMULA = ("=", "+", "-", "@")
MISSING = frozenset(
    {"", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "?", "-", "--", "–", "—"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# These can be real words or codes, so they mean "missing" only among numbers, dates or yes and no.
PLACEHOLDERS = frozenset({"na", "none", "nil", "unknown", "missing", "tbd", "tbc", "."})
BOOLEANS = {"yes": True, "true": True, "y": True, "no": False, "false": False, "n": False}
_VERDICTS = (
    BOOLEANS
    | dict.fromkeys(["t", "ok", "pass", "passed", "success", "succeeded", "successful", "✓", "✔"], True)
    | dict.fromkeys(["f", "fail", "failed", "failure", "unsuccessful", "✗", "✘"], False)
)
# A date that has lost its format in a spreadsheet is a count of days. These span 1954 to 2064.
_SERIAL = re.compile(r"[2-5]\d{4}(?:[.,]\d+)?", re.ASCII).fullmatch
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_SPACED = re.compile(r"[\s,;]+")


def fold(text: str) -> str:
    """A key that is equal for spellings that differ only in case, padding or Unicode form."""
    return " ".join((text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold().split())


def name_key(name: str) -> str:
    """A key that is equal for "Area m2" and "area_m2"."""
    return fold(name.replace("_", " ").replace("-", " "))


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
        if (mark := decimal_marks(cell)) is not None:
            return "number", mark
        if (order := date_orders(cell)) is not None:
            return "date", order
    return ("list" if _list_in(cell) is not None else "text"), ""


def _list_in(cell: str) -> list[Any] | None:
    if isinstance(value := json_in(cell), list):
        return value
    if cell.startswith("['") and cell.endswith("']") and '"' not in cell:
        return cell[2:-2].split("', '")  # How pandas writes a list of text.
    return None


def display(cell: str) -> str:
    return quote(cell.removeprefix(TYPED))


def to_text(cell: str) -> str:
    if cell.startswith(TYPED):
        return value if isinstance(value := json_in(cell), str) else cell[1:]
    return cell[1:] if cell[:1] == "'" and (cell[1:2] in FORMULA or cell[1:].isdigit()) else cell


def to_number(cell: str, decimal: str | None, way_out: str = "Pass --decimal . or --decimal ,") -> int | float:
    if cell.startswith(TYPED) and validation.is_number(typed := json_in(cell)):
        return validation.number(typed, "The value")
    decimal = decimal or decimal_marks(cell) or "."
    if decimal == "?":
        low, high = sorted(read_number(cell, mark) or 0 for mark in ".,")
        raise InputError(f"{display(cell)} could be {low} or {high}. {way_out}")
    if (number := read_number(cell, decimal)) is None:
        if other := decimal_marks(cell):
            raise InputError(f'{display(cell)} has the decimal mark "{other}", but "{decimal}" is in use.')
        if is_too_large(cell.removeprefix(TYPED)):
            raise InputError(f"{display(cell)} is too large: a number must be within ±1e100.")
        raise InputError(f"{display(cell)} is not a number.")
    return number


def to_date(cell: str, order: str | None, way_out: str = "Pass --date-order dmy or --date-order mdy") -> str:
    if serial := _SERIAL(cell.removeprefix(TYPED)):
        moment = _SPREADSHEET_EPOCH + timedelta(seconds=round(float(serial[0].replace(",", ".")) * 86_400))
        return to_iso(moment).removesuffix("T00:00:00Z")
    order = order or date_orders(cell) or "dmy"
    if order == "?":
        raise InputError(f"{display(cell)} could be {read_date(cell, 'dmy')} or {read_date(cell, 'mdy')}. {way_out}")
    text = f"{cell[:4]}-{cell[4:6]}-{cell[6:]}" if len(cell) == 8 and cell.isdigit() else cell
    if (day := read_date(text, order)) is None:
        in_order = f" in the order {order}" if date_orders(cell) else " such as 2026-03-01"
        raise InputError(f"{display(cell)} is not a date{in_order}.")
    return day


def is_serial(cell: str) -> bool:
    return _SERIAL(cell.removeprefix(TYPED)) is not None


def parse_verdict(cell: str) -> bool | float:
    if (flag := _VERDICTS.get(cell.lower())) is not None:
        return flag
    # No value from 0 to 1 has a thousands separator, so either mark is a decimal one.
    number = read_number(cell.removeprefix(TYPED).replace(",", "."), ".")
    if number is None or not 0 <= number <= 1:
        raise InputError(f"{display(cell)} is not yes, no or a number from 0 to 1.")
    return bool(number) if type(number) is int else number


def to_items(cell: str, separators: str = ";|,") -> list[Any]:
    """A JSON list, or what lies between the first of `separators` that the cell has, in order and with repeats."""
    if (listed := _list_in(cell)) is not None:
        return listed
    text = to_text(cell)
    separator = next((each for each in separators if each in text), TYPED)
    return list(filter(None, map(str.strip, text.split(separator))))


def to_members(cell: str, separators: str = ";|,") -> list[Any]:
    return listed if (listed := _list_in(cell)) is not None else list(dict.fromkeys(to_items(cell, separators)))


def to_vector(cell: str) -> list[Any]:
    if (listed := _list_in(cell)) is not None:
        return listed
    return [to_number(part, ".") for part in _SPACED.split(cell.removeprefix(TYPED).strip("[]() ")) if part]


def parse_value(text: str, feature: Feature, seen: Iterable[Any] = ()) -> Any:
    """One value of `feature` as a person types it, or None for a missing one.

    A category is text, or a bool for yes and no. `seen`, the values or set members that are stored, settles
    spelling and type: with it "Plumbing" finds "plumbing", and "2" the number 2. Double quotes keep text as it is.

    >>> from caselore.cases.features import Number, Set
    >>> parse_value("£1,250.50", Number()), parse_value("leak, urgent", Set())
    (1250.5, ['leak', 'urgent'])
    """
    cell = validation.text(text, "The value").replace(TYPED, "").strip()
    if feature.kind == "text":
        return cell or None
    if cell.lower() in MISSING:
        return None
    if feature.kind == "number":
        return to_number(cell, None, "Write it with no thousands separator, or with another number of decimals.")
    if feature.kind == "date":
        return to_date(cell, None, "Write it as year-month-day.")
    if feature.kind == "vector":
        return to_vector(cell)
    if feature.kind == "sequence":
        return to_items(cell)
    if feature.kind == "paths":
        return to_members(cell)
    stored = list(seen)
    if feature.kind == "set":
        return listed if (listed := _list_in(cell)) is not None else [_like(each, stored) for each in to_members(cell)]
    if (structured := json_in(cell)) is not None:
        return structured
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1]
    if feature.kind != "category":
        return cell if (number := read_number(cell, ".")) is None or is_code(cell) else number
    if stored:
        return _like(cell, stored)
    return BOOLEANS.get(cell.lower(), cell) if len(cell) > 1 else cell


def _like(text: str, stored: list[Any]) -> Any:
    if text in stored:
        return text
    key, number = fold(text), read_number(text, ".")
    for value in stored:
        if (
            (isinstance(value, str) and fold(value) == key)
            or (isinstance(value, bool) and BOOLEANS.get(key) is value)
            or (validation.is_number(value) and value == number)
        ):
            return value
    return text


def operand(
    name: str, operator: str, text: str, known: Mapping[str, Feature], spelled: Callable[[str, str, Feature], Any]
) -> Any:
    """`spelled(name, text, feature)` reads a value in the spelling that is stored."""
    if name in known:
        return spelled(name, text, known[name])
    if name.startswith("meta."):
        is_amount = operator in ORDERINGS and not is_code(text) and (number := read_number(text, ".")) is not None
        return number if is_amount else spelled(name, text, Category())
    return parse_value(text, Number()) if name.removeprefix("case.") in TRACK_RECORD else text


def has_members(name: str, known: Mapping[str, Feature]) -> bool:
    """Whether tests on this name ask for members, and so add up."""
    return name in known and known[name].kind in ("set", "paths")


def members(value: Any) -> list[Any]:
    """The labels in a stored value, be it one or a list."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str | int | float)]
