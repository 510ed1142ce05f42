import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial

import httpx
import pytest
import uvicorn
from console_site import client, jobs, own_client, shared_site, site  # noqa: F401

import caselore
from caselore.cli import main
from caselore.garden.watcher import Watcher
from caselore.http.access import Gate
from caselore.http.app import create_app
from caselore.mcp.protocol import bind

NOTE = """---
id: GE-0001
title: Database is locked
type: gotcha
domain: sqlite
tags: [wal, locks]
score: 12
staleness_threshold: 730
verified_on: "sqlite: 3.40"
---
Writers wait for one another. Set a busy timeout.

See also: GE-0002
"""


class Api(httpx.Client):
    def ok(self, method, path, body=None, status=200, **options):
        response = self.request(method, path, json=body, **options)
        assert response.status_code == status, response.text
        return response.json() if response.content else None

    def refused(self, status, method, path, body=None, **options):
        """The message of a refusal, which has the one shape."""
        answer = self.ok(method, path, body, status, **options)
        assert sorted(answer) == ["code", "error"]
        return answer["error"]

    def pages(self, path, **params):
        page = {"next": ""}
        while page["next"] is not None:
            yield (page := self.ok("GET", path, params=params | {"cursor": page["next"]}))["items"]

    def tool(self, name, /, **arguments):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return self.ok("POST", "/mcp", call)["result"]["content"][0]["text"]

    def using(self, token):
        self.headers["Authorization"] = f"Bearer {token}"
        return self


@pytest.fixture
def start(location):
    """Starts a server on a thread, and gives a client of it."""
    with ExitStack() as stack:

        def start(garden=None, exposed=False, hosts=()):
            gate = Gate(partial(caselore.open, location), exposed=exposed)
            if watcher := garden and Watcher(garden, gate.home):
                watcher.start()
                assert watcher.ready(60)
            listener = stack.enter_context(bind("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(create_app(gate, hosts=hosts, watcher=watcher), log_config=None))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(Api(base_url=url, timeout=60, trust_env=False))

        yield start


@pytest.fixture
def api(start):
    return start()


@pytest.fixture
def serve(location):
    """Starts `caselore serve`, and gives the process and a client of it."""
    with ExitStack() as stack:

        def serve(*arguments):
            command = [sys.executable, "-m", "caselore", "serve", "--db", location, "--port", "0", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            url = process.stderr.readline().split()[-1]
            return process, stack.enter_context(Api(base_url=url, timeout=60, trust_env=False))

        yield serve


@pytest.fixture
def tokens(location, capsys):
    """Runs `caselore token`."""

    def tokens(*words):
        capsys.readouterr()
        assert main(["token", *words, "--db", location, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return tokens


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "notes" / "sqlite").mkdir(parents=True)
    (folder / "GE-0001.md").write_text(NOTE)
    (folder / "GE-0002.md").write_text("---\ntitle: Rebase loses commits\ndomain: git\n---\nUse the reflog.\n")
    # A sync does not trust the stamp of a file just written, and the watcher would store it in the middle of a test.
    time.sleep(0.1)
    return folder.parent


@pytest.fixture
def repairs(lore):
    book = lore.casebook("jobs")
    book.retain_many(
        {
            "id": f"j{n}",
            "problem": ("Leak under the sink", "Flickering light", "Dripping tap")[n % 3],
            "features": {"trade": ("plumbing", "wiring")[n % 3 == 1], "rooms": n % 5 if n % 7 else None},
            "plan": ["quote", {"action": "fix", "agent": "acme"}],
            "meta": {"mixed": (n % 4, f"text {n % 3}", "long " * 60 + str(n % 9), None, True)[n % 5]},
            "created_at": f"2026-01-01T00:{n:02}:00Z",
            "outcomes": [{"agent": ("acme", "zenith")[n % 2], "success": n % 4 > 0, "results": {"cost": 100 + n}}],
        }
        for n in range(48)
    )
    return book
