import gzip
import io
import sys
import tracemalloc
from pathlib import Path

import pytest

from caselore.cases import limits
from caselore.cases.errors import InputError
from caselore.cases.features import Category, Number
from caselore.cases.schema import Schema
from caselore.files import read

CLEAN = """id,problem,trade,area,cost
a,Leak in the café,plumbing,12.5,1250
b,Dead socket,electrical,8.25,90
c,Dripping tap,plumbing,4,60
"""
CASES = [
    {"id": "a", "problem": "Leak in the café", "features": {"trade": "plumbing", "area": 12.5, "cost": 1250}},
    {"id": "b", "problem": "Dead socket", "features": {"trade": "electrical", "area": 8.25, "cost": 90}},
    {"id": "c", "problem": "Dripping tap", "features": {"trade": "plumbing", "area": 4, "cost": 60}},
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "thousands shown by another column": EUROPEAN.replace("1250", "1.250"),
    "sep line": "sep=;\n" + EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip under a plain name": gzip.compress(CLEAN.encode()),
    "title": "Jobs, all branches\nExported:,2026-03-01\n\n" + CLEAN,
    "padded title": "Jobs;;;;\n;;;;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "padding": CLEAN.replace(",", " , "),
    "role headers in capitals": CLEAN.replace("id,problem", "ID,Problem"),
    "category in another case": CLEAN.replace("tap,plumbing", "tap,Plumbing"),
    "units row": CLEAN.replace("cost\n", "cost\n,,,-,£\n"),
    "markdown fence": f"```csv\n{CLEAN}```\n",
    "full-width digits": CLEAN.replace("12.5", "１２．５"),
    "full stop after a category": CLEAN.replace("tap,plumbing", "tap,plumbing."),
    "total row": CLEAN + "Total,,,24.75,1400\n",
    "remark below": CLEAN + "\nExported from the ledger\n",
    "repeated header": CLEAN.replace("b,Dead", "id,problem,trade,area,cost\nb,Dead"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_messy_file_reads_like_the_clean_one(file, content):
    source = read(file(content))
    assert list(source) == list(source) == CASES
    assert source.count == 3


def column(file, cells, **options):
    rows = "".join(f'job {number},"{cell}"\n' for number, cell in enumerate(cells))
    return [case["features"].get("x") for case in read(file("problem,x\n" + rows), **options)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["£1,250.00", "£90", "-£5.50", "(40)"], [1250, 90, -5.5, -40]),
        (["1.250,00 €", "90 €", "1 000,5"], [1250, 90, 1000.5]),
        (["£1,250", "£90"], [1250, 90]),
        (["12%", "7.5 %"], [0.12, 0.075]),
        (["1", "N/A", "NaN", "?", "", "unknown", "2"], [1, None, None, None, None, None, 2]),
        (["1.150", "0.88"], [1.15, 0.88]),
        (["1.150", "0.880"], [1.15, 0.88]),
        (["yes", "No", "TRUE", "n/a"], [True, False, True, None]),
        (["NO", "SE", "NA"], ["NO", "SE", "NA"]),
        (["01234", "98765", "12345"], ["01234", "98765", "12345"]),
        (["1234567890123456789", "1234567890123456788"], ["1234567890123456789", "1234567890123456788"]),
        (["03/04/2026", "13/04/2026"], ["2026-04-03", "2026-04-13"]),
        (["03/04/26", "4/13/26 2:30 PM"], ["2026-03-04", "2026-04-13T14:30:00Z"]),
        (
            ["3 Apr 2026", "April 5th, 2026", "2026-03-01T01:00+02:00"],
            ["2026-04-03", "2026-04-05", "2026-02-28T23:00:00Z"],
        ),
        (["leak; roof", "Leak", "leak"], [["leak", "roof"], ["leak"], ["leak"]]),
        (["a|b", "c"], [["a", "b"], ["c"]]),
        (['[""a,b"", ""c""]', "[]"], [["a,b", "c"], []]),
        (["Sun Hotel, Egypt", "Sea Hotel, Egypt"], ["Sun Hotel, Egypt", "Sea Hotel, Egypt"]),
    ],
)
def test_values_read_as_a_person_reads_them(file, cells, expected):
    assert column(file, cells) == expected


@pytest.mark.parametrize(
    ("cells", "message", "option", "expected"),
    [
        (["7", "1.250"], r'line 3, column "x": "1.250" could be 1.25 or 1250.*decimal=","', {"decimal": ","}, 1250),
        (["1/1/2026", "03/04/2026"], r'line 3, column "x".*date_order="dmy"', {"date_order": "mdy"}, "2026-03-04"),
        (
            ["1", "2", "3", "1O"],
            r'line 5, column "x": "1O".*types={"x": "category"}',
            {"types": {"X": "category"}},
            "1O",
        ),
        (["1.5", "2.5", "3,5"], r'line 4, column "x".*decimal mark', {"types": {"x": "text"}}, "3,5"),
        (["1", "2", "3", "inf"], r'line 5, column "x"', {"ignore": ["x"]}, None),
    ],
)
def test_doubtful_cell_is_named_with_the_way_out(file, cells, message, option, expected):
    with pytest.raises(InputError, match="jobs.csv, " + message):
        column(file, cells)
    assert column(file, cells, **option)[-1] == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (CLEAN, {"problem": "problme"}, 'Did you mean "problem"'),
        (CLEAN, {"id": "trade"}, "line 2 and, with other content, on line 4"),
        (CLEAN, {"id": "id", "agent": "ID"}, "both id= and agent="),
        (CLEAN, {"success": "cost"}, 'line 2, column "cost"'),
        (CLEAN, {"types": {"cost": "numbr"}}, 'Did you mean "number"'),
        (CLEAN, {"weights": {"cost": -1}}, "0 or more"),
        (CLEAN, {"encoding": "rot13"}, "encoding="),
        (CLEAN + ",Leak,roofing,1,2\n", {"id": "id"}, 'line 5, column "id"'),
        (CLEAN + "d,Leak, again,plumbing,1,2\n", {}, "line 5: .*past the header"),
        (CLEAN + 'd,"Leak,plumbing,1,2\ne,Tap,plumbing,1,2\n', {}, "line 5: a quoted cell"),
        (CLEAN.encode() + b"d,caf\xe9,plumbing,1,2\n", {}, "line 5: .*encoding="),
        ("a,A\nx,y\n", {}, "two columns"),
        ("1,2,3\n4,5,6\n", {}, "header row"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "cut short"),
    ],
)
def test_bad_input_says_where_and_why(file, content, options, message):
    with pytest.raises(InputError, match=message):
        list(read(file(content), **options))


def test_missing_file_and_folder_are_input_errors(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            read(path)


def test_example_reads_with_its_roles():
    source = read(Path(__file__).parents[2] / "examples" / "jobs.csv", date=" Date", results=["cost", "DAYS"])
    kinds = {name: feature.kind for name, feature in source.schema.features.items()}
    assert kinds == {"trade": "category", "property": "category", "rooms": "number", "area_m2": "number", "tags": "set"}
    first = next(iter(source))
    assert first["created_at"] == "2025-01-10"
    assert first["outcomes"] == [{"agent": "acme", "success": True, "results": {"cost": 195, "days": 1}}]
    assert '"agent" as the agent' in " ".join(source.notes)


def test_repeating_id_column_is_a_feature_and_the_notes_say_so(file):
    source = read(file("id,trade\nx,plumbing\nx,roofing\n"))
    assert source.columns["id"] == "category"
    assert "lines 2 and 3" in source.notes[0]
    assert "add an id column" in source.notes[1]


@pytest.mark.parametrize("rows", [60, 17_000])
def test_row_numbers_get_no_weight(file, rows):
    source = read(file("num,size\n" + "".join(f"{number + 1},{number * 7 % 23}\n" for number in range(rows))))
    assert source.schema.features["num"].weight == 0
    assert source.schema.features["size"].weight > 0


def test_spreadsheet_day_counts_are_dates_only_in_a_date_column(file):
    (case,) = read(file("Start date,cost to date\n46115,46115\n"))
    assert case["features"] == {"Start date": "2026-04-03", "cost to date": 46115}


def test_header_in_words_matches_a_name_with_underscores(file):
    path = file("Area m2,Total cost\n4,5\n")
    (case,) = read(path, known=Schema({"area_m2": Number()}), ignore=["total_cost"])
    assert case == {"features": {"area_m2": 4}}


def test_known_features_keep_their_spelling_and_type(file):
    known = Schema({"Trade": Category(weight=3), "Cost": Category(), "rooms": Number(scale=2)}, prior=0.7)
    source = read(file(CLEAN), known=known)
    assert next(iter(source))["features"] == {"Trade": "plumbing", "area": 12.5, "Cost": "1250"}
    assert {name: source.schema.features[name] for name in known.features} == dict(known.features)
    assert source.schema.prior == 0.7
    with pytest.raises(InputError, match="cannot change"):
        read(file(CLEAN), known=known, types={"cost": "number"})


def test_schema_file_and_weights_override_inference(file):
    schema = file("features:\n  cost: {type: category, weight: 2}\n", "schema.yaml")
    features = read(file(CLEAN), schema=schema, weights={"area": 4}).schema.features
    assert (features["cost"], features["area"].weight) == (Category(weight=2), 4)
    with pytest.raises(InputError, match=r"schema\.yaml, line 2"):
        read(file(CLEAN), schema=file("features: [\n", "schema.yaml"))


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    seen = []
    source = read("-", progress=lambda done, total: seen.append(done == total))
    assert list(source) == list(source) == CASES
    assert seen[-1]


def test_file_changed_after_it_was_examined_is_refused(file):
    source = read(file(CLEAN))
    file(CLEAN.replace("area,cost", "cost,area,"))
    with pytest.raises(InputError, match="changed"):
        list(source)


@pytest.mark.parametrize(("bound", "message"), [("LINE_CHARS", "line is longer"), ("UNPACKED_BYTES", "unpacks")])
def test_oversized_input_is_refused(file, monkeypatch, bound, message):
    monkeypatch.setattr(limits, bound, 1000)
    with pytest.raises(InputError, match=message):
        read(file(gzip.compress(b"a,b\n" + b"x" * 500_000)))


def test_memory_does_not_follow_the_size_of_the_file(file):
    path = file("id,problem\n" + "".join(f"{number},job {number} {'leak ' * 2000}\n" for number in range(3000)))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read(path)) == 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()
