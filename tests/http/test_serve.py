import os
import signal
import socket
import subprocess
import sys

import anyio
import pytest
from mcp import Client

from caselore.cli import main

JOBS = "/v1/casebooks/jobs"


@pytest.mark.parametrize("words", [["--host", "0.0.0.0"], ["--host", ""], ["--allow-host", "lore.example"]])
def test_it_will_not_be_reachable_from_elsewhere_without_a_token(words, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("caselore.mcp.transports.bind", lambda *_: pytest.fail("It went on to listen."))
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
        '[[operations]]\ninclude-path-regex = "/cases/[{]id[}]"\nexclude-method = "DELETE"\n'
        'parameters = { "path.casebook" = "jobs", "path.id" = "j1" }\n'
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = ["--checks", checks, "--max-examples", examples, "--seed", "1", "--phases", "examples,fuzzing"]
    options += ["--header", f"Authorization: Bearer {tokens('create')['token']}", "--suppress-health-check", "all"]
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as run; run()", "run", str(url)]
    done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Authentication failed" not in done.stdout
