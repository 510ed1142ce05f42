"""A `Lore` and a `Casebook` whose methods, made from `operations.py`, are requests to `caselore serve`."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from itertools import chain
from typing import Any, NoReturn, get_args, get_origin
from urllib.parse import quote as percent_encode

from caselore import admin
from caselore.casebook import Casebook
from caselore.cases import interchange, validation
from caselore.cases.errors import InputError, NotFoundError, StoreError, quote
from caselore.cases.features import Text
from caselore.cases.frames import Scan
from caselore.cases.interchange import records_for
from caselore.cases.records import Case, Outcome
from caselore.cases.results import Entry
from caselore.cases.schema import Schema, stored_schema
from caselore.client.codec import decoder, encode_argument, encode_record
from caselore.client.protocol import ATTEMPT_HEADER, INTERNAL_OPERATIONS
from caselore.client.transport import Request, Transport
from caselore.lore import Lore
from caselore.operations import OPERATIONS, Operation
from caselore.retain.books import MissingKeyError
from caselore.retrieve.view import AttemptId
from caselore.reuse.batch import as_cases

_PAGE_ITEMS = 1_000


def connect(url: str, token: str | None, tenant: str, timeout: float) -> Lore:
    """Reach a server, and learn whose casebooks the token opens."""
    transport = Transport(url, token, timeout)
    if tenant not in ("default", transport.info.tenant):
        transport.close()
        raise InputError(
            f"On a server the token chooses the tenant, and here that is {quote(transport.info.tenant)}, "
            f"not {quote(tenant)}. Use a token of that tenant's."
        )
    return RemoteLore(transport)


def _needs_the_database(_: object) -> NoReturn:
    raise InputError("This needs the database itself, so it cannot be done through a URL. Do it on the server.")


class RemoteLore(Lore):
    """One tenant's casebooks on a server."""

    _store = _qdrant = _casebooks = property(_needs_the_database)

    def __init__(self, transport: Transport) -> None:
        self.tenant = transport.info.tenant
        self._transport = transport

    def casebook(self, name: str, schema: Schema | None = None) -> Casebook:
        book = RemoteCasebook(name, self._transport)
        if schema is not None:
            book._declare(schema)
        elif not book._exists():
            self._transport.json(Request("PUT", book._path, writes=True))
        return book

    def casebooks(self) -> list[str]:
        return [summary["name"] for summary in self._transport.json(Request("GET", "/v1/casebooks"))]

    def drop(self, name: str) -> None:
        self._transport.json(Request("DELETE", RemoteCasebook(name, self._transport)._path, writes=True, slow=True))

    def close(self) -> None:
        self._transport.close()

    def mcp_request(self, method: str, params: Mapping[str, Any]) -> Any:
        """The result of one message to the server's MCP tools, all of which may safely be repeated."""
        body = validation.encode_json({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        answer = self._transport.json(Request("POST", "/mcp", body=body, headers={"Accept": "application/json"}))
        if "result" not in answer:
            raise StoreError(f"The server's tools refused the call: {answer.get('error', {}).get('message')}")
        return answer["result"]

    def __repr__(self) -> str:
        return f"<Lore of {quote(self.tenant)} at {self._transport.url}>"

    def _open(self, name: str, *, create: bool) -> Casebook:
        if create:
            return self.casebook(name)
        book = RemoteCasebook(name, self._transport)
        book._summary()
        return book


class RemoteCasebook(Casebook):
    """A casebook on a server. Only the members that are more than one operation's request are written out here."""

    _book = _index = _log_buffer = _memory = _embedders = property(_needs_the_database)

    def __init__(self, name: str, transport: Transport) -> None:
        self.name = validation.name(name, "A casebook's name")
        self._transport = transport
        self._path = f"/v1/casebooks/{_segment(self.name)}"

    @property
    def schema(self) -> Schema:
        return stored_schema(self._transport.json(Request("GET", f"{self._path}/schema")))

    @property
    def results(self) -> tuple[str, ...]:
        return tuple(self._summary()["results"])

    @property
    def state(self) -> MutableMapping[str, Any]:
        return _RemoteState(self._transport, f"{self._path}/state")

    def __len__(self) -> int:
        return int(self._summary()["cases"])

    def __contains__(self, id: object) -> bool:
        with suppress(NotFoundError):
            return self.get(id) is not None  # type: ignore[arg-type]
        return False

    def retain(self, case: Case | Mapping[str, Any], outcomes: Iterable[Outcome | Mapping[str, Any]] = ()) -> str:
        body = validation.encode_json(encode_record(case, outcomes))
        return str(self._transport.json(Request("POST", f"{self._path}/cases", body=body, writes=True))["id"])

    def retain_many(self, records: Iterable[Case | Mapping[str, Any]], *, embed: bool = True) -> int:
        batches = self._batches(validation.iterable(records_for(self, records), "records"))
        batch = next(batches)
        if next(batches, None) is not None:
            info = self._transport.info
            raise InputError(
                f"A server stores at most {info.max_batch:,} records or {info.max_body_bytes:,} bytes in one "
                "transaction, so nothing was stored. Retain them in smaller batches, or use caselore import."
            )
        return self._import(batch)

    def batch(self, job: str, rows: Iterable[Mapping[str, Any]], **options: Any) -> list[dict[str, Any]]:
        # A frame or a file is read here, since the server takes only JSON.
        return list(self._call(OPERATIONS["batch"], job, list(as_cases(rows, self)), **options))

    def scan(self, where: Mapping[str, Any] | None = None, order_by: str | None = None) -> Scan[Entry]:
        return Scan(self._call(OPERATIONS["scan"], where, order_by), lambda: self.schema)

    def values(self, feature: str) -> dict[Any, int]:
        return {item["value"]: item["count"] for item in self._pages(_request(self, OPERATIONS["values"], feature))}

    def export(self) -> Iterator[dict[str, Any]]:
        return self._transport.lines(Request("GET", f"{self._path}/export"))

    def _summary(self) -> Any:
        return self._transport.json(Request("GET", self._path))

    def _exists(self) -> bool:
        with suppress(NotFoundError):
            return self._summary() is not None
        return False

    def _declare(self, schema: Schema) -> None:
        if not isinstance(schema, Schema):
            raise InputError(f"schema must be a Schema, such as Schema({{...}}), not {quote(schema)}.")
        for name, part in schema.parts.items():
            if isinstance(part, Text) and (callable(part.embedder) or not isinstance(part.memory, str | None)):
                raise InputError(
                    f"The embedding function or text memory of {quote(name)} lives in this process, so a server "
                    'cannot use it. Use the embedder "default", or open the database itself.'
                )
        if not self._transport.info.may_write and self._exists():
            # As on a read-only database, a schema that changes nothing may be passed.
            stored = self.schema
            if stored.updated(schema).to_dict() == stored.to_dict():
                return
        body = validation.encode_json(schema.to_dict())
        self._transport.json(Request("PUT", f"{self._path}/schema", body=body, writes=True))

    def _batches(self, records: Iterable[Any]) -> Iterator[list[Any]]:
        """The records as JSON types, in at least one batch, each small enough for the server."""
        info = self._transport.info
        batch: list[Any] = []
        size = len("[]")
        for number, record in enumerate(records, 1):
            try:
                encoded = encode_record(record)
            except InputError as error:
                raise InputError(f"Record {number:,}: {error}") from None
            record_size = len(validation.encode_json(encoded)) + len(",")
            if batch and (len(batch) == info.max_batch or size + record_size > info.max_body_bytes):
                yield batch
                batch, size = [], len("[]")
            batch.append(encoded)
            size += record_size
        yield batch

    def _import(self, batch: list[Any]) -> int:
        request = Request("POST", f"{self._path}/import", body=validation.encode_json(batch), writes=True, slow=True)
        return int(self._transport.json(request)["count"])

    def _call(self, operation: Operation, *arguments: Any, **keywords: Any) -> Any:
        """Call an operation on the server, with the arguments and the result of its method."""
        request = _request(self, operation, *arguments, **keywords)
        if operation.is_paged:
            items = map(decoder(get_args(operation.result)[0]), self._pages(request))
            return list(items) if get_origin(operation.result) is list else items
        answer = self._transport.json(request)
        return decoder(operation.result)(answer[operation.result_field] if operation.result_field else answer)

    def _pages(self, request: Request) -> Iterator[Any]:
        """The items of every page. The first is fetched now, so that a bad argument fails at the call."""

        def fetch(cursor: str) -> Any:
            return self._transport.json(
                replace(request, query={**request.query, "limit": _PAGE_ITEMS, "cursor": cursor})
            )

        def pages(page: Any) -> Iterator[list[Any]]:
            yield page["items"]
            while page["next"] is not None:
                page = fetch(page["next"])
                yield page["items"]

        return chain.from_iterable(pages(fetch("")))


def _request(book: RemoteCasebook, operation: Operation, /, *arguments: Any, **keywords: Any) -> Request:
    """The request for a call. What the caller left out is not sent, so that an older server can still answer."""
    _, *passed = inspect.signature(operation.function).bind(book, *arguments, **keywords).arguments.items()
    fields = {}
    for name, value in passed:
        if (parameter := operation.parameters.get(name)) is None:
            # Progress is only a courtesy. Any other function would change the answer.
            if value is not None and name != "progress":
                raise InputError(f"{name} is a function in this process, so a server cannot call it. Leave it out.")
        elif value is not None or not parameter.nullable or parameter.required:
            fields[parameter.json_name] = encode_argument(parameter, value)
    path = operation.path
    for placeholder, parameter in operation.path_parameters.items():
        path = path.format(**{placeholder: _segment(validation.name(fields.pop(parameter.json_name), parameter.name))})
    request = Request(
        operation.http_method,
        book._path + path,
        headers={ATTEMPT_HEADER: "1"} if isinstance(keywords.get("like"), AttemptId) else {},
        writes=operation.writes_with(fields),
        repeatable=operation.repeatable or not operation.writes_with(fields),
        slow=operation.lane == "slow",
    )
    if operation.http_method != "GET":
        return replace(request, body=validation.encode_json(fields))
    texts = {name: value if isinstance(value, str) else validation.encode_json(value) for name, value in fields.items()}
    return replace(request, query=texts)


def _segment(name: str) -> str:
    """A name as one segment of a path. Dots are encoded too, or ".." would be read as the folder above."""
    return percent_encode(name, safe="").replace(".", "%2E")


def _remote_method(operation: Operation) -> Callable[..., Any]:
    @wraps(operation.function)
    def method(self: RemoteCasebook, *arguments: Any, **keywords: Any) -> Any:
        return self._call(operation, *arguments, **keywords)

    return method


for _name, _operation in (OPERATIONS | INTERNAL_OPERATIONS).items():
    if hasattr(Casebook, _name) and _name not in vars(RemoteCasebook):
        setattr(RemoteCasebook, _name, _remote_method(_operation))


class _RemoteState(MutableMapping[str, Any]):
    def __init__(self, transport: Transport, path: str) -> None:
        self._transport, self._path = transport, path

    def __getitem__(self, key: str) -> Any:
        try:
            return self._read()[validation.name(key, "A state key")]
        except KeyError:
            raise MissingKeyError(key) from None

    def __setitem__(self, key: str, value: Any) -> None:
        body = validation.encode_json(validation.json_value(value, f"State {quote(key)}"))
        self._transport.json(Request("PUT", self._key_path(key), body=body, writes=True))

    def __delitem__(self, key: str) -> None:
        try:
            self._transport.json(Request("DELETE", self._key_path(key), writes=True))
        except NotFoundError:
            raise MissingKeyError(key) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())

    def _read(self) -> dict[str, Any]:
        return dict(self._transport.json(Request("GET", self._path)))

    def _key_path(self, key: str) -> str:
        return f"{self._path}/{_segment(validation.name(key, 'A state key'))}"


# What the command line asks of `admin`, for a casebook on a server.

admin.has_problem_text.register(RemoteCasebook, _remote_method(INTERNAL_OPERATIONS["has_problem_text"]))
admin.is_blank.register(RemoteCasebook, _remote_method(INTERNAL_OPERATIONS["is_blank"]))


@admin.values.register
def _values(casebook: RemoteCasebook, name: str, *, hidden: bool = False) -> dict[Any, int]:
    return dict(casebook._call(INTERNAL_OPERATIONS["values_with_hidden"], name)) if hidden else casebook.values(name)


@admin.leftovers.register
def _leftovers(lore: RemoteLore, name: str) -> admin.Leftovers:
    return admin.Leftovers("The server's snapshots and backups are not changed, and may still hold it.", [])


@admin.store_import.register
def _store_import(casebook: RemoteCasebook, checked: admin.Import) -> None:
    """Batch by batch. Every record has passed the schema, and importing again completes an import that was stopped."""
    casebook._declare(checked.schema)
    for batch in casebook._batches(checked.records):
        casebook._import(batch)


@admin.first_replaced_problem.register
def _first_replaced_problem(casebook: RemoteCasebook, checked: admin.Import) -> str | None:
    for batch in casebook._batches(checked.records):
        cases = [interchange.parse(record).case for record in batch if not interchange.is_header(record)]
        new_problems = {case.id: case.problem for case in cases if case.id is not None}
        stored = casebook._call(INTERNAL_OPERATIONS["problems"], list(new_problems))
        for case_id, problem in stored.items():
            if problem not in (None, new_problems[case_id]):
                return str(case_id)
    return None
