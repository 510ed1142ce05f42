"""Dropping a casebook, and letting go of a database that nobody closed."""

import gc
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

import caselore
from caselore import NotFoundError, StoreError, admin


def fill(book):
    plan = [{"action": "zqxaction"}]
    book.retain({"id": "zqxid", "problem": "zqxproblem", "plan": plan}, [{"success": True, "agent": "zqxagent"}])
    book.retain({"id": "zqxid", "problem": "zqxrevised"})
    book.retain({"id": "zqxerased", "problem": "zqxerased"})
    book.erase("zqxerased")
    book.record_feedback("zqxid", True, retrieval=book.retrieve("zqxquery").id)
    book.route("zqxrouted")
    book.cite("zqxid", "zqxsource")
    book.state["zqxkey"] = "zqxvalue"


def test_a_dropped_casebook_leaves_no_row_and_frees_its_name(lore, book, location):
    before = list(book.export())
    fill(dropped := lore.casebook("old"))
    with caselore.open(location, tenant="acme") as other:
        other.casebook("old").retain({"id": "theirs", "problem": "theirs"})
        lore.drop("old")
        assert "theirs" in other.casebook("old")
    assert (lore.casebooks(), list(book.export())) == (["jobs"], before)
    # Rows that belong to no casebook are among the problems that this reports.
    assert admin.check(lore).ok
    assert (len(lore.casebook("old")), dict(lore.casebook("old").state)) == (0, {})
    with pytest.raises(StoreError, match="dropped"):
        dropped.retain({"id": "late", "problem": "late"})


def test_dropping_an_unknown_casebook_creates_none(lore, book):
    with pytest.raises(NotFoundError, match='Did you mean "jobs"'):
        lore.drop("job")
    assert lore.casebooks() == ["jobs"]


def test_a_dropped_casebook_is_in_none_of_the_files(tmp_path):
    def traces():
        return [file.name for file in tmp_path.rglob("*") if file.is_file() and b"zqx" in file.read_bytes()]

    path = tmp_path / "lore.db"
    with caselore.open(path) as lore:
        fill(lore.casebook("zqxname"))
    assert len(traces()) == 2
    with caselore.open(path) as lore, caselore.open(path) as bystander:
        bystander.casebook("zqxname").retain({"problem": "zqxunsaved"})
        bystander.casebook("zqxname").retrieve("zqxbuffered")
        lore.drop("zqxname")
        assert traces() == []
    assert traces() == []


def test_another_process_cannot_reach_the_casebook_that_takes_its_place(lore, book, location, spawn):
    code = """
        caselore.retain.log_buffer._DELAY = 600
        print(book.retrieve("leak").id)
        input()
        for call in (lambda: book.retain({"id": "late", "problem": "late"}), lambda: book.retrieve("leak")):
            try:
                call()
            except caselore.StoreError:
                print("refused")
        print(len(lore.casebook("jobs")))
    """
    other = spawn(location, code)
    buffered = other.stdout.readline().strip()
    lore.drop("jobs")
    (new := lore.casebook("jobs")).retain({"id": "new", "problem": "leak"})
    assert other.communicate("\n")[0].split() == ["refused", "refused", "1"]
    assert [match.case.id for match in new.retrieve("leak").matches] == ["new"]
    with pytest.raises(NotFoundError):
        new.explain(buffered)


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_an_unclosed_database_is_released_with_its_log_flushed(tmp_path, in_a_cycle):
    path = tmp_path / "lore.db"
    holder = [caselore.open(path).casebook("jobs")]
    gc.collect()
    holder[0].retain({"problem": "leak"})
    retrieval = holder[0].retrieve("leak").id
    assert os.path.exists(f"{path}-wal")
    if in_a_cycle:
        holder.append(holder)
    del holder
    gc.collect()
    # SQLite removes its write-ahead log when the last connection closes.
    assert sorted(file.name for file in tmp_path.iterdir()) == ["lore.db", "lore.db-index"]
    with closing(sqlite3.connect(shutil.copy(path, tmp_path / "copy.db"))) as connection:
        assert connection.execute("SELECT id FROM retrievals").fetchall() == [(retrieval,)]


def test_a_scan_outlives_its_unclosed_database(book, location):
    entries = caselore.open(location).casebook("jobs").scan()
    gc.collect()
    assert [entry.case.id for entry in entries] == ["a", "b"]
