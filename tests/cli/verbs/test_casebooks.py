import io
import json
import os
from pathlib import Path

import pytest

import caselore
from caselore.retain import cases

ROLES = "--date date --result cost --result days"


def stopped_import(cli, monkeypatch, line):
    def full(*_):
        raise caselore.StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(cases, "_write", full)
        assert "disk is full" in cli(line, code=1)


def test_embed_says_when_the_schema_asks_for_none(jobs):
    assert "has an embedder" in jobs("embed")
    assert jobs.json("embed") == {"count": 0}


def test_import_reuses_roles_and_counts_changes(jobs):
    before = jobs("export")
    assert "0 new, 0 changed, 60 unchanged" in jobs("import jobs.csv")
    assert jobs("export") == before
    edited = Path("jobs.csv").read_text().replace("washers,195", "washers,205").replace("j03,", "j99,")
    Path("later.csv").write_text(edited)
    summary = jobs.json("import later.csv")
    assert [summary[each] for each in ("casebook", "added", "changed", "unchanged")] == ["jobs", 1, 1, 58]


def test_import_says_what_it_inferred(cli):
    out = cli(f"import jobs.csv {ROLES}")
    assert 'Imported 60 cases into "jobs"' in out
    assert ["tags", "set"] in [line.split()[:2] for line in out.splitlines()]
    assert "Note: " in out


def test_importing_twice_changes_nothing_and_a_correction_doubles_nothing(jobs):
    before = jobs("export")
    assert jobs.json(f"import jobs.csv {ROLES}")["added"] == 0
    assert jobs("export") == before
    Path("jobs.csv").write_text(Path("jobs.csv").read_text().replace("washers,195", "washers,205"))
    jobs(f"import jobs.csv {ROLES}")
    assert [each["results"]["cost"] for each in jobs.json("get j01")["outcomes"]] == [205]


def test_second_file_joins_the_casebook_that_fits_and_takes_its_spelling(jobs):
    Path("more.csv").write_text("id;Trade;Rooms;Tags\nm1;PLUMBING;2;Leak|Urgent\n", encoding="utf-16")
    assert jobs.json("import more.csv")["casebook"] == "jobs"
    assert jobs.json("get m1")["case"]["features"] == {"trade": "plumbing", "rooms": 2, "tags": ["leak", "urgent"]}


def test_unrelated_file_starts_a_casebook(jobs):
    Path("cars.csv").write_text("make,year\nfiat,2001\nsaab,1999\n")
    jobs("import cars.csv")
    assert [each["name"] for each in jobs.json("casebooks")] == ["cars", "jobs"]
    assert '"cars", "jobs"' in jobs("scan", code=1)
    assert 'Did you mean "jobs"?' in jobs("scan -b job", code=1)
    assert "j01" in jobs("-b jobs get j01")


def test_bad_row_is_named_and_leaves_nothing(cli):
    Path("jobs.csv").write_text(Path("jobs.csv").read_text().replace("washers,195", "washers,19S"))
    assert 'jobs.csv, line 2, column "cost"' in cli(f"import jobs.csv {ROLES}", code=1)
    assert os.listdir() == ["jobs.csv"]


@pytest.mark.parametrize(
    "fault",
    [
        {"features": {"rooms": float("inf")}},
        {"features": ["rooms"]},
        {"id": " "},
        {"problme": "Leak"},
        {"outcomes": [{"success": 1.5}]},
        {"outcomes": [{"results": 3}]},
    ],
)
def test_bad_record_is_named_and_leaves_no_database_or_type(cli, fault):
    records = [{"id": f"r{row}", "features": {"rooms": row, "floor": 1}} for row in range(700)]
    Path("bad.jsonl").write_text("\n".join(map(json.dumps, [*records, {"features": {"rooms": 1}} | fault])))
    assert "bad.jsonl, line 701" in cli("import bad.jsonl", code=1)
    assert not Path("lore.db").exists()
    cli("import jobs.csv")
    before = cli("export")
    assert "bad.jsonl, line 701" in cli("import bad.jsonl --book jobs", code=1)
    assert cli("export") == before


def test_stopped_import_fixes_no_type(cli, monkeypatch):
    stopped_import(cli, monkeypatch, "import jobs.csv")
    assert cli.json("import jobs.csv --type rooms=category")["schema"]["features"]["rooms"]["type"] == "category"


def test_stopped_restore_can_be_repeated(cli, monkeypatch):
    with caselore.open("old.db") as lore:
        schema = caselore.Schema({"rooms": caselore.Number(scale=7)}, problem=caselore.Text(weight=3), prior=0.9)
        lore.casebook("jobs", schema).retain({"problem": "Leak", "features": {"rooms": 1}})
    cli("export jobs.jsonl --db old.db")
    stopped_import(cli, monkeypatch, "import jobs.jsonl")
    cli("import jobs.jsonl")
    assert cli("export") == cli("export --db old.db")


def test_declared_type_holds_in_an_empty_casebook(cli):
    with caselore.open("lore.db") as lore:
        lore.casebook("jobs", caselore.Schema({"rooms": caselore.Number()}))
    assert "cannot change" in cli("import jobs.csv --type rooms=category", code=1)


def test_casebook_chosen_by_fit_keeps_its_problems(cli):
    for name, row in {"bikes": "Flat tyre,road,3", "mowers": "No spark,petrol,1", "fixed": "Flat tyre,road,5"}.items():
        Path(f"{name}.csv").write_text(f"id,problem,kind,gears\nb1,{row}\n")
    cli("import bikes.csv")
    before = cli("export")
    error = cli("import mowers.csv", code=2)
    assert '"b1"' in error
    assert "--book" in error
    assert cli("export") == before
    assert cli.json("import fixed.csv")["changed"] == 1
    assert cli.json("import mowers.csv --book bikes")["changed"] == 1


@pytest.mark.parametrize("good", [2, 30])
def test_number_past_the_limit_is_refused_by_name(cli, good):
    Path("sizes.csv").write_text("problem,n\nLeak,1e101\n" + "".join(f"Drip,{n}\n" for n in range(good)))
    error = cli("import sizes.csv", code=1)
    assert "line 2" in error
    assert "1e100" in error
    cli("import sizes.csv --type n=category")


def test_ambiguous_date_names_the_flag(cli):
    Path("one.csv").write_text("problem,day\nLeak,03/04/2026\n")
    assert "--date-order" in cli("import one.csv --date day", code=1)
    cli("import one.csv --date day --date-order dmy")
    assert "2026-04-03" in cli("scan")


def test_export_restores_the_casebook(jobs):
    jobs("record-feedback j01 yes")
    jobs("retire j02")
    assert jobs.json("export all.jsonl.gz")["count"] == 60
    jobs("--db other.db import all.jsonl.gz")
    assert jobs("export --db other.db") == jobs("export")
    jobs("export lore.db", code=2)


def test_formula_stays_text_in_csv(jobs):
    jobs("retain =1+1")
    assert "'=1+1" in jobs("export --format csv")


def test_schema_is_set_from_its_own_json(jobs):
    schema = jobs.json("schema")
    schema["features"]["trade"]["weight"] = 3
    Path("schema.json").write_text(json.dumps(schema))
    assert "trade" in jobs("schema schema.json")
    assert jobs.json("schema") == schema


def test_state_keeps_json(jobs):
    jobs("state cursor", '{"page": 2}')
    assert jobs.json("state")["cursor"] == {"page": 2}
    jobs("state cursor --delete")
    jobs("state cursor", code=1)


@pytest.mark.parametrize("answer", ["", "\n", "n\n", "jobs\n"])
def test_drop_needs_a_yes_even_without_a_terminal(jobs, monkeypatch, answer):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    error = jobs("drop jobs", code=1)
    assert '"jobs" and its 60 cases for good?' in error
    assert "--yes" in error
    assert len(jobs.ids("")) == 60


def test_drop_removes_one_casebook_and_names_the_snapshots_that_remain(jobs, monkeypatch):
    jobs("retain Leak --book other")
    path = jobs.json("snapshot create")["path"]
    assert jobs.json("drop jobs --yes") == {"dropped": "jobs", "snapshots": [path]}
    assert [each["name"] for each in jobs.json("casebooks")] == ["other"]
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    assert "for good?" in jobs.warning("drop --book other")
    assert jobs.json("casebooks") == []


def test_drop_never_guesses_the_casebook(jobs):
    jobs("drop --yes", code=2)
    jobs("drop jobs --book other --yes", code=2)
    jobs("drop '' --yes", code=1)
    assert 'Did you mean "jobs"?' in jobs("drop job --yes", code=1)
    assert len(jobs.ids("")) == 60
