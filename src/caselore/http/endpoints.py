"""An endpoint: one method on one path, with the types that its request and response are read and written as.

msgspec checks and encodes those types, in a fraction of the time of a retrieval.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_origin, get_type_hints
from urllib.parse import parse_qsl, unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from caselore import Casebook, InputError, Lore, NotFoundError, admin
from caselore.cases.errors import did_you_mean, quote
from caselore.http import errors
from caselore.http.access import require_write
from caselore.mcp.protocol import Access
from caselore.operations import Lane, docstring_sections, section_entries

Handler = TypeVar("Handler", bound=Callable[..., Any])
# msgspec reports what is wrong only as text, which these turn into the wording of the other errors.
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`\Z", re.DOTALL)
_EXPECTED = re.compile(r"Expected `([^`]+)`(.*?)(?:, got `[^`]+`)? - at `\$\.?(.+)`\Z")
_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "an array",
    "object": "an object",
}
_encode = msgspec.json.Encoder(enc_hook=lambda numpy_number: numpy_number.item()).encode


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    """Refuses a misspelt field, which would otherwise give an unfiltered answer."""

    def arguments(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


@dataclass(frozen=True, slots=True)
class Call:
    """What one request may use, the name of the casebook in its path, and its headers."""

    access: Access
    name: str
    headers: Mapping[str, str]

    @property
    def lore(self) -> Lore:
        return self.access.lore

    def existing(self) -> Casebook | None:
        return admin.existing(self.lore, self.name)

    @property
    def book(self) -> Casebook:
        if (book := self.existing()) is None:
            hint = did_you_mean(self.name, self.lore.casebooks())
            raise NotFoundError(f"There is no casebook {quote(self.name)}. {hint}")
        return book


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """What the server needs to answer one kind of request, and to describe it in OpenAPI.

    Attributes:
        name: Its operation id.
        method: The HTTP method.
        path: The path, with names in braces.
        handler: Called with a `Call`, then by keyword the names in the path, and `body` or `query` if it has one.
        summary: What it does, in a sentence.
        tag: The heading that it is listed under.
        path_help: What each name in the path stands for.
        body: The struct that the body is decoded to, or `Annotated[bytes, …]` if the handler reads the body itself.
        query: The struct that the query string is decoded to.
        result: The type of what the handler returns. `Annotated[Any, A]` stands for plain JSON in the shape of an A.
        writes: Whether a read-only token is refused.
        lane: The threads that run it.
        status: The status of success.
        invalid_status: The status of bad input.
        media_type: The media type of the response.
        is_listed: Whether OpenAPI describes it.
    """

    name: str
    method: str
    path: str
    handler: Callable[..., Any]
    summary: str
    tag: str
    path_help: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    query: Any = None
    result: Any = None
    writes: bool = False
    lane: Lane = "read"
    status: int = 200
    invalid_status: int = 422
    media_type: str = "application/json"
    is_listed: bool = True

    @property
    def has_raw_body(self) -> bool:
        return self.body is not None and not inspect.isclass(self.body)

    def respond(self, access: Access, request: Request, body: bytes) -> Response:
        """Decode a request, call the handler and encode its result. This blocks, so call it off the event loop."""
        if self.writes:
            require_write(access)
        try:
            arguments: dict[str, Any] = {name: _unquote(text) for name, text in request.path_params.items()}
            query = request.scope["query_string"]
            call = Call(access, arguments.pop("casebook", ""), request.headers)
            if self.query:
                arguments["query"] = _decode_query(query, self.query)
            elif query:
                raise InputError("This route takes no query string. /docs shows what it takes.")
            if self.body:
                arguments["body"] = body if self.has_raw_body else decode_json(body or b"{}", self.body, "The body")
            result = self.handler(call, **arguments)
        except InputError as error:
            status, message = errors.status_and_message(error)
            raise errors.RefusedError(self.invalid_status if status == 422 else status, message) from error
        if isinstance(result, Response):
            return result
        if self.status == 204:
            return Response(status_code=204)
        # A result's dataclass encodes to the same JSON as its `to_dict()`, in a tenth of the time.
        return Response(_encode(result), self.status, None, self.media_type)


def handler_types(handler: Callable[..., Any]) -> dict[str, Any]:
    """The fields of an `Endpoint` that a handler's annotations give."""
    hints = get_type_hints(handler, include_extras=True)
    return {"handler": handler, "body": hints.get("body"), "query": hints.get("query"), "result": hints["return"]}


class Endpoints(list[Endpoint]):
    """Endpoints that are not operations, written as functions. `shared` holds the fields that they have in common."""

    def __init__(self, prefix: str = "", **shared: Any) -> None:
        self._prefix, self._shared = prefix, shared

    def reads(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """Add the decorated function. Its docstring gives the summary, and under "Args" the names in the path."""

        def add(handler: Handler) -> Handler:
            docstring = docstring_sections(handler)
            endpoint = Endpoint(
                name=handler.__name__,
                method=method,
                path=self._prefix + path,
                summary=docstring[""],
                path_help=section_entries(docstring.get("Args", "")),
                **(handler_types(handler) | self._shared | options),
            )
            self.append(endpoint)
            return handler

        return add

    def writes(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        """As `reads`, for an endpoint that needs a read-write token."""
        return self.reads(method, path, writes=True, lane="write", **options)


def decode_json(json: bytes | str, kind: Any, what: str) -> Any:
    """`json` as a value of the type `kind`. `what` names it in an `InputError`."""
    try:
        return msgspec.json.decode(json, type=kind)
    except msgspec.ValidationError as error:
        raise _input_error(error, kind, what) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{what} must be JSON in UTF-8: {error}.") from None


def _decode_query(text: bytes, kind: Any) -> Any:
    """A query string as the struct `kind`. An empty value counts as left out."""
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InputError("The query string must be percent-encoded UTF-8.") from None
    repeatable = {name for name, hint in kind.__annotations__.items() if get_origin(hint) is list}
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in repeatable:
            values.setdefault(name, []).append(value)
        elif name in values:
            raise InputError(f"The query string has {quote(name)} twice. Give it once.")
        else:
            values[name] = value
    try:
        return msgspec.convert({name: value for name, value in values.items() if value != ""}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _input_error(error, kind, "The query string") from None


def _input_error(error: msgspec.ValidationError, kind: Any, what: str) -> InputError:
    if unknown := _UNKNOWN_FIELD.match(str(error)):
        hint = did_you_mean(unknown[1], kind.__struct_encode_fields__)
        return InputError(f"{what} has no field {quote(unknown[1])}. {hint}")
    if expected := _EXPECTED.match(str(error)):
        types = " or ".join(_TYPE_NAMES.get(name, name) for name in expected[1].split(" | "))
        bound = expected[2].replace(">=", "of at least").replace("<=", "of at most").replace("length of", "length")
        return InputError(f"{what} needs {types}{bound} for {quote(expected[3])}.")
    return InputError(f"{what} is not valid: {error!s:.300}.")


def _unquote(text: str) -> str:
    try:
        return unquote(text.encode("latin-1"), errors="strict")
    except UnicodeError:
        raise InputError("A name in the path must be percent-encoded UTF-8.") from None
