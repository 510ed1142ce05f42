import json
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest
from starlette.testclient import TestClient

import caselore
from caselore import Casebook, Match
from caselore.cases.records import Value
from caselore.http.access import Gate
from caselore.http.app import create_app
from caselore.operations import OPERATIONS, Group, Operation


@dataclass(frozen=True, kw_only=True)
class Tally(Value):
    """How many similar cases there are.

    Attributes:
        count: The number of cases.
        precedents: The cases.
    """

    count: int
    precedents: tuple[Match, ...]


def tally(
    self,
    problem: str | None = None,
    features: dict[str, Any] | None = None,
    *,
    where: dict[str, Any] | None = None,
    as_of: str | None = None,
    track: bool = True,
    like: str | None = None,
    most: int = 3,
) -> Tally:
    """Count the similar cases.

    Args:
        problem: The new problem.
        features: Its features.
        where: A filter.
        as_of: A past time.
        track: Whether to log the query.
        like: A stored case.
        most: Stop counting
            at this many.
    """
    matches = self.retrieve(problem, features, where=where, as_of=as_of, track=track, like=like, k=most).matches
    return Tally(count=len(matches), precedents=matches)


@pytest.fixture
def database(tmp_path):
    with caselore.open(path := tmp_path / "lore.db") as lore:
        lore.casebook("jobs").retain_many({"problem": f"Leak {n}"} for n in range(5))
    return str(path)


@pytest.fixture
def new_verb(monkeypatch):
    """A facade method and its entry, and nothing else."""
    monkeypatch.setattr(Casebook, "tally", tally, raising=False)
    entry = Operation(tally, Group.ASK, tool="tally", details={"most": {"minimum": 1, "maximum": 4}})
    monkeypatch.setitem(OPERATIONS, "tally", entry)


@pytest.fixture
def client(database):
    with TestClient(create_app(Gate(partial(caselore.open, database))), "http://localhost") as client:
        yield client


def mcp(client, method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return client.post("/mcp", json=request, headers={"Accept": "application/json"}).json()["result"]


def test_a_new_query_verb_gets_a_checked_and_documented_route(new_verb, client):
    path = "/v1/casebooks/jobs/tally"
    assert client.post(path, json={"problem": "leak"}).json()["count"] == 3
    assert client.post(path, json={"problem": "leak", "most": 4}).json()["count"] == 4
    assert 'at most 4 for "most"' in client.post(path, json={"most": 5}).json()["error"]
    assert 'Did you mean "most"' in client.post(path, json={"mots": 1}).json()["error"]
    spec = client.get("/openapi.json").json()
    assert spec["paths"]["/v1/casebooks/{casebook}/tally"]["post"]["summary"] == "Count the similar cases."
    schemas = spec["components"]["schemas"]
    assert schemas["TallyRequest"]["properties"]["most"]["description"] == "Stop counting at this many."
    assert schemas["Tally"]["properties"]["count"]["description"] == "The number of cases."


def test_every_casebook_method_is_an_operation():
    methods = {name for name, member in vars(Casebook).items() if callable(member) and not name.startswith("_")}
    # An attempt wraps the caller's own code.
    assert methods - OPERATIONS.keys() == {"attempt"}


def test_every_operation_and_parameter_has_help():
    for operation in OPERATIONS.values():
        assert operation.summary, operation.name
        assert [name for name, parameter in operation.parameters.items() if not parameter.help] == []


def test_every_field_of_the_api_is_described(client):
    spec = client.get("/openapi.json").json()
    undescribed = [
        f"{name}.{field}"
        for name, schema in spec["components"]["schemas"].items()
        for field, described in schema["properties"].items()
        if not described.get("description")
    ]
    for methods in spec["paths"].values():
        for route in methods.values():
            undescribed += [each["name"] for each in route.get("parameters", ()) if not each["description"]]
    assert undescribed == []


@pytest.mark.parametrize(
    ("operation", "parameter"),
    [
        (operation.name, parameter.name)
        for operation in OPERATIONS.values()
        for parameter in operation.parameters.values()
        if operation.is_query and parameter.minimum is not None
    ],
)
def test_the_declared_bounds_are_the_casebooks_own(database, operation, parameter):
    bounds = OPERATIONS[operation].parameters[parameter]
    step = 1 if bounds.type is int else 1e-6
    with caselore.open(database) as lore:
        book = lore.casebook("jobs")
        book.retain({"problem": "Leak", "plan": ["fix"]}, [{"agent": "acme", "success": True}])
        for bound, beyond in ((bounds.minimum, -step), (bounds.maximum, step)):
            if bound is not None:
                getattr(book, operation)("leak", **{parameter: bound})
                with pytest.raises(caselore.InputError, match=parameter):
                    getattr(book, operation)("leak", **{parameter: bound + beyond})


def test_importing_the_operations_loads_no_extra():
    code = "import sys, json, caselore.operations; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert {"pydantic", "starlette", "mcp", "typer"} & set(loaded) == set()


def test_a_new_query_verb_gets_a_tool(new_verb, client):
    (tool,) = [tool for tool in mcp(client, "tools/list")["tools"] if tool["name"] == "tally"]
    assert tool["description"] == "Count the similar cases."
    assert tool["inputSchema"]["properties"]["most"] == {
        "type": "integer",
        "minimum": 1,
        "maximum": 4,
        "default": 3,
        "description": "Stop counting at this many.",
    }
    answer = mcp(client, "tools/call", name="tally", arguments={"problem": "leak", "most": 2})
    assert '"count":2' in answer["content"][0]["text"]
    assert mcp(client, "tools/call", name="tally", arguments={"problem": "leak", "most": 5})["isError"]
