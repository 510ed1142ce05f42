import re
import subprocess
import sys
from pathlib import Path

import pytest

from caselore.casebook import Casebook
from caselore.cli.app import all_verbs

VERBS = all_verbs()

# These speak a protocol of their own, or show a diff.
WITHOUT_JSON = {"mcp", "serve", "hook", "setup"}

PROGRAM = [sys.executable, "-m", "caselore"]


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help_and_json(cli, verb):
    assert ("--json" in cli(verb, "--help")) == (verb not in WITHOUT_JSON)


@pytest.mark.parametrize("line", ["--db a.db garden sync .", "garden --db a.db sync .", "garden sync . --db=a.db"])
def test_shared_options_go_anywhere_around_a_sub_verb(cli, line):
    cli(line)
    assert Path("a.db").exists()
    assert not Path("lore.db").exists()


def test_sub_verbs_are_listed_and_suggested(cli):
    assert "search" in cli("garden --help")
    assert 'Did you mean "search"?' in cli("garden serch . leak", code=2)
    cli("garden sync", code=2)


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


def test_interrupt_exits_with_130(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("caselore.open", interrupt)
    cli("retain Leak", code=130)


@pytest.mark.parametrize("words", [["scan", "--json"], ["export"], ["get", "j01"]])
def test_closed_pipe_is_quiet(jobs, words):
    with subprocess.Popen([*PROGRAM, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_json_query_loads_neither_rich_nor_the_file_readers(jobs):
    script = "import sys, caselore.cli as c; c.main(['retrieve', 'rooms=1', '--json']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    assert not {"rich", "pydantic", "caselore.files.tables"} & set(loaded)


@pytest.mark.parametrize("text", ["-Werror fails", "--force is ignored"])
def test_text_that_starts_with_a_dash_is_told_where_to_go(cli, text):
    assert "after --." in cli("retain", text, code=2)
    cli("retain --id flag --", text)
    assert "after --." in cli("retrieve", text, code=2)
    assert text in cli("retrieve --", text)
    assert "after --." not in cli("casebooks", text, code=2)


def test_help_groups_every_verb_once_with_the_everyday_ones_first(cli):
    page = cli("--help")
    headings = re.findall(r"^(\w.*):$", page, re.MULTILINE)
    listed = re.findall(r"^  ([a-z-]+)  ", page, re.MULTILINE)
    assert headings[:2] == ["Ask about a new problem", "Record what happened"]
    assert listed[0] == "retrieve"
    assert sorted(listed) == sorted({verb.split()[0] for verb in VERBS})


@pytest.mark.parametrize("line", ["", "snapshot"])
def test_missing_verb_gets_the_list_as_an_error(cli, line):
    assert cli(line, code=2) == cli(line, "--help")
