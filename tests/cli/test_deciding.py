import json
import os
import random
import sys
from pathlib import Path

import pytest

import caselore
from caselore.cli import main

HOSTILE = "[bold]x[/nope]\x1b[2J\x9b0m\x07"


@pytest.fixture
def tries(cli):
    """The small model is cheap and manages only prose. The large one manages everything."""
    rng, rows = random.Random(0), []
    for n in range(80):
        kind, noise = ("prose", "code")[n % 2], ",".join(f"{rng.random():.2f}" for _ in range(3))
        rows += [f"t{n},{kind},{noise},small,{kind == 'prose'},1", f"t{n},{kind},{noise},large,True,20"]
    rng.shuffle(rows)
    Path("tries.csv").write_text("\n".join(["task,kind,a,b,c,model,passed,cents", *rows]))
    return "tries.csv --agent model --success passed --result cents"


@pytest.mark.parametrize("ids", ["--id task", "--ignore task"])
def test_route_answers_from_a_row_for_each_attempt(cli, tries, ids):
    ask = f"route --from {tries} {ids} --cost Cents=0.01"
    assert [cli.json(ask, f"kind={kind}")["agent"] for kind in ("prose", "code")] == ["small", "large"]
    assert not os.path.exists("lore.db")


def test_route_shows_each_figure_within_80_columns(jobs):
    ask = "route 'Dripping pipe' trade=plumbing --cost cost=0.001 --candidate ACME --candidate newcomer"
    acme = next(each for each in jobs.json(ask)["options"] if each["agent"] == "acme")
    out = jobs(ask)
    first, second = (line for line in out.splitlines() if line.startswith("acme "))
    assert f"{acme['success']:.2f}" in first
    assert f"{acme['low']:.2f} to {acme['high']:.2f}" in first
    assert f"{acme['overall']:.2f} (22)" in first
    assert f"{acme['results']['cost']:,.0f}" in second
    assert acme["precedents"][0] in second
    assert "Note: " in out
    assert max(map(len, out.splitlines())) <= 80


def test_route_json_is_the_librarys_answer(jobs):
    printed = jobs.json("route --like j01 -w 'rooms<3' --as-of 2025-09-01 --explore --seed 4")
    with caselore.open("lore.db") as lore:
        routing = lore.casebook("jobs").route(
            like="j01", where={"rooms": {"lt": 3}}, as_of="2025-09-01", explore=True, seed=4
        )
    assert printed == routing.to_dict() | {"id": printed["id"], "at": printed["at"]}


def test_explain_repeats_a_routing_after_the_cases_change(jobs):
    out = jobs("route leak trade=plumbing --explore --seed 1 --show 1")
    routing = out.splitlines()[-1].split()[1]
    jobs("record-outcome j01 no --agent acme")
    assert jobs("explain", routing).splitlines()[:18] == out.splitlines()[:18]
    assert "chance" in out


@pytest.mark.parametrize(
    ("line", "code", "told"),
    [
        ("route --cost cost", 2, "NAME=VALUE"),
        ("route --cost cost=", 2, "needs a weight"),
        ("route --cost cots=1", 1, 'Did you mean "cost"?'),
        ("route --cost rooms=1", 1, "--result"),
        ("route --seed 1", 2, "--explore"),
        ("route --agent acme", 2, "--from"),
        ("tune rout", 1, 'Did you mean "route"?'),
        ("tune calibrate", 1, "which result"),
        ("tune calibrate --result cost --result days", 2, "one --result"),
        ("untune calibrate --result cots", 1, 'Did you mean "cost"?'),
    ],
)
def test_slips_name_the_way_out(jobs, line, code, told):
    assert told in jobs(line, code=code)


def test_tune_shows_what_it_learned_and_untune_takes_it_back(cli, tries):
    assert "stores nothing" in cli(f"tune route --from {tries} --id task")
    cli(f"import {tries} --id task")
    ask = "route kind=code a=0.5 b=0.5 c=0.5"
    before = cli.json(ask)["options"]
    lines = cli("tune route").splitlines()
    assert any("before" in line and "after" in line for line in lines)
    assert lines[next(at for at, line in enumerate(lines) if "learned" in line) + 1].startswith("kind ")
    assert cli.json(ask)["options"] != before
    assert [cli.json("untune route")["untuned"] for _ in range(2)] == [True, False]
    assert cli.json(ask)["options"] == before


def test_spinner_is_drawn_on_a_terminal_and_keeps_out_of_json(jobs, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["tune", "calibrate", "--result", "Cost", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["cases"] == 60
    assert "Tuning" in err


def test_adapt_takes_agents_and_omits_steps(releases):
    ask = "adapt service=search migration=yes risk=low"
    assert "back up" in releases(ask)
    steps = releases.json(f"{ask} --agent CI --agent ops --without 'Back up'")["steps"]
    assert {"migrate", "deploy"} <= {step["action"] for step in steps}
    assert "back up" not in [step["action"] for step in steps]
    assert {step.get("agent") for step in steps} <= {"ci", "ops", None}


def test_evaluate_takes_a_method_and_a_file(cli):
    ask = "evaluate calibrate --from jobs.csv --date date --result cost --result days"
    assert [cli.json(ask, "--method", each)["method"] for each in ("replay", "folds")] == ["replay", "folds"]
    assert "median" in cli(ask)
    assert "folds" in cli(ask, "--method", "fold", code=1)


@pytest.mark.parametrize("line", ["route --explore", "route x", "adapt x", "evaluate route"])
def test_stored_names_stay_text(cli, line):
    outcomes = [{"agent": HOSTILE, "success": True, "results": {HOSTILE: 1}}, {"agent": "other", "success": False}]
    plan = [{"action": HOSTILE, "agent": HOSTILE}]
    cases = [{"id": f"{HOSTILE}{n}", "problem": HOSTILE, "plan": plan, "outcomes": outcomes} for n in range(40)]
    Path("odd.jsonl").write_text("\n".join(map(json.dumps, cases)))
    out = cli(f"{line} --from odd.jsonl")
    assert "[bold]x[/nope]" in out or line.startswith("evaluate")
    assert not set(out) & set("\x1b\x9b\x07")


def test_example_rules_retire_a_misleading_case_reversibly(jobs):
    for _ in range(3):
        jobs("record-feedback j01 no")
    jobs("revise", str(Path(__file__).parents[2] / "examples" / "rules.yaml"))
    assert jobs.ids("-w status=retired") == ["j01"]
    (change,) = jobs.json("changes")
    jobs("unrevise", change["id"])
    assert jobs.ids("-w status=retired") == []


def test_estimate_is_no_finer_than_its_interval(jobs):
    query = "'Dripping pipe under the sink' trade=plumbing rooms=1"
    assert ["days", "1"] in [line.split()[:2] for line in jobs(f"calibrate {query}").splitlines()]
    assert "expect about 1, likely" in jobs(f"brief {query}")
