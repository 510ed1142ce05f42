"""A database, a snapshot and an export of each released format still open whole. `sample.py` made them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from promises import sample

import caselore
from caselore import NotFoundError, Schema, StoreError, Text, files, snapshots
from caselore.cli import main
from caselore.garden import Garden
from caselore.retain import migrations, tokens
from caselore.reviews import Reviews

HERE = Path(__file__).parent


@pytest.fixture(params=range(1, migrations.current_format() + 1), ids="format-{}".format)
def folder(request, tmp_path):
    # Opening may migrate.
    return shutil.copytree(HERE / f"format-{request.param}", tmp_path / "sample")


@pytest.fixture
def facts(folder):
    return json.loads((folder / "facts.json").read_text(encoding="utf-8"))


@pytest.fixture(params=["sqlite", "postgres"])
def empty(request, tmp_path):
    return str(tmp_path / "lore.db") if request.param == "sqlite" else request.getfixturevalue("postgres_location")


def assert_kept(was, now, where=""):
    """A later release may add fields."""
    if isinstance(was, dict):
        for name, value in was.items():
            assert name in now, f"{where}/{name}"
            assert_kept(value, now[name], f"{where}/{name}")
    elif isinstance(was, list):
        assert len(was) == len(now), where
        for place, pair in enumerate(zip(was, now, strict=True)):
            assert_kept(*pair, f"{where}/{place}")
    else:
        assert now == (pytest.approx(was) if isinstance(was, float) else was), where


def assert_whole(location, folder, facts):
    assert main(["check", "--db", location]) == 0
    with caselore.open(location) as lore:
        assert_kept(facts["holdings"]["default"], sample.holdings(lore, facts["before"]))
        jobs = lore.casebook("jobs")
        assert_kept(facts["decisions"], {id: jobs.explain(id).to_dict() for id in facts["decisions"]})
        if large := facts.get("large routing"):
            assert_kept(large, lore.casebook("crowded").explain(large["id"]).to_dict())
        with pytest.raises(NotFoundError, match="compact dropped"):
            jobs.explain(facts["dropped"])
        sink = jobs.get("sink").case
        assert jobs.retrieve(sink.problem, sink.features).matches[0].similarity == pytest.approx(1)
        assert jobs.adapt(like="tap").steps[0].action == "quote"
        assert jobs.record_outcome("tap", True, key="corrected").outcome_count == 2
        assert jobs.record_outcome("bath", False, key="attempt-1").outcomes[0].results == {"cost": 60}
        assert jobs.revise() == []
        assert jobs.unrevise(jobs.changes()[0])
        jobs.erase("secret")
        assert lore.casebook("tuned").untune("calibrate", "cost")
        meanings = lore.casebook("meanings", Schema({}, problem=Text(embedder=sample.embedder)))
        assert meanings.embed() == 0
        assert meanings.retrieve("drip", min_similarity=0.5).matches[0].case.id == "leak"
        garden = Garden(folder / "notes", lore, name="notes")
        assert (garden.sync().unchanged, garden.search("locked").matches[0].case.id) == (1, "locked")
        assert Reviews(lore, "changes").advise(["db/pool.py"]).reviewers[0].name == "dba"
    assert main(["check", "--db", location]) == 0


@pytest.mark.parametrize("store", ["in place", "copied to postgres"])
def test_the_database_opens_whole(folder, facts, store, request):
    location = str(folder / "lore.db")
    if store != "in place":
        location = request.getfixturevalue("postgres_location")
        assert main(["copy", str(folder / "lore.db"), location]) == 0
    with caselore.open(location, tenant="acme") as other:
        assert_kept(facts["holdings"]["acme"], sample.holdings(other, facts["before"]))
        token = tokens.authenticate(other._store, facts["tokens"]["read-only"])
        assert (token.tenant, token.may_write) == ("acme", False)
        assert tokens.authenticate(other._store, facts["tokens"]["revoked"]) is None
    assert_whole(location, folder, facts)


def test_the_snapshot_restores_whole(folder, facts, empty):
    with caselore.open(empty) as lore:
        snapshots.restore(lore, "snapshot", folder=folder)
    assert_whole(empty, folder, facts)


def test_the_export_imports_whole(folder, facts, empty):
    with caselore.open(empty) as lore:
        (book := lore.casebook("jobs")).retain_many(files.read(folder / "jobs.jsonl"))
        assert_kept(facts["holdings"]["default"]["jobs"]["export"], list(book.export()))


def test_the_sample_has_a_row_in_every_table(folder):
    with closing(sqlite3.connect(folder / "lore.db")) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        assert [name for name in tables if not connection.execute(f"SELECT 1 FROM {name}").fetchone()] == []


def test_a_released_step_is_never_edited(folder, tmp_path):
    def tables(path):
        caselore.open(path).close()
        with closing(sqlite3.connect(path)) as connection:
            rows = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
            return sorted(" ".join(sql.split()) for (sql,) in rows)

    assert tables(folder / "lore.db") == tables(tmp_path / "new.db")


@pytest.mark.parametrize(
    ("outcome", "exception"),
    [
        ({"success": False, "note": "Raised httpx.ReadTimeout: no answer"}, "ReadTimeout"),
        ({"note": "Stopped by KeyboardInterrupt"}, "KeyboardInterrupt"),
        ({"success": False, "note": "Raised the price twice"}, None),
    ],
)
def test_a_format_1_attempt_keeps_the_exception_that_ended_it(tmp_path, outcome, exception):
    path = shutil.copy(HERE / "format-1" / "lore.db", tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE outcomes SET body = ? WHERE key = 'attempt-1'", [json.dumps(outcome).encode()])
    with caselore.open(path) as lore:
        (migrated,) = lore.casebook("jobs").get("bath").outcomes
    assert (migrated.exception, migrated.note) == (exception, outcome["note"])
    record = {"id": "bath", "problem": "Leak", "outcomes": [outcome | {"key": "attempt-1"}]}
    with caselore.open(":memory:") as lore:
        lore.casebook("old").retain_many([{"caselore": 1}, record])
        lore.casebook("new").retain_many([next(lore.casebook("old").export()), record])
        assert [lore.casebook(name).get("bath").outcomes[0].exception for name in ("old", "new")] == [exception, None]


def test_a_read_only_database_is_read_whole_and_left_unchanged(folder, facts, monkeypatch):
    before = (folder / "lore.db").read_bytes()
    # File modes would not stop root.
    monkeypatch.setattr("os.access", lambda path, _: not Path(path).is_relative_to(folder))
    with caselore.open(folder / "lore.db") as lore:
        assert_kept(facts["holdings"]["default"], sample.holdings(lore, facts["before"]))
        with pytest.raises(StoreError, match="read-only"):
            lore.casebook("jobs").retire("sink")
    assert (folder / "lore.db").read_bytes() == before
