"""What a point holds for filters to test, and the filters that test it."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from qdrant_client import models

from caselore.cases import filters
from caselore.cases.errors import InputError, quote
from caselore.cases.features import LabelMeasure, measure_of
from caselore.cases.filters import ORDERINGS, TRACK_RECORD, Condition, Field
from caselore.cases.query import Query
from caselore.cases.schema import Schema
from caselore.cases.validation import is_number, token
from caselore.retain.feed import Version
from caselore.retrieve.qdrant.client import Payload, equal, one_of, ranged
from caselore.retrieve.qdrant.sketches import hashed

CREATED = "created_at"
# Fields with no index of their own share these two.
_LABELS, _AMOUNTS = "labels", "amounts"
# Qdrant Cloud allows 100 payload indexes, of which every collection needs 15.
_OWN_KEYS = 80
_Index = models.PayloadSchemaType


def keyword(*names: str) -> str:
    """A hash that stands for a value, or for something that a case has: a plan, an agent's outcome, a result."""
    return f"{hashed(*names):x}"


def _label(field: Field, *names: str) -> str:
    return keyword(field.source, field.name, *names)


class Keys:
    """Where in a payload each field goes. The first features have an indexed key of their own, and the rest share."""

    def __init__(self, schema: Schema) -> None:
        self.fields = _fields(schema)
        # With each feature that could use a key of its own, whether it holds labels and not numbers.
        wanting = {
            field.name: field.kind in ("set", "other")
            for field in self.fields
            if field.source == "feature"
            and (field.kind != "other" or isinstance(measure_of(schema.features[field.name]), LabelMeasure))
        }
        self._own = dict(islice(wanting.items(), _OWN_KEYS))
        self.crowded_out = wanting.keys() - self._own.keys()

    def for_keywords(self, field: Field) -> str:
        has_own = field.source == "feature" and self._own.get(field.name) is True
        return f"k{keyword(field.name)}" if has_own else _LABELS

    def for_number(self, field: Field) -> str | None:
        """None if the field's numbers, if it has any, go in the shared list."""
        if field.source == "case":
            return None if field.kind == "other" else field.name
        return f"n{keyword(field.name)}" if field.source == "feature" and self._own.get(field.name) is False else None


def _fields(schema: Schema) -> list[Field]:
    """The fields that a filter can name, other than `meta`."""
    names = [name for name, feature in schema.features.items() if feature.traits.filterable]
    own = [
        Field("case", "id"),
        Field("case", CREATED, "time"),
        *(Field("case", name, "number") for name in TRACK_RECORD),
    ]
    return [*(filters.resolve_field(name, schema, "") for name in names), *own]


def indexes(keys: Keys) -> dict[str, models.PayloadSchemaType]:
    """The payload indexes that the collection needs."""
    found = dict.fromkeys(("epoch", "slot", "since", "until", "step", "turn"), _Index.INTEGER)
    found |= {"live": _Index.BOOL, f"{_AMOUNTS}[].name": _Index.KEYWORD, f"{_AMOUNTS}[].amount": _Index.FLOAT}
    for field in keys.fields:
        found[keys.for_keywords(field)] = _Index.KEYWORD
        if key := keys.for_number(field):
            found[key] = _Index.FLOAT
    return found


def payload(version: Version, keys: Keys, marks: Iterable[str]) -> Payload:
    row = version.row
    stored: Payload = {"slot": row.slot, "live": version.is_live, "since": row.since, "until": row.until}
    stored |= {_LABELS: list(marks), _AMOUNTS: []}
    for field in (*keys.fields, *(Field("meta", key) for key in version.case.get("meta", {}))):
        if (value := version.value(field)) is None:
            continue
        labels = stored.setdefault(keys.for_keywords(field), [])
        labels += [_label(field), _label(field, "is", token(value))]
        if type(value) is list:
            labels += [_label(field, "has", token(member)) for member in value]
        if key := keys.for_number(field):
            stored[key] = float(value)
        elif is_number(value):
            stored[_AMOUNTS].append({"name": _label(field), "amount": float(value)})
    return stored


def visible(query: Query, keys: Keys, epoch: int, origin: int | None) -> list[Any]:
    """The conditions that the points which a query may see all pass."""
    tests: list[Any] = [equal("epoch", epoch)]
    if query.as_of is None:
        tests.append(equal("live", True))
    else:
        tests += [ranged("since", lte=query.as_of), ranged("until", gt=query.as_of)]
    if origin is not None:
        tests.append(models.Filter(must_not=[equal("slot", origin)]))
    return [*tests, *(test for condition in query.conditions for test in _tests(condition, keys))]


def marked(label: str) -> models.FieldCondition:
    return equal(_LABELS, label)


def check(query: Query) -> None:
    """Refuse what cannot be pushed down, since filtering afterwards would lose cases without a word."""
    for condition in query.conditions:
        source, name = condition.field.source, condition.field.name
        if condition.operator in ORDERINGS and type(condition.operands[0]) is str:
            cause = f"compare texts with {quote(condition.operator)}. Store a number or a Date, or"
        elif source == "case" and name in TRACK_RECORD and query.as_of is not None:
            cause = "test a past standing. Leave out as_of, or"
        else:
            continue
        name = f"meta.{name}" if source == "meta" else name
        raise InputError(f"Filter on {quote(name)}: a Qdrant index cannot {cause} open the database with no index.")


def _tests(condition: Condition, keys: Keys) -> Iterator[Any]:
    """The Qdrant conditions that together mean this one."""
    field, operator, key = condition.field, condition.operator, keys.for_keywords(condition.field)
    if (field.source, field.name) == ("case", "status"):
        # Only active cases have points, and loading them tests the status again.
        return
    if operator in ORDERINGS:
        bound = {operator: float(condition.operands[0])}
        if own := keys.for_number(field):
            yield ranged(own, **bound)
        else:
            inner = models.Filter(must=[equal("name", _label(field)), ranged("amount", **bound)])
            yield models.NestedCondition(nested=models.Nested(key=_AMOUNTS, filter=inner))
    elif operator in ("any", "all"):
        # A lone value counts as a list of one.
        ways = ("has",) if field.kind == "set" else ("has", "is")
        groups = [condition.tokens] if operator == "any" else [frozenset([operand]) for operand in condition.tokens]
        yield equal(key, _label(field))
        yield from (one_of(key, [_label(field, way, operand) for operand in group for way in ways]) for group in groups)
    else:
        same: list[Any] = [one_of(key, [_label(field, "is", operand) for operand in condition.tokens])]
        if None in condition.operands:
            same.append(models.Filter(must_not=[equal(key, _label(field))]))
        yield models.Filter(must_not=same) if operator == "ne" else models.Filter(should=same)
