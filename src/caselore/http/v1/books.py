"""Casebooks as wholes: their names, schemas and state."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from caselore import Casebook, Schema
from caselore.http.endpoints import Call, Operations, decoded
from caselore.http.v1 import intake
from caselore.http.v1.shapes import SchemaRecord, described_as

api = Operations("Casebooks", "/v1/casebooks")


class Summary(Struct):
    name: str
    cases: int
    features: int
    results: tuple[str, ...]


def _summary(book: Casebook) -> Summary:
    return Summary(book.name, len(book), len(book.schema.features), book.results)


@api.reads("GET", "")
def casebooks(call: Call) -> list[Summary]:
    """List the tenant's casebooks."""
    return [_summary(call.lore.casebook(name)) for name in call.lore.casebooks()]


@api.reads("GET", "/{casebook}")
def casebook(call: Call) -> Summary:
    """Count a casebook's cases and features, and name its results."""
    return _summary(call.book)


@api.reads("GET", "/{casebook}/schema")
def schema(call: Call) -> Annotated[Any, SchemaRecord]:
    """Read the schema."""
    return call.book.schema.to_dict()


@api.writes("PUT", "/{casebook}/schema")
def declare(call: Call, body: Annotated[bytes, described_as("SchemaRecord")]) -> Annotated[Any, SchemaRecord]:
    """Declare the schema, or add to it. Creates the casebook if it is new."""
    given = Schema.from_dict(decoded(body, dict[str, Any], "The body"))
    intake.check_schema(call, given)
    intake.check_memory(call, given)
    return call.lore.casebook(call.name, given).schema.to_dict()


@api.reads("GET", "/{casebook}/state")
def state(call: Call) -> dict[str, Any]:
    """Read all the values that applications keep here."""
    return dict(call.book.state)


@api.writes("PUT", "/{casebook}/state/{key}", status=204)
def put_state(call: Call, key: str, body: Annotated[bytes, Meta(extra_json_schema={"title": "Any JSON"})]) -> None:
    """Store the body under this key."""
    intake.check_state([key])
    call.book.state[key] = decoded(body, Any, "The body")


@api.writes("DELETE", "/{casebook}/state/{key}", status=204)
def delete_state(call: Call, key: str) -> None:
    """Remove one value."""
    intake.check_state([key])
    del call.book.state[key]
