import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

import caselore
from caselore.attempts import Attempt
from caselore.attempts.faults import MAX_OVERDUE_CALLS, StoreCall

LEAK = ("Sink leak in the kitchen", {"trade": "plumbing"})


@contextmanager
def locked(location):
    with closing(sqlite3.connect(location)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield
    settle()


def settle():
    for each in threading.enumerate():
        if isinstance(each, StoreCall):
            each.join()


def faults(caplog):
    return {(each.fault, each.levelname) for each in caplog.records}


def test_database_that_cannot_be_opened_fails_open(tmp_path, caplog):
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    with Attempt(lambda: caselore.open(tmp_path / "notes.txt").casebook("jobs"), *LEAK, candidates=["a", "b"]) as it:
        assert (it.agent, it.brief, it.routing, it.calibration, it.degraded) == ("a", "", None, None, True)
    assert faults(caplog) == {("store", "WARNING")}
    assert "Store fault" in caplog.text
    assert "not a caselore database" in caplog.text


def test_store_fault_never_hides_the_works_own_exception(book, lore):
    lore.close()
    with pytest.raises(KeyError), book.attempt(*LEAK) as attempt:
        raise KeyError
    assert attempt.degraded


def test_locked_store_still_advises_and_the_write_lands_later(book, location, caplog):
    with locked(location):
        with book.attempt(*LEAK, id="new", candidates=["bolt", "acme"], timeout=1) as attempt:
            attempt.finish(True)
        assert (attempt.degraded, attempt.agent, attempt.routing) == (True, "acme", None)
        assert "Fix by acme" in attempt.brief
        assert "new" not in book
    assert "No answer in 1 s" in caplog.text
    assert attempt.routing is None
    assert book.get("new").outcomes[0].success is True


def test_slow_store_leaves_the_event_loop_running(book):
    released = threading.Event()

    def slow():
        assert released.wait(60)
        return book

    async def main():
        # Only the loop can let the store answer.
        asyncio.get_running_loop().call_soon(released.set)
        async with Attempt(slow, *LEAK, timeout=30) as attempt:
            return attempt

    attempt = asyncio.run(main())
    assert attempt.precedents
    assert not attempt.degraded


def test_async_attempt_stops_waiting_for_a_write(book, location):
    async def main():
        async with book.attempt(*LEAK, id="new", timeout=0.2) as attempt:
            return attempt

    with locked(location):
        assert asyncio.run(main()).degraded
    assert "new" in book


def test_stuck_store_does_not_gather_threads(book, caplog):
    released, entered = threading.Event(), []

    def stuck():
        entered.append(None)
        released.wait(60)
        return book

    briefs = [Attempt(stuck, *LEAK, timeout=0.001).brief for _ in range(MAX_OVERDUE_CALLS + 10)]
    released.set()
    settle()
    assert (set(briefs), len(entered)) == ({""}, MAX_OVERDUE_CALLS)
    assert "still waiting" in caplog.text
    assert Attempt(stuck, *LEAK).brief


def test_callers_mistake_is_logged_as_one(book, caplog):
    with book.attempt("Leak", {"trad": "plumbing"}) as attempt:
        assert attempt.degraded
    assert faults(caplog) == {("caller", "ERROR")}
    assert 'Did you mean "trade"?' in caplog.text
    assert book.get(attempt.id).case.problem == "Leak"


@pytest.mark.parametrize("bad", [{"success": 1.5}, {"solution": object()}, {"solution": "x" * 4_000_001}, {"plan": 3}])
def test_one_bad_value_does_not_lose_the_case(book, caplog, bad):
    with book.attempt(*LEAK, id="new") as attempt:
        attempt.finish(**bad, results={"cost": 5})
    assert attempt.degraded
    assert faults(caplog) == {("caller", "ERROR")}
    assert book.get("new").outcomes[0].results == {"cost": 5}
