import json
import re

import pytest

import caselore
from caselore import snapshots
from caselore.cli import main
from caselore.http.console import actions, routes
from caselore.retain import books

JOBS = "/v1/casebooks/jobs"
RULES = [{"action": "retire", "where": {"id": "j1"}}]
# Between them, these fields make a request that each operation and tool accepts.
FIELDS = {
    **dict.fromkeys(("problem", "error", "q", "query", "workContext"), "Dripping database"),
    **dict.fromkeys(("case_ids", "ids"), ("j1",)),
    **dict.fromkeys(("case_id", "id"), "j1"),
    **dict.fromkeys(("title", "body", "append"), "Dripping roof"),
    "key": "0",
    "new": "j2",
    "source": "a#1",
    "helped": True,
    "success": True,
    "job": "route",
    "rules": RULES,
    "keep_days": 0,
    "casebook": "jobs",
    "stack": "jdk:26",
    "outcome": "RELEVANT",
    "geId": "GE-0001",
    "geIds": "GE-0001",
    "issueRepo": "a/b",
    "issueNumber": 1,
    "successRate": 1,
}
BODIES = {
    "batch": {"job": "route", "rows": [{"problem": "x"}]},
    "declare": {"prior": 0.1},
    "retain": {"problem": "x"},
    "retain_many": [{"problem": "x"}],
    "put_state": 1,
}


def everything(api, decision="none"):
    """Calls every route and tool, and gives each one's name, status and text."""
    spec = api.ok("GET", "/openapi.json")
    for path, methods in spec["paths"].items():
        case = "GE-0001" if "entries" in path else decision if "decisions" in path else "j1"
        for method, each in methods.items():
            name, body = each["operationId"], None
            params = {
                one["name"]: FIELDS[one["name"]]
                for one in each.get("parameters", ())
                if one["in"] == "query" and one["required"]
            }
            if name in BODIES:
                body = BODIES[name]
            elif "requestBody" in each:
                kind = each["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                body = {key: FIELDS[key] for key in spec["components"]["schemas"][kind]["properties"] if key in FIELDS}
            casebook = "spare" if name == "drop" else "jobs"
            url = path.format(casebook=casebook, id=case, key="kept", name="api", feature="trade")
            if name != "health":
                response = api.request(method, url, json=body, params=params)
                yield name, response.status_code, response.text
    listing = api.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    yield "mcp", listing.status_code, listing.text
    for tool in listing.json().get("result", {}).get("tools", ()):
        given = {key: FIELDS[key] for key in tool["inputSchema"]["properties"] if key in FIELDS}
        yield f"tool {tool['name']}", 200, api.tool(tool["name"], **given)


def console(api, decision):
    """Opens every page and sends every form with the token as a cookie, and gives the same as `everything`."""
    headers = {"Authorization": "", "Cookie": f"caselore_token={api.headers['Authorization'].split()[1]}"}
    form = {"new": "j2", "success": "yes", "agent": "acme", "reason": "Old"}
    for path in routes._PAGES:
        for more in ({}, {"q": "Dripping", "problem": "Dripping"}, {"status": "retired"}):
            asked = {"book": "jobs", "id": decision if path == "/decision" else "j1", **more}
            response = api.get(f"/console{path}", params=asked, headers=headers)
            yield f"page {path}", response.status_code, response.text
    for action in actions.ACTIONS:
        response = api.post(f"/console/{action}?book=jobs&id=j1&key=0", data=form, headers=headers)
        yield f"form {action}", response.status_code, response.text


def rows(lore):
    with lore._store.read() as tx:
        keys = [each.key for each in books.identities(tx, lore.tenant)]
        sql = "SELECT * FROM {} WHERE book = ?"
        return {name: [set(tx.execute(sql.format(name), (key,))) for key in keys] for name in ("books", *books.TABLES)}


def test_the_first_token_locks_a_running_server_for_good(start, notes, tokens):
    api, replica = start(notes), start()
    api.ok("GET", "/v1/casebooks")
    made = tokens("create", "ci")
    assert {status for _, status, _ in everything(api)} == {401}
    api.refused(401, "GET", "/v1/casebooks", headers={"Cookie": f"caselore_token={made['token']}"})
    api.refused(401, "GET", "/v1/casebooks", headers={"Authorization": f"Bearer {made['token']}0"})
    for server in (api, replica):
        server.using(made["token"]).ok("GET", "/v1/casebooks")
    tokens("revoke", made["id"])
    for server in (api, replica, start()):
        server.refused(401, "GET", "/v1/casebooks")
        server.refused(401, "POST", "/mcp")
        server.ok("GET", "/health")


def test_a_token_is_shown_once_and_stored_hashed(tokens, lore):
    made = tokens("create", "--tenant", "acme", "--read-only")
    assert tokens("list") == [{name: made[name] for name in made if name != "token"}]
    assert (made["tenant"], made["may_write"]) == ("acme", False)
    with lore._store.read() as tx:
        assert made["token"][-48:] not in repr(list(tx.execute("SELECT * FROM tokens")))
    assert tokens("revoke", made["token"])["revoked_at"] == tokens("revoke", made["id"])["revoked_at"] is not None


def test_restoring_a_snapshot_does_not_revive_a_token(api, tokens, lore, repairs, tmp_path):
    made = tokens("create")
    snapshot = snapshots.create(lore, folder=tmp_path / "saved")
    api.using(made["token"]).ok("POST", f"{JOBS}/erase", {"ids": ["j1"]}, 204)
    tokens("revoke", made["id"])
    snapshots.restore(lore, snapshot.name, folder=tmp_path / "saved", force=True)
    api.refused(401, "GET", JOBS)
    api.using(tokens("create")["token"]).ok("GET", f"{JOBS}/cases/j1")


def test_a_read_only_token_changes_nothing(start, notes, tokens, lore, repairs):
    api = start(notes).using(tokens("create", "--read-only")["token"])
    repairs.state["kept"] = 0
    decision = repairs.route("Leak").id
    api.ok("GET", "/search?q=locked")
    before = rows(lore)
    answers = [*everything(api, decision), *console(api, decision)]
    assert len(api.ok("POST", f"{JOBS}/revise", {"rules": RULES, "dry_run": True})) == 1
    for name in lore.casebooks():
        # This flushes whatever the server has yet to log.
        api.ok("GET", f"/v1/casebooks/{name}/usage")
    assert rows(lore) == before
    assert {name: status for name, status, _ in answers if status not in (200, 403)} == {"get_profile": 404}
    refused = {name for name, status, _ in answers if status == 403}
    assert {"declare", "drop", "tune", "revise", "reindex", *(f"form {each}" for each in actions.ACTIONS)} < refused


@pytest.mark.parametrize(("other", "has_own"), [("DEFAULT", False), ("def%", True), ("default-2", True)])
def test_no_route_tool_or_page_reaches_another_tenant(start, notes, tokens, location, lore, repairs, other, has_own):
    repairs.state["kept"] = "zenith"
    # The overview shows no case's text, but it does show a lesson's.
    repairs.retain({"problem": "Stuck valve", "plan": [{"action": "turn", "error": "No room under the sink"}]})
    lore.casebook("zenith")
    lore.casebook("spare")
    decision = repairs.route("Leak under the sink").id
    if has_own:
        with caselore.open(location, tenant=other) as theirs:
            theirs.casebook("jobs").retain_many({"id": f"j{n}", "problem": "Dripping roof"} for n in (1, 2))
    api = start(notes)
    private = re.compile("zenith|under the sink|plumbing|Database is locked|GE-0001")

    def showing():
        answers = [*console(api, decision), *everything(api, decision)]
        assert [name for name, status, _ in answers if status >= 500 or status == 401] == []
        return {name for name, _, text in answers if private.search(text)}

    api.using(tokens("create", "--read-only")["token"])
    seen = showing()
    assert {f"page {path}" for path in routes._PAGES} < seen
    assert {
        "retrieve",
        "values",
        "explain",
        "export",
        "casebooks",
        "garden_search",
        "tool recall",
        "tool gardenSearch",
    } < seen
    cursor = api.ok("GET", f"{JOBS}/cases?limit=1&order_by=id")["next"]
    before = rows(lore)
    api.using(tokens("create", "--tenant", other)["token"])
    for _ in range(2):
        assert showing() == set()
    api.refused(422, "GET", f"{JOBS}/cases?order_by=id&cursor={cursor}")
    assert rows(lore) == before
    assert "zenith" not in json.dumps(api.ok("GET", "/v1/casebooks"))


def test_creating_a_token_names_the_database_and_says_if_it_is_new(tmp_path, capsys):
    for is_new in (True, False):
        assert main(["token", "create", "--db", str(tmp_path / "typo.db")]) == 0
        said = capsys.readouterr().err
        assert ("typo.db" in said, "one was created" in said) == (True, is_new)
