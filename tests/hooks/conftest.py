import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A home of the test's own, so that no real client's settings are touched."""
    (home := tmp_path / "home").mkdir()
    (project := tmp_path / "work" / "shop").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    for name in (
        "XDG_STATE_HOME",
        "XDG_DATA_HOME",
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "GEMINI_CLI_HOME",
        "CASELORE_INDEX",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CASELORE_DB", str(home / "lore.db"))
    monkeypatch.chdir(project)
    return home
