from pathlib import Path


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
