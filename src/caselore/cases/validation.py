"""Checks for the values that records are made of, and their JSON encoding. Each check returns the stored form."""

import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from caselore.cases import limits
from caselore.cases.errors import InputError, quote
from caselore.cases.times import to_iso

_encoder = msgspec.json.Encoder()
_sorting_encoder = msgspec.json.Encoder(order="sorted")
decode_json = msgspec.json.Decoder().decode
_LARGEST, _SMALLEST = limits.MAGNITUDE, -limits.MAGNITUDE
# A character takes 1 of the budget. An item takes 8, and is at least 2 bytes of JSON, so any case fits.
_BUDGET, _ITEM_COST = 4 * limits.CASE_BYTES, 8


def encode_json(value: Any, *, canonical: bool = False) -> bytes:
    """JSON bytes. With `canonical`, keys are sorted, so that equal content gives equal bytes."""
    try:
        return (_sorting_encoder if canonical else _encoder).encode(value)
    except UnicodeEncodeError as error:
        raise _not_unicode("Text", error) from None


def json_value(value: Any, what: str, budget: list[int] | None = None, depth: int = 0) -> Any:
    """A copy of `value` made of JSON types only. Sets become sorted lists, and times ISO 8601 text.

    Values that are parts of one whole share a `budget`, from `new_budget`.
    """
    kind = type(value)
    if kind is str:
        if budget:
            _spend(budget, len(value), what)
        return value if value.isascii() else _check_unicode(value, what)
    if kind is bool or value is None:
        return value
    if kind is float or kind is int:
        if _SMALLEST <= value <= _LARGEST:
            return value
        raise InputError(f"{what} must be finite and within ±1e100, not {quote(value)}. Use None for a missing value.")
    if depth >= limits.NESTING:
        raise InputError(f"{what} is nested more than {limits.NESTING} levels deep.")
    budget = budget or new_budget()
    if kind is list and (size := _ITEM_COST * len(value)) <= budget[0]:
        # A list of plain words is the usual one, and needs no call for each item.
        for item in value:
            if type(item) is not str or not item.isascii():
                break
            size += len(item)
        else:
            _spend(budget, size, what)
            return value.copy()
    if kind is not dict and isinstance(value, list | tuple | set | frozenset):
        _spend(budget, _ITEM_COST * len(value), what)
        items = [
            item
            if (type(item) is float or type(item) is int) and _SMALLEST <= item <= _LARGEST
            else json_value(item, what, budget, depth + 1)
            for item in value
        ]
        return sorted(items, key=token) if kind is not list and isinstance(value, set | frozenset) else items
    if kind is dict or isinstance(value, Mapping):
        _spend(budget, 2 * _ITEM_COST * len(value), what)
        copy = {_check_key(key, what): json_value(item, what, budget, depth + 1) for key, item in value.items()}
        _spend(budget, sum(map(len, copy)), what)
        return copy
    return json_value(_to_builtin(value, what), what, budget, depth + 1)


def new_budget() -> list[int]:
    """What one value may take before copying stops. One that holds the same list many times could fill any memory."""
    return [_BUDGET]


def _spend(budget: list[int], size: int, what: str) -> None:
    budget[0] -= size
    if budget[0] < 0:
        raise InputError(f"{what} holds far more than fits in a case, whose limit is {limits.CASE_BYTES:,} bytes.")


def _check_key(key: Any, what: str) -> str:
    if not isinstance(key, str):
        raise InputError(f"{what} has the key {quote(key)}; keys must be text.")
    return _check_unicode(str.__str__(key), what)


def is_pandas_missing(value: Any) -> bool:
    """Whether it is `pandas.NA` or `pandas.NaT`. pandas is not imported to tell."""
    return type(value).__name__ in ("NAType", "NaTType")


def _to_builtin(value: Any, what: str) -> Any:
    if is_pandas_missing(value):
        return None
    if isinstance(value, datetime):
        return to_iso(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, Decimal) and value.is_nan():
        return math.nan
    if isinstance(value, float | Decimal):
        return float(value)
    raise InputError(f"{what} must be a JSON value (text, number, bool, list or mapping), not {type(value).__name__}.")


def token(value: Any) -> str:
    """A key that is equal only for equal JSON values: `True`, `1` and `"1"` differ, `1` and `1.0` do not."""
    if type(value) is str and not value.startswith("\0"):
        return value
    return "\0" + encode_json(_floats_to_ints(value), canonical=True).decode()


def _floats_to_ints(value: Any) -> Any:
    if type(value) is list:
        return list(map(_floats_to_ints, value))
    if type(value) is dict:
        return {key: _floats_to_ints(item) for key, item in value.items()}
    return int(value) if type(value) is float and value.is_integer() else value


def from_token(key: str) -> Any:
    """The value that `token` gave this key for."""
    return decode_json(key[1:]) if key.startswith("\0") else key


def is_number(value: Any) -> bool:
    return type(value) is float or type(value) is int


def number(value: Any, what: str, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high`. Here and below, `what` names the value in an error."""
    checked: float = json_value(value, what)
    if not is_number(checked):
        raise InputError(f"{what} must be a number, not {quote(value)}.")
    if not low <= checked <= high:
        bounds = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{what} must be {bounds}, not {quote(value)}.")
    return checked


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)


def integer(value: Any, what: str, low: int, high: int) -> int:
    if not _is_integer(value) or not low <= value <= high:
        raise InputError(f"{what} must be a whole number from {low:,} to {high:,}, not {quote(value)}.")
    return int(value)


def boolean(value: Any, what: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{what} must be true or false, not {quote(value)}.")
    return bool(value)


def verdict(value: Any, what: str) -> bool | float:
    """A bool, or a degree from 0 to 1."""
    if type(value) is bool or isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, str) or value is None:
        raise InputError(f"{what} must be true, false or a number from 0 to 1, not {quote(value)}.")
    return number(value, what, 0, 1)


def text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be text, not {quote(value)}.")
    if len(value) > limits.TEXT_CHARS:
        raise InputError(f"{what} has {len(value):,} characters; the limit is {limits.TEXT_CHARS:,}.")
    return _check_unicode(value if type(value) is str else "".join(value), what)


def _check_unicode(value: str, what: str) -> str:
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise _not_unicode(what, error) from None
    return value


def _not_unicode(what: str, error: UnicodeEncodeError) -> InputError:
    return InputError(f"{what} holds {error.object[error.start]!a}, half of a surrogate pair, which is not Unicode.")


def name(value: Any, what: str) -> str:
    """An id, key or name. A whole number is taken as its digits."""
    if (
        type(value) is str
        and value.isascii()
        and value.strip()
        and "\0" not in value
        and len(value) <= limits.NAME_CHARS
    ):
        return value
    if _is_integer(value):
        value = str(json_value(value, what))
    checked = text(value, what)
    if not checked or checked.isspace() or "\0" in checked:
        raise InputError(f"{what} must not be empty or hold a NUL character, but is {quote(value)}.")
    if len(checked) > limits.NAME_CHARS:
        raise InputError(f"{what} has {len(checked):,} characters; the limit is {limits.NAME_CHARS:,}.")
    return checked


def names(values: Any, what: str) -> list[str]:
    """Distinct names, in order, from one name or several."""
    if isinstance(values, str | int):
        values = [values]
    return list(dict.fromkeys(name(value, what) for value in iterable(values, what)))


def iterable(value: Any, what: str) -> Any:
    """Anything that can stand for a list, which a text or a mapping cannot."""
    if type(value) is list:
        return value
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__iter__") or getattr(value, "ndim", 1) == 0:
        raise InputError(f"{what} must be a list, not {quote(value)}.")
    return value


def mapping(value: Any, what: str) -> Mapping[str, Any]:
    """A mapping, with None as an empty one. A row of a pandas frame is one too."""
    if value is None:
        return {}
    if type(value) is not dict and not isinstance(value, Mapping):
        if hasattr(value, "iloc") and value.ndim == 1 and value.index.is_unique:
            return {key: _frame_value(item) for key, item in value.items()}
        raise InputError(f"{what} must be a mapping of names to values, not {quote(value)}.")
    return value


def _frame_value(value: Any) -> Any:
    """A value in a frame's row, as an import reads it. pandas has NaN for a gap, and makes whole numbers floats."""
    if isinstance(value, np.floating):
        # Widened as it is, a 32-bit 0.1 would become 0.10000000149.
        value = float(str(value))
    if is_pandas_missing(value) or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, timedelta):
        return value / timedelta(hours=1)
    return int(value) if isinstance(value, float) and value.is_integer() else value
