"""What a request may store. Nothing in one can point the server at a file, a folder or a model."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import caselore
from caselore import Casebook, InputError, Schema
from caselore.cases import interchange, validation
from caselore.cases.errors import quote
from caselore.cases.schema import stored_schema
from caselore.garden.manifest import STATE_KEY as GARDEN
from caselore.http import limits
from caselore.http.endpoints import Call, decoded
from caselore.http.errors import RefusedError

T = TypeVar("T")


def batch(call: Call, body: bytes) -> list[Any]:
    """The records of a JSON array or of JSON Lines."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    if body.lstrip().startswith(b"["):
        records = _within_limit(decoded(body, list[Any], "The body"))
    elif body.lstrip()[:1] not in b"{":
        raise InputError("The body must be a JSON array or JSON Lines. For CSV or a spreadsheet, use caselore import.")
    else:
        lines = _within_limit([(number, line) for number, line in enumerate(body.splitlines(), 1) if line.strip()])
        records = [decoded(line, Any, f"Line {number}") for number, line in lines]
    for header in filter(interchange.is_header, records):
        check_state(validation.mapping(header.get("state"), "state"))
        check_schema(call, stored_schema(header.get("schema")))
    return records


def _within_limit(records: list[T]) -> list[T]:
    if len(records) > limits.BATCH:
        raise RefusedError(413, f"A batch can have at most {limits.BATCH:,} records. Send several.")
    return records


def check_schema(call: Call, schema: Schema) -> None:
    """An embedder that is stored already may be repeated, so that a schema can be read, edited and put back."""
    stored = book.schema.parts if (book := call.existing()) else {}
    for name, part in schema.parts.items():
        kept = stored[name].to_dict().get("embedder") if name in stored else None
        if part.to_dict().get("embedder") not in (None, "default", kept):
            raise InputError(
                f'The embedder of {quote(name)} can only be "default" over HTTP. '
                "Set another on the server, with caselore schema."
            )


def check_memory(call: Call, schema: Schema) -> None:
    if (book := call.existing()) and book.schema.problem.memory is not None and schema.problem.memory is None:
        raise InputError(
            "This schema would drop the casebook's text memory, which no erase would reach afterwards. "
            'Keep "problem" as GET /schema gives it, or change it on the server, with caselore schema.'
        )


def check_state(keys: Iterable[str]) -> None:
    for key in keys:
        if key.partition(".")[0] == GARDEN:
            raise InputError(
                f"The state key {quote(key)} holds a garden's paths, so it cannot be changed over HTTP. "
                "Use caselore state or caselore import on the server."
            )


def creating(call: Call, rehearsal: Callable[[Casebook], object]) -> Casebook:
    """The casebook, created only once `rehearsal` has passed in memory, so that a refused write leaves none behind."""
    if (book := call.existing()) is not None:
        return book
    with caselore.open(":memory:") as scratch:
        rehearsal(scratch.casebook(call.name))
    return call.lore.casebook(call.name)
