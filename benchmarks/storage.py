"""What many tenants cost one server, and what an erase, the retrieval log and an upgrade cost a SQLite file.

    python benchmarks/storage.py [--tenants 10000] [--large 40] [logs] [erase] [upgrade] [server]

The server is `caselore serve` in a process of its own, with at most 1,024 open files. It needs Linux, for its figures.
"""

import argparse
import http.client
import json
import random
import re
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import caselore
from caselore.retain import copy, tokens
from caselore.tenants import Tenants

OPEN_FILES = 1024
SMALL_CASES, LARGE_CASES = 20, 3_000
LONG_LOG = 100_000


def text(chance: random.Random, words: int) -> str:
    return " ".join(f"w{int(30_000 ** chance.random())}" for _ in range(words))


def cases(count: int, words: int = 30) -> Iterator[dict[str, Any]]:
    chance = random.Random(1)
    for number in range(count):
        features = {"trade": chance.choice("abcdef"), "rooms": chance.randint(1, 9)}
        outcome = {"agent": chance.choice("xyz"), "success": chance.random() < 0.6}
        yield {"id": f"c{number}", "problem": text(chance, words), "features": features, "outcomes": [outcome]}


def add_tenants(source: Path, target: caselore.Lore, names: list[str]) -> list[str]:
    """Give each of these tenants a copy of the source's casebook, and return a token for each."""
    with caselore.open(source) as original, original._store.read() as reading, target._store.write(None) as writing:
        for name in names:
            copy.transfer(reading, writing, None)
            writing.execute("UPDATE books SET tenant = ? WHERE tenant = 'default'", (name,))
    return [tokens.create(target._store, name, may_write=True)[1] for name in names]


def serve_many(folder: Path, count: int, large_count: int) -> None:
    """Each small tenant retrieves once. Each large one routes, which builds its index and makes a fit."""
    requests = []
    with caselore.open(folder / "lore.db") as target:
        for verb, size, tenants in (
            ("retrieve", SMALL_CASES, count - large_count),
            ("route", LARGE_CASES, large_count),
        ):
            with caselore.open(source := folder / f"{verb}.db") as lore:
                lore.casebook("jobs").retain_many(cases(size, words=30 if verb == "retrieve" else 100))
            names = [f"{verb}-{number}" for number in range(tenants)]
            requests += [(verb, secret) for secret in add_tenants(source, target, names)]
    random.Random(0).shuffle(requests)
    command = [sys.executable, "-m", "caselore", "serve", "--db", str(folder / "lore.db"), "--port", "0", "--quiet"]

    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=limit_files) as server:
        try:
            assert server.stderr is not None
            port = re.findall(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[0]
            threading.Thread(target=shutil.copyfileobj, args=(server.stderr, sys.stderr), daemon=True).start()
            connection, seconds = http.client.HTTPConnection("127.0.0.1", int(port)), defaultdict(list)
            for verb, secret in requests:
                start = time.perf_counter()
                body, headers = json.dumps({"problem": "w1 w20 w300"}), {"Authorization": f"Bearer {secret}"}
                connection.request("POST", f"/v1/casebooks/jobs/{verb}", body, headers)
                answer = connection.getresponse().read()
                assert json.loads(answer)["matches" if verb == "retrieve" else "precedents"], answer
                seconds[verb].append(time.perf_counter() - start)
            peak_kb = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0])
            files = len(list(Path(f"/proc/{server.pid}/fd").iterdir()))
        finally:
            server.terminate()
    print(f"{count:,} tenants, {large_count} of them large: peak memory {peak_kb / 1000:.0f} MB, {files} open files")
    for verb, times in seconds.items():
        slow = sorted(times)[len(times) * 99 // 100]
        print(f"  a tenant's first {verb}: {median(times) * 1000:.1f} ms, p99 {slow * 1000:.1f} ms")


def erase_beside(folder: Path, count: int) -> None:
    """A small tenant erases a case, while a large one in the same file keeps writing."""
    path = folder / f"erase-{count}.db"
    with closing(Tenants(caselore.open(path))) as tenants, ThreadPoolExecutor(1) as pool:
        (large := tenants.lore("large").casebook("jobs")).retain_many(cases(count, words=400))
        (small := tenants.lore("small").casebook("jobs")).retain_many(cases(4))
        erases, longest_writes = [], []
        for number in range(3):
            erasing, writes = pool.submit(timed, small.erase, f"c{number}"), [0.0]
            while not erasing.done():
                writes.append(timed(large.record_outcome, "c0", True))
                time.sleep(0.01)
            erases.append(erasing.result())
            longest_writes.append(max(writes))
    print(
        f"erasing one case of a {path.stat().st_size / 1e6:.0f} MB file: {median(erases):.2f} s, "
        f"during which another tenant's write waits up to {median(longest_writes):.2f} s"
    )


def timed(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def upgrade(folder: Path) -> None:
    """Open the format 1 sample, with its logged retrievals, estimates and routings repeated to make a long log."""
    path = shutil.copy(Path(__file__).parents[1] / "tests/promises/format-1/lore.db", folder / "old.db")
    with closing(sqlite3.connect(path)) as connection, connection:
        rows = cycle(connection.execute("SELECT * FROM retrievals").fetchall())
        copies = ((book, f"{number:021x}", *rest) for number, (book, _, *rest) in enumerate(islice(rows, LONG_LOG)))
        connection.executemany("INSERT INTO retrievals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", copies)
    megabytes = path.stat().st_size / 1e6
    seconds = timed(lambda: caselore.open(path).close())
    print(f"upgrading a log of {LONG_LOG:,} answers ({megabytes:.0f} MB) from format 1: {seconds:.1f} s")


def log_sizes(folder: Path) -> None:
    chance, count = random.Random(2), 50
    agents = [f"vendor-{number % 7}/model-{chance.getrandbits(24):x}" for number in range(60)]

    def growth(path: Path, work: Callable[[caselore.Casebook], object]) -> int:
        before = path.stat().st_size if path.exists() else 0
        with caselore.open(path) as lore:
            work(lore.casebook("jobs"))
        return path.stat().st_size - before

    def fill(tried_each: int, book: caselore.Casebook) -> None:
        def outcome(agent: str) -> dict[str, Any]:
            return {"agent": agent, "success": chance.random() < 0.5, "results": {"cost": chance.random()}}

        book.retain_many(
            case | {"solution": "Done", "outcomes": list(map(outcome, chance.sample(agents, tried_each)))}
            for case in cases(300)
        )
        book.route("w1", track=False)

    def route(book: caselore.Casebook) -> None:
        for _ in range(count):
            book.route(text(chance, 10), costs={"cost": 0.1})

    def attempt_each(problems: list[str], book: caselore.Casebook) -> None:
        for problem in problems:
            with book.attempt(problem, candidates=agents[:3], timeout=600) as attempt:
                attempt.finish(True)

    for tried_each in (60, 8, 1):
        growth(path := folder / f"logs-{tried_each}.db", partial(fill, tried_each))
        print(f"a routing among 60 agents, {tried_each} to a case: {growth(path, route) / count / 1000:.1f} kB")
    for words in (300, 1_000, 2_000, 5_000):
        problems = [text(chance, words) for _ in range(count)]
        length, grown = sum(map(len, problems)), growth(path, partial(attempt_each, problems))
        print(f"an attempt on {length / count / 1000:.1f} kB of text: {grown / length:.1f} times its text")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=10_000)
    parser.add_argument("--large", type=int, default=40, help=f"How many of them have {LARGE_CASES:,} cases.")
    parser.add_argument("parts", nargs="*", default=["logs", "erase", "upgrade", "server"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "logs" in arguments.parts:
            log_sizes(Path(scratch))
        for count in (2_500, 25_000) if "erase" in arguments.parts else ():
            erase_beside(Path(scratch), count)
        if "upgrade" in arguments.parts:
            upgrade(Path(scratch))
        if "server" in arguments.parts:
            serve_many(Path(scratch), arguments.tenants, arguments.large)


if __name__ == "__main__":
    main()
