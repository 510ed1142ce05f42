"""Many tenants in one process."""

import gc
import os
import time
import tracemalloc
import weakref
from contextlib import closing

import pytest

import caselore
from caselore import tenants
from caselore.tenants import Tenants

CASES = [{"id": f"c{number}", "problem": f"leak w{number} w{number % 7}"} for number in range(120)]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(tenants, "_IDLE_SECONDS", 0)
    monkeypatch.setattr(tenants, "_SWEEP_SECONDS", 0.01)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_tenants_share_their_open_files_and_nothing_else(tmp_path):
    with closing(Tenants(caselore.open(tmp_path / "lore.db"))) as shared:
        before = len(os.listdir("/dev/fd"))
        for number in range(40):
            book = shared.lore(f"t{number}").casebook("jobs")
            book.retain({"id": f"c{number}", "problem": "leak"})
            assert [match.case.id for match in book.retrieve("leak").matches] == [f"c{number}"]
        assert len(os.listdir("/dev/fd")) < before + 10
        last = book.retrieve("leak")
    with caselore.open(tmp_path / "lore.db", tenant="t39") as lore:
        assert lore.casebook("jobs").explain(last.id).matches == last.matches


@pytest.mark.parametrize("budget_mb", [0, 100])
def test_an_idle_casebook_is_let_go_only_past_the_budget_and_loses_nothing(tmp_path, budget_mb):
    with closing(Tenants(caselore.open(tmp_path / "lore.db"), budget_mb)) as shared:
        shared.lore("a").casebook("jobs").retain_many(CASES)
        found = shared.lore("a").casebook("jobs").retrieve("w3")
        idle = [weakref.ref(shared.lore("a")), weakref.ref(shared.lore("a").casebook("jobs"))]
        shared.lore("b").casebook("jobs")
        wait_until(lambda: shared._sweeper is None)
        assert [reference() is None for reference in idle] == [budget_mb == 0] * 2
        assert (tmp_path / "lore.db-index" / "1.index").exists() == (budget_mb == 0)
        book = shared.lore("a").casebook("jobs")
        assert book.retrieve("w3").matches == book.explain(found.id).matches == found.matches


def test_unloading_also_frees_what_only_a_cycle_keeps(tmp_path, monkeypatch):
    class Leftover:
        def __init__(self):
            self.cycle = self

    monkeypatch.setattr(tenants, "_RELEASE_BYTES", 1)
    gc.disable()
    try:
        with closing(Tenants(caselore.open(tmp_path / "lore.db"), 0)) as shared:
            shared.lore("a").casebook("jobs").retain_many(CASES)
            leftover = weakref.ref(Leftover())
            shared.lore("b").casebook("jobs")
            wait_until(lambda: leftover() is None)
    finally:
        gc.enable()


def test_a_casebook_that_is_unloaded_while_a_request_holds_it_still_works(tmp_path):
    with closing(Tenants(caselore.open(tmp_path / "lore.db"), 0)) as shared:
        (held := shared.lore("a").casebook("jobs")).retain_many(CASES)
        held.retrieve("leak")
        shared.lore("b").casebook("jobs")
        wait_until(lambda: shared._sweeper is None)
        held.retain({"id": "new", "problem": "roof"})
        for book in (held, shared.lore("a").casebook("jobs")):
            assert book.retrieve("roof").matches[0].case.id == "new"


def test_the_estimate_of_an_index_is_near_the_memory_that_unloading_frees(memory):
    book = memory.casebook("jobs")
    book.retain_many({"problem": f"w{number} x{number % 90} leak", "features": {"n": number}} for number in range(3000))
    tracemalloc.start()
    try:
        book.retrieve("leak w5", {"n": 3}, track=False)
        estimate, loaded = book._index.memory(), tracemalloc.get_traced_memory()[0]
        book._index.unload()
        gc.collect()
        freed = loaded - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.6 * freed < estimate < 1.6 * freed
