"""The OpenAPI document, from the operations' own signatures, and a page that shows it."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any, get_args, get_origin

import jinja2
import msgspec
from starlette.responses import Response

from caselore.http.endpoints import Operation
from caselore.http.errors import CODES, Error
from caselore.http.v1.shapes import DESCRIBED, Name

_SCHEMAS = "#/components/schemas/"
_NAMED = re.compile(r"\{(\w+)(?::path)?\}")
_ABOUT = "Experience memory for agents. Percent-encode names and ids in paths, slashes too."


def document(operations: Sequence[Operation]) -> dict[str, Any]:
    kinds = list(dict.fromkeys([Error, *DESCRIBED, *(kind for each in operations for kind in _kinds(each))]))
    found, schemas = msgspec.json.schema_components(kinds, ref_template=_SCHEMAS + "{name}")
    known = dict(zip(kinds, found, strict=True))
    for record in ("CaseRecord", "SchemaRecord", "Step", "Outcome", "Feedback", "Citation"):
        schemas[record]["additionalProperties"] = False
    paths: dict[str, Any] = {}
    for each in operations:
        paths.setdefault(_NAMED.sub(r"{\1}", each.path), {})[each.method.lower()] = _described(each, known, schemas)
    refused = {"description": "Refused.", "content": _content(known[Error])}
    healthy = {"description": "The database answers.", "content": _content({"type": "object"})}
    health = {"operationId": "health", "summary": "Check that the database answers. It needs no token."}
    paths["/health"] = {
        "get": health | {"tags": ["Server"], "security": [], "responses": {"200": healthy, "503": refused}}
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "caselore", "version": version("caselore"), "description": _ABOUT},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {"Refused": refused},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}],
    }


def _kinds(operation: Operation) -> list[Any]:
    given = [operation.types.get(name) for name in ("body", "query")]
    return [*(kind for kind in given if isinstance(kind, type)), *_results(operation)]


def _results(operation: Operation) -> tuple[Any, ...]:
    """`Annotated[Any, A, B]` stands for the JSON of an A or a B."""
    kind = operation.types["return"]
    if operation.status == 204 or (inspect.isclass(kind) and issubclass(kind, Response)):
        return ()
    return get_args(kind)[1:] if get_origin(kind) is Annotated else (kind,)


def _described(operation: Operation, known: dict[Any, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    def fields(kind: Any) -> dict[str, Any]:
        return dict(schemas[known[kind]["$ref"].removeprefix(_SCHEMAS)])

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(Name)}
        for name in _NAMED.findall(operation.path)
    ]
    if kind := operation.types.get("query"):
        parameters += [
            {"name": name, "in": "query", "required": name in fields(kind)["required"], "schema": schema}
            for name, schema in fields(kind)["properties"].items()
        ]
    success: dict[str, Any] = {"description": "Done."}
    if operation.status != 204:
        results = [known[kind] for kind in _results(operation)]
        success["content"] = _content({"anyOf": results} if results[1:] else next(iter(results), {}), operation.media)
    refusals = {str(status): {"$ref": "#/components/responses/Refused"} for status in CODES if status not in (405, 500)}
    described: dict[str, Any] = {
        "operationId": operation.function.__name__,
        "summary": inspect.getdoc(operation.function),
        "tags": [operation.tag],
        "parameters": parameters,
        "responses": {str(operation.status): success} | refusals,
    }
    if operation.writes:
        described["description"] = "Needs a read-write token."
    if kind := operation.types.get("body"):
        if kind in known:
            described["requestBody"] = {"required": bool(fields(kind)["required"]), "content": _content(known[kind])}
        else:
            described["requestBody"] = {"required": True, "content": _content(get_args(kind)[1].extra_json_schema)}
    return described


def _content(schema: Any, media: str = "application/json") -> dict[str, Any]:
    return {media: {"schema": schema}}


def page(spec: dict[str, Any]) -> str:
    """Plain HTML, which needs no script and nothing from another host."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    tags: dict[str, list[tuple[str, str, Any]]] = {}
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            tags.setdefault(operation["tags"][0], []).append((method.upper(), path, operation))
    return pages.get_template("docs.html").render(spec=spec, tags=tags, schemas=spec["components"]["schemas"])
