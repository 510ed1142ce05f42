import json
import tracemalloc
from contextlib import closing

import pytest

import caselore
from caselore import InputError, Schema, StoreError, Text
from caselore.cli import main
from caselore.retain import copy, fits, tokens


def contents(lore, tables):
    """Every row, without the uid that a copy renews."""
    with lore._store.read() as tx:
        rows = {table: list(tx.execute(f"SELECT * FROM {table}")) for table in tables}
    rows["books"] = [(*row[:3], *row[4:]) for row in rows["books"]]
    return {table: sorted(found, key=repr) for table, found in rows.items()}


@pytest.fixture
def source():
    with caselore.open(":memory:") as lore:
        schema = Schema({}, problem=Text(embedder=lambda texts: [[1.0, len(text)] for text in texts]))
        book = lore.casebook("jobs", schema)
        book.retain_many({"id": f"j{n}", "problem": f"Leak number {n}"} for n in range(450))
        book.retain({"id": "j1", "problem": "Leak, reworded"}, [{"success": False}])
        book.record_feedback("j1", True, retrieval=book.retrieve("leak").id)
        book.compact(0)
        book.route("leak", candidates=["acme"])
        book.route("leak", candidates=[f"{number**20:x}" for number in range(200, 350)])
        book.cite("j1", "acme/api#1")
        book.erase("j2")
        book.state["cursor"] = 7
        book.revise([{"name": "failed", "action": "retire", "when": {"failures": {"gte": 1}}}])
        caselore.Lore(lore._store, "acme").casebook("notes").retain({"problem": "Theirs"})
        tokens.create(lore._store, "acme", may_write=True)
        with lore.casebook("jobs")._book.writing() as session:
            fits.put(session, "key", b"fit")
        yield lore


def test_every_table_of_the_layout_is_copied_there_and_back(source, lore, memory):
    with source._store.read() as tx:
        tables = [name for (name,) in tx.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    expected = contents(source, tables)
    assert [table for table, rows in expected.items() if not rows] == [], "Give the source a row in each table."
    counts = copy.copy_database(source._store, lore._store)
    assert (
        copy.copy_database(lore._store, memory._store)
        == counts
        == {table: len(rows) for table, rows in expected.items()}
    )
    assert contents(lore, tables) == contents(memory, tables) == expected


def test_the_command_copies_every_tenant_and_the_copy_answers_alike(source, location, tmp_path, capsys):
    with caselore.open(tmp_path / "old.db") as old:
        copy.copy_database(source._store, old._store)
        _, token = tokens.create(old._store, "default", may_write=False)
        ours = old.casebook("jobs")
        found = ours.retrieve("leak 7")
        exported, explained = list(ours.export()), ours.explain(found.id)
    assert main(["copy", str(tmp_path / "old.db"), location, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"]["cases"] == 450
    with caselore.open(location) as new, closing(caselore.open(location, tenant="acme")) as acme:
        book = new.casebook("jobs")
        assert (list(book.export()), book.explain(found.id)) == (exported, explained)
        assert book.retrieve("leak 7").matches == found.matches
        assert (acme.casebooks(), tokens.authenticate(new._store, token).tenant) == (["notes"], "default")


@pytest.mark.parametrize(
    "fill", [lambda lore: lore.casebook("mine"), lambda lore: tokens.create(lore._store, "acme", may_write=True)]
)
def test_nothing_is_copied_into_a_database_in_use(source, lore, fill):
    fill(lore)
    with pytest.raises(InputError, match="already has"):
        copy.copy_database(source._store, lore._store)
    assert "jobs" not in lore.casebooks()


def test_a_copy_that_would_lose_rows_copies_nothing(source, lore):
    with source._store.write(None) as tx:
        tx.execute("DELETE FROM books WHERE tenant = 'acme'")
    with pytest.raises(StoreError, match="2 rows of settings but 1 arrived"):
        copy.copy_database(source._store, lore._store)
    assert (lore.casebooks(), tokens.list_all(lore._store)) == ([], [])


def test_a_wrong_source_is_refused_and_makes_no_target(book, location, tmp_path, capsys):
    caselore.open(tmp_path / "empty.db").close()
    for name, message in (("missing.db", "no database"), ("empty.db", "nothing to copy")):
        assert main(["copy", str(tmp_path / name), str(tmp_path / "new.db")]) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "new.db").exists()
    assert main(["copy", location, location]) == 1
    assert len(book) == 2


def test_a_copy_holds_only_a_small_part_in_memory(lore, tmp_path):
    lore.casebook("jobs").retain_many({"id": n, "problem": "Leak", "solution": "x" * 10_000} for n in range(3000))
    with caselore.open(tmp_path / "new.db") as new:
        tracemalloc.start()
        try:
            copy.copy_database(lore._store, new._store)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert (len(new.casebook("jobs")), peak < 15_000_000) == (3000, True)


def test_copy_names_the_qdrant_collections_that_it_leaves_behind(tmp_path, monkeypatch, capsys):
    qdrant = pytest.importorskip("qdrant_client")
    monkeypatch.setenv("CASELORE_INDEX", index := f"qdrant-local:{tmp_path / 'qdrant'}")
    with caselore.open(tmp_path / "old.db", index=index) as old:
        old.casebook("jobs").retain({"problem": "Leak"})
        old.casebook("jobs").retrieve("leak")
    assert main(["copy", str(tmp_path / "old.db"), str(tmp_path / "new.db")]) == 0
    with closing(qdrant.QdrantClient(path=str(tmp_path / "qdrant"))) as client:
        assert capsys.readouterr().err.split("delete:")[1].split() == [
            each.name for each in client.get_collections().collections
        ]
