import os
import signal
import socket
import subprocess
import sys
from functools import partial

import anyio
import pytest
from mcp import Client
from starlette.testclient import TestClient

import caselore
from caselore.cli import main
from caselore.http.access import Gate
from caselore.http.app import create_app

JOBS = "/v1/casebooks/jobs"


@pytest.mark.parametrize("words", [["--host", "0.0.0.0"], ["--host", ""], ["--allow-host", "lore.example"]])
def test_it_will_not_be_reachable_from_elsewhere_without_a_token(words, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("caselore.mcp.protocol.bind", lambda *_: pytest.fail("It went on to listen."))
    assert main(["serve", "--db", str(tmp_path / "new.db"), *words]) == 1
    assert "caselore token create" in capsys.readouterr().err
    assert os.listdir(tmp_path) == []


def test_the_log_has_each_request_and_no_secret_or_forged_line(serve, tokens):
    made = tokens("create")
    process, api = serve()
    api.using(made["token"]).ok("POST", f"{JOBS}/cases", {"problem": "private words"})
    api.get(f"{JOBS}/cases/x%0A2026%20INFO%20forged?where=private")
    api.get(f"/v1/{made['token']}")
    process.terminate()
    log = process.communicate()[1]
    assert len(log.splitlines()) == 3
    assert f"POST {JOBS}/cases 200" in log
    assert f"token={made['id']}" in log
    assert made["token"][-48:] not in log
    assert "private" not in log


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_stopping_finishes_requests_and_flushes_the_log(serve, repairs, notes, stop):
    process, api = serve("--garden", notes, "--quiet")
    body = b'{"problem": "leak"}'
    with socket.create_connection(("127.0.0.1", api.base_url.port)) as client:
        head = f"POST {JOBS}/retrieve HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        client.sendall(head.encode() + b"Expect: 100-continue\r\n\r\n")
        assert b" 100 " in client.recv(1000)
        process.send_signal(stop)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        client.sendall(body)
        assert b" 200 " in client.recv(1000)
        assert process.communicate()[1] == ""
    assert process.returncode in (0, 130)
    assert sum(each.retrievals for each in repairs.usage()) == 5


def test_the_sdks_client_talks_to_the_mounted_mcp(api, repairs):
    async def recall():
        async with Client(str(api.base_url.join("/mcp"))) as client:
            return (await client.call_tool("recall", {"problem": "flickering"})).content[0].text

    assert "Flickering light" in anyio.run(recall)


def test_schemathesis_finds_no_server_error(start, repairs, notes, tokens, tmp_path):
    pytest.importorskip("schemathesis")
    url, examples = start(notes).base_url.join("/openapi.json"), os.environ.get("CASELORE_FUZZ_EXAMPLES", "5")
    # Most made-up names would end at a 404.
    (tmp_path / "schemathesis.toml").write_text(
        '[parameters]\n"path.casebook" = "jobs"\n'
        '[[operations]]\ninclude-path-regex = "/cases/[{]id[}]"\n'
        'parameters = { "path.casebook" = "jobs", "path.id" = "j1" }\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", examples, "--seed", "1", "--phases", "examples,fuzzing"]
    options += ["--header", f"Authorization: Bearer {tokens('create')['token']}", "--suppress-health-check", "all"]
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as run; run()", "run", str(url)]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Authentication failed" not in done.stdout


def test_every_tenant_is_searched_through_the_index(serve, repairs, tokens, tmp_path):
    pytest.importorskip("qdrant_client")
    _, api = serve("--index", f"qdrant-local:{tmp_path / 'qdrant'}", "--quiet")
    found = api.ok("POST", f"{JOBS}/retrieve", {"problem": "flickering"})
    assert (found["approximate"], found["matches"][0]["case"]["problem"]) == (True, "Flickering light")
    api.using(tokens("create", "--tenant", "acme")["token"])
    api.ok("POST", f"{JOBS}/import", [{"id": id, "problem": "Flickering lamp"} for id in "ab"])
    for left in (["a", "b"], ["b"]):
        found = api.ok("POST", f"{JOBS}/retrieve", {"problem": "flickering"})
        assert (found["approximate"], sorted(each["case"]["id"] for each in found["matches"])) == (True, left)
        api.ok("POST", f"{JOBS}/erase", {"ids": left[:1]}, 204)
    assert api.ok("GET", "/health") == {"status": "ok"}


def test_an_index_that_cannot_work_stops_the_start_and_shows_in_the_health(location, repairs, tmp_path, capsys):
    pytest.importorskip("qdrant_client")
    (blocker := tmp_path / "file").touch()
    assert main(["serve", "--db", location, "--port", "0", "--index", f"qdrant-local:{blocker}"]) == 1
    assert "Qdrant at" in capsys.readouterr().err
    app = create_app(Gate(partial(caselore.open, location, index=f"qdrant-local:{blocker}")))
    with TestClient(app, "http://localhost") as api:
        for expected in ((503, "degraded"), (200, "ok")):
            status = api.post(f"{JOBS}/retrieve", json={"problem": "leak"}).status_code
            assert (status, api.get("/health").json()["status"]) == expected
            if blocker.is_file():
                blocker.unlink()


def test_the_log_names_the_gardens_casebook_and_says_when_it_is_new(serve, lore, notes):
    for is_new in (True, False):
        said = serve("--garden", notes)[0].stderr.readline()
        assert (f'"{lore.casebooks()[0]}"' in said, "is new" in said) == (True, is_new)
