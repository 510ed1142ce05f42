import json
import os
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import caselore
from caselore import InputError, NotFoundError, StoreError, snapshots
from caselore.retain import copy, migrations


def ids(lore):
    return [entry.case.id for entry in lore.casebook("jobs").scan()]


def edit_manifest(snapshot, **changes):
    path = Path(snapshot.path, "manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def aged(lore, *days):
    made = [snapshots.create(lore) for _ in days]
    for snapshot, age in zip(made, days, strict=True):
        edit_manifest(snapshot, created_at=(datetime.now(UTC) - timedelta(days=age)).isoformat())
    return [snapshot.name for snapshot in made]


def shelf(lore):
    return lore._store.snapshot_folder


def listed(lore):
    return list(snapshots.list(shelf(lore)).snapshots)


def names(found):
    return [snapshot.name for snapshot in found]


def test_a_restore_brings_back_cases_logs_and_old_revisions(book, lore, tmp_path):
    found = book.retrieve("leak")
    book.retain({"id": "a", "problem": "Burst pipe"})
    book.record_feedback("a", False, retrieval=found.id)
    snapshot = snapshots.create(lore)
    assert listed(lore) == [snapshot] == [snapshots.verify(shelf(lore), "latest")]
    assert sorted(os.listdir(snapshot.path)) == ["lore.db", "manifest.json"]
    with caselore.open(":memory:") as new:
        assert snapshots.restore(new, snapshot.name, folder=tmp_path / "lore.db-snapshots").safety is None
        restored = new.casebook("jobs")
        assert list(restored.export()) == list(book.export())
        assert restored.explain(found.id).matches == found.matches
        assert restored.usage() == book.usage()


def test_live_data_is_replaced_only_by_force_and_can_be_had_back(book, lore):
    snapshots.create(lore)
    book.retain({"id": "c", "problem": "Later work"})
    lore.casebook("newer")
    with pytest.raises(InputError, match="force=True"):
        snapshots.restore(lore, "latest")
    assert (len(book), len(listed(lore))) == (3, 1)
    safety = snapshots.restore(lore, "latest", force=True).safety
    snapshots.restore(lore, "latest", force=True)
    assert (ids(lore), lore.casebooks()) == (["a", "b"], ["jobs"])
    snapshots.restore(lore, safety.name, force=True)
    assert (ids(lore), lore.casebooks()) == (["a", "b", "c"], ["jobs", "newer"])


@pytest.mark.parametrize("tenant", ["acme-2", "acme%", "ACME", "../acme"])
def test_a_tenant_sees_and_replaces_only_its_own(location, tenant):
    with caselore.open(location, tenant="acme") as ours, caselore.open(location, tenant=tenant) as theirs:
        ours.casebook("jobs").retain({"id": "ours", "problem": "Leak"})
        other = theirs.casebook("jobs")
        other.retain({"id": "theirs", "problem": "Confidential"})
        snapshot = snapshots.create(ours)
        assert b"Confidential" not in Path(snapshot.path, "lore.db").read_bytes()
        assert snapshots.list(shelf(theirs), tenant=tenant).snapshots == ()
        assert snapshots.prune(shelf(theirs), tenant=tenant, keep=0, max_age=0).removed == ()
        with pytest.raises(NotFoundError):
            snapshots.restore(theirs, snapshot.name, force=True)
        other.retain({"id": "later", "problem": "Roof"})
        snapshots.restore(ours, snapshot.name, force=True)
        assert (ids(ours), len(other)) == (["ours"], 2)


def test_writes_go_on_during_a_snapshot_and_none_is_half_in_it(book, lore, monkeypatch):
    insert, before = copy.insert, list(book.export())

    def write_between_tables(tx, table, rows):
        writer = threading.Thread(target=book.retain, args=({"problem": f"During {table}"}, [{"success": True}]))
        writer.start()
        writer.join()
        insert(tx, table, rows)

    with monkeypatch.context() as patch:
        patch.setattr(copy, "insert", write_between_tables)
        snapshot = snapshots.create(lore)
    assert (len(book), snapshot.counts["outcomes"]) == (6, 0)
    snapshots.restore(lore, snapshot.name, force=True)
    assert list(lore.casebook("jobs").export()) == before


@pytest.mark.parametrize("step", ["copy.insert", "snapshot_files._sync"])
def test_a_killed_create_leaves_no_snapshot(book, lore, location, spawn, step):
    code = f"""
        import os
        from caselore import snapshots
        from caselore.retain import copy, snapshot_files
        {step} = lambda *_: os._exit(9)
        snapshots.create(lore)
    """
    assert spawn(location, code).wait() == 9
    assert listed(lore) == []
    (leftover,) = snapshots.prune(shelf(lore)).skipped
    with pytest.raises(StoreError, match="interrupted"):
        snapshots.verify(shelf(lore), Path(leftover).name)


def test_prune_removes_what_a_killed_create_left_once_it_is_a_day_old(tmp_path):
    old, busy, link = (tmp_path / f"20250101T000000Z-00000{n}.partial" for n in range(3))
    foreign, long_ago = tmp_path / "download.partial", (datetime.now(UTC) - timedelta(hours=25)).timestamp()
    for directory in (old, busy, foreign):
        directory.mkdir()
        (directory / "lore.db").touch()
        for each in (directory, directory / "lore.db"):
            os.utime(each, (long_ago, long_ago))
    (busy / "lore.db").touch()
    link.symlink_to(foreign)
    assert str(old) in snapshots.prune(tmp_path, dry_run=True).skipped
    assert set(snapshots.prune(tmp_path).skipped) == {str(busy), str(link), str(foreign)}
    assert (old.exists(), (foreign / "lore.db").exists()) == (False, True)


def test_a_restore_killed_halfway_changes_nothing(book, lore, location, spawn):
    snapshots.create(lore)
    book.retain({"id": "c", "problem": "Later work"})
    code = """
        import os
        from caselore import snapshots
        from caselore.retain import books
        remove = books.delete
        books.delete = lambda *given: (remove(*given), os._exit(9))
        snapshots.restore(lore, "latest", force=True)
    """
    assert spawn(location, code).wait() == 9
    assert len(book) == 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _, data: data.write_bytes(data.read_bytes().replace(b"sink", b"sank")), "checksum"),
        (lambda _, data: data.write_bytes(b""), "checksum"),
        (lambda _, data: data.unlink(), "missing"),
        (lambda snapshot, _: edit_manifest(snapshot, counts={**snapshot.counts, "cases": 9}), "rows"),
        (lambda snapshot, _: edit_manifest(snapshot, format=99), "newer caselore"),
        (lambda snapshot, _: edit_manifest(snapshot, counts=None), "cannot be read"),
    ],
)
def test_a_damaged_snapshot_is_never_restored(book, lore, damage, message):
    snapshot = snapshots.create(lore)
    damage(snapshot, Path(snapshot.path, "lore.db"))
    with pytest.raises(StoreError, match=message):
        snapshots.verify(shelf(lore), snapshot.name)
    with pytest.raises(StoreError, match=message):
        snapshots.restore(lore, snapshot.name, force=True)
    assert len(book) == 2


def test_an_older_format_is_restored_and_the_snapshot_left_as_it_was(book, lore, monkeypatch):
    snapshot = snapshots.create(lore)
    monkeypatch.setattr(migrations, "STEPS", (*migrations.STEPS, ("ALTER TABLE cases ADD COLUMN added BIGINT",)))
    with caselore.open(":memory:") as new:
        snapshots.restore(new, snapshot.name, folder=Path(snapshot.path).parent)
        assert ids(new) == ["a", "b"]
    assert snapshots.verify(shelf(lore), snapshot.name) == snapshot


def test_a_casebook_open_during_a_restore_says_so_and_can_be_opened_again(book, lore, location):
    snapshots.create(lore)
    book.retain({"id": "c", "problem": "Later work"})
    book.retrieve("later")
    with caselore.open(location) as other:
        snapshots.restore(other, "latest", force=True)
    for call in (lambda: book.retrieve("later"), lambda: book.retain({"problem": "Lost"}), lambda: book.get("a")):
        with pytest.raises(StoreError, match="restored"):
            call()
    assert {match.case.id for match in lore.casebook("jobs").retrieve("later").matches} == {"a", "b"}


def test_no_saved_index_outlives_a_restore(book, lore, location, tmp_path):
    snapshots.create(lore)
    book.retain({"id": "c", "problem": "Later work"})
    book.retrieve("later")
    with caselore.open(location) as other:
        other.casebook("jobs").retrieve("later")
    assert os.listdir(tmp_path / "lore.db-index")
    with caselore.open(location) as other:
        snapshots.restore(other, "latest", force=True)
    assert not os.listdir(tmp_path / "lore.db-index")
    lore.close()
    assert not os.listdir(tmp_path / "lore.db-index")


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, 3), ({"keep": 1}, 2), ({"keep": 1, "max_age": 55}, 4), ({"keep": 9}, 5), ({"keep": 0, "max_age": 0}, 0)],
)
def test_prune_keeps_the_newest_then_removes_the_old(lore, options, kept):
    made = aged(lore, 1, 29, 31, 50, 60)
    planned = snapshots.prune(shelf(lore), **options, dry_run=True)
    assert (names(planned.kept), names(planned.removed)) == (made[:kept], made[kept:])
    assert names(listed(lore)) == made
    assert snapshots.prune(shelf(lore), **options) == planned
    assert sorted(os.listdir(shelf(lore))) == sorted(made[:kept])


def test_prune_never_deletes_what_is_not_a_snapshot(lore, tmp_path):
    folder = tmp_path / "shared"
    for name in ("bare", "foreign"):
        (folder / name).mkdir(parents=True)
    (folder / "foreign" / "manifest.json").write_text('{"created_at": "2001-01-01"}')
    (folder / "notes.txt").touch()
    (folder / "link").symlink_to(snapshots.create(lore).path)
    assert len(snapshots.prune(folder, keep=0, max_age=0).skipped) == 2
    assert sorted(os.listdir(folder)) == ["bare", "foreign", "notes.txt"]
    snapshots.verify(shelf(lore), "latest")


def test_bad_arguments_are_refused(lore, memory):
    for call in (
        lambda: snapshots.create(memory),
        lambda: snapshots.default_folder(":memory:"),
        lambda: snapshots.list(lore),
        lambda: snapshots.create(lore, folder=""),
        lambda: snapshots.prune(shelf(lore), keep=-1),
        lambda: snapshots.prune(shelf(lore), max_age=float("nan")),
    ):
        with pytest.raises(InputError):
            call()
    with pytest.raises(StoreError, match="Check the path"):
        snapshots.create(lore, folder=__file__)
    with pytest.raises(NotFoundError, match="none yet"):
        snapshots.verify(shelf(lore), "latest")


def test_a_damaged_snapshot_does_not_count_towards_keep(book, lore):
    newest, sound, oldest = aged(lore, 1, 2, 3)
    data = shelf(lore) / newest / "lore.db"
    data.write_bytes(data.read_bytes().replace(b"sink", b"sank"))
    done = snapshots.prune(shelf(lore), keep=1, max_age=0)
    assert (names(done.removed), list(done.damaged)) == ([oldest], [newest])
    snapshots.verify(shelf(lore), sound)


def test_safety_snapshots_do_not_count_towards_keep(book, lore):
    taken = snapshots.create(lore)
    for _ in range(3):
        snapshots.restore(lore, "latest", force=True)
    snapshots.prune(shelf(lore), max_age=0)
    assert snapshots.verify(shelf(lore), "latest") == taken


def test_databases_that_share_a_folder_keep_and_restore_their_own(book, lore, tmp_path):
    ours = snapshots.create(lore)
    with caselore.open(tmp_path / "other.db") as other:
        other.casebook("jobs").retain({"id": "theirs", "problem": "Roof"})
        theirs = snapshots.create(other, folder=shelf(lore))
    assert snapshots.prune(shelf(lore), keep=1, max_age=0).kept == (theirs, ours)
    done = snapshots.restore(lore, "latest", force=True)
    assert (done.snapshot, done.notes) == (ours, ())
    assert "other.db" in snapshots.restore(lore, theirs.name, force=True).notes[0]
