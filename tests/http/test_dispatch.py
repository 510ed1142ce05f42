import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import caselore

JOBS = "/v1/casebooks/jobs"
RECALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "recall", "arguments": {"problem": "x"}},
}
SLOW_READS = {
    "api": lambda api, headers: api.post(f"{JOBS}/retrieve", json={"problem": "x"}, headers=headers),
    "mcp": lambda api, headers: api.post("/mcp", json=RECALL, headers=headers),
    "console": lambda api, headers: api.get("/console/query?book=jobs&problem=x", headers=headers),
}


class Stall:
    """Holds each query of the tenant "busy" until it is released."""

    def __init__(self):
        self.started, self.count, self.released = threading.Semaphore(0), 0, threading.Event()

    def hold(self):
        self.count += 1
        self.started.release()
        assert self.released.wait(60)


@pytest.fixture
def stall(monkeypatch):
    stall, view = Stall(), caselore.Casebook._view

    def slow_view(book, *arguments, **options):
        if "slow" in book:
            stall.hold()
        return view(book, *arguments, **options)

    monkeypatch.setattr(caselore.Casebook, "_view", slow_view)
    yield stall
    stall.released.set()


@pytest.fixture
def tenants(api, tokens):
    """The headers of a tenant whose queries stall, and of one whose do not."""
    headers = [{"Authorization": f"Bearer {tokens('create', '--tenant', name)['token']}"} for name in ("busy", "quick")]
    for case_id, own in zip(("slow", "fast"), headers, strict=True):
        api.ok("POST", f"{JOBS}/cases", {"id": case_id, "problem": "x"}, headers=own)
    return headers


@pytest.mark.parametrize("interface", SLOW_READS)
def test_one_tenants_slow_reads_hold_up_no_other_tenant(api, tenants, stall, interface):
    busy, quick = tenants
    with ThreadPoolExecutor(48) as pool:
        pending = [pool.submit(SLOW_READS[interface], api, busy) for _ in range(48)]
        assert stall.started.acquire(timeout=30)
        for read in SLOW_READS.values():
            assert read(api, quick).status_code == 200
        assert 1 <= stall.count <= 2
        stall.released.set()
        assert {future.result().status_code for future in pending} == {200}


@pytest.mark.parametrize(("path", "body"), [(f"{JOBS}/retrieve", {"problem": "x"}), ("/mcp", RECALL)])
def test_work_that_has_not_started_is_dropped_when_its_client_hangs_up(api, tenants, stall, path, body):
    busy, quick = tenants
    content = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {busy['Authorization']}\r\nAccept: */*\r\n"
    request = f"{head}Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
    clients = [socket.create_connection(("127.0.0.1", api.base_url.port)) for _ in range(10)]
    for client in clients:
        client.sendall(request)
    assert stall.started.acquire(timeout=30)
    # Each of these is answered only after the server has seen what was sent before it.
    api.ok("GET", JOBS, headers=quick)
    for client in clients:
        client.close()
    api.ok("GET", JOBS, headers=quick)
    stall.released.set()
    api.ok("GET", JOBS, headers=busy)
    assert stall.count <= 2
