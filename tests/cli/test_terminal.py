import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from caselore.cli import main

HOSTILE = "[bold]x[/nope] <b> \x1b[2J\x9b0m\x07 :smile:"

PROGRAM = [sys.executable, "-m", "caselore"]

HOSTILE_NAME = "[bold]x[/nope]\x1b[2J\x9b0m\x07"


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
    monkeypatch.setattr(sys.stdout.buffer, "isatty", lambda: True)
    assert "\x1b" not in cli("export --format csv")


def test_progress_is_drawn_on_a_terminal(cli, capsys, monkeypatch):
    monkeypatch.setattr("caselore.cli.terminal.PROGRESS_DELAY_SECONDS", 0)
    cli("import jobs.csv")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["import", "jobs.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["count"] == 60
    assert "Importing" in err


def test_ascii_console_gets_stand_ins_and_exact_json(cli):
    cli("retain 'café 漏水' --id a")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert b"####" in subprocess.check_output([*PROGRAM, "retrieve", "cafe"], env=environment)
    printed = subprocess.check_output([*PROGRAM, "get", "a", "--json"], env=environment)
    assert json.loads(printed)["case"]["problem"] == "café 漏水"


def test_spinner_is_drawn_on_a_terminal_and_keeps_out_of_json(jobs, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["tune", "calibrate", "--result", "Cost", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["cases"] == 60
    assert "Tuning" in err


@pytest.mark.parametrize("line", ["route --explore", "route x", "adapt x", "evaluate route"])
def test_stored_names_stay_text(cli, line):
    outcomes = [
        {"agent": HOSTILE_NAME, "success": True, "results": {HOSTILE_NAME: 1}},
        {"agent": "other", "success": False},
    ]
    plan = [{"action": HOSTILE_NAME, "agent": HOSTILE_NAME}]
    cases = [
        {"id": f"{HOSTILE_NAME}{n}", "problem": HOSTILE_NAME, "plan": plan, "outcomes": outcomes} for n in range(40)
    ]
    Path("odd.jsonl").write_text("\n".join(map(json.dumps, cases)))
    out = cli(f"{line} --from odd.jsonl")
    assert "[bold]x[/nope]" in out or line.startswith("evaluate")
    assert not set(out) & set("\x1b\x9b\x07")
