"""Two servers on one PostgreSQL, through a kill and a crash. CASELORE_TEST_WRITES sets the number of writes."""

import os
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from caselore_server import CaseloreServer
from postgres_server import Server

import caselore
from caselore import Category, Number, Schema

pytest.importorskip("starlette", reason="needs the server extra")
httpx = pytest.importorskip("httpx", reason="needs httpx")

WRITES = int(os.environ.get("CASELORE_TEST_WRITES", 600))
SHARED = max(10, WRITES // 50)
JOBS = "/v1/casebooks/jobs"
AGENTS = ["acme", "bolt", "crux"]
QUESTIONS = ["retrieve", "calibrate", "route"]
WORDS = ["leak", "roof", "wire", "door", "drain", "paint", "tile"]


def case(number, name):
    features = {"trade": WORDS[number % 7], "rooms": number % 11}
    return {"id": f"{name}{number}", "problem": f"{WORDS[number % 5]} in flat {number % 37}", "features": features}


def request(number):
    """A third each of new cases, and of outcomes and feedback on cases that all writers share."""
    shared, key = f"/cases/shared{number // 3 % SHARED}", f"k{number}"
    outcome = {"key": key, "success": number % 4 > 0, "agent": AGENTS[number % 7 % 3], "results": {"cost": number % 97}}
    return [
        ("/cases", case(number, "new") | {"outcomes": [outcome]}),
        (f"{shared}/outcomes", outcome),
        (f"{shared}/feedback", {"key": key, "helped": number % 2 == 0}),
    ][number % 3]


def answers(client, url, questions):
    """The answers without their fractions, and the fractions."""
    fractions = []

    def ask(question, **body):
        response = client.post(f"{url}/{question}", json=body | {"track": False})
        assert response.status_code == 200, response.text
        # Each answer has an id and a time of its own.
        answer = response.json(parse_float=lambda digits: fractions.append(float(digits)))
        return {name: value for name, value in answer.items() if name not in ("id", "at")}

    queries = [{"problem": f"{word} in flat 3", "features": {"rooms": rooms}} for rooms, word in enumerate(WORDS)]
    return [
        *(ask(question, **query) for query in queries for question in questions),
        ask("retrieve", **queries[0], rank="usefulness"),
        sorted(match["case"]["id"] for match in ask("retrieve", features={"rooms": 1}, k=1000)["matches"]),
        client.get(f"{url}/export").text,
    ], fractions


def assert_alike(client, replicas, questions):
    (expected, fractions), *others = (answers(client, each.url + JOBS, questions) for each in replicas)
    for found, theirs in others:
        assert found == expected
        # Each index sums its rows in the order that it met them, which moves the last digits.
        assert theirs == pytest.approx(fractions, rel=1e-9)


def test_every_acknowledged_write_is_there_once_and_both_replicas_answer_alike():
    with ExitStack() as stack:
        database = stack.enter_context(Server(durable=True))
        lore = stack.enter_context(caselore.open(database.url()))
        book = lore.casebook("jobs", Schema({"trade": Category(), "rooms": Number(scale=2)}))
        book.retain_many(case(number, "shared") for number in range(SHARED))
        book.retain(case(0, "first"), [{"key": "first", "success": True, "agent": "acme", "results": {"cost": 5}}])
        replicas = [stack.enter_context(CaseloreServer(database.url())) for _ in range(2)]
        client = stack.enter_context(httpx.Client(timeout=60, trust_env=False))
        acknowledged, failures, revived = threading.Semaphore(0), [], threading.Event()

        def send(number):
            # Held back, so that writes remain for the revived replica however slowly it starts.
            if number >= WRITES * 2 // 5:
                revived.wait(120)
            path, body = request(number)
            # Every tenth is sent again after its answer, as by a client that never heard it.
            wanted = 2 if number % 10 == 0 else 1
            for attempt in range(600):
                url = replicas[(number + attempt) % 2].url + JOBS
                try:
                    response = client.post(url + path, json=body)
                    # Queries meanwhile make each index follow the writes a few at a time.
                    if number % 37 == 1:
                        client.post(f"{url}/{QUESTIONS[number % 3]}", json={"problem": "leak"})
                except httpx.TransportError:
                    failures.append("cut off")
                    continue
                if not response.is_success:
                    assert response.status_code == 503, response.text
                    failures.append("unavailable")
                    time.sleep(0.1)
                elif (wanted := wanted - 1) == 0:
                    return acknowledged.release()
            raise AssertionError(f"Write {number} was never acknowledged.")

        def after(writes):
            assert all(acknowledged.acquire(timeout=120) for _ in range(writes))

        pool = ThreadPoolExecutor(16)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        stack.callback(revived.set)
        sent = pool.map(send, range(WRITES))
        after(WRITES // 5)
        replicas[0].stop()
        replicas[0].start()
        revived.set()
        after(WRITES * 2 // 5)
        database.stop("immediate")
        database.start()
        assert len(list(sent)) == WRITES
        print(f"{WRITES:,} writes, after these failures: {dict(Counter(failures))}")
        assert "cut off" in failures

        records = list(book.export())[1:]
        stored = [line["key"] for each in records for log in ("outcomes", "feedback") for line in each.get(log, ())]
        assert sorted(stored) == sorted(["first", *(f"k{number}" for number in range(WRITES))])
        assert len(records) == 1 + SHARED + len(range(0, WRITES, 3))
        # Closed rows count here, so a retry stored as a correction or a revision would show.
        counted = ", ".join(f"(SELECT COUNT(*) FROM caselore.{table})" for table in ("outcomes", "feedback", "history"))
        ((outcomes, feedback, history),) = database.sql(f"SELECT {counted}")
        assert (outcomes + feedback, history) == (1 + WRITES, 0)

        with CaseloreServer(database.url()) as fresh:
            assert_alike(client, [*replicas, fresh], QUESTIONS)
