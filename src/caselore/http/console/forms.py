"""What people type into forms, as the values and filters that a casebook takes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from caselore import Casebook, Entry, InputError, Number
from caselore.cases import validation
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.features import Feature
from caselore.cases.filters import TRACK_RECORD
from caselore.cases.parser import has_members, members, operand, parse_value

OPERATORS = {"eq": "is", "ne": "is not", "gte": "is at least", "lte": "is at most", "gt": "is over", "lt": "is under"}
_SAMPLE = 1000
_CHOICES = 200


class Test(NamedTuple):
    """One filter, as it was typed."""

    field: str
    op: str
    value: str

    def __str__(self) -> str:
        return f"{self.field} {OPERATORS.get(self.op, self.op)} {self.value}"


def tests(asked: QueryParams, book: Casebook) -> list[Test]:
    """The filters in an address. A later one replaces one that tests the same field in the same way, but for sets."""
    typed = (Test(*each) for each in zip(*map(asked.getlist, Test._fields), strict=False))
    known, filled = book.schema.features, (test for test in typed if test.value.strip())
    return list({test if has_members(test.field, known) else test[:2]: test for test in filled}.values())


def filtering(given: Sequence[Test], without: Test | None = None) -> dict[str, list[str]]:
    """The parameters from which `tests` reads these filters."""
    return {name: [getattr(test, name) for test in given if test != without] for name in Test._fields}


def whole(text: str, what: str, low: int, high: int) -> int:
    return validation.integer(
        int(text) if text.isascii() and text.isdigit() and len(text) < 20 else text, what, low, high
    )


def prefixed(form: Mapping[str, str], prefix: str) -> dict[str, str]:
    """The filled fields whose names start with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): text for name, text in form.items() if name.startswith(prefix) and text.strip()}


def numbers(form: Mapping[str, str], prefix: str) -> dict[str, Any]:
    return {name: _parsed(name, text, Number()) for name, text in prefixed(form, prefix).items()}


def _parsed(name: str, text: str, feature: Any, seen: Iterable[Any] = ()) -> Any:
    try:
        return parse_value(text, feature, seen)
    except InputError as error:
        raise InputError(f"{quote(name)}: {error}") from None


class Vocabulary:
    """A casebook's fields, and the values that its first cases have, which settle a typed value's spelling and type."""

    def __init__(self, book: Casebook) -> None:
        self._book, self.features = book, book.schema.features

    @cached_property
    def sample(self) -> list[Entry]:
        return list(islice(self._book.scan(), _SAMPLE))

    def seen(self, name: str) -> list[Any]:
        """The values of a feature or of `meta.<key>`, the commonest first."""
        found = (
            each.case.features.get(name) if name in self.features else each.case.meta.get(name.removeprefix("meta."))
            for each in self.sample
        )
        return [value for value, _ in Counter(each for value in found for each in members(value)).most_common()]

    def choices(self, name: str) -> list[Any]:
        return self.seen(name)[:_CHOICES] if self.features[name].kind in ("category", "set") else []

    def fields(self) -> list[tuple[str, str]]:
        """What can be filtered by, with its label."""
        names = [name for name, feature in self.features.items() if feature.kind != "vector"]
        names += sorted({f"meta.{key}" for each in self.sample for key in each.case.meta})[:_CHOICES]
        return [(name, name) for name in dict.fromkeys([*names, "created_at", *TRACK_RECORD])]

    def value(self, name: str, text: str) -> Any:
        if (feature := self.features.get(name)) is None:
            raise InputError(f"There is no feature {quote(name)}. {did_you_mean(name, self.features)}")
        return _parsed(name, text, feature, self.seen(name) if feature.kind in ("category", "set") else ())

    def where(self, given: Sequence[Test]) -> dict[str, Any]:
        where: dict[str, dict[str, Any]] = {}
        for name, operator, text in given:
            try:
                value = operand(name, operator, text.strip(), self.features, self._spelled)
            except InputError as error:
                raise InputError(f"{quote(name)}: {error}") from None
            conditions = where.setdefault(name, {})
            if not has_members(name, self.features) or value is None:
                conditions[operator] = value
            elif operator == "eq":
                conditions["all"] = [*conditions.get("all", ()), *value]
            else:
                raise InputError(f'{quote(name)} is a set. Use "is", for the cases that have these members.')
        return where

    def _spelled(self, name: str, text: str, feature: Feature) -> Any:
        return parse_value(text, feature, self.seen(name) if feature.kind in ("category", "set") else ())
