import os
from pathlib import Path

import pytest

import caselore


def test_main_job_shows_estimates_and_reasons_and_stores_nothing(cli):
    out = cli("calibrate --from jobs.csv --date date --result cost --result days 'Leak under the sink' trade=plumbing")
    for expected in ("80% interval", "cost", "days", "j01", "Replaced the trap", "██████████ 1.00"):
        assert expected in out
    assert max(map(len, out.splitlines())) <= 80
    assert os.listdir() == ["jobs.csv"]


def test_json_is_the_results_own_dict(jobs):
    with caselore.open("lore.db") as lore:
        book = lore.casebook("jobs")
        assert jobs.json("get j01") == book.get("j01").to_dict()
        printed = jobs.json("calibrate leak rooms=1")
        assert printed == book.calibrate("leak", {"rooms": 1}).to_dict() | {"id": printed["id"]}


def test_names_and_categories_find_their_stored_spelling(jobs):
    query = jobs.json("retrieve TRADE=Plumbing 'Area M2=14' tags=Leak,URGENT")["query"]
    assert query["features"] == {"trade": "plumbing", "area_m2": 14, "tags": ["leak", "urgent"]}


@pytest.mark.parametrize("words", ["trad=plumbing", "--where trad=plumbing"])
def test_misspelt_feature_suggests_the_nearest(jobs, words):
    assert 'Did you mean "trade"?' in jobs(f"retrieve leak {words}", code=1)


@pytest.mark.parametrize("text", ["don't", "C++", "a/b", '"unbalanced', "NOT", "*", "fails when x=1", "漏水"])
def test_any_text_is_a_problem(jobs, text):
    assert jobs.json("retrieve", text)["query"]["problem"] == text


def test_problem_that_looks_like_a_feature_can_be_passed(jobs):
    assert jobs.json("retrieve problem=rooms=2")["query"]["problem"] == "rooms=2"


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


@pytest.mark.parametrize(
    ("typed", "where"),
    [
        (["rooms>=2", "rooms < 4"], {"rooms": {"gte": 2, "lt": 4}}),
        (["Trade=Plumbing|carpentry"], {"trade": {"in": ["plumbing", "carpentry"]}}),
        (["trade!=plumbing"], {"trade": {"ne": "plumbing"}}),
        (["tags=leak", "tags=urgent"], {"tags": {"all": ["leak", "urgent"]}}),
        (["tags=leak|floor"], {"tags": {"any": ["leak", "floor"]}}),
        (["created_at<2025-01-15T01:00+02:00"], {"id": "j01"}),
        (["confidence<0.5"], {"confidence": {"lt": 0.5}}),
        (['{"rooms": 1}'], {"rooms": 1}),
    ],
)
def test_typed_filters_equal_the_librarys(jobs, typed, where):
    with caselore.open("lore.db") as lore:
        expected = [entry.case.id for entry in lore.casebook("jobs").scan(where=where)]
    assert expected
    assert jobs.ids("", *(f"--where={each}" for each in typed)) == expected


@pytest.mark.parametrize(
    ("test", "code"), [("rooms", 2), ("rooms=>2", 2), ("{oops", 2), ('{"rooms": {"gtee": 1}}', 1), ("rooms>x", 1)]
)
def test_bad_filter_is_an_error(jobs, test, code):
    jobs("retrieve leak --where", test, code=code)


def test_filter_applies_before_the_cut(jobs):
    jobs("retain 'Nothing alike' --id far --meta region=north --meta floor=3")
    found = jobs.json("retrieve leak -w meta.region=North -w meta.floor=3")["matches"]
    assert [match["case"]["id"] for match in found] == ["far"]
    assert "No case matches" in jobs("calibrate leak -w meta.region=south")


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


def test_file_flag_needs_a_file(jobs):
    assert "--from" in jobs("retrieve leak --problem title", code=2)
