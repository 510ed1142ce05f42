"""What only a SQLite database and the files beside it promise."""

import multiprocessing
import os
import shutil
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import caselore
from caselore import StoreError
from caselore.retain import migrations


@pytest.fixture
def path(tmp_path):
    return fill(tmp_path / "lore.db")


def fill(path, word="leak"):
    with caselore.open(path) as lore:
        book = lore.casebook("jobs")
        book.retain_many({"id": n, "problem": f"{word} {n}", "features": {"rooms": n}} for n in range(20))
        book.retrieve(word)
    return path


def answer(path):
    with caselore.open(path) as lore:
        return lore.casebook("jobs").retrieve("leak 3", {"rooms": 3}).matches


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def index_of(path):
    (file,) = Path(f"{path}-index").iterdir()
    return file


def files(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def refused_untouched(path, message):
    before = files(path.parent)
    with pytest.raises(StoreError, match=message):
        caselore.open(path)
    assert files(path.parent) == before


def test_a_newer_format_is_refused_untouched(path):
    sql(path, "PRAGMA user_version = 99")
    refused_untouched(path, "newer")


@pytest.mark.parametrize("statement", ["CREATE TABLE cases (x)", "PRAGMA application_id = 7"])
def test_another_programs_database_is_refused_untouched(tmp_path, statement):
    sql(tmp_path / "other.db", statement)
    refused_untouched(tmp_path / "other.db", "another program")


def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    (tmp_path / "jobs.csv").write_text("id,problem\n" * 50)
    refused_untouched(tmp_path / "jobs.csv", "import it")


def test_a_migration_runs_once_and_keeps_the_cases(path, monkeypatch):
    before = answer(path)
    monkeypatch.setattr(
        migrations, "STEPS", (*migrations.STEPS, ("CREATE TABLE added (x)", "INSERT INTO added VALUES (1)"))
    )
    assert answer(path) == answer(path) == before
    assert sql(path, "SELECT x FROM added") == [(1,)]


def test_a_failing_migration_is_rolled_back(path, monkeypatch):
    before = answer(path)
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "STEPS", (*migrations.STEPS, ("DROP TABLE cases", "DROP TABLE missing")))
        refused_untouched(path, "missing")
    assert answer(path) == before


def test_erased_text_is_in_none_of_the_files(path):
    def traces():
        return [name for name, content in files(path.parent).items() if b"zqx" in content]

    with caselore.open(path) as lore:
        book = lore.casebook("jobs")
        for round in range(4):
            problem = f"zqxproblem{round} " * 20**round
            book.retain({"id": "s", "problem": problem, "features": {"who": "zqxwho"}, "meta": {"m": "zqxmeta"}})
            book.retain_many({"id": f"{round}-{n}", "problem": "filler " * n} for n in range(1, 100))
            book.record_outcome("s", True, agent="zqxagent", note=f"zqxnote{round}", key="zqxkey")
            book.record_feedback("s", True, context="zqxcontext")
            book.cite("s", "zqxsource")
            for retrieval in (book.retrieve(like="s"), book.retrieve(problem)):
                book.record_feedback("1", True, retrieval=retrieval.id)
            book.retire("s", "zqxreason")
            book.reinstate("s")
    assert len(traces()) == 2
    with caselore.open(path) as lore, caselore.open(path) as bystander:
        bystander.casebook("jobs").retrieve(like="s")
        lore.casebook("jobs").retrieve(like="s")
        lore.casebook("jobs").erase("s")
        assert traces() == []
    assert traces() == []
    answer(path)
    assert traces() == []


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 255]) + content[place + 1 :]


DAMAGE = {
    "deleted": None,
    "emptied": lambda content: b"",
    "truncated": lambda content: content[:-9],
    "length corrupted": lambda content: flipped(content, 19),
    "header corrupted": lambda content: flipped(content, 40),
    "arrays corrupted": lambda content: flipped(content, len(content) - 9),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_index_is_rebuilt(path, damage):
    before, file = answer(path), index_of(path)
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        shutil.rmtree(file.parent)
    assert answer(path) == before


def test_an_index_from_another_database_is_ignored(path):
    before = answer(path)
    shutil.copy(index_of(fill(path.with_name("other.db"), "roof")), index_of(path))
    assert answer(path) == before


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_an_index_from_a_copy_that_went_its_own_way_is_ignored(path, writes):
    copy = shutil.copy(path, path.with_name("copy.db"))
    with caselore.open(copy) as theirs, caselore.open(path) as ours:
        theirs.casebook("jobs").retain({"id": "3", "problem": "roof"})
        for number in range(writes):
            ours.casebook("jobs").retain({"id": f"new{number}", "problem": "leak 3"})
    before, _ = answer(path), answer(copy)
    shutil.copy(index_of(copy), index_of(path))
    assert answer(path) == before


def read_without_privileges(path, expected):
    if os.geteuid() == 0:
        os.setuid(65534)
    assert not os.access(path, os.W_OK)
    assert answer(path) == expected
    with caselore.open(path) as lore, pytest.raises(StoreError, match="read-only"):
        lore.casebook("jobs").retire("3")


@pytest.mark.parametrize("folder_mode", [0o555, 0o777])
def test_a_read_only_database_still_answers(folder_mode):
    # Another user cannot enter pytest's own temporary folders.
    with tempfile.TemporaryDirectory() as folder:
        path = fill(Path(folder) / "lore.db")
        expected, before = answer(path), files(path.parent)
        path.chmod(0o444)
        path.parent.chmod(folder_mode)
        reader = multiprocessing.get_context("fork").Process(target=read_without_privileges, args=(path, expected))
        reader.start()
        reader.join()
        path.parent.chmod(0o700)
        assert reader.exitcode == 0
        assert files(path.parent).keys() == before.keys()


def test_a_database_in_memory_is_private_shared_by_threads_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with caselore.open(":memory:") as lore, caselore.open(":memory:") as other, ThreadPoolExecutor(4) as pool:
        book = lore.casebook("jobs")
        list(pool.map(lambda n: book.retrieve(like=book.retain({"id": n, "problem": "Leak"})), range(20)))
        book.erase("3")
        assert lore.casebook("copy").retain_many(book.export()) == 19
        assert other.casebooks() == []
    assert files(tmp_path) == {}
