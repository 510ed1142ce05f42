"""Index URLs, outages and keys. Every server here is the test's own."""

import json
import os
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import caselore
from caselore import InputError, StoreError

pytest.importorskip("qdrant_client")

KEY = "k3y-s3cret"


@pytest.fixture
def server():
    """Answers every request with its `status`, quoting the key that it was sent."""

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.server.keys.append(self.headers["api-key"])
            self.send_response(self.server.status)
            self.end_headers()
            self.wfile.write(f"no good: {self.headers['api-key']}".encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as running:
        running.keys = []
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
@pytest.mark.parametrize(("status", "said"), [(503, "503 no good"), (403, "Set QDRANT_API_KEY"), (200, "failed")])
def test_writes_go_on_in_an_outage_and_no_message_has_the_key(server, monkeypatch, status, said):
    server.status = status
    monkeypatch.setenv("QDRANT_API_KEY", KEY)
    with caselore.open(":memory:", index=f"http://127.0.0.1:{server.server_port}") as lore:
        book = lore.casebook("jobs")
        book.retain({"id": "j1", "problem": "Leak under the sink"})
        assert book.record_outcome("j1", True).outcome_count == 1
        assert not server.keys
        with pytest.raises(StoreError, match=said) as raised:
            book.retrieve("leak")
        with book.attempt("Another leak") as attempt:
            assert attempt.degraded
            attempt.finish(True)
        assert len(book) == 2
    assert set(server.keys) == {KEY}
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_writes_made_in_an_outage_are_found_after_it(tmp_path):
    from qdrant_client import QdrantClient

    holder = QdrantClient(path=str(tmp_path))
    with caselore.open(":memory:", index=f"qdrant-local:{tmp_path}") as lore:
        book = lore.casebook("jobs")
        book.retain({"id": "j1", "problem": "Leak under the sink"})
        with pytest.raises(StoreError, match="already accessed"):
            book.retrieve("leak")
        holder.close()
        assert book.retrieve("leak").matches[0].case.id == "j1"


@pytest.mark.parametrize(
    "url",
    ["", "qdrant", "ftp://h", "http://", "http://h:x", f"http://u:{KEY}@h", f"http://h?k={KEY}", "qdrant-local:", 6333],
)
def test_a_bad_url_is_refused_unquoted_before_a_database_is_made(tmp_path, url):
    with pytest.raises(InputError, match="index") as raised:
        caselore.open(tmp_path / "lore.db", index=url)
    assert KEY not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_the_cli_takes_the_index_from_an_option_or_the_environment(tmp_path):
    with caselore.open(tmp_path / "lore.db") as lore:
        lore.casebook("jobs").retain({"id": "j1", "problem": "Leak under the sink"})

    def approximate(*options, **env):
        command = [
            sys.executable,
            "-m",
            "caselore",
            "retrieve",
            "leak",
            "--json",
            "--db",
            tmp_path / "lore.db",
            *options,
        ]
        found = json.loads(subprocess.run(command, env=os.environ | env, check=True, capture_output=True).stdout)
        assert found["matches"][0]["case"]["id"] == "j1"
        return found["approximate"]

    url = f"qdrant-local:{tmp_path / 'qdrant'}"
    assert approximate("--index", url, CASELORE_INDEX="unused")
    assert approximate(CASELORE_INDEX=url)
    assert not approximate(CASELORE_INDEX="")
