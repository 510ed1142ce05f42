import pytest

ISSUE = {"issueRepo": "acme/api", "issueNumber": 12}


@pytest.fixture
def api(start, notes):
    return start(notes)


def test_search_and_entries_have_hortoras_shapes(api):
    (hit,) = api.ok("GET", "/search?q=database+locked&domain=jvm&domain=sqlite&tags=wal,x&limit=500&type=")
    shared = {"id": "GE-0001", "title": "Database is locked", "domain": "sqlite", "type": "gotcha", "score": 12}
    shared |= {"body": hit["body"], "source": "notes", "sourcePrefix": "GE"}
    assert 0 < hit.pop("relevance") <= 1
    assert hit == shared | {"tags": ["wal", "locks"], "stalenessThreshold": "730", "verifiedOn": "sqlite: 3.40"}
    assert hit["body"].startswith("Writers wait")
    for name in ("GE-0001", "GE-0001.md", "sqlite/GE-0001.md", "sqlite%2FGE-0001"):
        assert api.ok("GET", f"/entries/{name}") == shared | {"seeAlsoIds": ["GE-0002"]}
    assert api.ok("GET", "/search?q=locked&domain=git") == []
    api.refused(404, "GET", "/entries/GE-9999")
    api.refused(400, "GET", "/search")


def test_provenance_is_recorded_once(api):
    given = ISSUE | {"specName": "design.md", "recordedBy": "planner"}
    for _ in range(2):
        assert api.ok("POST", "/provenance", given | {"geIds": ["GE-0001"]}, 201) == {"recorded": 1}
    (record,) = api.ok("GET", "/provenance", params=ISSUE)
    assert api.ok("GET", "/provenance/reverse?geId=GE-0001") == [record]
    assert record == given | {"geId": "GE-0001", "recordedAt": record["recordedAt"]}
    assert api.ok("GET", "/provenance/stats")["unreferencedCount"] == 1
    for bad in (ISSUE, ISSUE | {"geIds": []}, ISSUE | {"geIds": ["GE-9999"]}):
        api.refused(400, "POST", "/provenance", bad)


def test_a_retried_outcome_counts_once(api):
    rating = ISSUE | {"geId": "GE-0001", "workContext": "locked", "successRate": 0, "detail": None}
    for _ in range(2):
        assert "1 outcome." in api.ok("POST", "/api/garden/outcomes", rating)["message"]
    assert api.get("/api/garden/outcomes/report").text == "- GE-0001: Database is locked (confidence 0.40, 1 outcome)\n"
    api.refused(400, "POST", "/api/garden/outcomes", rating | {"successRate": 2})


def test_profiles_are_stored_and_deleted(api):
    api.ok("PUT", "/api/garden/profiles/a%2Fb", {"stack": "jdk:26"}, 204)
    assert api.ok("GET", "/api/garden/profiles") == ["a/b"]
    assert api.ok("GET", "/api/garden/profiles/a%2Fb") == {"name": "a/b", "stack": "jdk:26"}
    api.ok("DELETE", "/api/garden/profiles/a%2Fb", status=204)
    api.refused(404, "GET", "/api/garden/profiles/a%2Fb")


def test_reindexing_finds_a_new_note(api, notes):
    (notes / "GE-0003.md").write_text("# Clock skew\nUse a monotonic clock.")
    api.ok("POST", "/api/garden/reindex")
    assert api.ok("GET", "/search?q=monotonic")[0]["id"] == "GE-0003"


def test_mcp_has_both_sets_of_tools_and_names_no_path(api, notes):
    for text in (api.tool("gardenSearch", query="locked"), api.tool("gardenStatus")):
        assert "GE-0001" in text or "Indexed entries: 2" in text
        assert str(notes) not in text
    api.tool("remember", id="a", problem="Leak")
    assert api.ok("GET", "/v1/casebooks/cases/cases/a")["case"]["problem"] == "Leak"


def test_adaptive_search_has_hortoras_shape_and_leaves_out_what_is_off_topic(api):
    found = api.ok("GET", "/search/adaptive?q=database+locked&keywords=busy|timeout&domain=sqlite&limit=8")
    assert found.pop("results") == api.ok("GET", "/search?q=database+locked&keywords=busy|timeout")
    counts = {"requestedLimit": 8, "availableAboveFloor": 1, "floorFiltered": 0}
    assert found == counts | {"extended": False, "trimmed": False, "collectionReady": True}
    off_topic = api.ok("GET", "/search/adaptive?q=how+long+to+wait+before+baking+sourdough+bread+at+home")
    assert (off_topic["results"], off_topic["floorFiltered"]) == ([], 1)
    api.refused(400, "GET", "/search/adaptive")


def test_a_reindex_has_a_status(api):
    assert api.ok("POST", "/api/garden/reindex")["status"] == "ok"


def test_an_issue_may_be_a_trackers_key(api):
    issue = {"issueRepo": "acme/api", "issueNumber": "ENG-12"}
    api.ok("POST", "/provenance", issue | {"geIds": ["GE-0001"]}, 201)
    assert [record["geId"] for record in api.ok("GET", "/provenance", params=issue)] == ["GE-0001"]
