"""The OpenAPI document, from the endpoints' types and docstrings, and a page that shows it."""

import inspect
import re
from collections.abc import Iterable, Sequence
from dataclasses import is_dataclass, make_dataclass
from importlib.metadata import version
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import jinja2
import msgspec
from starlette.responses import Response

from caselore.cases.limits import NAME_CHARS
from caselore.http.endpoints import Endpoint
from caselore.http.errors import CODES, Error
from caselore.http.intake import CaseRecord, SchemaRecord
from caselore.operations import docstring_sections, section_entries

Json = dict[str, Any]
_SCHEMAS = "#/components/schemas/"
_PATH_NAME = re.compile(r"\{(\w+)(?::path)?\}")
_NAME_SCHEMA = {"type": "string", "minLength": 1, "maxLength": NAME_CHARS}
_ABOUT = "Experience memory for agents. Percent-encode names and ids in paths, slashes too."
# Any route can give these two as well, but a client has nothing to do about them.
_UNLISTED_STATUSES = (405, 500)


def document(endpoints: Sequence[Endpoint]) -> Json:
    """The OpenAPI 3.1 document of these endpoints and of /health."""
    schemas = _Schemas([Error, CaseRecord, SchemaRecord, *(kind for each in endpoints for kind in _types(each))])
    # The core refuses unknown fields in these, which a dataclass cannot say.
    for record in _record_types([CaseRecord, SchemaRecord]):
        schemas.definition(record)["additionalProperties"] = False
    paths: Json = {}
    for endpoint in endpoints:
        path = _PATH_NAME.sub(r"{\1}", endpoint.path)
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    refused = {"description": "Refused.", "content": _content(schemas.of(Error))}
    healthy = {"description": "The database answers.", "content": _content({"type": "object"})}
    paths["/health"] = {
        "get": {
            "operationId": "health",
            "summary": "Check that the database answers. It needs no token.",
            "tags": ["Server"],
            "security": [],
            "responses": {"200": healthy, "503": refused},
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "caselore", "version": version("caselore"), "description": _ABOUT},
        "paths": paths,
        "components": {
            "schemas": schemas.components,
            "responses": {"Refused": refused},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}],
    }


def page(spec: Json) -> str:
    """The document as plain HTML, which needs no script and nothing from another host."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    tags: dict[str, list[tuple[str, str, Any]]] = {}
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            tags.setdefault(operation["tags"][0], []).append((method.upper(), path, operation))
    return pages.get_template("docs.html").render(spec=spec, tags=tags, schemas=spec["components"]["schemas"])


class _Schemas:
    """The JSON Schemas of some types. A record's fields are described by its docstring's "Attributes" or "Args"."""

    def __init__(self, types: Sequence[Any]) -> None:
        records = _record_types(types)
        every_type = list(dict.fromkeys([*types, *records]))
        describable = [_without_record_unions(kind) for kind in every_type]
        schemas, self.components = msgspec.json.schema_components(describable, ref_template=_SCHEMAS + "{name}")
        self._by_type: dict[Any, Json] = dict(zip(every_type, schemas, strict=True))
        for record in records:
            for name, alternatives in _record_unions(record).items():
                choices = [{"type": "null"} if kind is NoneType else self.of(kind) for kind in alternatives]
                self.definition(record)["properties"][name] = {"anyOf": choices}
            _describe(self.definition(record), get_origin(record) or record)

    def of(self, kind: Any) -> Json:
        """The schema of a type, which for a record is a reference."""
        return self._by_type[kind]

    def definition(self, record: Any) -> Json:
        """The schema that a record's reference leads to."""
        return self.components[self.of(record)["$ref"].removeprefix(_SCHEMAS)]  # type: ignore[no-any-return]


def _record_types(types: Iterable[Any]) -> list[Any]:
    """The dataclasses and structs among these types, and within them at any depth."""
    records, unvisited = [], list(types)
    while unvisited:
        kind = unvisited.pop()
        unvisited += get_args(kind)
        origin = get_origin(kind) or kind
        is_record = inspect.isclass(origin) and (is_dataclass(origin) or issubclass(origin, msgspec.Struct))
        if is_record and kind not in records:
            records.append(kind)
            unvisited += get_type_hints(origin).values()
    return records


def _record_unions(kind: Any) -> dict[str, tuple[Any, ...]]:
    """The fields of a dataclass that hold one of several dataclasses, with their alternatives."""
    hints = get_type_hints(kind) if is_dataclass(kind) else {}
    unions = {name: get_args(hint) for name, hint in hints.items() if isinstance(hint, UnionType)}
    return {name: members for name, members in unions.items() if sum(map(is_dataclass, members)) > 1}


def _without_record_unions(kind: Any) -> Any:
    """A type that msgspec can describe: one in which a field that holds one of several dataclasses holds anything."""
    if not (unions := _record_unions(kind)):
        return kind
    untyped = [(name, Any) for name in unions]
    return make_dataclass(kind.__name__, untyped, bases=(kind,), frozen=True, kw_only=True)


def _describe(definition: Json, record: type) -> None:
    if "description" in definition:
        definition["description"] = docstring_sections(record)[""]
    for base in record.__mro__:
        sections = docstring_sections(base)
        for name, text in section_entries(sections.get("Attributes") or sections.get("Args", "")).items():
            if name in definition["properties"]:
                definition["properties"][name].setdefault("description", text)


def _types(endpoint: Endpoint) -> list[Any]:
    """The types that an endpoint needs schemas for."""
    body = None if endpoint.has_raw_body else endpoint.body
    return [kind for kind in (body, endpoint.query, *_result_types(endpoint)) if kind is not None]


def _result_types(endpoint: Endpoint) -> tuple[Any, ...]:
    """The types that the response's JSON may have. msgspec cannot describe a union of records, so that is split."""
    result = endpoint.result
    if endpoint.status == 204 or (inspect.isclass(result) and issubclass(result, Response)):
        return ()
    if get_origin(result) is Annotated:
        return get_args(result)[1:]
    return get_args(result) if isinstance(result, UnionType) else (result,)


def _operation(endpoint: Endpoint, schemas: _Schemas) -> Json:
    success: Json = {"description": "Done."}
    if endpoint.status != 204:
        results = [schemas.of(kind) for kind in _result_types(endpoint)] or [{}]
        success["content"] = _content({"anyOf": results} if len(results) > 1 else results[0], endpoint.media_type)
    refusals = {
        str(status): {"$ref": "#/components/responses/Refused"} for status in CODES if status not in _UNLISTED_STATUSES
    }
    operation: Json = {
        "operationId": endpoint.name,
        "summary": endpoint.summary,
        "tags": [endpoint.tag],
        "parameters": _parameters(endpoint, schemas),
        "responses": {str(endpoint.status): success} | refusals,
    }
    if endpoint.writes:
        operation["description"] = "Needs a read-write token."
    if endpoint.has_raw_body:
        meta = get_args(endpoint.body)[1]
        operation["requestBody"] = {"required": True, "content": _content(meta.extra_json_schema)}
        if meta.description:
            operation["requestBody"]["description"] = meta.description
    elif endpoint.body:
        is_required = bool(schemas.definition(endpoint.body)["required"])
        operation["requestBody"] = {"required": is_required, "content": _content(schemas.of(endpoint.body))}
    return operation


def _parameters(endpoint: Endpoint, schemas: _Schemas) -> list[Json]:
    """The names in an endpoint's path, and the fields of its query string."""
    path_help = {"casebook": "The casebook's name.", **endpoint.path_help}
    parameters = [
        {"name": name, "in": "path", "required": True, "description": path_help.get(name, ""), "schema": _NAME_SCHEMA}
        for name in _PATH_NAME.findall(endpoint.path)
    ]
    if endpoint.query:
        query = schemas.definition(endpoint.query)
        parameters += [
            {
                "name": name,
                "in": "query",
                "required": name in query["required"],
                "description": schema.get("description", ""),
                "schema": schema,
            }
            for name, schema in query["properties"].items()
        ]
    return parameters


def _content(schema: Any, media_type: str = "application/json") -> Json:
    return {media_type: {"schema": schema}}
