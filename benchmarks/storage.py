"""What many tenants cost one server, and what an erase and the retrieval log cost a SQLite file.

    python benchmarks/storage.py [--tenants 10000] [--cases 20]

The server is `caselore serve` in a process of its own, with at most 1,024 open files. It needs Linux, for its figures.
"""

import argparse
import http.client
import json
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

import caselore
from caselore import admin
from caselore.retain import copy
from caselore.tenants import Tenants

OPEN_FILES = 1024


def text(chance: random.Random, words: int) -> str:
    return " ".join(f"w{int(30_000 ** chance.random())}" for _ in range(words))


def cases(count: int, words: int = 30) -> Iterator[dict[str, Any]]:
    chance = random.Random(1)
    for number in range(count):
        features = {"trade": chance.choice("abcdef"), "rooms": chance.randint(1, 9)}
        outcome = {"agent": chance.choice("xyz"), "success": chance.random() < 0.6}
        yield {"id": f"c{number}", "problem": text(chance, words), "features": features, "outcomes": [outcome]}


def serve_many(folder: Path, count: int, cases_each: int) -> None:
    # Built in memory and copied, which spares a sync to disk for each tenant.
    with closing(Tenants(caselore.open(":memory:"), budget_mb=1)) as tenants:
        records, secrets = list(cases(cases_each)), []
        for number in range(count):
            lore = tenants.lore(f"tenant-{number}")
            lore.casebook("jobs").retain_many(records)
            secrets.append(admin.create_token(lore, may_write=True)[1])
        with caselore.open(folder / "lore.db") as target:
            copy.copy_database(tenants.home._store, target._store)
    command = [sys.executable, "-m", "caselore", "serve", "--db", str(folder / "lore.db"), "--port", "0", "--quiet"]

    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=limit_files) as server:
        try:
            assert server.stderr is not None
            port = re.findall(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[0]
            threading.Thread(target=shutil.copyfileobj, args=(server.stderr, sys.stderr), daemon=True).start()
            connection, seconds = http.client.HTTPConnection("127.0.0.1", int(port)), []
            for secret in secrets:
                start = time.perf_counter()
                body, headers = json.dumps({"problem": "w1 w20 w300"}), {"Authorization": f"Bearer {secret}"}
                connection.request("POST", "/v1/casebooks/jobs/retrieve", body, headers)
                answer = connection.getresponse().read()
                assert json.loads(answer)["matches"], answer
                seconds.append(time.perf_counter() - start)
            peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0])
            files = len(list(Path(f"/proc/{server.pid}/fd").iterdir()))
        finally:
            server.terminate()
    print(f"{count:,} tenants of {cases_each} cases: peak memory {peak_kb / 1000:.0f} MB, {files} open files")
    slow = sorted(seconds)[count * 99 // 100]
    print(f"  a tenant's first retrieve: {median(seconds) * 1000:.1f} ms, p99 {slow * 1000:.1f} ms")


def erase_beside(folder: Path, count: int) -> None:
    path = folder / f"erase-{count}.db"
    with caselore.open(path, tenant="large") as large, caselore.open(path, tenant="small") as small:
        large.casebook("jobs").retain_many(cases(count, words=400))
        (book := small.casebook("jobs")).retain_many(cases(4))
        seconds = []
        for number in range(3):
            start = time.perf_counter()
            book.erase(f"c{number}")
            seconds.append(time.perf_counter() - start)
    print(f"erasing one case of a {path.stat().st_size / 1e6:.0f} MB file: {median(seconds):.2f} s")


def log_sizes(folder: Path) -> None:
    chance, path, count = random.Random(2), folder / "logs.db", 50

    def size() -> int:
        return path.stat().st_size

    agents = [f"vendor-{number % 7}/model-{chance.getrandbits(24):x}" for number in range(60)]
    with caselore.open(path) as lore:
        lore.casebook("jobs").retain_many(
            case
            | {
                "outcomes": [
                    {"agent": agent, "success": chance.random() < 0.5, "results": {"cost": chance.random()}}
                    for agent in agents
                ]
            }
            for case in cases(200)
        )
        lore.casebook("jobs").route("w1", track=False)
    before = size()
    with caselore.open(path) as lore:
        for _ in range(count):
            lore.casebook("jobs").route(text(chance, 10), costs={"cost": 0.1})
    print(f"a routing among {len(agents)} agents: {(size() - before) / count / 1000:.1f} kB")
    before, problems = size(), [text(chance, 2000) for _ in range(count)]
    with caselore.open(path) as lore:
        for problem in problems:
            with lore.casebook("jobs").attempt(problem, candidates=agents[:3], timeout=600) as attempt:
                attempt.finish(True)
    length = sum(map(len, problems))
    print(f"an attempt on {length / count / 1000:.0f} kB of text: {(size() - before) / length:.1f} times its text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=10_000)
    parser.add_argument("--cases", type=int, default=20, help="How many cases each tenant has.")
    parser.add_argument("parts", nargs="*", default=["logs", "erase", "server"], help="logs, erase or server")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "logs" in arguments.parts:
            log_sizes(Path(scratch))
        for count in (2_500, 25_000) if "erase" in arguments.parts else ():
            erase_beside(Path(scratch), count)
        if "server" in arguments.parts:
            serve_many(Path(scratch), arguments.tenants, arguments.cases)


if __name__ == "__main__":
    main()
