"""An operation: a plain function whose signature says what a request gives it, and what it gives back.

Its parameters are a `Call`, the names in its path, and a `body` or `query` struct. msgspec reads and writes those,
because FastAPI's own validation and encoding would cost more than a retrieval.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_origin, get_type_hints
from urllib.parse import parse_qsl, unquote

import msgspec
from starlette.responses import Response

from caselore import Casebook, InputError, Lore, NotFoundError
from caselore.cases.errors import did_you_mean, quote
from caselore.http import errors
from caselore.http.access import require_write
from caselore.lore import existing
from caselore.mcp.server import Access

F = TypeVar("F", bound=Callable[..., Any])
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`\Z", re.DOTALL)
_EXPECTED = re.compile(r"Expected `([^`]+)`(.*?)(?:, got `[^`]+`)? - at `\$\.?(.+)`\Z")
_PLAIN = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "an array",
    "object": "an object",
}
_encode = msgspec.json.Encoder(enc_hook=lambda number: number.item()).encode


class Strict(msgspec.Struct, forbid_unknown_fields=True):
    """Refuses a misspelt field, which would otherwise give an unfiltered answer."""

    def arguments(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


@dataclass(frozen=True, slots=True)
class Call:
    """What one request may use, and the name of the casebook in its path."""

    access: Access
    name: str

    @property
    def lore(self) -> Lore:
        return self.access.lore

    def existing(self) -> Casebook | None:
        return existing(self.lore, self.name)

    @property
    def book(self) -> Casebook:
        if (found := self.existing()) is None:
            hint = did_you_mean(self.name, self.lore.casebooks())
            raise NotFoundError(f"There is no casebook {quote(self.name)}. {hint}")
        return found


@dataclass(frozen=True)
class Operation:
    """`lane` names the threads that run it. `invalid` is the status of bad input, and `media` that of a `Response`."""

    method: str
    path: str
    function: Callable[..., Any]
    tag: str
    writes: bool = False
    lane: Literal["read", "write", "slow"] = "read"
    status: int = 200
    invalid: int = 422
    media: str = "application/json"

    @cached_property
    def types(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    def answer(self, access: Access, named: Mapping[str, str], query: bytes, body: bytes) -> Response:
        if self.writes:
            require_write(access)
        try:
            given: dict[str, Any] = {name: _unquoted(text) for name, text in named.items()}
            call = Call(access, given.pop("casebook", ""))
            if "query" in self.types:
                given["query"] = _from_query(query, self.types["query"])
            elif query:
                raise InputError("This route takes no query string. /docs shows what it takes.")
            if kind := self.types.get("body"):
                given["body"] = body if get_origin(kind) is not None else decoded(body or b"{}", kind, "The body")
            result = self.function(call, **given)
        except InputError as error:
            status, message = errors.status_and_message(error)
            raise errors.RefusedError(self.invalid if status == 422 else status, message) from error
        if isinstance(result, Response):
            return result
        if self.status == 204:
            return Response(status_code=204)
        # A result's dataclass encodes to the same JSON as its `to_dict()`, in a tenth of the time.
        return Response(_encode(result), self.status, None, self.media)


class Operations(list[Operation]):
    """The operations under one `prefix` and `tag`, added by decorating functions."""

    def __init__(self, tag: str, prefix: str = "", **shared: Any) -> None:
        self._tag, self._prefix, self._shared = tag, prefix, shared

    def reads(self, method: str, path: str, **options: Any) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.append(Operation(method, self._prefix + path, function, self._tag, **self._shared, **options))
            return function

        return add

    def writes(self, method: str, path: str, **options: Any) -> Callable[[F], F]:
        return self.reads(method, path, **{"writes": True, "lane": "write"} | options)


def decoded(json: bytes | str, kind: Any, what: str) -> Any:
    try:
        return msgspec.json.decode(json, type=kind)
    except msgspec.ValidationError as error:
        raise _invalid(error, kind, what) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{what} must be JSON in UTF-8: {error}.") from None


def _from_query(text: bytes, kind: Any) -> Any:
    given: dict[str, Any] = {}
    lists = {name for name, each in kind.__annotations__.items() if get_origin(each) is list}
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InputError("The query string must be percent-encoded UTF-8.") from None
    for name, value in pairs:
        if name in lists:
            given.setdefault(name, []).append(value)
        elif name in given:
            raise InputError(f"The query string has {quote(name)} twice. Give it once.")
        else:
            given[name] = value
    try:
        return msgspec.convert({name: value for name, value in given.items() if value != ""}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(error, kind, "The query string") from None


def _invalid(error: msgspec.ValidationError, kind: Any, what: str) -> InputError:
    if unknown := _UNKNOWN_FIELD.match(str(error)):
        return InputError(
            f"{what} has no field {quote(unknown[1])}. {did_you_mean(unknown[1], kind.__struct_fields__)}"
        )
    if expected := _EXPECTED.match(str(error)):
        kinds = " or ".join(_PLAIN.get(each, each) for each in expected[1].split(" | "))
        bound = expected[2].replace(">=", "of at least").replace("<=", "of at most").replace("length of", "length")
        return InputError(f"{what} needs {kinds}{bound} for {quote(expected[3])}.")
    return InputError(f"{what} is not valid: {error!s:.300}.")


def _unquoted(text: str) -> str:
    try:
        return unquote(text.encode("latin-1"), errors="strict")
    except UnicodeError:
        raise InputError("A name in the path must be percent-encoded UTF-8.") from None
