from pathlib import Path

import pytest

import caselore


def test_rank_by_usefulness_follows_feedback(cli):
    cli("retain 'Leak under the sink' --id a")
    cli("retain 'Leak under the old sink' --id b")
    cli("record-feedback a no --context 'sink leak'")
    assert cli.json("retrieve sink leak")["matches"][0]["case"]["id"] == "a"
    assert cli.json("retrieve sink leak --rank usefulness")["matches"][0]["case"]["id"] == "b"


def test_retrieve_prints_notes(jobs):
    assert 'Did you mean "plumbing"?' in jobs("retrieve leak trade=plumbng")


def test_calibrate_does_not_contradict_its_notes(jobs):
    out = jobs("calibrate zzzz")
    assert "whole casebook" in out
    assert "nothing to estimate" not in out


def test_text_for_cases_without_any_names_the_flag(flats):
    assert "--problem COLUMN" in flats.warning("retrieve leak")


def test_row_numbers_are_not_estimated(flats):
    assert "row" not in flats("calibrate kind=aaa --show 0").split()


def test_json_is_the_results_own_dict(jobs):
    with caselore.open("lore.db") as lore:
        book = lore.casebook("jobs")
        assert jobs.json("get j01") == book.get("j01").to_dict()
        printed = jobs.json("calibrate leak rooms=1")
        assert printed == book.calibrate("leak", {"rooms": 1}).to_dict() | {"id": printed["id"]}


def test_like_leaves_the_case_out(jobs):
    found = jobs.json("retrieve --like j01 rooms= -k 100")["matches"]
    assert len(found) == 59
    assert "rooms" not in found[0]["breakdown"]


def test_feature_to_estimate_is_left_out_of_the_query(cli):
    cli("import jobs.csv")
    assert "cost" not in cli.json("calibrate --like j01 --result Cost")["precedents"][0]["breakdown"]
    assert "actual" in cli("calibrate --like j01 --result cost")
    assert 'Did you mean "cost"?' in cli("calibrate --like j01 --result cots", code=1)
    cli("calibrate cost=5 --result cost", code=2)


def test_given_feature_is_not_shown_as_an_estimate(jobs):
    estimates = jobs("calibrate rooms=1 --show 0")
    assert "area_m2" in estimates
    assert "rooms" not in estimates


def test_unrelated_problem_has_no_precedent(jobs):
    assert "no similar" in jobs("brief 'quantum chromodynamics'").lower()
    assert "No case matches" in jobs("retrieve 'quantum chromodynamics' --min-similarity 0.3")


def test_wide_breakdown_is_capped(cli):
    rows = [["id", *(f"f{n}" for n in range(20))]] + [
        [row, *(row * n % 7 + row for n in range(20))] for row in range(9)
    ]
    Path("wide.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    assert " more " in cli("retrieve --from wide.csv --like 1 -k 1")
    assert "f19" in cli("retrieve --from wide.csv --like 1 -k 1 --all-parts")


def test_explain_repeats_a_retrieval_without_what_was_erased(jobs):
    retrieval = jobs.json("retrieve 'Leak under the kitchen sink'")["id"]
    assert "Replaced the trap" in jobs("explain", retrieval)
    jobs("erase j01")
    assert "has been erased" in jobs("explain", retrieval)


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


def test_adapt_takes_agents_and_omits_steps(releases):
    ask = "adapt service=search migration=yes risk=low"
    assert "back up" in releases(ask)
    steps = releases.json(f"{ask} --agent CI --agent ops --without 'Back up'")["steps"]
    assert {"migrate", "deploy"} <= {step["action"] for step in steps}
    assert "back up" not in [step["action"] for step in steps]
    assert {step.get("agent") for step in steps} <= {"ci", "ops", None}


def test_estimate_is_no_finer_than_its_interval(jobs):
    query = "'Dripping pipe under the sink' trade=plumbing rooms=1"
    assert ["days", "1"] in [line.split()[:2] for line in jobs(f"calibrate {query}").splitlines()]
    assert "expect about 1, likely" in jobs(f"brief {query}")
