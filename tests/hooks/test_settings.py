import json
import shlex
import tomllib
from pathlib import Path

import pytest

from caselore.cli import main

THEIR_HOOK = {"type": "command", "command": "make lint"}
THEIR_SERVER = {"mcpServers": {"other": {"command": "other", "env": {"NOTE": "private words"}}}}
CODEX_TOML = '# Mine\nmodel = "large"  # for now\n\n[mcp_servers.other]\ncommand = "other"\nargs = [\n  "a",\n]\n'
# For each client: its servers' file in a project and at home, its hooks' file, and an event.
CLIENTS = {
    "claude-code": (".mcp.json", ".claude.json", ".claude/settings.json", "Stop"),
    "codex": (".codex/config.toml", ".codex/config.toml", ".codex/hooks.json", "Stop"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json", ".gemini/settings.json", "AfterAgent"),
    "cursor": (".cursor/mcp.json", ".cursor/mcp.json", ".cursor/hooks.json", "stop"),
}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write(path, content):
    (path := Path(path)).parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=4) + "\n")


def servers(path):
    return (
        tomllib.loads(path.read_text())["mcp_servers"]
        if path.suffix == ".toml"
        else json.loads(path.read_text())["mcpServers"]
    )


def test_setup_refuses_a_local_garden_beside_a_server_since_the_mcp_server_would_not_start(home):
    assert main(["setup", "codex", "--user", "--yes", "--db", "http://127.0.0.1:8765", "--garden", str(home)]) == 2
    assert not (home / ".codex").exists()


def test_setup_keeps_half_of_an_emoji_that_the_client_wrote(home):
    write(home / ".claude.json", {"history": ["Ship it \ud83d"]})
    assert not main(["setup", "claude-code", "--user", "--yes"])
    assert json.loads((home / ".claude.json").read_text())["history"] == ["Ship it \ud83d"]


@pytest.mark.parametrize("scope", [[], ["--user"]], ids=["project", "user"])
@pytest.mark.parametrize("client", CLIENTS)
def test_setup_keeps_other_settings_can_be_run_twice_and_is_removed_without_a_trace(
    tmp_path, home, capsys, client, scope
):
    base, (*server_files, hooks_file, event) = home if scope else Path.cwd(), CLIENTS[client]
    servers_file, hooks_file = base / server_files[bool(scope)], base / hooks_file
    theirs = {"command": "make lint"} if client == "cursor" else {"hooks": [THEIR_HOOK]}
    write(servers_file, CODEX_TOML if client == "codex" else THEIR_SERVER)
    write(hooks_file, {**THEIR_SERVER, "version": 1, "theme": "día", "hooks": {event: [theirs]}})
    hooks_file.write_text(hooks_file.read_text().replace("\\u00ed", "í"))
    hooks_file.chmod(0o600)
    before = files(tmp_path)

    assert main(["setup", client, *scope, "--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert (str(hooks_file) in shown, " hook " in shown, "private words" in shown) == (True, True, False)
    assert files(tmp_path) == before

    for database in ("first.db", "my lore.db"):
        assert main(["setup", client, *scope, "--db", database]) == 0
    assert set(servers(servers_file)) == {"other", "caselore"}
    assert servers(servers_file)["caselore"]["args"][-5:] == [
        "mcp",
        "--tools",
        "core",
        "--db",
        str(Path("my lore.db").resolve()),
    ]
    kept, ours = json.loads(hooks_file.read_text())["hooks"][event]
    assert (kept, hooks_file.stat().st_mode & 0o777) == (theirs, 0o600)
    assert shlex.split(ours.get("hooks", [ours])[0]["command"])[-3:] == [
        "hook",
        "--db",
        str(Path("my lore.db").resolve()),
    ]

    set_up = files(tmp_path)
    assert main(["setup", client, *scope, "--db", "my lore.db"]) == 0
    assert files(tmp_path) == set_up
    assert main(["setup", client, *scope, "--remove"]) == 0
    assert files(tmp_path) == before


@pytest.mark.parametrize("client", CLIENTS)
def test_files_that_setup_made_are_removed_again(tmp_path, client):
    assert (main(["setup", client]), bool(files(tmp_path))) == (0, True)
    assert [main(["setup", client, "--remove"]) for _ in range(2)] == [0, 0]
    assert files(tmp_path) == {}


@pytest.mark.parametrize(
    ("client", "name", "content"),
    [
        ("gemini", ".gemini/settings.json", '{\n// mine\n"theme": "dark"}'),
        ("claude-code", ".claude/settings.json", "[]"),
        ("claude-code", ".claude/settings.json", '{"hooks": {"Stop": "make lint"}}'),
        ("codex", ".codex/config.toml", "model = "),
        ("codex", ".codex/config.toml", 'mcp_servers = { other = { command = "other" } }\n'),
    ],
)
def test_file_that_cannot_be_edited_safely_is_named_and_nothing_is_written(tmp_path, capsys, client, name, content):
    write(name, content)
    before = files(tmp_path)
    assert main(["setup", client]) == 1
    assert (name in capsys.readouterr().err, files(tmp_path)) == (True, before)


def test_what_the_user_added_to_the_servers_entry_stays():
    added = '[mcp_servers.caselore]\ncommand = "old"\nstartup_timeout_sec = 30\n[mcp_servers.caselore.env]\nA = "b"\n'
    write(path := Path(".codex/config.toml"), f"{added}\n# About the next\n[tui]\nx = 1\n")
    assert main(["setup", "codex", "--db", "https://lore.example.com"]) == 0
    entry = servers(path)["caselore"]
    assert (entry["startup_timeout_sec"], entry["env"], entry["env_vars"]) == (30, {"A": "b"}, ["CASELORE_TOKEN"])
    assert "# About the next\n[tui]" in path.read_text()


def test_no_password_or_token_goes_into_a_settings_file(tmp_path, monkeypatch, capsys):
    url = "postgresql://ann:hunter2@db.example.com/lore"
    assert main(["setup", "cursor", "--db", url]) == 1
    monkeypatch.setenv("CASELORE_DB", url)
    assert main(["setup", "cursor"]) == 0
    assert servers(Path(".cursor/mcp.json"))["caselore"]["env"] == {"CASELORE_DB": "${env:CASELORE_DB}"}
    assert "hunter2" not in str(files(tmp_path)) + str(capsys.readouterr())


def test_linked_settings_file_stays_a_link(home):
    write(home / "dotfiles" / "mcp.json", {})
    Path(".mcp.json").symlink_to(home / "dotfiles" / "mcp.json")
    for flags in ([], ["--remove"]):
        assert main(["setup", "claude", *flags]) == 0
        assert (Path(".mcp.json").is_symlink(), "caselore" in Path(".mcp.json").read_text()) == (True, not flags)
