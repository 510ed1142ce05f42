"""A checked query."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from caselore.cases import filters, validation
from caselore.cases.records import json_features
from caselore.cases.schema import PROBLEM, Schema
from caselore.cases.times import to_micros, to_utc


@dataclass(frozen=True, slots=True)
class Query:
    """A query that has been checked against a schema.

    Attributes:
        parts: The problem and feature values to compare, by name.
        conditions: The tests that a case must all pass.
        as_of: The past time to answer at, in microseconds since 1970, or None for now.
        origin: The id of the case that the query is about, which is never its own precedent.
        asked: The query as JSON, for the retrieval log.
        ignored: The names that it gave values for, but that are aliases of something other than a feature.
    """

    parts: Mapping[str, Any]
    conditions: tuple[filters.Condition, ...]
    as_of: int | None
    origin: str | None
    asked: Mapping[str, Any]
    ignored: tuple[str, ...] = ()


def build_query(
    schema: Schema, owner: str, problem: Any, features: Any, where: Any, as_of: Any, origin: str | None
) -> Query:
    """Check a caller's query. `owner` names the casebook in errors."""
    checked = json_features(features)
    # An unknown name is refused even if its value is None.
    for name in validation.mapping(features, "features").keys() - schema.features.keys() - schema.aliases.keys():
        schema.check({name: None}, owner)
    ignored = tuple(name for name in checked if schema.aliases.get(name, name) not in schema.features)
    checked = {schema.aliases.get(name, name): value for name, value in checked.items() if name not in ignored}
    checked = {name: value for name, value in checked.items() if type(value) is not str or value.strip()}
    known = schema.features
    checked = {name: known[name]._as_stored(value) for name, value in checked.items()}
    schema.check(checked, owner)
    if problem is not None:
        problem = validation.text(problem, PROBLEM)
    parts = present_parts(schema, problem, checked)
    for name in parts:
        schema.usable(name)
    conditions = filters.parse(where, schema, owner)
    moment = None if as_of is None else to_utc(as_of, "as_of")
    asked = {PROBLEM: parts.get(PROBLEM), "features": checked, "where": where, "as_of": moment, "like": origin}
    return Query(
        parts,
        conditions,
        None if moment is None else to_micros(moment),
        origin,
        {
            name: value if name == "features" else validation.json_value(value, name)
            for name, value in asked.items()
            if value
        },
        ignored,
    )


def present_parts(schema: Schema, problem: str | None, features: Mapping[str, Any]) -> dict[str, Any]:
    """The parts that a case or query has, in the schema's order. Blank text is no part."""
    values = {PROBLEM: problem, **features}
    return {
        name: value
        for name, feature in schema.parts.items()
        if (value := values.get(name)) is not None and not (feature.traits.text and not value.strip())
    }


def weight_shares(
    parts: Mapping[str, Any], schema: Schema, tuned: Mapping[str, float] | None = None
) -> dict[str, float]:
    """Each given part's share of the similarity. Parts that all weigh nothing count equally."""
    weights = {name: (tuned or {}).get(name, schema.parts[name].weight) for name in parts}
    total = sum(weights.values())
    return {name: weight / total if total else 1 / len(weights) for name, weight in weights.items()}
