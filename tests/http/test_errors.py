import logging
from pathlib import Path

import pytest

from caselore import Schema, Text
from caselore.http import limits

JOBS = "/v1/casebooks/jobs"
EVERYWHERE = [f"{JOBS}/retrieve", "/mcp", "/"]


def test_bad_input_is_named(api, repairs):
    assert 'Did you mean "where"' in api.refused(422, "POST", f"{JOBS}/retrieve", {"wher": {}})
    assert 'Did you mean "trade"' in api.refused(422, "POST", f"{JOBS}/retrieve", {"features": {"trad": 1}})
    assert 'Did you mean "where"' in api.refused(422, "GET", f"{JOBS}/cases?wher=1")
    assert "twice" in api.refused(422, "GET", f"{JOBS}/cases?limit=1&limit=2")
    assert "query string" in api.refused(422, "POST", f"{JOBS}/retrieve?k=3")
    assert "UTF-8" in api.refused(422, "GET", f"{JOBS}/cases/%FF")
    for body in (b"{", b"\xff", b'{"problem": "\xff"}', b'{"problem": "\\ud800"}', b'{"features": {"rooms": NaN}}'):
        api.refused(422, "POST", f"{JOBS}/retrieve", content=body)
    api.refused(404, "GET", f"{JOBS}/cases/nope")
    api.refused(404, "GET", "/v1/nope")
    api.refused(404, "GET", "/search?q=x")
    api.refused(405, "GET", "/mcp")
    api.refused(405, "PUT", f"{JOBS}/cases")
    assert api.put(f"{JOBS}/cases").headers["allow"] == "POST, GET"


def test_counts_have_limits(api, repairs):
    assert str(limits.K) in api.refused(422, "POST", f"{JOBS}/retrieve", {"k": limits.K + 1})
    api.refused(422, "GET", f"{JOBS}/cases?limit={limits.PAGE + 1}")
    api.refused(413, "POST", f"{JOBS}/import", [{"problem": "x"}] * (limits.BATCH + 1))
    api.refused(413, "POST", f"{JOBS}/import", content=b'{"problem": "x"}\n' * (limits.BATCH + 1))
    assert len(repairs) == 48


def test_bodies_have_limits_everywhere(api):
    for path in EVERYWHERE:
        api.refused(413, "POST", path, content=b" " * (limits.BODY_BYTES + 1))
        api.refused(413, "POST", path, content=iter([b" " * limits.BODY_BYTES, b" "]))
        assert "nested" in api.refused(422, "POST", path, content=b"[" * 100_000)


def test_brackets_in_text_are_not_nesting(api):
    deepest = []
    for _ in range(30):
        deepest = [deepest]
    record = {"problem": '\\"[{' * 100 + "\\", "plan": [{"action": "[" * 100, "params": {"a": deepest}}]}
    assert api.ok("POST", f"{JOBS}/import", [record])["count"] == 1


def test_every_limit_is_documented():
    page = (
        (Path(__file__).parents[2] / "docs" / "reference" / "limits.md")
        .read_text(encoding="utf-8")
        .partition("## HTTP")[2]
    )
    assert [name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in page] == []


def test_other_hosts_and_sites_are_refused_everywhere(api):
    foreign = [{"Origin": each} for each in ("http://other.example", "null", "http://127.0.0.1:1")]
    foreign += [{"Host": "other.example"}, {"Host": "localhost.other.example"}, {"Sec-Fetch-Site": "cross-site"}]
    for path in EVERYWHERE:
        for headers in foreign:
            api.refused(403, "POST", path, headers=headers)
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    for headers in ({"Origin": str(api.base_url).rstrip("/")}, {"Host": "LOCALHOST:80"}, {"Host": "[::1]"}, link):
        api.ok("GET", "/v1/casebooks", headers=headers)


def test_an_exposed_server_needs_a_token_and_answers_to_its_names(start):
    api = start(exposed=True, hosts=["lore.example"])
    api.refused(401, "GET", "/v1/casebooks")
    api.ok("GET", "/health", headers={"Host": "lore.example", "Origin": "https://lore.example"})
    api.ok("GET", "/health", headers={"Host": "192.0.2.7:8765"})
    api.refused(403, "GET", "/health", headers={"Host": "other.example"})


def test_a_failing_store_is_explained_in_the_log_alone(api, lore, repairs, caplog):
    with lore._store.write(None) as tx:
        tx.execute("DROP TABLE outcomes")
    told = [api.refused(503, "GET", f"{JOBS}/cases/j1"), api.tool("get_case", case_id="j1")]
    with lore._store.write(None) as tx:
        tx.execute("DROP TABLE tokens")
    told.append(api.refused(503, "GET", "/health"))
    assert all(each.endswith("its log says why. Try again.") and "/" not in each for each in told)
    assert "outcomes" in caplog.text


def test_a_model_that_cannot_load_keeps_its_path_private(api, lore, tmp_path, caplog):
    pytest.importorskip("onnxruntime")
    (tmp_path / "tokenizer.json").write_text("{")
    (tmp_path / "model.onnx").write_text("")
    lore.casebook("jobs", Schema(problem=Text(embedder=str(tmp_path))))
    assert "/" not in api.refused(503, "POST", f"{JOBS}/embed")
    assert [each.levelno for each in caplog.records if "embedding model" in each.message] == [logging.ERROR]
