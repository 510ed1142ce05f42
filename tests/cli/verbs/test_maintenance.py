import os
from pathlib import Path


def test_a_lost_database_is_restored_from_beside_it(jobs):
    before, name = jobs("export"), jobs.json("snapshot create")["name"]
    assert "--force" in jobs("snapshot restore latest", code=1)
    assert "What it replaced" in jobs("snapshot restore latest --force")
    os.remove("lore.db")
    assert name in jobs("snapshot list")
    assert "is whole" in jobs("snapshot verify", name)
    assert "no snapshot" in jobs("snapshot restore nothing", code=1)
    assert not os.path.exists("lore.db")
    jobs("snapshot restore", name)
    assert jobs("export") == before


def test_prune_warns_of_a_directory_without_a_manifest(jobs):
    name = jobs.json("snapshot create --folder kept")["name"]
    assert name in jobs("snapshot prune --folder kept --keep 0 --max-age 0 --dry-run")
    Path("kept/mine").mkdir()
    assert "mine is not a snapshot" in jobs.warning("snapshot prune --folder kept --keep 0 --max-age 0")
    assert os.listdir("kept") == ["mine"]


def test_a_snapshot_is_never_of_one_casebook(jobs):
    assert "Leave out --book" in jobs("snapshot restore latest --force --book jobs", code=2)


def test_list_shows_each_source_and_warns_of_a_changed_size(jobs):
    made = jobs.json("snapshot create")
    assert "lore.db: jobs" in jobs("snapshot list")
    assert "another database" in jobs.warning("snapshot restore --db new.db", made["path"])
    with open(Path(made["path"], "lore.db"), "ab") as data:
        data.write(b"junk")
    assert f'{made["name"]}" is damaged' in jobs.warning("snapshot list")


def test_a_snapshot_may_be_named_by_its_path(jobs):
    made = jobs.json("snapshot create --folder kept")
    for path in (made["path"], f"kept/{made['name']}/"):
        assert "is whole" in jobs("snapshot verify", path)
