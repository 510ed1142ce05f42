"""What pandas, trackers and spreadsheets write is read as it was meant, and what was imported before stays whole."""

import json

import openpyxl
import pandas as pd
import pytest

from caselore import InputError, Schema
from caselore.files import read

DAYS = ["2026-04-03", "2026-04-05"]
JOBS = pd.DataFrame(
    {"region": list("NNSS"), "kind": list("abab"), "year": [2025, 2026] * 2, "cost": [1, 2, 3, 4], "days": [5, 6, 7, 8]}
)


def column(source, name):
    return [case["features"].get(name) for case in source]


def imported(memory, source):
    book = memory.casebook("jobs", source.schema)
    book.retain_many(source)
    return book


def assert_not_doubled(memory, path, released):
    book = memory.casebook("released", Schema.infer(released))
    book.retain_many(released)
    book.retain_many(read(path))
    assert len(book) == len(released)


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_times_are_dates(unit, file, memory):
    frame = pd.DataFrame({"job": ["roof", "wall"], "opened": pd.to_datetime(DAYS)})
    path = file(frame.to_json(orient="records", date_unit=unit), "jobs.json")
    assert column(read(path), "opened") == DAYS
    assert [case["created_at"] for case in read(path, date="opened")] == DAYS
    book, last = imported(memory, read(path)), json.loads(path.read_text())[1]["opened"]
    assert book.retrieve(features={"opened": last}).matches[0].case.features["job"] == "wall"
    assert len(book.retrieve(features={"job": "roof"}, where={"opened": last}).matches) == 1


def test_a_unix_time_of_creation_dates_the_case_and_stays_a_feature(file, memory):
    path = file("job,created_at\nroof,1775226600\n")
    (case,) = read(path)
    assert case["created_at"] == case["features"]["created_at"] == "2026-04-03T14:30:00Z"
    book = imported(memory, read(path))
    book.retain_many(read(path, known=book.schema))
    assert len(book) == 1
    assert_not_doubled(memory, path, [{"features": {"job": "roof", "created_at": 1775226600}}])


def test_large_numbers_are_dates_only_where_something_shows_it(file):
    source = read(
        file("revenue,visit,seen\n1775226600,1775174400000,1775226600123\n1775226700,86400000000,1775226600999\n")
    )
    assert column(source, "revenue") == [1775226600, 1775226700]
    assert column(source, "visit") == ["2026-04-03", "1972-09-27"]
    assert column(source, "seen") == [1775226600123, 1775226600999]
    assert any('types={"seen": "date"}' in note for note in source.notes)


def test_servicenow_durations_are_hours(file, memory):
    path = file("job,time_worked,born\nroof,1970-01-02 03:00:00,1970-01-02 03:00:00\n")
    released = {"job": "roof", "time_worked": "1970-01-02T03:00:00Z", "born": "1970-01-02T03:00:00Z"}
    assert [case["features"] for case in read(path)] == [released | {"time_worked": 27}]
    assert imported(memory, read(path)).retrieve(features=released).matches[0].similarity == pytest.approx(1)
    assert_not_doubled(memory, path, [{"features": released}])


def test_jiras_rank_and_attachment_stay_whole_and_can_still_be_named(file, memory):
    attachment = "13/Apr/26 2:30 PM;ann;log.txt;https://example.com/1"
    path = file(f"job,Custom field (Rank),Attachment\nroof,0|i0001z:,{attachment}\n")
    assert [case["meta"] for case in read(path)] == [{"Custom field (Rank)": "0|i0001z:", "Attachment": attachment}]
    released = {"job": "roof", "Custom field (Rank)": ["0", "i0001z:"], "Attachment": attachment.split(";")}
    book = imported(memory, read(path))
    assert book.retrieve(features=released).matches
    assert book.values("Custom field (Rank)") == {"0|i0001z:": 1}
    assert_not_doubled(memory, path, [{"features": released}])


def test_a_number_shown_with_leading_zeros_keeps_them(tmp_path, memory):
    workbook = openpyxl.Workbook()
    for row in (["id", "office", "rooms"], [7, 1231, 3], [8, 90210, 4]):
        workbook.active.append(row)
    for address in ("A2", "A3", "B2", "B3"):
        workbook.active[address].number_format = "00000"
    workbook.save(path := tmp_path / "jobs.xlsx")
    assert next(iter(read(path))) == {"id": "00007", "features": {"office": "01231", "rooms": 3}}
    found = imported(memory, read(path)).retrieve(features={"office": 1231}, where={"office": 1231})
    assert [(match.case.id, match.similarity) for match in found.matches] == [("00007", 1)]
    released = [{"id": "7", "features": {"office": 1231, "rooms": 3}}, {"id": "8", "features": {"office": 90210}}]
    assert_not_doubled(memory, path, released)


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
@pytest.mark.parametrize(
    ("index", "columns", "first"),
    [
        ("region", "kind", {"region": "N", "cost a": 1, "cost b": 2, "days a": 5, "days b": 6}),
        (["region", "kind"], "year", {"region": "N", "kind": "a", "cost 2025": 1, "days 2025": 5}),
        (
            "region",
            ["kind", "year"],
            {"region": "N", "cost a 2025": 1, "cost b 2026": 2, "days a 2025": 5, "days b 2026": 6},
        ),
    ],
)
def test_the_names_of_a_pivot_tables_index_are_no_case(index, columns, first, suffix, tmp_path):
    pivot, path = JOBS.pivot_table(["cost", "days"], index, columns), tmp_path / f"pivot.{suffix}"
    (pivot.to_excel if suffix == "xlsx" else pivot.to_csv)(path)
    cases = list(read(path))
    assert (len(cases), cases[0]["features"]) == (len(pivot), first)


@pytest.mark.parametrize(("index", "labels"), [(["roof", "wall"], ["roof", "wall"]), (pd.to_datetime(DAYS), DAYS)])
def test_an_unnamed_index_of_text_or_dates_is_a_column(index, labels, tmp_path):
    frame = pd.DataFrame({"size": [1, 5]}, index=index)
    frame.to_parquet(tmp_path / "jobs.parquet")
    assert column(read(frame), "index") == column(read(tmp_path / "jobs.parquet"), "index") == labels


def test_a_folder_of_partitions_is_one_table(tmp_path):
    JOBS.assign(region=["N/E", "N/E", "S", None]).to_parquet(tmp_path, partition_cols=["region", "year"])
    (tmp_path / "_SUCCESS").touch()
    source = read(tmp_path)
    rows = sorted(zip(*(column(source, name) for name in ("cost", "region", "year")), strict=True))
    assert rows == [(1, "N/E", 2025), (2, "N/E", 2026), (3, "S", 2025), (4, None, 2026)]
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta"):
        read(tmp_path)


@pytest.mark.parametrize("gap", [pd.NA, pd.NaT, float("nan")])
def test_a_frames_row_is_a_query(gap, memory):
    book = imported(memory, read(JOBS, results=["cost"], solution="region"))
    row, plain = pd.Series({"kind": "b", "year": 2026.0, "days": gap}), {"kind": "b", "year": 2026}
    for features in (row, plain | {"days": pd.NA}, plain | {"days": pd.NaT}):
        assert book.retrieve(features=features).query == book.retrieve(features=plain).query
        assert book.calibrate(features=features).stats == book.calibrate(features=plain).stats
        assert book.suggest(features=features).value == book.suggest(features=plain).value
