"""What a request may store. Nothing in one can point the server at a file, a folder or a model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

import caselore
from caselore import Case, Casebook, Feedback, InputError, Outcome, Schema, Step
from caselore.cases import interchange, validation
from caselore.cases.errors import quote
from caselore.cases.records import Citation
from caselore.cases.schema import stored_schema
from caselore.garden.manifest import STATE_KEY
from caselore.http import limits
from caselore.http.endpoints import Call, decode_json
from caselore.http.errors import RefusedError

T = TypeVar("T")
_Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class CaseRecord(Case):
    """A case in the interchange format. It needs a problem or a feature.

    Attributes:
        plan: The steps that were taken. Text stands for a step that has only an action.
        outcomes: How the work on it went.
        feedback: Whether it has helped with other problems.
        citations: The work items that it was consulted for.
        status: Whether queries see it. Left out, a stored case keeps its status.
        reason: Why it was retired or superseded.
        superseded_by: The id of the case that replaces it.
        status_at: When it got that status.
        revision: Its revision number, as an export gives it.
    """

    plan: tuple[Step | str, ...] = ()  # type: ignore[assignment]
    outcomes: tuple[Outcome, ...] = ()
    feedback: tuple[Feedback, ...] = ()
    citations: tuple[Citation, ...] = ()
    status: Literal["active", "retired", "superseded"] | None = None
    reason: str | None = None
    superseded_by: str | None = None
    status_at: datetime | None = None
    revision: int = 1


@dataclass(frozen=True, kw_only=True)
class SchemaRecord:
    """A casebook's schema.

    Attributes:
        features: Each feature by name: its type's name, or an object with "type" and that type's settings.
        problem: The settings of the problem text, as of a text feature.
        prior: A case's confidence before it has any outcome.
        learning_rate: How far each outcome moves a case's confidence.
    """

    features: dict[str, str | dict[str, Any]] = field(default_factory=dict)
    problem: dict[str, Any] = field(default_factory=dict)
    prior: _Share = 0.5
    learning_rate: _Share = 0.2


# The core checks these bodies itself, in better words than a decoder's. The records only describe them in OpenAPI.
_CASE = {"$ref": "#/components/schemas/CaseRecord"}
CaseBody = Annotated[bytes, Meta(extra_json_schema=_CASE, description="Creates the casebook if it is new.")]
BatchBody = Annotated[
    bytes,
    Meta(
        extra_json_schema={"type": "array", "items": _CASE, "maxItems": limits.BATCH},
        description="A JSON array or JSON Lines. Creates the casebook if it is new.",
    ),
]
SchemaBody = Annotated[bytes, Meta(extra_json_schema={"$ref": "#/components/schemas/SchemaRecord"})]


def read_batch(call: Call, body: bytes) -> list[Any]:
    """The records of a JSON array or of JSON Lines, with any header checked."""
    body = body.removeprefix(b"\xef\xbb\xbf")
    if body.lstrip().startswith(b"["):
        records = _within_limit(decode_json(body, list[Any], "The body"))
    elif body.lstrip()[:1] not in b"{":
        raise InputError("The body must be a JSON array or JSON Lines. For CSV or a spreadsheet, use caselore import.")
    else:
        lines = _within_limit([(number, line) for number, line in enumerate(body.splitlines(), 1) if line.strip()])
        records = [decode_json(line, Any, f"Line {number}") for number, line in lines]
    for header in filter(interchange.is_header, records):
        check_state_keys(validation.mapping(header.get("state"), "state"))
        check_embedders(call, stored_schema(header.get("schema")))
    return records


def _within_limit(records: list[T]) -> list[T]:
    if len(records) > limits.BATCH:
        raise RefusedError(413, f"A batch can have at most {limits.BATCH:,} records. Send several.")
    return records


def check_embedders(call: Call, schema: Schema) -> None:
    """Refuse a schema that names a model. One that is stored may be repeated, so that a schema can be put back."""
    stored_parts = book.schema.parts if (book := call.existing()) else {}
    for name, part in schema.parts.items():
        stored_embedder = stored_parts[name].to_dict().get("embedder") if name in stored_parts else None
        if part.to_dict().get("embedder") not in (None, "default", stored_embedder):
            raise InputError(
                f'The embedder of {quote(name)} can only be "default" over HTTP. '
                "Set another on the server, with caselore schema."
            )


def check_text_memory(call: Call, schema: Schema) -> None:
    """Refuse a schema that would drop the casebook's text memory."""
    if (book := call.existing()) and book.schema.problem.memory is not None and schema.problem.memory is None:
        raise InputError(
            "This schema would drop the casebook's text memory, which no erase would reach afterwards. "
            'Keep "problem" as GET /schema gives it, or change it on the server, with caselore schema.'
        )


def check_state_keys(keys: Iterable[str]) -> None:
    """Refuse to change the state that says where a garden's files are."""
    for key in keys:
        if key.partition(".")[0] == STATE_KEY:
            raise InputError(
                f"The state key {quote(key)} holds a garden's paths, so it cannot be changed over HTTP. "
                "Use caselore state or caselore import on the server."
            )


def create_if_valid(call: Call, write: Callable[[Casebook], object]) -> tuple[Casebook, bool]:
    """The casebook, and whether it is new. It is created only once `write` has passed in memory, so never in vain."""
    if (book := call.existing()) is not None:
        return book, False
    with caselore.open(":memory:") as scratch:
        write(scratch.casebook(call.name))
    return call.lore.casebook(call.name), True
