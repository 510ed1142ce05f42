"""How much one tenant's slow requests delay another tenant's quick one, through `caselore serve`.

    python benchmarks/tenants.py [KIND ...]

A kind is the start of a row's name, or "throughput" for what sharing a server costs quick requests.
"""

import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

import caselore
from caselore import admin

PENDING = 16
# Under the size from which the console caches its reports, so that each page is worked out afresh.
CASES = 4_000
LOADED_SECONDS, IDLE_SECONDS, PAUSE_SECONDS = 2, 0.6, 0.01
THROUGHPUT_ROUNDS, THROUGHPUT_CLIENTS = 3, 8
JOBS = "/v1/casebooks/jobs"
LONG_QUERY = {"problem": " ".join(f"w{word}" for word in range(300)), "track": False}
RECALL = {"name": "recall", "arguments": {"problem": LONG_QUERY["problem"], "casebook": "jobs"}}
QUICK_READ = ("POST", f"{JOBS}/retrieve", {"problem": "leak"})
SLOW_REQUESTS = {
    "retrieve, k=1000": ("POST", f"{JOBS}/retrieve", {"problem": "w1 w2 w3", "k": 1000, "track": False}),
    "filtered scan": ("GET", JOBS + '/cases?where={"meta.n":-1}', None),
    "route": ("POST", f"{JOBS}/route", LONG_QUERY),
    "calibrate": ("POST", f"{JOBS}/calibrate", LONG_QUERY),
    "export": ("GET", f"{JOBS}/export", None),
    "console page": ("GET", "/console/overview?book=jobs", None),
    "MCP recall": ("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": RECALL}),
}


def workloads():
    """By name, the requests that each of the busy tenant's clients sends."""
    named = {name: [cycle([request]) for _ in range(PENDING)] for name, request in SLOW_REQUESTS.items()}
    named["all of those at once"] = [cycle([request]) for request in [*SLOW_REQUESTS.values()] * PENDING][:PENDING]
    for verb in ("retrieve", "route"):
        # The first builds each casebook's index, and the second makes its fit.
        named[f"first {verb} of a casebook"] = [
            [("POST", f"/v1/casebooks/cold-{number}/{verb}", LONG_QUERY)] for number in range(PENDING)
        ]
    return named


def fill(path):
    """Store the two tenants' cases, and give their tokens."""
    chance = random.Random(0)

    def case(number):
        problem = " ".join(f"w{int(5_000 ** chance.random())}" for _ in range(60))
        outcome = {"agent": chance.choice("abcdef"), "success": chance.random() < 0.6, "results": {"cost": number % 9}}
        return {"problem": problem, "meta": {"n": number}, "outcomes": [outcome]}

    cases = list(map(case, range(CASES)))
    with caselore.open(path, tenant="busy") as busy, caselore.open(path, tenant="quick") as quick:
        busy.casebook("jobs").retain_many(cases)
        for number in range(PENDING):
            busy.casebook(f"cold-{number}").retain_many(cases[: CASES // 4])
        for lore in (busy, quick):
            lore.casebook("small" if lore is busy else "jobs").retain({"problem": "Leak under the sink"})
        return [admin.create_token(lore, may_write=True)[1] for lore in (busy, quick)]


@contextmanager
def serving(path):
    """The address of a new server."""
    command = [sys.executable, "-m", "caselore", "serve", "--db", str(path), "--port", "0", "--quiet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split("//")[-1].strip()
        finally:
            server.terminate()


def send(address, token, requests, stop, pause=0):
    """Send requests one after another until `stop()` is true, and give the seconds that each took."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Accept": "*/*"}
    seconds = []
    with closing(HTTPConnection(address)) as connection:
        for method, path, body in requests:
            start = time.perf_counter()
            connection.request(method, path, body and json.dumps(body).encode(), headers)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer[:300]
            assert b'"isError":true' not in answer[-200:], answer[:300]
            seconds.append(time.perf_counter() - start)
            if stop():
                break
            time.sleep(pause)
    return seconds


def after(seconds):
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() > end


def delay(address, busy, quick, clients):
    """The quick tenant's times when the server is idle and while the clients run, and the busy tenant's rate."""
    idle = send(address, quick, cycle([QUICK_READ]), after(IDLE_SECONDS), PAUSE_SECONDS)
    stop, start, is_late = threading.Event(), time.perf_counter(), after(LOADED_SECONDS)
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(send, address, busy, requests, stop.is_set) for requests in clients]
        time.sleep(5 * PAUSE_SECONDS)
        try:
            loaded = send(
                address, quick, cycle([QUICK_READ]), lambda: is_late() or all(c.done() for c in running), PAUSE_SECONDS
            )
        finally:
            stop.set()
        answered = sum(len(client.result()) for client in running)
    return median(idle), loaded, answered / (time.perf_counter() - start)


def fairness(path, busy, quick, chosen):
    print(f"| {PENDING} requests pending | Idle | Median | p95 | Slowest | The busy tenant's requests a second |")
    print("|---|---|---|---|---|---|")
    with serving(path) as address:
        send(address, busy, SLOW_REQUESTS.values(), bool)
        for name, clients in chosen.items():
            idle, loaded, rate = delay(address, busy, quick, clients)
            figures = median(loaded), quantiles(loaded, n=20, method="inclusive")[-1], max(loaded)
            cells = " | ".join(f"{seconds / idle:.1f} times" for seconds in figures)
            print(f"| {name} | {1000 * idle:.1f} ms | {cells} | {rate:.1f} |", flush=True)


def throughput(path, busy, quick):
    """One tenant's requests a second, on a server that has seen no other tenant and on one that has."""
    loads = {"one-case retrieve": ("POST", "/v1/casebooks/small/retrieve", {"problem": "leak", "track": False})}
    loads |= {name: SLOW_REQUESTS[name] for name in ("retrieve, k=1000", "filtered scan")}

    def rate(address, request):
        start, stop = time.perf_counter(), after(1)
        with ThreadPoolExecutor(THROUGHPUT_CLIENTS) as pool:
            clients = [pool.submit(send, address, busy, cycle([request]), stop) for _ in range(THROUGHPUT_CLIENTS)]
        return sum(len(client.result()) for client in clients) / (time.perf_counter() - start)

    with serving(path) as alone, serving(path) as shared:
        send(shared, quick, [QUICK_READ], bool)
        for name, request in loads.items():
            for address in (alone, shared):
                send(address, busy, [request], bool)
            # In turns, so that other work on the machine weighs on both alike.
            rounds = [(rate(alone, request), rate(shared, request)) for _ in range(THROUGHPUT_ROUNDS)]
            rates = [median(column) for column in zip(*rounds, strict=True)]
            print(f"{name}, {THROUGHPUT_CLIENTS} at a time: {rates[0]:.0f} a second alone, {rates[1]:.0f} shared")


def main(*kinds):
    with tempfile.TemporaryDirectory() as folder:
        tokens = fill(path := Path(folder, "lore.db"))
        if chosen := {name: clients for name, clients in workloads().items() if name.startswith(kinds or "")}:
            fairness(path, *tokens, chosen)
        if not kinds or "throughput" in kinds:
            throughput(path, *tokens)


if __name__ == "__main__":
    main(*sys.argv[1:])
