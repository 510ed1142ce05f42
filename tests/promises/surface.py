"""Lists what outside programs may rely on. Run it to rewrite surface.txt.

A line is a thing and its parts: `2:k` may be passed second, `k=` may be left out, `?k` is in the query string and
`>k` is in the response.
"""

import ast
import dataclasses
import inspect
import tempfile
import textwrap
import typing
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from starlette.testclient import TestClient

import caselore
from caselore.admin import Checked
from caselore.cases.records import Record, Value
from caselore.cli.app import all_verbs
from caselore.garden.watcher import Watcher
from caselore.http.access import Gate
from caselore.http.app import create_app

LISTING = Path(__file__).with_name("surface.txt")
MODULES = ["", ".snapshots", ".files", ".garden", ".reviews", ".reviews.history", ".memories", ".agents"]
ADAPTERS = [".agents.langchain", ".agents.openai_agents", ".agents.pydantic_ai", ".sklearn"]
# Callers are handed these, and never make them.
HANDED_OUT = {"Attempt", "Lore", "Casebook", "Source"}
PLUGGED_IN = {"CaseloreMiddleware", "CaseloreCapability"}
INTERNAL = {f"caselore.Schema.{name}" for name in ("check", "parts", "updated", "usable")}
COMMON = {"__len__", "__contains__", "__iter__", "__call__", "__enter__", "__aenter__", "to_dict"}


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("caselore")


def _parameters(function):
    given = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    for place, each in enumerate(given, 1):
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from (f"{name}=" for name in typing.get_args(each.annotation)[0].__annotations__)
        elif each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            position = "" if each.kind is each.KEYWORD_ONLY else f"{place}:"
            yield position + each.name + ("" if each.default is each.empty else "=")


@cache
def _assigned_to_self(kind):
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind))))
    assigned = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return {node.attr for node in assigned if ast.unparse(node.value) == "self"}


def _members(kind):
    """Its fields, methods and properties, and what its own code assigns to `self`."""
    names = set(getattr(kind, "_fields", ()))
    for base in filter(_is_ours, kind.__mro__):
        names |= {*vars(base), *vars(base).get("__annotations__", ())} & {*dir(kind), *kind.__annotations__}
        names |= _assigned_to_self(base)
    if dataclasses.is_dataclass(kind):
        names |= {each.name for each in dataclasses.fields(kind)}
    # scikit-learn adds these to its estimators.
    names -= {"set_fit_request", "set_score_request"}
    return sorted(name for name in names if not name.startswith("_") or name in COMMON)


def _results(hint, found):
    """Add to `found` each of our records that `hint` leads to."""
    for inner in typing.get_args(hint):
        _results(inner, found)
    is_record = isinstance(hint, type) and (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"))
    if is_record and _is_ours(hint) and hint not in found:
        found.add(hint)
        for name, inner in inspect.get_annotations(hint, eval_str=True).items():
            if not name.startswith("_"):
                _results(inner, found)


def _class(path, kind):
    """Its constructor, its members and its methods, each if it is for callers."""
    if issubclass(kind, Exception):
        yield path, [base.__name__ for base in kind.__mro__[1:-3]]
        return
    is_result = issubclass(kind, Value) and not issubclass(kind, Record)
    if kind.__name__ not in HANDED_OUT and not is_result:
        yield f"{path}()", kind
    # A built-in type's members serve the index, and an adapter's serve its framework.
    if caselore.Feature in kind.__mro__[1:] or kind.__name__ in PLUGGED_IN:
        return
    yield path, (members := [name for name in _members(kind) if f"{path}.{name}" not in INTERNAL])
    for name in members:
        if inspect.isroutine(method := getattr(kind, name, None)) and callable(method) and name not in COMMON:
            yield f"{path}.{name}()", method


def python(modules):
    exported, results, found = set(), set(), {}
    for module in map(import_module, (f"caselore{each}" for each in modules)):
        found[module.__name__] = sorted(module.__all__)
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            exported.add(thing)
            _results(thing, results)
            found.update(_class(path, thing) if isinstance(thing, type) else [(f"{path}()", thing)])
    for path, thing in found.items():
        _results(getattr(thing, "__annotations__", {}).get("return"), results)
        yield path, list(_parameters(thing)) if callable(thing) else thing
    yield "caselore.Casebook.attempt(**options)", [each for each in _parameters(caselore.Attempt) if ":" not in each]
    _results(Checked, results)
    for kind in results - exported:
        names = kind._fields if hasattr(kind, "_fields") else [each.name for each in dataclasses.fields(kind)]
        # The results of `admin` reach users only as the command line's JSON.
        package = kind.__module__.split(".")[1].replace("admin", "cli")
        yield f"result {package}.{kind.__name__}", [name for name in names if name[0] != "_"]


def commands():
    for name, verb in all_verbs().items():
        given = verb.command.params
        flags = [flag for each in given for flag in (*each.opts, *each.secondary_opts) if flag.startswith("-")]
        arguments = [each for each in given if not each.opts[0].startswith("-")]
        positions = [f"{at}:{each.name}{'' if each.required else '='}" for at, each in enumerate(arguments, 1)]
        yield f"command {name}", [*positions, *sorted(flags)]


def service():
    """As a client sees it, with a garden so that every route and tool is on."""
    with tempfile.TemporaryDirectory() as folder:
        gate = Gate(partial(caselore.open, ":memory:"))
        (keeper := Watcher(folder, gate.home)).start()
        app = create_app(gate, watcher=keeper)
        with TestClient(app, base_url="http://localhost", client=("127.0.0.1", 1)) as client:
            spec = client.get("/openapi.json").json()
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
            tools = client.post("/mcp", json=call, headers={"Accept": "application/json"}).json()["result"]["tools"]
    for route in app.routes:
        if not route.path.startswith("/console/") and "/internal/" not in route.path:
            yield from ((f"route {method} {route.path_format}", []) for method in route.methods - {"HEAD"})
    for path, methods in spec["paths"].items():
        for method, operation in methods.items():
            query = [f"?{each['name']}" for each in operation.get("parameters", ()) if each["in"] == "query"]
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            answers = [each for status, each in operation["responses"].items() if status.startswith("2")]
            answer = answers[0].get("content", {}).get("application/json", {}).get("schema", {})
            given = [*query, *_properties(body, spec)]
            yield (
                f"route {method.upper()} {path}",
                [*given, *(f">{name.rstrip('=')}" for name in _properties(answer, spec))],
            )
    for tool in tools:
        yield f"tool {tool['name']}", _properties(tool["inputSchema"], spec)


def _properties(schema, spec):
    schema = schema.get("items", schema)
    if "$ref" in schema:
        schema = spec["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    return [name + ("" if name in schema.get("required", ()) else "=") for name in schema.get("properties", ())]


def current():
    return dict(sorted([*python(MODULES + ADAPTERS), *commands(), *service()]))


def listed():
    lines = (line.partition(" | ") for line in LISTING.read_text(encoding="utf-8").splitlines())
    return {thing: parts.split() for thing, _, parts in lines}


def _exported_name(thing, offered):
    """A result that could not be imported when it was listed goes by its import path once it can."""
    if not thing.startswith("result ") or thing in offered:
        return thing
    package, _, name = thing.removeprefix("result ").partition(".")
    return next((path for path in (f"caselore.{package}.{name}", f"caselore.{name}") if path in offered), thing)


def lost(promised, offered):
    """What was promised and is no longer offered. A required part may become optional."""
    promised = {_exported_name(thing, offered): parts for thing, parts in promised.items()}
    gone = [thing for thing in promised if thing not in offered]
    for thing in promised.keys() & offered.keys():
        gone += [f"{thing} | {part}" for part in promised[thing] if not {part, f"{part}="} & set(offered[thing])]
    return sorted(gone)


if __name__ == "__main__":
    offered = current()
    for each in lost(listed(), offered) if LISTING.exists() else ():
        print("Removed:", each)
    lines = (" | ".join(filter(None, [thing, " ".join(parts)])) for thing, parts in offered.items())
    LISTING.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
