"""Retrievals a second over HTTP beside the same calls in process: python benchmarks/http_rate.py [CASES [SECONDS]]"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import workloads

import caselore

CASELORE = [sys.executable, "-m", "caselore"]
CLIENTS, ROUNDS = (1, 4), 5


@contextmanager
def client(port, token):
    """A kept-alive connection, with little enough work of its own to leave the two cores to the server."""
    head = f"POST /v1/casebooks/speed/retrieve HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as replies:

        def retrieve(query):
            body = json.dumps({"features": query, "k": 10})
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            assert b" 200 " in replies.readline()
            headers = dict(line.lower().split(b":", 1) for line in iter(replies.readline, b"\r\n"))
            return replies.read(int(headers[b"content-length"]))

        yield retrieve


def calls(call, queries, seconds):
    end, count = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        call(queries[count % len(queries)])
        count += 1
    return count


def measured(work, cpu):
    """Calls a second, and CPU milliseconds a call."""
    start, used = time.perf_counter(), cpu()
    count = work()
    return count / (time.perf_counter() - start), 1000 * (cpu() - used) / count


def cpu_of(process):
    """Linux counts it in hundredths of a second. Elsewhere it is not measured."""
    stat = Path(f"/proc/{process.pid}/stat")
    return sum(map(int, stat.read_text().rpartition(")")[2].split()[11:13])) / 100 if stat.exists() else float("nan")


def compare(book, server, port, token, seconds):
    queries = workloads.mixed(200, 1)

    def local(query):
        return book.retrieve(features=query, k=10)

    def remote(_):
        with client(port, token) as retrieve:
            return calls(retrieve, queries, seconds)

    with client(port, token) as retrieve:
        for query in queries[:20]:
            assert json.loads(retrieve(query))["matches"] == local(query).to_dict()["matches"], "the answers differ"
    rounds = []
    with ThreadPoolExecutor(max(CLIENTS)) as pool:
        # In turns, so that other work on the machine weighs on each alike.
        for _ in range(ROUNDS):
            rounds.append([measured(lambda: calls(local, queries, seconds), time.process_time)])
            for count in CLIENTS:
                rounds[-1].append(measured(lambda n=count: sum(pool.map(remote, range(n))), lambda: cpu_of(server)))
    for place, name in enumerate(["In process", *(f"HTTP, {count} at a time" for count in CLIENTS)]):
        rate, cpu = (median(each[place][part] for each in rounds) for part in (0, 1))
        share = median(each[place][0] / each[0][0] for each in rounds)
        print(f"| {name} | {rate:,.0f} | {share:.2f} | {cpu:.2f} ms |")


def main(size=100_000, seconds=2):
    with tempfile.TemporaryDirectory() as folder, caselore.open(db := f"{folder}/lore.db") as lore:
        book = lore.casebook("speed", workloads.MIXED)
        book.retain_many({"id": str(row), "features": case} for row, case in enumerate(workloads.mixed(int(size), 0)))
        token = json.loads(subprocess.check_output([*CASELORE, "token", "create", "--db", db, "--json"]))["token"]
        with (log := Path(folder, "log")).open("w") as errors:
            server = subprocess.Popen([*CASELORE, "serve", "--db", db, "--port", "0"], stderr=errors)
        try:
            while not log.read_text().endswith("\n") and server.poll() is None:
                time.sleep(0.1)
            print(
                f"| At {size:,.0f} cases | Calls a second | Share of that in process | CPU a call |\n|---|---|---|---|"
            )
            compare(book, server, int(log.read_text().rpartition(":")[2]), token, seconds)
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
