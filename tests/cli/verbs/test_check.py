import json
import sqlite3
from contextlib import closing

import pytest

import caselore
from caselore import Category, Number, Schema, Set
from caselore.cli import main
from caselore.retain import copy
from caselore.retrieve import index_file

SCHEMA = Schema({"trade": Category(), "rooms": Number(scale=2), "tags": Set()})


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """With a saved index for the tenant "acme", made in two steps, and a write that it has not seen."""
    location = str(tmp_path / "lore.db") if request.param == "sqlite" else request.getfixturevalue("postgres_location")
    with caselore.open(location, tenant="acme") as lore:
        book = lore.casebook("jobs", SCHEMA)
        features = ({"trade": "ab"[n % 2], "rooms": n, "tags": ["old", f"t{n % 3}"]} for n in range(12))
        book.retain_many({"id": f"j{n}", "problem": f"leak {n}", "features": f} for n, f in enumerate(features))
        book.erase("j11")
        book.record_feedback("j1", True, retrieval=book.retrieve("leak").id, key="read")
        book.record_outcome("j1", True, agent="ann", results={"cost": 3}, key="visit")
        book.retain({"id": "j0", "problem": "roof"})
        book.cite("j1", "ticket")
        book.state["cursor"] = 1
        book.retrieve("roof")
    with caselore.open(location, tenant="acme") as lore:
        lore.casebook("jobs").retire("j2")
    return location


@pytest.fixture
def check(capsys):
    def check(location, code=0):
        before = rows(location)
        assert main(["check", "--db", location, "--json"]) == code, capsys.readouterr()
        assert rows(location) == before
        report = json.loads(capsys.readouterr().out)
        assert report["ok"] == (code == 0)
        return report

    return check


def rows(location):
    with caselore.open(location) as lore, lore._store.read() as tx:
        return [sorted(tx.execute(f"SELECT * FROM {table}"), key=repr) for table in ("books", *copy.TABLES)]


def alter(location, sql, *parameters):
    with caselore.open(location) as lore, lore._store.write(None) as tx:
        tx.execute(sql, parameters)


def answer(location):
    with caselore.open(location, tenant="acme") as lore:
        return lore.casebook("jobs").retrieve("leak 3", {"rooms": 3, "trade": "b"}, track=False, k=20).matches


def test_a_sound_database_passes_and_its_index_is_left_alone(database, check, tmp_path):
    before = (tmp_path / "lore.db-index" / "1.index").read_bytes()
    expected = {"tenant": "acme", "name": "jobs", "cases": 11, "index": "sound", "problems": []}
    assert check(database) == {"ok": True, "problems": [], "casebooks": [expected]}
    assert (tmp_path / "lore.db-index" / "1.index").read_bytes() == before


DAMAGE = [
    ('cases cannot be decoded: 1, such as id "j3"', "UPDATE cases SET body = ? WHERE id = 'j3'", b'{"prob'),
    ("outcomes cannot be decoded", "UPDATE outcomes SET body = ?", b"[1]"),
    ("state cannot be decoded", "UPDATE state SET body = ?", b"\xff"),
    ("records cannot be read", "UPDATE settings SET body = ?", b"{}"),
    ("that their logs do not give: 1", "UPDATE cases SET confidence = 0.9 WHERE id = 'j1'"),
    ("that their logs do not give: 1", "DELETE FROM feedback"),
    ("citations belong to no case", "UPDATE citations SET slot = 11"),
    ("state belong to no casebook", "UPDATE state SET book = 9"),
    ("should have 11 rows of cases, but has 10", "DELETE FROM cases WHERE id = 'j9'"),
    ("Erased cases are still stored", "UPDATE tombstones SET slot = 3"),
    ("earlier versions: 2", "DELETE FROM history"),
    ("outcomes count more than once", "INSERT INTO outcomes SELECT * FROM outcomes"),
    ("newer than its latest write", "UPDATE books SET lines = 0"),
    ("not in the list of writes", "DELETE FROM writes"),
]


@pytest.mark.parametrize("damage", DAMAGE, ids=[each[1][:28] for each in DAMAGE])
def test_damaged_records_are_named_and_not_touched(database, check, damage):
    alter(database, *damage[1:])
    report = check(database, code=3)
    (book,) = report["casebooks"]
    assert damage[0] in " ".join(report["problems"] + book["problems"])
    assert book["index"] == "unchecked"


def _misled(spoil):
    """Damage under good checksums, as a fault in catching up would leave."""

    def damage(location, file):
        with caselore.open(location, tenant="acme") as lore:
            book = lore.casebook("jobs")._book
            with book.reading() as session:
                index = index_file.load(session, book.uid, file)
            spoil(index)
            index_file.save(index, book.uid, file)

    return damage


INDEX_DAMAGE = {
    "cut short": lambda _, file: file.write_bytes(file.read_bytes()[:-9]),
    "a hidden case": _misled(lambda index: index.population.live.data.put(3, False)),
    "a wrong number": _misled(lambda index: index.columns["rooms"].numbers.data.put(5, 3)),
    "a wrong outcome": _misled(lambda index: index.outcomes.values.data.fill(0)),
}


@pytest.mark.parametrize("damage", INDEX_DAMAGE.values(), ids=INDEX_DAMAGE)
def test_a_wrong_index_is_rebuilt(database, check, tmp_path, damage):
    before = answer(database)
    damage(database, tmp_path / "lore.db-index" / "1.index")
    assert [check(database)["casebooks"][0]["index"] for _ in range(2)] == ["rebuilt", "sound"]
    assert answer(database) == before


def test_sqlites_own_damage_is_found(jobs, capsys):
    with closing(sqlite3.connect("lore.db")) as connection:
        ((page,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = 'cases_by_seq'")
        ((size,),) = connection.execute("PRAGMA page_size")
    with open("lore.db", "r+b") as file:
        file.seek(page * size - 3)
        file.write(b"\x7f\x7f\x7f")
    assert main(["check"]) == 3
    assert "SQLite's own check fails" in capsys.readouterr().out


def test_postgresqls_own_damage_is_found(postgres, check):
    postgres.sql("CREATE DATABASE checked")
    location = postgres.url(database="checked", schema="lore")
    with caselore.open(location) as lore:
        lore.casebook("jobs").retain({"problem": "leak"})
    postgres.sql("CREATE EXTENSION amcheck", "checked")
    check(location)
    mark = "UPDATE pg_index SET {} WHERE indexrelid = 'lore.cases_by_seq'::regclass"
    postgres.sql(mark.format("indisvalid = false, indisready = false"), "checked")
    assert "cases_by_seq as invalid" in check(location, code=3)["problems"][0]
    alter(location, "UPDATE cases SET id = 'other'")
    postgres.sql(mark.format("indisvalid = true, indisready = true"), "checked")
    assert "cases_by_seq" in check(location, code=3)["problems"][0]


def test_it_says_what_it_checked_and_creates_no_database(jobs, tmp_path):
    assert "sound, with 1 casebook" in jobs("check")
    assert "no database" in jobs("check --db absent.db", code=1)
    assert not (tmp_path / "absent.db").exists()
    jobs("check --book jobs", code=2)


def test_empty_file_fails_and_is_left_alone(cli, tmp_path):
    (tmp_path / "lore.db").touch()
    assert "is empty" in cli("check", code=1)
    assert (tmp_path / "lore.db").read_bytes() == b""
