"""How much one tenant's slow reads delay another tenant's quick one, through `caselore serve`.

python benchmarks/tenants.py
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import caselore
from caselore import admin

PENDING = 16
SAMPLES = 60
# Each is a request of the busy tenant's. A query holds its casebook's index, and a scan holds nothing.
SLOW_READS = {
    "retrieve, k=1000": ("POST", "/retrieve", {"problem": "w1 w2 w3", "k": 1000, "track": False}),
    "filtered scan": ("GET", '/cases?where={"meta.n":-1}', None),
}
QUICK_READ = ("POST", "/retrieve", {"problem": "leak"})


def fill(path):
    """Store the two tenants' cases, and give their tokens."""
    rng = random.Random(0)
    texts = (" ".join(f"w{rng.randrange(500)}" for _ in range(60)) for _ in range(5_000))
    tenants = {"busy": [{"problem": text, "meta": {"n": n}} for n, text in enumerate(texts)]}
    tenants["quick"] = [{"problem": "Leak under the sink"}]
    for tenant, cases in tenants.items():
        with caselore.open(path, tenant=tenant) as lore:
            lore.casebook("jobs").retain_many(cases)
            yield admin.create_token(lore, may_write=True)[1]


def send(connection, token, method, path, body):
    """Make one request, and give its seconds."""
    start = time.perf_counter()
    body = body and json.dumps(body).encode()
    connection.request(method, f"/v1/casebooks/jobs{path}", body, {"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    response.read()
    assert response.status == 200
    return time.perf_counter() - start


def quick_times(address, token):
    with closing(HTTPConnection(address)) as connection:
        times = []
        for _ in range(SAMPLES):
            times.append(send(connection, token, *QUICK_READ))
            time.sleep(0.01)
        return sorted(times)


def keep_busy(address, token, request, stop):
    with closing(HTTPConnection(address)) as connection, suppress(OSError):
        while not stop.is_set():
            send(connection, token, *request)


def main():
    with tempfile.TemporaryDirectory() as folder:
        busy, quick = fill(path := Path(folder, "lore.db"))
        command = [sys.executable, "-m", "caselore", "serve", "--db", str(path), "--port", "0", "--quiet"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                address = server.stderr.readline().split("//")[-1].strip()
                for name, request in SLOW_READS.items():
                    with closing(HTTPConnection(address)) as connection:
                        alone = min(send(connection, busy, *request) for _ in range(2))
                    idle = statistics.median(quick_times(address, quick))
                    stop = threading.Event()
                    callers = [
                        threading.Thread(target=keep_busy, args=(address, busy, request, stop)) for _ in range(PENDING)
                    ]
                    for caller in callers:
                        caller.start()
                    time.sleep(0.2)
                    loaded = quick_times(address, quick)
                    stop.set()
                    for caller in callers:
                        caller.join()
                    median = statistics.median(loaded)
                    print(
                        f"{PENDING} of {name} ({1000 * alone:.0f} ms each): idle {1000 * idle:.1f} ms, "
                        f"median {1000 * median:.1f} ms ({median / idle:.1f} times), worst {1000 * loaded[-1]:.0f} ms"
                    )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
