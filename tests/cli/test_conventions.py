import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from caselore.casebook import Casebook
from caselore.cli import main
from caselore.cli.app import VERBS, loaded

PROGRAM = [sys.executable, "-m", "caselore"]
SERVERS = {"mcp", "serve"}
HOSTILE = "[bold]x[/nope] <b> \x1b[2J\x9b0m\x07 :smile:"


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help_and_json(cli, verb):
    _, target = loaded(verb)
    for line in [f"{verb} {each}" for each in target] if isinstance(target, dict) else [verb]:
        assert ("--json" in cli(line, "--help")) == (verb not in SERVERS)


@pytest.mark.parametrize("line", ["--db a.db garden sync .", "garden --db a.db sync .", "garden sync . --db=a.db"])
def test_shared_options_go_anywhere_around_a_sub_verb(cli, line):
    cli(line)
    assert Path("a.db").exists()
    assert not Path("lore.db").exists()


def test_sub_verbs_are_listed_and_suggested(cli):
    assert "search" in cli("garden --help")
    assert 'Did you mean "search"?' in cli("garden serch . leak", code=2)
    cli("garden sync", code=2)


def test_rank_by_usefulness_follows_feedback(cli):
    cli("retain 'Leak under the sink' --id a")
    cli("retain 'Leak under the old sink' --id b")
    cli("record-feedback a no --context 'sink leak'")
    assert cli.json("retrieve sink leak")["matches"][0]["case"]["id"] == "a"
    assert cli.json("retrieve sink leak --rank usefulness")["matches"][0]["case"]["id"] == "b"


def test_embed_says_when_the_schema_asks_for_none(jobs):
    assert "has an embedder" in jobs("embed")
    assert jobs.json("embed") == {"count": 0}


def test_every_casebook_method_has_a_verb():
    renamed = {"retain_many": "import"}
    methods = [name for name, each in vars(Casebook).items() if callable(each) and not name.startswith("_")]
    assert "route" in methods
    # It wraps the caller's own code, which a command cannot.
    methods.remove("attempt")
    assert [name for name in methods if renamed.get(name, name.replace("_", "-")) not in VERBS] == []


def test_help_names_the_default_database(cli):
    assert "lore.db" in cli("--help")
    assert cli("--version").startswith("caselore ")


def test_usage_errors_exit_with_2(cli):
    assert 'Did you mean "retrieve"?' in cli("retreive", code=2)
    for line in (
        "get",
        "retrieve --nope",
        "retrieve -k 0",
        "retrieve -k x",
        "erase",
        "cite a",
        "retrieve --min-similarity 2",
        "scan --db ''",
        "--db",
    ):
        cli(line, code=2)


@pytest.mark.parametrize("line", ["retrieve leak", "scan --json", "casebooks", "schema", "export", "erase a"])
def test_missing_database_is_not_created(cli, line):
    assert "caselore import" in cli(line, code=1)
    assert os.listdir() == ["jobs.csv"]


def test_interrupt_exits_with_130(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("caselore.open", interrupt)
    cli("retain Leak", code=130)


@pytest.mark.parametrize("line", ["get a", "scan", "retrieve x", "calibrate x", "brief x", "get a --json", "state"])
def test_stored_text_stays_text(cli, line):
    cli("retain --id a --result cost=1 --solution", HOSTILE, HOSTILE)
    cli("state key", HOSTILE)
    out = cli(line)
    assert "[bold]x[/nope]" in out
    assert not set(out) & set("\x1b\x9b\x07")


def test_errors_hold_no_escapes(cli):
    assert "\x1b" not in cli("import", HOSTILE, code=1)
    assert "\x1b" not in cli("scan", "--\x1b[2J", code=2)
    assert "\x1b" not in cli("get a", HOSTILE, code=2)


def test_export_to_a_terminal_holds_no_escapes(cli, monkeypatch):
    cli("retain", HOSTILE)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in cli("export --format csv")


def test_progress_is_drawn_on_a_terminal(cli, capsys, monkeypatch):
    monkeypatch.setattr("caselore.cli.progress.PATIENCE", 0)
    cli("import jobs.csv")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["import", "jobs.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["count"] == 60
    assert "Importing" in err


@pytest.mark.parametrize("words", [["scan", "--json"], ["export"], ["get", "j01"]])
def test_closed_pipe_is_quiet(jobs, words):
    with subprocess.Popen([*PROGRAM, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_ascii_console_gets_stand_ins_and_exact_json(cli):
    cli("retain 'café 漏水' --id a")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"####" in subprocess.check_output([*PROGRAM, "retrieve", "cafe"], env=environment)
    printed = subprocess.check_output([*PROGRAM, "get", "a", "--json"], env=environment)
    assert json.loads(printed)["case"]["problem"] == "café 漏水"


@pytest.mark.skipif(sys.platform != "linux", reason="the data folder is set through XDG")
def test_database_is_the_flag_then_the_variable_then_the_default(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    cli("--db=flag.db retain Leak")
    assert not Path("lore.db").exists()
    monkeypatch.delenv("CASELORE_DB")
    subprocess.run([*PROGRAM, "import", "-"], input=b"problem\nLeak\n", check=True, capture_output=True)
    assert Path("data/caselore/lore.db").exists()


def test_json_query_loads_neither_rich_nor_the_file_readers(jobs):
    script = "import sys, caselore.cli as c; c.main(['retrieve', 'rooms=1', '--json']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert not {"rich", "pydantic", "caselore.files.reading"} & set(loaded)
