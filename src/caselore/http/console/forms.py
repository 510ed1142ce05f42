"""Reading the console's form fields as the values and filters that a casebook takes."""

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from caselore import Casebook, InputError, Number, Schema, admin
from caselore.cases import validation
from caselore.cases.errors import Message, did_you_mean, quote
from caselore.cases.filters import TRACK_RECORD
from caselore.cases.parser import Parser, parse_value

Form = Mapping[str, str]
OPERATORS = {"eq": "is", "ne": "is not", "gte": "is at least", "lte": "is at most", "gt": "is over", "lt": "is under"}
# The most entries in a list to choose from. Any other value can still be typed.
MAX_CHOICES = 200


class Filter(NamedTuple):
    """One filter, as it was typed. The names of its fields are those of the address's parameters."""

    field: str
    op: str
    value: str

    def __str__(self) -> str:
        return f"{self.field} {OPERATORS.get(self.op, self.op)} {self.value}"


class _WithHiddenCases:
    """A casebook whose `values` also counts retired and superseded cases."""

    def __init__(self, book: Casebook) -> None:
        self._book = book
        self.schema: Schema = book.schema
        self.state: MutableMapping[str, Any] = book.state

    def values(self, feature: str, /) -> Mapping[Any, int]:
        return admin.values(self._book, feature, hidden=True)


def parser_with_hidden_cases(book: Casebook) -> Parser:
    """A parser that also knows the spellings of retired and superseded cases."""
    return Parser(_WithHiddenCases(book))


def read_filters(params: QueryParams, parser: Parser) -> list[Filter]:
    """The filters in an address. A later one replaces one with the same field and operator, except on a set."""
    filters = {}
    for row in zip(*map(params.getlist, Filter._fields), strict=False):
        if (typed := Filter(*row)).value.strip():
            filters[typed if parser.has_members(typed.field) else (typed.field, typed.op)] = typed
    return list(filters.values())


def filter_params(filters: Sequence[Filter], without: Filter | None = None) -> dict[str, list[str]]:
    """The address parameters from which `read_filters` reads these filters, leaving out `without`."""
    return {name: [getattr(kept, name) for kept in filters if kept != without] for name in Filter._fields}


def filter_fields(book: Casebook) -> list[tuple[str, str]]:
    """What a casebook can be filtered by, as the value and label of each option."""
    features = [name for name, feature in book.schema.features.items() if feature.traits.filterable]
    commonest_keys = list(book.values("case.meta"))[:MAX_CHOICES]
    meta = [f"meta.{key}" for key in sorted(commonest_keys)]
    return [(name, name) for name in dict.fromkeys([*features, *meta, "created_at", *TRACK_RECORD])]


def parse_filters(filters: Sequence[Filter], parser: Parser) -> dict[str, Any]:
    """Typed filters as the `where` of a query."""
    where: dict[str, dict[str, Any]] = {}
    for name, operator, text in filters:
        with _naming_field(name):
            value = parser.operand(name, operator, text.strip())
        conditions = where.setdefault(name, {})
        if not parser.has_members(name) or value is None:
            conditions[operator] = value
        elif operator == "eq":
            conditions["all"] = [*conditions.get("all", ()), *value]
        else:
            raise InputError(f'{quote(name)} is a set. Use "is", for the cases that have these members.')
    return where


def parse_features(form: Form, schema: Schema, parser: Parser) -> dict[str, Any]:
    """The feature values in a form's `f.NAME` fields."""
    features = {}
    for name, text in filled_fields(form, "f.").items():
        if name not in schema.features:
            raise InputError(f"There is no feature {quote(name)}. {did_you_mean(name, schema.features)}")
        with _naming_field(name):
            features[name] = parser.value(name, text)
    return features


def parse_results(form: Form, parser: Parser) -> dict[str, Any]:
    """The amounts in a form's `result.NAME` fields."""
    results = {}
    for name, text in filled_fields(form, "result.").items():
        with _naming_field(name):
            results[name] = parser.result(name, text)
    return results


def parse_costs(form: Form) -> dict[str, Any]:
    """The weights in a form's `cost.NAME` fields. Unlike the results that they weigh, they have no unit."""
    costs = {}
    for name, text in filled_fields(form, "cost.").items():
        with _naming_field(name):
            costs[name] = parse_value(text, Number())
    return costs


def parse_integer(text: str, label: str, low: int, high: int) -> int:
    """A whole number from `low` to `high`. Errors call it `label`."""
    is_number = text.isascii() and text.isdigit() and len(text) < 20
    return validation.integer(int(text) if is_number else text, label, low, high)


def filled_fields(form: Form, prefix: str = "") -> dict[str, str]:
    """The fields that are not blank and whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): text for name, text in form.items() if name.startswith(prefix) and text.strip()}


@contextmanager
def _naming_field(name: str) -> Iterator[None]:
    """Put a field's name before the message of any `InputError` in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(Message(f"{quote(name)}: ", error)) from None
