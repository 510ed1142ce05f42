import io
from pathlib import Path

import caselore


def test_a_profile_is_stored_listed_and_deleted(cli):
    Path("notes").mkdir()
    cli("profile notes api quarkus:3.36|jdk:26")
    assert "name and a version" in cli("profile notes web react", code=1)
    assert cli.json("profile notes") == {"api": "quarkus:3.36|jdk:26"}
    assert cli("profile notes api") == "api: quarkus:3.36|jdk:26\n"
    assert "name" in cli("profile notes --delete", code=2)
    cli("profile notes api --delete")
    assert "no profile" in cli("profile notes api --delete", code=1)


def test_a_mistyped_folder_creates_no_database(cli):
    assert "no folder" in cli("profile nots api jdk:26", code=1)
    assert not Path("lore.db").exists()


def test_a_note_is_written_found_rated_read_and_amended(cli, monkeypatch):
    Path("notes").mkdir()
    monkeypatch.setattr("sys.stdin", io.StringIO("Close the cursor."))
    written = cli.json("garden write notes 'Pool runs dry' - --tag db/postgres --set score=9")
    cli("garden rate notes pool-runs-dry no --work-item ENG-12 --reason 'It was DNS'")
    assert "Warning: It failed in 1 of 1 recent rating: It was DNS" in cli("garden lookup notes cursor --tag db")
    assert cli("garden lookup notes sourdough") == "The garden has nothing on this.\n"
    assert "ENG-12): It was DNS" in cli("garden read notes 'Pool runs dry'")
    assert "--version" in cli("garden amend notes pool-runs-dry --set score=", code=1)
    cli(f"garden amend notes pool-runs-dry --set score= --version {written['version']}")
    assert "score" not in Path("notes/pool-runs-dry.md").read_text()


def test_a_lesson_is_promoted_by_its_error(cli):
    Path("notes").mkdir()
    plan = [{"action": "connect", "error": "Connection refused"}, {"action": "connect", "success": True}]
    with caselore.open("lore.db") as lore:
        lore.casebook("runs").retain_many({"problem": f"Load {name}", "plan": plan} for name in ("orders", "users"))
    assert "Wrote connect-fails-connection-refused.md" in cli("garden promote notes runs 'Connection refused'")
    assert "has met that error" in cli("garden promote notes runs 'Disk full'", code=1)
