"""Reading the console's form fields as the values and filters that a casebook takes."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from caselore import Casebook, Feature, InputError, Number, Schema, admin
from caselore.cases import validation
from caselore.cases.errors import Message, did_you_mean, quote, render
from caselore.cases.filters import TRACK_RECORD
from caselore.cases.parser import Parser, parse_value
from caselore.cases.times import to_utc
from caselore.garden.entries import NOTE_KEYS, SEARCH_FEATURES
from caselore.http.console import notes

Form = Mapping[str, str]
OPERATORS = {"eq": "is", "ne": "is not", "gte": "is at least", "lte": "is at most", "gt": "is over", "lt": "is under"}
# The most entries in a list to choose from. Any other value can still be typed.
MAX_CHOICES = 200
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# Pages show these to two decimals, so a figure that is typed as shown stands for all that round to it.
_ROUNDED_FIELDS, _SHOWN_DECIMALS = ("confidence", "usefulness"), 2
# The label of the field for each parameter that is not simply named after it.
_LABELS = {"where": "Filter by", "k": "Matches", "costs": "Weight of", "feature": "Suggest a value of"}


class Filter(NamedTuple):
    """One filter, as it was typed. The names of its fields are those of the address's parameters."""

    field: str
    op: str
    value: str

    def __str__(self) -> str:
        return f"{self.field} {OPERATORS.get(self.op, self.op)} {self.value}"


class _WithValues:
    """A casebook as a parser sees it, with another source of the spellings that it knows."""

    def __init__(self, book: Casebook, values: Callable[[str], Mapping[Any, int]]) -> None:
        self._values = values
        self.schema: Schema = book.schema
        self.state: MutableMapping[str, Any] = book.state

    def values(self, feature: str, /) -> Mapping[Any, int]:
        return self._values(feature)


def parser_with_hidden_cases(book: Casebook) -> Parser:
    """A parser that also knows the spellings of retired and superseded cases."""
    return Parser(_WithValues(book, lambda feature: admin.values(book, feature, hidden=True)))


def literal_parser(book: Casebook) -> Parser:
    """A parser that respells nothing, for a question that is to be asked just as it was logged."""
    return Parser(_WithValues(book, lambda feature: {}))


def read_filters(params: QueryParams) -> list[Filter]:
    """The filters in an address. A later bound, such as "is over", replaces the same bound on the same field."""
    filters = {}
    for row in zip(*map(params.getlist, Filter._fields), strict=False):
        if (typed := Filter(*row)).value.strip():
            filters[typed if typed.op in ("eq", "ne") else (typed.field, typed.op)] = typed
    return list(filters.values())


def filter_params(filters: Sequence[Filter], without: Filter | None = None) -> dict[str, list[str]]:
    """The address parameters from which `read_filters` reads these filters, leaving out `without`."""
    return {name: [getattr(kept, name) for kept in filters if kept != without] for name in Filter._fields}


def offered_features(book: Casebook, also: Collection[str] = ()) -> dict[str, Feature]:
    """The features that forms offer. Those of a garden that exist only to be searched must be named in `also`."""
    hidden = set(SEARCH_FEATURES) - set(also) if notes.has_notes(book) else ()
    return {name: feature for name, feature in book.schema.features.items() if name not in hidden}


def filter_fields(book: Casebook) -> list[tuple[str, str]]:
    """What a casebook can be filtered by, as the value and label of each option."""
    features = [name for name, feature in offered_features(book).items() if feature.traits.filterable]
    # A note's front matter is kept in its meta, and so repeats the features that were drawn from it.
    left_out = (*NOTE_KEYS, *features) if notes.has_notes(book) else ()
    commonest_keys = list(book.values("case.meta"))[:MAX_CHOICES]
    meta = [f"meta.{key}" for key in sorted(commonest_keys) if key not in left_out]
    return [(name, name) for name in dict.fromkeys([*features, *meta, "created_at", *TRACK_RECORD])]


def parse_filters(filters: Sequence[Filter], schema: Schema, parser: Parser) -> dict[str, Any]:
    """Typed filters as the `where` of a query. All must hold, except that several "is" on one field offer a choice."""
    where: dict[str, dict[str, Any]] = {}
    spanned: set[str] = set()
    for name, operator, text in filters:
        with _naming_field(name):
            value = parser.operand(name, operator, text.strip())
            span = _span(name, text.strip(), value, schema)
        conditions = where.setdefault(name, {})
        if parser.has_members(name) and value is not None:
            if operator != "eq":
                raise InputError(f'{quote(name)} is a set. Use "is", for the cases that have these members.')
            conditions["all"] = [*conditions.get("all", ()), *value]
        elif span is not None:
            if operator == "eq":
                if name in spanned:
                    raise InputError(
                        f'{quote(name)} cannot be one of two days or figures. Remove one, or use "is at least" and '
                        '"is at most".'
                    )
                spanned.add(name)
            _add_span(conditions, name, operator, *span)
        elif operator in ("eq", "ne"):
            conditions.setdefault("in" if operator == "eq" else "nin", []).append(value)
        else:
            _add_bound(conditions, operator, value)
    return where


def _span(name: str, text: str, value: Any, schema: Schema) -> tuple[Any, Any] | None:
    """If a typed value stands for a range, as a day does: where that starts, and where the next one starts."""
    feature = schema.features.get(name)
    is_time = feature.traits.ordered and not feature.traits.numeric if feature else name == "created_at"
    if is_time and _DAY.fullmatch(text):
        try:
            return text, str(date.fromisoformat(text) + timedelta(days=1))
        except (ValueError, OverflowError):
            raise InputError(f"There is no day {quote(text)}. Write it as year-month-day.") from None
    if not feature and name in _ROUNDED_FIELDS and value is not None and value == round(value, _SHOWN_DECIMALS):
        half = 0.5 * 10**-_SHOWN_DECIMALS
        return value - half, value + half
    return None


def _add_span(conditions: dict[str, Any], name: str, operator: str, start: Any, end: Any) -> None:
    if operator == "ne":
        raise InputError(f'{quote(name)} cannot leave out one day or figure. Use "is under" or "is over".')
    if operator not in OPERATORS:
        raise InputError(f"There is no test {quote(operator)}. Choose one from the list.")
    if (low := {"eq": start, "gte": start, "gt": end}.get(operator)) is not None:
        _add_bound(conditions, "gte", low)
    if (high := {"eq": end, "lte": end, "lt": start}.get(operator)) is not None:
        _add_bound(conditions, "lt", high)


def _add_bound(conditions: dict[str, Any], operator: str, bound: Any) -> None:
    """Keep the tighter of two bounds with one test, which a whole day or a rounded figure can give."""
    if operator in conditions and bound is not None:
        tighter = max if operator == "gte" else min
        bound = tighter(bound, conditions[operator], key=lambda end: end if validation.is_number(end) else to_utc(end))
    conditions[operator] = bound


def parse_name(text: str, label: str) -> str:
    """An id or a name from the field with this label."""
    if not text.strip() or "\0" in text:
        raise InputError(f"Fill in {quote(label)} with plain text.")
    return validation.name(text, quote(label))


def parse_names(text: str, label: str) -> list[str]:
    """Names between commas, or else as a JSON list, since a name may hold a comma."""
    with suppress(ValueError, RecursionError):
        if isinstance(names := json.loads(text), list):
            return [parse_name(str(name), label) for name in names]
    return [parse_name(name.strip(), label) for name in text.split(",") if name.strip()]


def format_names(names: Sequence[str]) -> str:
    """Names as `parse_names` reads them."""
    is_plain = all(name == name.strip() and not set(name) & set(",[") for name in names)
    return ", ".join(names) if is_plain else json.dumps(list(names), ensure_ascii=False)


def explain(error: Exception) -> str:
    """An error's message, with each parameter that it names called by the label of its field."""
    return render(
        error, lambda argument: quote(_LABELS.get(argument.name) or argument.name.replace("_", " ").capitalize())
    )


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


def choice(params: Form, param: str, known: Collection[str], noun: str, default: str = "") -> str:
    """The name that an address chose from a list. If it is not `known`, the error calls it a `noun`."""
    name = params.get(param) or default
    if name and name not in known:
        raise InputError(f"There is no {noun} {quote(name)}. {did_you_mean(name, known)}")
    return name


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
