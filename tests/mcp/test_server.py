import http.client
import json
import signal
import socket
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from caselore.cli import main

HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}},
}


def test_http_refuses_other_hosts_and_origins_and_stops_cleanly(spawn):
    process = spawn("--http", "--port", 0)
    url = urlsplit(process.stderr.readline().split()[-1])

    def status(**headers):
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        with closing(http.client.HTTPConnection(url.hostname, url.port, timeout=60)) as connection:
            connection.request("POST", url.path, json.dumps(HELLO), headers)
            return connection.getresponse().status

    assert [status(), status(Host="site.example"), status(Origin="https://site.example")] == [200, 421, 403]
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def test_a_large_unindexed_folder_holds_up_neither_the_handshake_nor_the_exit(spawn, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for n in range(1500):
        (folder / f"GE-{n}.md").write_text(f"---\ntitle: [broken {n}\n---\n" + f"word{n} text " * 200)
    process = spawn("--garden", folder)
    process.stdin.write(json.dumps(HELLO) + "\n")
    process.stdin.flush()
    assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "caselore"
    out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (0, "")
    assert "Traceback" not in err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--http", "--host", "0.0.0.0"], "no authentication"),
        (["--port", "9"], "need --http"),
        (["--embeddings"], "needs --garden"),
        (["--garden", "no-such-folder"], "no folder"),
    ],
)
def test_a_wrong_command_says_why_and_creates_nothing(words, said, tmp_path, capsys):
    assert main(["mcp", "--db", str(tmp_path / "lore.db"), *words])
    assert said in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_port_in_use_is_named(location, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["mcp", "--db", location, "--http", "--port", str(taken.getsockname()[1])]) == 1
    assert "Choose another with --port" in capsys.readouterr().err


def test_a_missing_extra_says_how_to_install_it(location, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert main(["mcp", "--db", location]) == 1
    assert 'pip install ".[mcp]"' in capsys.readouterr().err


def test_http_does_not_serve_a_database_that_has_had_a_token(spawn, location):
    url = urlsplit(spawn("--http", "--port", 0).stderr.readline().split()[-1])
    assert main(["token", "create", "--read-only", "--db", location]) == 0
    call = HELLO | {"method": "tools/call", "params": {"name": "remember", "arguments": {"problem": "Leak"}}}
    with closing(http.client.HTTPConnection(url.hostname, url.port, timeout=60)) as connection:
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        connection.request("POST", url.path, json.dumps(call), headers)
        assert b"caselore serve" in connection.getresponse().read()
    later = spawn("--http", "--port", 0)
    assert "caselore serve" in later.stderr.readline()
    assert later.wait(60) == 1
