"""The routes under /v1: one made from each entry of `operations.py`, and a few for what is not a method."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache, partial, reduce
from importlib.metadata import version
from itertools import chain, islice
from operator import or_
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec import NODEFAULT, Meta, Struct, defstruct, field
from starlette.responses import StreamingResponse

from caselore import Casebook, Outcome, Schema, admin
from caselore.attempts.runs import apply_late_verdict
from caselore.cases import validation
from caselore.client.protocol import ATTEMPT_HEADER, IDEMPOTENCY_HEADER, INTERNAL_OPERATIONS, ServerInfo
from caselore.http import intake, limits, paging
from caselore.http.access import check_nesting, require_write
from caselore.http.endpoints import Call, Endpoint, Endpoints, Strict, decode_json, handler_types
from caselore.http.intake import SchemaRecord
from caselore.http.paging import Page, Paging
from caselore.operations import OPERATIONS, Group, Operation, Parameter
from caselore.retrieve.view import AttemptId

_CASEBOOKS = "/v1/casebooks"
_JSON_LINES = "application/jsonl"
_version = cache(partial(version, "caselore"))
_EXPORT_CHUNK_RECORDS = 200
# Where a server that many share allows less than the library does.
_SERVER_MAXIMUMS = {"k": limits.K}


def endpoints() -> list[Endpoint]:
    """Every endpoint under /v1. Queries come first, since paths are tried in order."""
    operations = sorted(OPERATIONS.values(), key=lambda operation: list(Group).index(operation.group))
    internal = [replace(_endpoint(operation), is_listed=False) for operation in INTERNAL_OPERATIONS.values()]
    return [*map(_endpoint, operations), *_resources, *internal, *_server]


def _endpoint(operation: Operation) -> Endpoint:
    """The endpoint that calls an operation's method."""
    endpoint = Endpoint(
        name=operation.name,
        method=operation.http_method,
        path=f"{_CASEBOOKS}/{{casebook}}{operation.path}",
        handler=_handler(operation),
        summary=operation.summary,
        tag=operation.group,
        path_help={name: parameter.help for name, parameter in operation.path_parameters.items()},
        # A dry run is open to a read-only token, so the handler checks those itself.
        writes=operation.writes and "dry_run" not in operation.parameters,
        lane=operation.lane or ("write" if operation.writes else "read"),
        status=204 if operation.result is NoneType else 200,
    )
    if own_handler := _OWN_HANDLERS.get(operation.name):
        media_type = _JSON_LINES if own_handler is export else endpoint.media_type
        return replace(endpoint, **handler_types(own_handler), media_type=media_type)
    if operation.http_method == "GET":
        return replace(endpoint, query=_request_type(operation), result=_result_type(operation))
    return replace(endpoint, body=_request_type(operation), result=_result_type(operation))


def _handler(operation: Operation) -> Callable[..., Any]:
    pager, is_query = _pager(operation), operation.is_query
    json_texts = [name for name, parameter in operation.parameters.items() if _is_json_text(operation, parameter)]

    def handle(call: Call, body: Strict | None = None, query: Strict | None = None, **path_values: str) -> Any:
        request = query if body is None else body
        arguments = {} if request is None else request.arguments()
        arguments |= {parameter.name: path_values[name] for name, parameter in operation.path_parameters.items()}
        for name in json_texts:
            arguments[name] = _decode_object(arguments[name], name)
        if operation.writes_with(arguments):
            require_write(call.access)
        if is_query and not call.access.may_write:
            arguments["track"] = False
        if is_query and ATTEMPT_HEADER in call.headers and arguments["like"] is not None:
            arguments["like"] = AttemptId(arguments["like"])
        if "key" in arguments and arguments["key"] is None:
            arguments["key"] = _retry_key(call, operation, arguments)
        if pager:
            page = Paging(limit=arguments.pop("limit"), cursor=arguments.pop("cursor"))
            return pager.read(call.book, operation.name, arguments, page)
        result = operation.function(call.book, **arguments)
        return {operation.result_field: result} if operation.result_field else result

    return handle


def _retry_key(call: Call, operation: Operation, arguments: dict[str, Any]) -> str | None:
    """The key for an outcome or feedback that came without one, so that each try of the request has the same."""
    if not (header := call.headers.get(IDEMPOTENCY_HEADER)):
        return None
    if operation.function is Casebook.record_outcome:
        verdict = Outcome(success=arguments["success"], agent=arguments["agent"])
        if apply_late_verdict(verdict, lambda: call.book.get(arguments["case_id"]).outcomes).key is not None:
            # It completes an attempt's own outcome, which it can safely do twice.
            return None
    return hashlib.blake2b(f"{operation.name} {header}".encode(), digest_size=8).hexdigest()


def _decode_object(text: str | None, name: str) -> dict[str, Any] | None:
    """An object that came as JSON text in a query string."""
    if text is None:
        return None
    check_nesting(text.encode())
    decoded: dict[str, Any] = decode_json(text, dict[str, Any], name)
    return decoded


def _pager(operation: Operation) -> paging.Pager | None:
    """How the result is cut into pages, if it is a listing."""
    if not operation.is_paged:
        return None
    return paging.PAGERS.get(operation.name) or paging.Pager(get_args(operation.result)[0], paging.of_list)


def _request_type(operation: Operation) -> type | None:
    """The struct of an operation's body or query string, or None if it takes nothing."""
    base = Paging if operation.is_paged else Strict
    parameters = [each for each in operation.parameters.values() if each not in operation.path_parameters.values()]
    if not parameters:
        return Paging if operation.is_paged else None
    fields = []
    for parameter in parameters:
        if _is_json_text(operation, parameter):
            parameter = replace(parameter, type=str, help=f"{parameter.help} Give it as JSON text.")
        if operation.is_query and parameter.name == "track":
            parameter = replace(parameter, help=f"{parameter.help} A read-only token never logs.")
        if parameter.name == "key" and not parameter.required:
            parameter = replace(parameter, help=f"{parameter.help} An {IDEMPOTENCY_HEADER} header can stand in for it.")
        fields.append((parameter.name, _field_type(parameter), _field(parameter)))
    return defstruct(f"{_title(operation)}Request", fields, bases=(base,), kw_only=True)


def _field_type(parameter: Parameter) -> Any:
    """A parameter's type with its bounds and help, as msgspec checks and describes it."""
    maximum = _SERVER_MAXIMUMS.get(parameter.name, parameter.maximum)
    alternatives: list[Any] = []
    for kind in get_args(parameter.type) if isinstance(parameter.type, UnionType) else [parameter.type]:
        if kind is str and parameter.choices:
            # The casebook refuses any other, and suggests the nearest.
            kind = Annotated[str, Meta(extra_json_schema={"enum": list(parameter.choices)})]
        elif kind == list[dict[str, Any]]:
            # The casebook says which item is wrong, and why.
            kind = Annotated[list[Any], Meta(max_length=limits.BATCH, extra_json_schema={"items": {"type": "object"}})]
        elif kind in (int, float):
            kind = Annotated[kind, Meta(ge=parameter.minimum, le=maximum)]
        elif get_origin(kind) is list:
            kind = Annotated[kind, Meta(max_length=limits.BATCH)]
        alternatives.append(kind)
    if parameter.nullable:
        alternatives.append(None)
    examples = ["2026-03-01T09:00:00Z"] if parameter.refers_to == "time" else None
    return Annotated[reduce(or_, alternatives), Meta(description=parameter.help, examples=examples)]


def _field(parameter: Parameter) -> Any:
    if parameter.default == ():
        return field(default_factory=list, name=parameter.json_name)
    return field(default=NODEFAULT if parameter.required else parameter.default, name=parameter.json_name)


def _result_type(operation: Operation) -> Any:
    if pager := _pager(operation):
        return Page[pager.item]  # type: ignore[name-defined]
    if operation.result_field:
        kind, description = operation.result, operation.result_help or operation.summary
        described: Any = Annotated[kind, Meta(description=description)]
        return defstruct(f"{_title(operation)}Response", [(operation.result_field, described)])
    return operation.result


def _is_json_text(operation: Operation, parameter: Parameter) -> bool:
    """Whether a parameter is an object that has to come in a query string."""
    return operation.http_method == "GET" and get_origin(parameter.type) is dict


def _title(operation: Operation) -> str:
    return operation.name.title().replace("_", "")


# Operations whose request or response is more than the method's arguments and result.


class Retained(Struct, omit_defaults=True):
    """A case that was stored.

    Attributes:
        id: The case's id.
        replaced: Whether a case already had the id that was given.
        new_casebook: True, and present, only if this request created the casebook.
    """

    id: str
    replaced: bool
    new_casebook: bool = False


class Imported(Struct, omit_defaults=True):
    """A batch that was stored.

    Attributes:
        count: How many cases it had.
        new_casebook: True, and present, only if this request created the casebook.
    """

    count: int
    new_casebook: bool = False


def retain(call: Call, body: intake.CaseBody) -> Retained:
    record = decode_json(body, dict[str, Any], "The body")
    book, is_new = intake.create_if_valid(call, lambda scratch: scratch.retain(record))
    replaced = record.get("id") is not None and record["id"] in book
    return Retained(book.retain(record), replaced, is_new)


def retain_many(call: Call, body: intake.BatchBody) -> Imported:
    if not (records := intake.read_batch(call, body)):
        return Imported(call.book.retain_many(records))
    book, is_new = intake.create_if_valid(call, lambda scratch: scratch.retain_many(records, embed=False))
    return Imported(book.retain_many(records), is_new)


def export(call: Call) -> StreamingResponse:
    remaining = call.book.export()
    # The header is read now, while a failure can still have its status.
    records = chain([next(remaining)], remaining)

    def chunks() -> Iterator[bytes]:
        while chunk := list(islice(records, _EXPORT_CHUNK_RECORDS)):
            yield b"".join(validation.encode_json(record) + b"\n" for record in chunk)

    return StreamingResponse(chunks(), media_type=_JSON_LINES)


def drop(call: Call) -> None:
    call.lore.drop(call.book.name)


_OWN_HANDLERS: dict[str, Callable[..., Any]] = {
    handler.__name__: handler for handler in (retain, retain_many, export, drop)
}

# What Python offers as properties or not at all: summaries, the schema, the state and the retrieval log.

_resources = Endpoints(_CASEBOOKS, tag=Group.ADMINISTER)
_server = Endpoints("/v1", tag="Server")


class Summary(Struct):
    """A casebook in brief.

    Attributes:
        name: Its name.
        cases: How many cases it has, hidden ones too.
        features: How many features its schema has.
        results: The names of the results that outcomes have reported.
    """

    name: str
    cases: int
    features: int
    results: tuple[str, ...]


class DecisionsRequest(Paging):
    """Which decisions to list.

    Attributes:
        kind: Only decisions of this kind.
    """

    kind: Literal["retrieval", "calibration", "routing", "plan"] | None = None


class Decision(Struct):
    """One line of the retrieval log.

    Attributes:
        id: The id to explain it by.
        kind: "retrieval", "calibration", "routing" or "plan".
        at: When it was made.
        query: What was asked.
        cases: How many cases were shown.
        agent: A routing's choice.
    """

    id: str
    kind: str
    at: datetime
    query: dict[str, Any]
    cases: int
    agent: str | None


def _summary(book: Casebook) -> Summary:
    return Summary(book.name, len(book), len(book.schema.features), book.results)


@_server.reads("GET", "/server")
def server(call: Call) -> ServerInfo:
    """Say which version this is, whose casebooks the token opens, and how much a request may hold."""
    return ServerInfo(_version(), call.lore.tenant, call.access.may_write, limits.BODY_BYTES, limits.BATCH)


@_resources.reads("GET", "")
def casebooks(call: Call) -> list[Summary]:
    """List the tenant's casebooks."""
    # One that is dropped meanwhile must not be created again.
    books = [admin.existing(call.lore, name) for name in call.lore.casebooks()]
    return [_summary(book) for book in books if book]


@_resources.reads("GET", "/{casebook}")
def casebook(call: Call) -> Summary:
    """Count a casebook's cases and features, and name its results."""
    return _summary(call.book)


@_resources.writes("PUT", "/{casebook}")
def create(call: Call) -> Summary:
    """Create an empty casebook, unless there is one of that name."""
    return _summary(call.lore.casebook(call.name))


@_resources.reads("GET", "/{casebook}/decisions", tag=Group.BROWSE)
def decisions(call: Call, query: DecisionsRequest) -> Page[Decision]:
    """List the logged queries and routings, the latest first."""
    page = paging.of_decisions(call.book, query.kind, query)
    return Page([Decision(**summary._asdict()) for summary in page.items], page.next)


@_resources.reads("GET", "/{casebook}/schema")
def schema(call: Call) -> Annotated[Any, SchemaRecord]:
    """Read the schema."""
    return call.book.schema.to_dict()


@_resources.writes("PUT", "/{casebook}/schema")
def declare(call: Call, body: intake.SchemaBody) -> Annotated[Any, SchemaRecord]:
    """Declare the schema, or add to it. Creates the casebook if it is new."""
    declared = Schema.from_dict(decode_json(body, dict[str, Any], "The body"))
    intake.check_embedders(call, declared)
    intake.check_text_memory(call, declared)
    return call.lore.casebook(call.name, declared).schema.to_dict()


@_resources.reads("GET", "/{casebook}/state")
def state(call: Call) -> dict[str, Any]:
    """Read all the values that applications keep here."""
    return dict(call.book.state)


@_resources.writes("PUT", "/{casebook}/state/{key}", status=204)
def put_state(call: Call, key: str, body: Annotated[bytes, Meta(extra_json_schema={"title": "Any JSON"})]) -> None:
    """Store the body under this key.

    Args:
        key: The name to keep the value under.
    """
    intake.check_state_keys([key])
    call.book.state[key] = decode_json(body, Any, "The body")


@_resources.writes("DELETE", "/{casebook}/state/{key}", status=204)
def delete_state(call: Call, key: str) -> None:
    """Remove one value.

    Args:
        key: The name that the value is kept under.
    """
    intake.check_state_keys([key])
    del call.book.state[key]
