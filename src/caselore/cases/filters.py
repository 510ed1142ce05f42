"""`where`: its parsing, and what each condition means for one value."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.interchange import STATUSES
from caselore.cases.results import Entry
from caselore.cases.schema import CASE_PREFIX, META_PREFIX, Schema
from caselore.cases.times import to_micros, to_utc
from caselore.cases.validation import is_number, token

TRACK_RECORD = ("confidence", "outcome_count", "usefulness", "feedback_count")
ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
LIST_OPERATORS = ("in", "nin", "any", "all")
_OPERATORS = ("eq", "ne", "in", "nin", *ORDERINGS, "any", "all")
_BUILT_IN = ("id", "created_at", "status", *TRACK_RECORD)


def _as_float(value: Any) -> float:
    return float(validation.number(value, "the value"))


class Field(NamedTuple):
    """Something to filter or order by.

    Attributes:
        source: Where a case keeps it.
        name: The feature, the `meta` key or the case's own field.
        kind: How its values are compared: as numbers, as instants, as sets, or ("other") as they are.
        as_number: For the kind "number", checks a value and gives the number that stands for it.
    """

    source: Literal["feature", "meta", "case"]
    name: str
    kind: Literal["number", "time", "set", "other"] = "other"
    as_number: Callable[[Any], float] = _as_float

    def of(self, entry: Entry) -> Any:
        """This field's value in `entry`, or None."""
        if self.source == "case":
            value = getattr(entry.case if self.name in ("id", "created_at") else entry, self.name)
        else:
            value = (entry.case.meta if self.source == "meta" else entry.case.features).get(self.name)
        return self.comparable(value)

    def comparable(self, value: Any) -> Any:
        """A stored value or an operand, in the form in which the two are compared."""
        if value is None or self.kind == "other":
            return value
        if self.kind == "set":
            return sorted({token(member): member for member in value}.values(), key=token)
        return self.as_number(value) if self.kind == "number" else to_micros(to_utc(value))


@dataclass(frozen=True)
class Condition:
    """One test of one field. `operands` has one value, or several for "in", "any", "all" and a "ne" from "nin"."""

    field: Field
    operator: str
    operands: tuple[Any, ...]

    @cached_property
    def tokens(self) -> frozenset[str]:
        return frozenset(map(token, self.operands))

    def holds(self, value: Any) -> bool:
        """Whether a case with this value passes. None is a missing value, which only None equals."""
        if self.operator in ("eq", "in", "ne"):
            return (token(value) in self.tokens) != (self.operator == "ne")
        if value is None:
            return False
        if self.operator in ORDERINGS:
            (bound,) = self.operands
            comparable = is_number(value) if is_number(bound) else type(value) is str
            return comparable and bool(ORDERINGS[self.operator](value, bound))
        members = set(map(token, value if type(value) is list else [value]))
        return self.tokens <= members if self.operator == "all" else not self.tokens.isdisjoint(members)


def resolve_field(name: Any, schema: Schema, owner: str) -> Field:
    """What a name in `where` or `order_by` refers to. A feature wins over a built-in, which `case.<name>` reaches."""
    name = validation.text(name, "A filter's name")
    name = schema.aliases.get(name, name)
    if (feature := schema.features.get(name)) is not None:
        if not feature.traits.filterable:
            raise InputError(f"Feature {quote(name)} is a {feature.kind}, which cannot be filtered or ordered.")
        if feature.traits.ordered:
            return Field("feature", name, "number", feature.as_number)
        return Field("feature", name, "set" if feature.traits.members else "other")
    if name.startswith(META_PREFIX):
        return Field("meta", name.removeprefix(META_PREFIX))
    if (own := name.removeprefix(CASE_PREFIX)) in _BUILT_IN:
        return Field("case", own, "time" if own == "created_at" else "number" if own in TRACK_RECORD else "other")
    known = [*schema.features, *_BUILT_IN, "meta.<key>"]
    raise InputError(f"{owner} has no feature {quote(name)} to filter or order by. {did_you_mean(name, known)}")


def parse(where: Any, schema: Schema, owner: str) -> tuple[Condition, ...]:
    """The conditions of `where`, all of which must hold."""
    conditions = []
    tests = validation.mapping(where, "where")
    if len(tests) > limits.FEATURES:
        raise InputError(f"where has {len(tests):,} names; the limit is {limits.FEATURES:,}.")
    for name, test in tests.items():
        target = resolve_field(name, schema, owner)
        try:
            if isinstance(test, Mapping) and not test:
                raise InputError("give a value or an operator.")
            for kind, operand in test.items() if isinstance(test, Mapping) else [("eq", test)]:
                value = validation.json_value(operand, "the value")
                if target.source == "feature":
                    as_stored = schema.features[target.name]._as_stored
                    value = (
                        list(map(as_stored, value))
                        if kind in LIST_OPERATORS and type(value) is list
                        else as_stored(value)
                    )
                conditions.append(_condition(target, kind, value))
        except ValueError as error:
            raise InputError(f"Filter on {quote(name)}: {error}") from None
    return tuple(conditions)


def _condition(target: Field, kind: Any, operand: Any) -> Condition:
    if kind not in _OPERATORS:
        raise InputError(f"there is no operator {quote(kind)}. {did_you_mean(kind, _OPERATORS)}")
    if kind in LIST_OPERATORS and type(operand) is not list:
        raise InputError(f"{quote(kind)} takes a list, not {quote(operand)}.")
    operands = operand if kind in LIST_OPERATORS else [operand]
    if len(operands) > limits.FILTER_VALUES:
        raise InputError(f"{len(operands):,} values were given; the limit is {limits.FILTER_VALUES:,}.")
    if kind in ("any", "all"):
        if target.kind not in ("set", "other") or target.source == "case":
            raise InputError(f'{quote(kind)} is for sets and lists. Use "in" for one of several values.')
        return Condition(target, kind, tuple(operands))
    # An ordered feature checks its own bounds, which may be any value of its type.
    is_bound = operand is not None and (target.kind == "number" or is_number(operand) or type(operand) is str)
    if kind in ORDERINGS and (target.kind == "set" or not is_bound):
        raise InputError(f"{quote(kind)} compares one number, time or text with another, not with {quote(operand)}.")
    return Condition(target, "ne" if kind == "nin" else kind, tuple(_operand(target, value) for value in operands))


def _operand(target: Field, value: Any) -> Any:
    """A value from a filter, checked and made comparable."""
    if value is None:
        return None
    if target.kind == "set" and type(value) is not list:
        raise InputError(f'it is a set. Use {{"any": [{quote(value)}]}} for the cases that have this member.')
    if target.kind == "other" and target.source == "case":
        value = validation.name(value, "the value")
        if target.name == "status" and value not in STATUSES:
            raise InputError(f"there is no status {quote(value)}. {did_you_mean(value, STATUSES)}")
    return target.comparable(value)
