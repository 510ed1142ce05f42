from contextlib import closing

import pytest

import caselore
from caselore import InputError, Schema, Text
from caselore.retain import copying


def contents(lore, tenant):
    """Every table that the database has, without the columns that a copy renews."""
    with lore._store.read() as tx:
        tables = [name for (name,) in tx.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        sql = "SELECT * FROM {} WHERE book IN (SELECT book FROM books WHERE tenant = ?)"
        rows = {table: list(tx.execute(sql.format(table), (tenant,))) for table in tables}
    rows["books"] = [(*row[:3], *row[4:]) for row in rows["books"]]
    return {table: sorted((row[1:] for row in found), key=repr) for table, found in rows.items()}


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
        book.cite("j1", "acme/api#1")
        book.erase("j2")
        book.state["cursor"] = 7
        book.revise([{"name": "failed", "action": "retire", "when": {"failures": {"gte": 1}}}])
        yield lore


def test_every_table_of_the_layout_is_copied(source, memory):
    expected = contents(source, "default")
    assert [table for table, rows in expected.items() if not rows] == [], "Give the source a row in each table."
    caselore.Lore(memory._store, "other").casebook("jobs").retain({"problem": "Takes the first key"})
    counts = copying.copy(source._store, memory._store, "default")
    assert contents(memory, "default") == expected
    assert counts == {table: len(rows) for table, rows in expected.items()}
    assert len(contents(memory, "other")["cases"]) == 1


@pytest.mark.parametrize(("tenant", "others"), [("default", 0), (None, 1)])
def test_one_tenant_or_all_are_copied(source, lore, location, tenant, others):
    caselore.Lore(source._store, "acme").casebook("notes").retain({"problem": "Theirs"})
    copying.copy(source._store, lore._store, tenant)
    assert list(lore.casebook("jobs").export()) == list(source.casebook("jobs").export())
    with closing(caselore.open(location, tenant="acme")) as acme:
        assert len(acme.casebooks()) == others


def test_a_copy_onto_a_casebook_of_the_same_name_copies_nothing(source, lore):
    source.casebook("notes")
    lore.casebook("notes")
    with pytest.raises(InputError, match='already has a casebook "notes"'):
        copying.copy(source._store, lore._store)
    assert lore.casebooks() == ["notes"]
