import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import fields
from itertools import islice
from urllib.parse import quote

import pytest

from caselore import Casebook, Schema, Text
from caselore.cases import interchange
from caselore.http.intake import CaseRecord
from caselore.retain import lookup

JOBS = "/v1/casebooks/jobs"


def test_every_casebook_method_has_an_operation(api):
    spec = api.ok("GET", "/openapi.json")
    offered = [each["operationId"] for methods in spec["paths"].values() for each in methods.values()]
    assert len(set(offered)) == len(offered)
    # An attempt wraps the caller's own code, and the results are part of a casebook's summary.
    assert {name for name in vars(Casebook) if not name.startswith("_")} - set(offered) == {"attempt", "results"}
    assert {each.name for each in fields(CaseRecord)} == interchange._FIELDS


def test_the_docs_page_lists_the_routes_and_loads_nothing(api):
    page = api.get("/docs").text
    assert all(path in page for path in api.ok("GET", "/openapi.json")["paths"])
    assert "min_similarity" in page
    assert [each for each in ("http://", "https://", "<script", "<link") if each in page] == []


@pytest.mark.parametrize(
    ("verb", "more"),
    [
        ("retrieve", {"k": 7, "rank": "usefulness"}),
        ("calibrate", {"agent": "acme"}),
        ("route", {"costs": {"cost": 0.001}, "explore": True, "seed": 1}),
        ("adapt", {"without": ["quote"]}),
        ("suggest", {"feature": "trade", "precision": 0.5}),
    ],
)
def test_answers_equal_the_librarys(api, repairs, verb, more):
    asked = {"problem": "Dripping sink", "features": {"trade": "plumbing"}, "where": {"rooms": {"gte": 1}}, **more}
    answer = api.ok("POST", f"{JOBS}/{verb}", asked)
    assert answer | {"id": 0, "at": 0} == getattr(repairs, verb)(**asked).to_dict() | {"id": 0, "at": 0}
    assert api.ok("GET", f"{JOBS}/decisions/{answer['id']}")["id"] == answer["id"]


def test_upkeep_equals_the_librarys(api, repairs):
    evaluation = repairs.evaluate("route")
    expected = evaluation.to_dict() | {"predictions": list(evaluation.predictions)}
    assert api.ok("POST", f"{JOBS}/evaluate", {"job": "route"}) == expected
    assert api.ok("POST", f"{JOBS}/tune", {"job": "route"})["job"] == "route"
    api.ok("POST", f"{JOBS}/untune", {"job": "route"})
    assert repairs.untune("route") is False
    made = api.ok("POST", f"{JOBS}/revise", {"rules": [{"action": "retire", "where": {"id": "j1"}}]})
    assert made == api.ok("GET", f"{JOBS}/changes")["items"] == [each.to_dict() for each in repairs.changes()]
    api.ok("POST", f"{JOBS}/unrevise", {"ids": [made[0]["id"]]})
    assert repairs.get("j1").status == "active"
    usage = [each for page in api.pages(f"{JOBS}/usage", limit=20) for each in page]
    assert usage == [each.to_dict() for each in repairs.usage()]
    signals = api.ok("GET", f"{JOBS}/signals?min_days=0")["items"]
    assert [each["case_id"] for each in signals] == [each.case_id for each in repairs.signals(min_days=0)] != []
    assert "Dripping tap" in api.ok("POST", f"{JOBS}/brief", {"problem": "tap"})["brief"]
    assert api.ok("POST", f"{JOBS}/compact", {"keep_days": 0}) == {"count": 1}


@pytest.mark.parametrize("name", ["a/b", "a/outcomes", "50%", "%2F", "café 日本", "a?b#c+d", "..", "a\nb", "/"])
def test_any_name_reaches_its_casebook_case_and_key(api, lore, name):
    word = quote(name, safe="").replace(".", "%2E")
    book = f"/v1/casebooks/{word}"
    case = f"{book}/cases/{word}"
    assert api.ok("POST", f"{book}/cases", {"id": name, "problem": "Leak"}) == {
        "id": name,
        "replaced": False,
        "new_casebook": True,
    }
    assert api.ok("POST", f"{book}/cases", {"id": name, "problem": "Drip"})["replaced"]
    stored = lore.casebook(name)
    for _ in range(2):
        entry = api.ok("POST", f"{case}/outcomes", {"success": True, "key": name, "results": {"cost": 3}})
    assert entry == api.ok("GET", case) == stored.get(name).to_dict()
    assert (entry["outcome_count"], repr(entry["outcomes"][0]["results"])) == (1, "{'cost': 3}")
    api.ok("PUT", f"{book}/state/{word}", [1], 204)
    assert api.ok("GET", f"{book}/state") == dict(stored.state) == {name: [1]}
    api.ok("DELETE", f"{book}/state/{word}", status=204)
    api.ok("POST", f"{book}/erase", {"ids": [name]}, 204)
    assert (lore.casebooks(), len(stored), dict(stored.state)) == ([name], 0, {})


def test_a_case_is_rated_cited_hidden_and_erased(api, repairs):
    found = api.ok("POST", f"{JOBS}/retrieve", {"problem": "tap"})
    case = f"{JOBS}/cases/j2"
    api.ok("POST", f"{case}/feedback", {"helped": 0.5, "retrieval": found["id"], "key": "k"})
    assert api.ok("GET", f"{case}/feedback")["items"] == [repairs.feedback("j2")[0].to_dict()]
    assert api.ok("POST", f"{case}/retract", {"key": "k"})["feedback_count"] == 0
    assert api.ok("POST", f"{JOBS}/citations", {"case_ids": ["j1", "j2"], "source": "a#1"}) == {"count": 2}
    assert api.ok("GET", f"{JOBS}/citations?case_id=j2")["items"] == [repairs.citations("j2")[0].to_dict()]
    assert api.ok("POST", f"{case}/retire")["status"] == "retired"
    assert api.ok("POST", f"{case}/reinstate")["status"] == "active"
    assert api.ok("POST", f"{case}/supersede", {"new": "j5"})["superseded_by"] == "j5"
    api.ok("POST", f"{JOBS}/erase", {"ids": ["j1", "j3"]}, 204)
    assert api.ok("GET", "/v1/casebooks") == [{"name": "jobs", "cases": 46, "features": 2, "results": ["cost"]}]


def test_an_export_imports_as_lines_or_as_an_array(api, lore, repairs):
    lines = api.get(f"{JOBS}/export").content
    records = [json.loads(line) for line in lines.splitlines()]
    assert records == list(repairs.export())
    for more in ({"new_casebook": True}, {}):
        assert api.ok("POST", "/v1/casebooks/a/import", content=lines) == {"count": 48} | more
    api.ok("POST", "/v1/casebooks/b/import", records)
    assert list(lore.casebook("a").export())[1:] == list(lore.casebook("b").export())[1:] == records[1:]
    assert "Line 2" in api.refused(422, "POST", f"{JOBS}/import", content=b'{"problem": "x"}\n{')


def test_neither_a_read_nor_a_refused_write_creates_a_casebook(api, lore, repairs):
    assert 'Did you mean "jobs"' in api.refused(404, "POST", "/v1/casebooks/jbos/retrieve", {"problem": "x"})
    for path in ("", "/cases", "/schema", "/export", "/state", "/signals"):
        api.refused(404, "GET", f"/v1/casebooks/new{path}")
    api.refused(404, "PUT", "/v1/casebooks/new/state/key", 1)
    api.refused(422, "POST", "/v1/casebooks/new/cases", {"solution": "x"})
    api.refused(422, "POST", "/v1/casebooks/new/import", [{"problem": "x"}, {}])
    api.refused(404, "POST", "/v1/casebooks/new/import", [])
    assert api.ok("POST", f"{JOBS}/import", content=b"") == {"count": 0}
    api.refused(422, "PUT", "/v1/casebooks/new/schema", {"features": {"a": "nope"}})
    assert lore.casebooks() == ["jobs"]


def test_no_request_names_a_model_or_a_folder(api, lore, tmp_path):
    named = {"type": "text", "embedder": str(tmp_path)}
    for schema in ({"problem": named}, {"features": {"a": named}}, {"problem": {"embedder": "acme/model"}}):
        assert "embedder" in api.refused(422, "PUT", f"{JOBS}/schema", schema)
        assert "embedder" in api.refused(422, "POST", f"{JOBS}/import", [{"caselore": 1, "schema": schema}])
    garden = {"folder": str(tmp_path)}
    api.refused(422, "POST", f"{JOBS}/import", [{"caselore": 1, "state": {"garden": garden}}])
    assert lore.casebooks() == []
    lore.casebook("jobs", Schema(problem=Text(embedder=str(tmp_path / "model"))))
    api.refused(422, "PUT", f"{JOBS}/state/garden", garden)
    edited = api.ok("GET", f"{JOBS}/schema") | {"prior": 0.25}
    assert api.ok("PUT", f"{JOBS}/schema", edited) == edited


@pytest.mark.parametrize("order_by", [None, "rooms", "-rooms", "-id", "-confidence", "meta.mixed", "-meta.mixed"])
@pytest.mark.parametrize("forgetful", [False, True], ids=["one replica", "another replica each page"])
def test_pages_add_up_to_the_scan_while_cases_are_added(api, repairs, order_by, forgetful):
    where = {"id": {"ne": "j4"}}
    expected, found = [each.to_dict() for each in repairs.scan(where, order_by)], []
    for page in api.pages(f"{JOBS}/cases", where=json.dumps(where), order_by=order_by or "", limit=5):
        assert 0 < len(page) <= 5
        found += page
        repairs.retain({"problem": f"Added after {len(found)}", "features": {"rooms": 3}})
        if forgetful:
            lookup._orders.clear()
    assert found == expected


@pytest.mark.parametrize("order_by", ["", "-created_at"])
def test_a_later_page_reads_only_its_own_cases(api, repairs, monkeypatch, order_by):
    pages, read, real = api.pages(f"{JOBS}/cases", limit=4, order_by=order_by), [], lookup.entries
    next(pages)
    monkeypatch.setattr(lookup, "entries", lambda session, slots: read.extend(slots) or real(session, slots))
    assert sum(map(len, pages)) == 44 <= len(read) <= 55


def test_a_filter_that_matches_little_gives_short_pages(api, lore, monkeypatch):
    monkeypatch.setattr("caselore.http.limits.EXAMINED", 200)
    lore.casebook("jobs").retain_many({"id": str(n), "problem": "x"} for n in range(450))
    assert [len(page) for page in api.pages(f"{JOBS}/cases", where='{"id": "449"}')] == [0, 0, 1]


def test_a_cursor_fits_only_its_own_listing(api, repairs):
    cursor = api.ok("GET", f"{JOBS}/cases?limit=1")["next"]
    for query in (f"cases?order_by=id&cursor={cursor}", f"usage?cursor={cursor}", "cases?cursor=é"):
        assert "cursor" in api.refused(422, "GET", f"{JOBS}/{query}")


def test_decisions_are_listed_the_latest_first(api, repairs):
    made = [api.ok("POST", f"{JOBS}/{verb}", {"problem": "leak"}) for verb in ("retrieve", "route", "retrieve")]
    listed = [each["id"] for page in api.pages(f"{JOBS}/decisions", limit=2) for each in page]
    assert listed == sorted((each["id"] for each in made), reverse=True)
    assert [each["agent"] for each in api.ok("GET", f"{JOBS}/decisions?kind=routing")["items"]] == [made[1]["agent"]]


def test_a_schema_cannot_drop_a_text_memory_and_answers_say_that_it_is_not_used(api, lore):
    lore.casebook("jobs", Schema(problem=Text(memory="custom"))).retain({"problem": "Leak"})
    assert "text memory" in api.refused(422, "PUT", f"{JOBS}/schema", {"prior": 0.25})
    api.ok("PUT", f"{JOBS}/schema", api.ok("GET", f"{JOBS}/schema") | {"prior": 0.25})
    assert "keywords alone" in api.ok("POST", f"{JOBS}/retrieve", {"problem": "leak"})["notes"][0]


def test_refusals_are_in_plain_words(start, notes, repairs):
    api = start(notes)
    assert 'a whole number of at most 1000 for "k"' in api.refused(422, "POST", f"{JOBS}/retrieve", {"k": 1001})
    assert "caselore import" in api.refused(422, "POST", f"{JOBS}/import", content=b"id,problem\nj1,Leak")
    said = api.refused(400, "POST", "/provenance", {"issueRepo": "a/b", "issueNumber": 1, "geIds": ["GE-9"]})
    assert ("GE-9" in said, "|" in said) == (True, False)


def test_writers_that_wait_for_one_casebook_hold_up_no_other_and_are_bounded(api, lore, repairs, monkeypatch):
    monkeypatch.setattr("caselore.http.queues._MAX_PER_CASEBOOK", 20)
    lore.casebook("other")
    with ThreadPoolExecutor(24) as pool:
        with repairs._book.writing():
            sent = [pool.submit(api.post, f"{JOBS}/cases/j1/outcomes", json={"success": True}) for _ in range(24)]
            assert [each.result().status_code for each in islice(as_completed(sent, 30), 4)] == [503] * 4
            # It needs a writer's thread but not SQLite's one lock.
            api.ok("POST", "/v1/casebooks/other/route", {"candidates": ["acme"], "track": False})
        assert [each.result().status_code for each in sent].count(200) == 20
    assert repairs.get("j1").outcome_count == 21


def test_a_features_values_come_in_pages_with_their_counts(api, repairs):
    pages = list(api.pages(f"{JOBS}/values/trade", limit=1))
    assert pages == [[{"value": "plumbing", "count": 32}], [{"value": "wiring", "count": 16}]]
    assert 'Did you mean "trade"' in api.refused(422, "GET", f"{JOBS}/values/trad")


def test_a_dropped_casebook_is_gone_and_its_name_is_free(api, lore, repairs):
    lore.casebook("other").retain({"problem": "Leak"})
    api.ok("POST", f"{JOBS}/retrieve", {"problem": "leak"})
    api.ok("DELETE", JOBS, status=204)
    assert lore.casebooks() == ["other"]
    api.refused(404, "DELETE", JOBS)
    api.refused(404, "POST", f"{JOBS}/retrieve", {"problem": "leak"})
    api.ok("POST", f"{JOBS}/cases", {"problem": "New leak"})
    assert len(api.ok("POST", f"{JOBS}/retrieve", {"problem": "leak"})["matches"]) == 1


def test_every_tools_schema_is_described_and_one_that_strict_clients_accept(start, notes):
    tools = start(notes).ok("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})["result"]["tools"]
    assert {"recall", "gardenSearch"} < {tool["name"] for tool in tools}
    for tool in tools:
        text = json.dumps(tool["inputSchema"])
        assert [each for each in ('"items": {}', '"type": "null"', '"default": null', "$ref") if each in text] == []
        assert all(argument["description"] for argument in tool["inputSchema"]["properties"].values())
