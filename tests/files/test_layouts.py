"""Tables as spreadsheets, trackers and databases really write them."""

import json
import zipfile
from datetime import date, timedelta
from pathlib import Path

import openpyxl
import pytest

from caselore import InputError
from caselore.files import read

JOBS = [
    ["problem", "trade", "cost"],
    ["Tap drips", "plumbing", 100],
    ["Pipe burst", "plumbing", 300],
    ["Tile slipped", "roofing", 200],
]
HEADER, TAP, PIPE, TILE = JOBS
CASES = [{"problem": problem, "features": {"trade": trade, "cost": cost}} for problem, trade, cost in JOBS[1:]]


def csv_of(rows):
    width = max(map(len, rows))
    return "".join(",".join(map(str, [*row, *[""] * (width - len(row))])) + "\n" for row in rows)


@pytest.fixture
def workbook(tmp_path):
    def make(rows, merges=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([None if cell == "" else cell for cell in row])
        for merge in merges:
            book.active.merge_cells(merge)
        book.save(path := tmp_path / "jobs.xlsx")
        return path

    return make


LAYOUTS = {
    "Excel's subtotals": [
        HEADER,
        TAP,
        PIPE,
        ["", "plumbing Total", 400],
        TILE,
        ["", "roofing Total", 200],
        ["", "Grand Total", 600],
    ],
    "labelled subtotals": [
        HEADER,
        TAP,
        PIPE,
        ["Subtotal", "plumbing", 400],
        TILE,
        ["Total roofing", "", 200],
        ["Total", "", 600],
    ],
    "totals between rows": [HEADER, TAP, PIPE, ["Total", "", 400], [], TILE, ["Average", "", 200]],
    "an average and a maximum": [*JOBS, ["Average", "", 200], ["Max", "", 300]],
    "a bare sum": [*JOBS, ["", "", 600]],
    "headings": [HEADER, TAP, PIPE, [], ["Outside work"], TILE],
    "a table below": [*JOBS, [], ["Rates"], ["trade", "hourly", "callout"], ["plumbing", 60, 40]],
    "figures below": [*JOBS, [], ["Prepared by:", "Accounts"], ["Jobs:", 3]],
    "a table beside": [[*HEADER, "", "code", "rate"], [*TAP, "", "P", 60], PIPE, TILE],
    "a longer list beside": [[*HEADER, "", "trades"], *([*row, "", "x"] for row in JOBS[1:]), ["", "", "", "", "y"]],
    "a remark beside": [HEADER, TAP, [*PIPE, "check this"], TILE],
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("as_workbook", [False, True])
def test_what_is_not_in_the_table_is_left_out_with_a_note(name, as_workbook, file, workbook):
    source = read(workbook(LAYOUTS[name]) if as_workbook else file(csv_of(LAYOUTS[name])))
    assert list(source) == CASES
    assert any(note.startswith(("Left out", "Skipped")) for note in source.notes)


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, TAP, ["Total outage", "", 900], ["Wrong invoice total", "", 50], TILE],
        [
            ["job", "firm", "cost"],
            ["roof", "BP", 100],
            ["wall", "BP", 200],
            ["tap", "BP", 300],
            ["Total rewire", "BP", 600],
        ],
        [["job", "kind", "cost"], ["Dent", "loss", 100], ["Total loss", "loss", 900]],
        [["damage", "cost"], ["partial", 10], ["total", 900], ["Average", 40]],
        [["problem", "", "cost"], ["Tap drips", "", 1], ["Pipe burst", "", ""], ["Tile slipped", "", 2]],
        [HEADER, TAP, [], PIPE, [], ["Gutter leaks", "roofing", "TBD"]],
    ],
)
def test_a_row_that_only_resembles_a_total_or_a_header_is_a_case(rows, file):
    source = read(file(csv_of(rows)))
    assert source.count == sum(map(bool, rows)) - 1
    assert "cost" in source.schema.features


@pytest.mark.parametrize(
    ("rows", "merges"),
    [
        ([HEADER, TAP, ["Pipe burst", "", 300], TILE], ["B2:B3"]),
        ([[], ["", *HEADER], ["", *TAP], ["", "Pipe burst", "", 300], ["", *TILE]], ["C3:C4"]),
        ([["Jobs"], HEADER, ["Inside"], TAP, PIPE, ["Outside"], TILE], ["A1:C1", "A3:C3", "A6:C6"]),
        ([["problem", "Details"], ["", "trade", "cost"], *JOBS[1:]], ["A1:A2", "B1:C1"]),
    ],
)
def test_merged_cells_read_as_they_look(rows, merges, workbook):
    assert list(read(workbook(rows, merges))) == CASES


def test_a_formula_with_no_saved_value_is_empty_and_named(workbook):
    source = read(workbook([["problem", "parts", "cost"], ["Tap drips", 10, "=B2*2"], ["Pipe burst", 20, 45]]))
    assert [case["features"].get("cost") for case in source] == [None, 45]
    assert any("1 formula with no saved value" in note and "C2" in note for note in source.notes)


def test_a_workbook_that_declares_entities_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "jobs.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("content.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>')
    with pytest.raises(InputError, match="entities"):
        read(path)


def test_lengths_of_time_are_hours_and_times_of_day_are_not(workbook, file):
    source = read(workbook([["problem", "time"], ["Tap", timedelta(hours=1.5)], ["Pipe", timedelta(minutes=15)]]))
    assert ([case["features"]["time"] for case in source], source.units) == ([1.5, 0.25], {"time": "h"})
    first, _ = read(
        file("start,time spent,wait,work\n9:30,1:30,0 days 02:00:00,0:45\n8:00,2:00,,1:00\n"), results=["work"]
    )
    assert first == {
        "features": {"start": "9:30", "time spent": 1.5, "wait": 2},
        "outcomes": [{"results": {"work": 0.75}}],
    }


def test_commas_are_thousands_only_beside_whole_numbers_in_a_comma_separated_file(file):
    assert [case["features"]["cost"] for case in read(file('id,cost\na,"1,200"\nb,850\n'))] == [1200, 850]
    for content in ('id,cost\na,"1,200"\nb,"2,125"\n', "id;cost\na;1,200\nb;850\n"):
        with pytest.raises(InputError, match="could be"):
            list(read(file(content)))


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (['"Save does nothing', "Login loops", 'Pipe is 3"'], None),
        (['"Save" does nothing', 'A 3" pipe', '"Open'], None),
        (['"Says ""no"""', '"Two\nlines"', '"A\ttab"'], ['Says "no"', "Two\nlines", "A\ttab"]),
    ],
)
@pytest.mark.parametrize("row", ["{n}\t{cell}\t5", "{n}\t5\t{cell}", "{cell}\t{n}\t5"])
def test_quotes_between_tabs_are_literal_unless_they_enclose_a_cell(cells, texts, row, file):
    header = row.replace("5", "cost").format(n="id", cell="problem")
    content = "\n".join([header, *(row.format(n=n, cell=cell) for n, cell in enumerate(cells))])
    assert [case["problem"] for case in read(file(content, "bugs.tsv"))] == (texts or cells)


def test_versions_and_identifiers_are_not_amounts_and_queries_spell_them_either_way(file, memory):
    rows = [["python", "app version", "RaisedByID", "TaskNumber", "air", "price", "lines of code"]]
    rows += [
        [["3.1", "3.10", "3.9"][n % 3], f"1.{n}", 50 + n % 3, 1700 + n, "YN"[n % 2], f"2.{n}5", n * n]
        for n in range(12)
    ]
    source = read(file(csv_of(rows)))
    assert list(source.columns.values()) == ["category"] * 3 + ["number", "category", "number", "number"]
    assert source.schema.features["TaskNumber"].weight == 0
    book = memory.casebook("bugs", source.schema)
    book.retain_many(source)
    assert book.values("python") == {"3.1": 4, "3.10": 4, "3.9": 4}
    for query in ({"python": 3.9, "RaisedByID": 52, "air": True}, {"python": "3.9", "RaisedByID": "52", "air": "Y"}):
        assert [match.similarity for match in book.retrieve(features=query, where=query).matches] == [1, 1]


RECORDS = [
    {"id": "a", "zip": "01234", "car": {"make": "ford", "doors": 4}},
    {"id": "b", "zip": "09876", "car": {"make": "vw", "doors": 2}},
]
FLAT = {"id": ["a", "b"], "zip": ["01234", "09876"], "car.make": ["ford", "vw"], "car.doors": [4, 2]}
YAML = (
    "- id: a\n  zip: 01234\n  car: {make: ford, doors: 4}\n- id: b\n  zip: 09876\n  car:\n    make: vw\n    doors: 2\n"
)


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, RECORDS)),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps({"count": 2, "results": RECORDS}),
        json.dumps(FLAT),
        json.dumps({name: dict(enumerate(values)) for name, values in FLAT.items()}),
        json.dumps({"columns": list(FLAT), "index": [0, 1], "data": list(zip(*FLAT.values(), strict=True))}),
        json.dumps({record["id"]: {"zip": record["zip"], "car": record["car"]} for record in RECORDS}),
        YAML,
        f"# Cars\n---\ncars:\n{YAML}",
    ],
)
def test_records_in_any_shape_give_the_same_cases_with_dotted_features(content, file):
    assert list(read(file(content, "cars"))) == [
        {"id": "a", "features": {"zip": "01234", "car.make": "ford", "car.doors": 4}},
        {"id": "b", "features": {"zip": "09876", "car.make": "vw", "car.doors": 2}},
    ]


def test_a_fault_in_an_array_is_named_by_its_line(file):
    with pytest.raises(InputError, match="line 3: not valid JSON or YAML"):
        read(file("- a: 1\n  b: 2\n\tc: 3\n", "jobs.yaml"))
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        read(file('[\n {"a": 1},\n {"a": }\n]'))
    with pytest.raises(InputError, match="never closed"):
        read(file('[\n {"a": 1},\n {"a": 2}'))


@pytest.mark.parametrize(
    ("foot", "count"),
    [
        ("Average,123.3,2\nMax,200,3\nMin,70,1", 3),
        ("Max,200,3\nMedian,100,2", 3),
        ("Average,150,2", 4),
        ("Max,200,", 4),
        ("Average,123,2\ndoor,10,1", 5),
    ],
)
def test_a_statistic_at_the_foot_is_left_out_if_it_is_that_of_the_rows(foot, count, file):
    assert read(file(f"job,cost,days\nroof,100,1\nwall,200,2\nsink,70,3\n{foot}\n")).count == count


def test_a_subtotal_is_named_by_its_line(file):
    assert any("first on line 4" in note for note in read(file(csv_of(LAYOUTS["Excel's subtotals"]))).notes)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("Sheet 1", [["Quarterly report"], [], ["Prepared by", "Accounts"]]),
        ("Sheet 1", [["Report", "Jobs"], ["Prepared by", "Accounts"], ["Region", "North"], ["Status", "Draft"]]),
        ("Sheet 1", [["Firm:", "Acme"], ["Region:", "North"]]),
        ("Sheet 1", [["Firm", "Acme"], ["Printed", date(2026, 3, 1)], ["Region", "North"], ["Jobs", 3]]),
        ("Read me", [["Column", "Meaning", "Unit"], ["cost", "What was paid", "GBP"]]),
    ],
)
def test_a_cover_sheet_is_passed_over(name, rows, workbook):
    book = openpyxl.load_workbook(path := workbook(JOBS))
    cover = book.create_sheet(name, 0)
    for row in rows:
        cover.append(row)
    book.save(path)
    assert list(read(path)) == CASES


def test_a_small_table_on_the_first_sheet_is_no_cover(workbook):
    book = openpyxl.load_workbook(path := workbook([["project", "cost"], ["roof", 1], ["wall", 2]]))
    other = book.create_sheet("Jobs")
    for row in JOBS:
        other.append(row)
    book.save(path)
    assert list(read(path).columns) == ["project", "cost"]


def test_merged_cells_in_ods_read_as_they_look(tmp_path):
    def cell(value, spans=""):
        kind = f'"float" office:value="{value}"' if isinstance(value, int) else '"string"'
        return f"<table:table-cell office:value-type={kind} {spans}><text:p>{value}</text:p></table:table-cell>"

    covered = "<table:covered-table-cell/>"
    rows = [
        [cell("Jobs", 'table:number-columns-spanned="3"'), covered, covered],
        map(cell, HEADER),
        [cell("Tap drips"), cell("plumbing", 'table:number-rows-spanned="2"'), cell(100)],
        [cell("Pipe burst"), covered, cell(300)],
        map(cell, TILE),
    ]
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    table = f'<table:table-row table:number-rows-repeated="2">{margin}</table:table-row>'
    table += "".join(f"<table:table-row>{margin}{''.join(row)}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    sheet = f'<office:spreadsheet><table:table table:name="Jobs">{table}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(path := tmp_path / "jobs.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{sheet}</office:body></office:document-content>",
        )
    assert list(read(path)) == CASES


def test_merged_cells_in_xls_read_as_they_look():
    """The sample, written with xlwt, has a merged title and one cell for both jobs' "plumbing", from cell B2 on."""
    assert list(read(Path(__file__).with_name("merged.xls"))) == CASES


@pytest.mark.parametrize(
    ("name", "cell", "value", "note"),
    [
        ("deadline", 46115, "2026-04-03", "as a spreadsheet's dates"),
        ("closed_at", 46115.5, "2026-04-03T12:00:00Z", "as a spreadsheet's dates"),
        ("DOB", 25569, "1970-01-01", "as a spreadsheet's dates"),
        ("due", 25569, 25569, "as numbers, but"),
        ("received", 46115, 46115, "as numbers, but"),
        ("amount due", 46115, 46115, None),
        ("salary", 46115, 46115, None),
    ],
)
def test_a_day_count_is_a_date_under_a_name_for_one_and_a_doubt_gets_a_note(name, cell, value, note, workbook):
    source = read(workbook([["id", name], ["a", cell]]))
    assert [case["features"][name] for case in source] == [value]
    assert [note in text for text in source.notes if "spreadsheet" in text] == ([True] if note else [])


RECORDS = [dict(zip(HEADER, row, strict=True)) for row in JOBS[1:]]


@pytest.mark.parametrize(
    "reply",
    [
        {"count": 3, "next": None, "jobs": RECORDS},
        {"meta": {"page": 1}, "data": {"jobs": RECORDS}},
        {"data": {"firm": {"id": "F1", "jobs": {"totalCount": 3, "nodes": RECORDS}}}},
        {"data": {"jobs": {"edges": [{"cursor": "c", "node": record} for record in RECORDS]}}},
        {"took": 3, "hits": {"total": {"value": 3}, "hits": [{"_source": record} for record in RECORDS]}},
    ],
)
def test_records_are_found_inside_the_reply_of_an_api(reply, file):
    assert list(read(file(json.dumps(reply), "jobs.json"))) == CASES


@pytest.mark.parametrize(
    "record",
    [{"trade": "roofing", "parts": RECORDS}, {"data": {"id": 7, "trade": "roofing", "parts": RECORDS}}],
)
def test_one_record_with_a_list_of_its_own_is_one_case(record, file):
    assert read(file(json.dumps(record), "jobs.json")).count == 1


def test_the_index_of_a_shuffled_frame_has_no_weight(file):
    features = read(file(",cost\n17,100\n3,300\n40,200\n")).schema.features
    assert {name: feature.weight for name, feature in features.items()} == {"column 1": 0, "cost": 1}


def test_lengths_of_time_in_words_are_hours_unless_they_share_a_unit(file):
    source = read(file("duration,wait\n1 Day 3 Hours 30 Minutes,3 days\n45 Minutes,1 days\n2h 15m,2 days\n"))
    assert [list(case["features"].values()) for case in source] == [[27.5, 3], [0.75, 1], [2.25, 2]]
    assert source.units == {"duration": "h", "wait": "day"}
    assert read(file("id,length\na,5m\nb,12M\n")).units.get("length") != "h"


def test_coordinates_that_are_read_as_labels_get_a_note(file):
    path = file('id,site\na,"52.52, 13.40"\nb,"48.85, 2.35"\n')
    assert any("looks like a location" in note for note in read(path).notes)
    assert not any("looks like a location" in note for note in read(path, types={"site": "location"}).notes)


def test_a_stray_mark_is_not_the_separator_of_a_taxonomy(file):
    path = file("id,kind\na,hardware/printer\nb,hardware/disk > 2 TB\nc,software/mail\n")
    assert read(path, types={"kind": "taxonomy"}).schema.features["kind"].separator == "/"


def test_a_remark_below_a_table_of_two_columns_is_no_case(file):
    assert read(file("job,cost\nroof,1\nwall,2\n\nSource: the office\n")).count == 2
    assert read(file("job,cost\nroof,1\nwall,2\n\nsink,\n")).count == 3


@pytest.mark.parametrize(
    "content",
    [
        " job  | cost \n------+------\n roof |  100\n wall |  200\n(2 rows)\n",
        "+------+------+\n| job  | cost |\n+------+------+\n| roof |  100 |\n| wall |  200 |\n+------+------+\n",
        "| job | cost |\n|---|---:|\n| roof | 100 |\n| wall | 200 |\n",
        "job,cost\n---,----\nroof,100\nwall,200\n\n(2 rows affected)\n",
        'job,cost\n="roof",100\n="wall",200\n',
        '{"job": {"$oid": "roof"}, "cost": {"$numberLong": "100"}}\n{"job": "wall", "cost": 200}',
    ],
    ids=["psql", "mysql", "markdown", "sqlcmd", "text formulas", "mongoexport"],
)
def test_what_a_databases_client_prints_is_read_as_its_rows(content, file):
    assert [case["features"] for case in read(file(content))] == [
        {"job": "roof", "cost": 100},
        {"job": "wall", "cost": 200},
    ]


@pytest.mark.parametrize(
    "cells", [('"{a,""b c""}"', "{a}"), ("\"('a', 'b c')\"", "\"('a',)\""), ("\"{'a', 'b c'}\"", "{'a'}")]
)
def test_lists_in_braces_or_brackets_have_their_members_without_those(cells, file):
    source = read(file("id,tags\n1,{}\n2,{}\n".format(*cells)))
    assert [case["features"]["tags"] for case in source] == [["a", "b c"], ["a"]]


def test_the_two_header_rows_that_pandas_writes_are_one(file):
    (case,) = read(file(",cost,cost\n,mean,max\ntrade,,\nroofing,1.5,2\n"))
    assert case["features"] == {"trade": "roofing", "cost mean": 1.5, "cost max": 2}
