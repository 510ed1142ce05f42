"""The store contract: threads, processes and crashes."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import caselore

HOLD_A_WRITE = """
    from caselore.retain import cases

    def write_and_wait(*arguments, write=cases._write):
        write(*arguments)
        print("writing")
        input()

    cases._write = write_and_wait
    book.retain_many({"problem": f"Leak {number}", "solution": "x" * 10_000} for number in range(400))
"""


def work(book, name):
    for number in range(10):
        book.retain({"id": f"{name}{number}", "problem": "Leak"})
        book.record_outcome("a", True)
        assert book.retrieve("leak", where={"id": f"{name}{number}"}).matches


def test_a_query_answers_from_what_is_committed_while_another_process_writes(book, location, schema, spawn):
    writer = spawn(location, HOLD_A_WRITE)
    assert writer.stdout.readline() == "writing\n"
    with caselore.open(location, timeout=0.05) as impatient:
        jobs = impatient.casebook("jobs", schema)
        assert len(jobs.retrieve("leak").matches) == len(jobs) == 2
        with pytest.raises(caselore.StoreError, match="try again"):
            jobs.retire("a")
    retrieval = book.retrieve("leak")
    writer.communicate("\n")
    assert (len(book), len(book.retrieve("leak").matches), book.explain(retrieval.id)) == (402, 5, retrieval)


def test_a_write_killed_halfway_leaves_nothing(book, location, spawn):
    writer = spawn(location, HOLD_A_WRITE)
    assert writer.stdout.readline() == "writing\n"
    writer.kill()
    writer.wait()
    book.retain({"problem": "Next"})
    assert len(book) == len(list(book.scan())) == 3


def test_acknowledged_writes_survive_a_kill(location, spawn):
    code = """
        for number in range(10**6):
            print(book.retain({"id": number, "problem": "Leak"}, [{"success": True}]))
    """
    writer = spawn(location, code)
    acknowledged = [writer.stdout.readline() for _ in range(30)]
    writer.kill()
    acknowledged += writer.stdout.readlines()
    with caselore.open(location) as lore:
        entries = list(lore.casebook("jobs").scan())
    assert {entry.case.id for entry in entries} >= set("".join(acknowledged).split())
    assert {entry.outcome_count for entry in entries} == {1}


def test_threads_processes_and_a_forked_child_lose_no_write(book, location, spawn):
    code = """
        for number in range(10):
            book.retain({"id": f"NAME{number}", "problem": "Leak"})
            book.record_outcome("a", True)
    """
    processes = [spawn(location, code.replace("NAME", name)) for name in "pq"]
    child = multiprocessing.get_context("fork").Process(target=work, args=(book, "child"), daemon=True)
    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(work, book, name) for name in "tuv"]
        child.start()
    child.join(60)
    assert [thread.result() for thread in threads] == [None] * 3
    assert [child.exitcode, *(process.wait() for process in processes)] == [0, 0, 0]
    assert (len(book.retrieve("leak", k=100).matches), book.get("a").outcome_count) == (62, 60)


def test_threads_that_create_one_database_at_once_share_it(location):
    together = threading.Barrier(4)

    def create(name):
        together.wait()
        with caselore.open(location) as lore:
            lore.casebook("jobs").retain({"id": name, "features": {"rooms": name}})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, range(4)))
    with caselore.open(location) as lore:
        assert len(lore.casebook("jobs")) == 4
