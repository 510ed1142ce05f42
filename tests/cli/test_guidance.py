from pathlib import Path

import pytest


@pytest.fixture
def flats(cli):
    rows = "".join(f"{n},{n * n + 3} m2,{'ab'[n % 2] * 3},{n * 70}\n" for n in range(1, 31))
    Path("flats.csv").write_text("row,area,kind,cost\n" + rows)
    cli("import flats.csv --result cost")
    return cli


def test_number_may_carry_its_unit_but_no_other(flats):
    assert flats.json("retrieve 'area=28 m2'")["matches"][0]["case"]["features"]["area"] == 28
    assert len(flats.ids("-w 'area<8m2'")) == 2
    assert "stored in m2" in flats("retrieve 'area=28 ft2'", code=1)
    Path("flats.csv").write_text(Path("flats.csv").read_text().replace("m2", "ft2"))
    assert "stored in m2" in flats("import flats.csv", code=1)


@pytest.mark.parametrize("line", ["import empty.csv", "route --from empty.csv"])
def test_header_without_rows_says_so(cli, line):
    Path("empty.csv").write_text("id,problem,agent,success\n")
    assert "a header but no rows" in cli(line, code=1)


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


def test_import_reuses_roles_and_counts_changes(jobs):
    before = jobs("export")
    assert "0 new, 0 changed, 60 unchanged" in jobs("import jobs.csv")
    assert jobs("export") == before
    edited = Path("jobs.csv").read_text().replace("washers,195", "washers,205").replace("j03,", "j99,")
    Path("later.csv").write_text(edited)
    summary = jobs.json("import later.csv")
    assert [summary[each] for each in ("casebook", "added", "changed", "unchanged")] == ["jobs", 1, 1, 58]


def test_replacing_a_case_names_what_is_dropped(jobs):
    warning = jobs.warning("retain Leak trade=plumbing --id j01")
    assert "Replaced case j01, dropping its solution, property" in warning


def test_misspelled_result_is_refused(jobs):
    assert 'Did you mean "cost"?' in jobs("record-outcome j01 --result cots=90", code=1)
    entry = jobs.json("record-outcome j01 --result COST=90 --result result.cots=2 --result visits=1")
    assert entry["outcomes"][-1]["results"] == {"cost": 90, "cots": 2, "visits": 1}


@pytest.mark.parametrize("line", ["retrieve cost=90", "scan -w 'Cost>90'", "retain Leak cost=9"])
def test_result_is_not_a_feature(jobs, line):
    assert '"cost" is a result' in jobs(line, code=1)


@pytest.mark.parametrize("text", ["-Werror fails", "--force is ignored"])
def test_text_that_starts_with_a_dash_is_told_where_to_go(cli, text):
    assert "after --." in cli("retain", text, code=2)
    cli("retain --id flag --", text)
    assert "after --." in cli("retrieve", text, code=2)
    assert text in cli("retrieve --", text)
    assert "after --." not in cli("casebooks", text, code=2)
