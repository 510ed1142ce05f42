"""Tables as spreadsheets, trackers and databases really write them."""

import json
import zipfile
from datetime import timedelta

import openpyxl
import pytest

import caselore
from caselore import Category, InputError, Number, Schema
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


JIRA = """\
Summary,Issue key,Issue id,Status,Created,Description,Labels,Labels,Comment,Comment,Fix Version/s,Size
Login loops for ever,APP-1,10001,Done,13/Mar/26 3:45 PM,It goes back to the form,auth,urgent,Seen twice,Fixed,1.10,3
Export is very slow,APP-2,10002,Open,14/Mar/26 9:00 AM,,csv,,,,1.9,5
Typo on the home page,APP-3,10003,Open,15/Mar/26 9:00 AM,,,,,,,8
Crash in the search box,APP-4,10004,Open,16/Mar/26 9:00 AM,,,,,,,XL
"""
SERVICE_NOW = "number,short_description,description,opened_at\n"
SERVICE_NOW += "INC001,Login loops for ever,It goes back to the form,2026-03-13 15:45:00\n"
ISSUE = {"title": "Login loops for ever", "body": "It goes back to the form", "createdAt": "2026-03-13T15:45:00Z"}
GITHUB = [ISSUE | {"number": 7, "state": "OPEN", "author": {"login": "a"}, "labels": [{"id": "x", "name": "auth"}]}]
JIRA_API = {
    "total": 1,
    "issues": [
        {
            "key": "APP-1",
            "fields": {"summary": ISSUE["title"], "description": ISSUE["body"], "created": ISSUE["createdAt"]},
        }
    ],
}


@pytest.mark.parametrize(
    ("content", "id"),
    [(JIRA, "APP-1"), (SERVICE_NOW, "INC001"), (json.dumps(GITHUB), "7"), (json.dumps(JIRA_API, indent=2), "APP-1")],
)
def test_a_ticket_has_its_key_as_id_and_its_title_and_description_as_problem(content, id, file):
    first, *_ = read(file(content))
    assert (first["id"], first["created_at"]) == (id, "2026-03-13T15:45:00Z")
    assert first["problem"] == "Login loops for ever\n\nIt goes back to the form"


def test_a_total_or_a_rule_does_not_change_how_tickets_are_read(file):
    first, *rest = JIRA.splitlines()
    cases = list(read(file("\n".join([first, "-" + ",-" * 11, *rest, "Total" + "," * 11 + "16"]))))
    assert cases == list(read(file(JIRA)))


def test_jiras_repeated_columns_are_lists_and_its_columns_stay_features(file):
    first, *_ = read(file(JIRA))
    assert first["meta"] == {"Comment": ["Seen twice", "Fixed"]}
    expected = {
        "Labels": ["auth", "urgent"],
        "Fix Version/s": "1.10",
        "Issue key": "APP-1",
        "Summary": "Login loops for ever",
    }
    assert expected.items() <= first["features"].items()
    (issue,) = read(file(json.dumps(GITHUB)))
    assert (issue["features"]["labels"], issue["features"]["author.login"]) == (["auth"], "a")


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
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        read(file('[\n {"a": 1},\n {"a": }\n]'))
    with pytest.raises(InputError, match="never closed"):
        read(file('[\n {"a": 1},\n {"a": 2}'))


# Each file, with the features that the first release read in its rows.
RELEASED = {
    "tickets": (
        "Number,Short description,Description\nINC1,Cannot read email,The inbox is blank\n",
        [{"Number": "INC1", "Short description": "Cannot read email", "Description": "The inbox is blank"}],
    ),
    "versions": (
        "os,version\nmac,3.10\nmac,3.10\nwin,3.9\n",
        [{"os": "mac", "version": 3.1}] * 2 + [{"os": "win", "version": 3.9}],
    ),
    "identifiers": ("OwnerID,elapsed\n7,1:30\n", [{"OwnerID": 7, "elapsed": "1:30"}]),
    "events": (
        "case,activity,time\nc1,Open,2026-03-01\nc1,Close,2026-03-02\n",
        [
            {"case": "c1", "activity": activity, "time": f"2026-03-0{day}"}
            for day, activity in ((1, "Open"), (2, "Close"))
        ],
    ),
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_file_that_the_first_release_imported_is_not_doubled_and_answers_the_same_queries(name, file, memory):
    content, rows = RELEASED[name]
    types = {column: Category() if isinstance(value, str) else Number() for column, value in rows[0].items()}
    memory.casebook("old", Schema(types)).retain_many({"features": features} for features in rows)
    ids = [entry.case.id for entry in memory.casebook("old").scan()]
    for _ in range(2):
        source = read(file(content))
        book = memory.casebook("old", source.schema)
        book.retain_many(source)
        assert [entry.case.id for entry in book.scan()] == ids
    assert book.retrieve(features=rows[0]).matches[0].similarity == 1


def test_a_table_with_no_ids_imported_again_with_other_roles_is_updated_and_new_rows_are_added(file, memory):
    book = memory.casebook("jobs")
    book.retain_many(read(file("what,fix\nTap drips,New washer\nTap drips,New washer\n")))
    for _ in range(2):
        book.retain_many(read(file("what,fix\n" + "Tap drips,New washer\n" * 3 + "Leak,Seal\n"), problem="what"))
        assert [entry.case.problem for entry in book.scan()] == ["Tap drips"] * 3 + ["Leak"]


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


def test_a_cover_sheet_is_passed_over(workbook):
    book = openpyxl.load_workbook(path := workbook(JOBS))
    cover = book.create_sheet("Cover", 0)
    for row in (["Quarterly report"], [], ["Prepared by", "Accounts"]):
        cover.append(row)
    book.save(path)
    assert list(read(path)) == CASES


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


def test_an_atlassian_document_is_the_description(file):
    words = [{"type": "text", "text": "Ask "}, {"type": "mention", "attrs": {"text": "@ops"}}]
    blocks = [
        {"type": "paragraph", "content": words},
        {"type": "codeBlock", "content": [{"type": "text", "text": "503"}]},
    ]
    fields = {"summary": "Login fails", "description": {"type": "doc", "version": 1, "content": blocks}}
    (case,) = read(file(json.dumps({"issues": [{"key": "ENG-1", "fields": fields}]}), "jira.json"))
    assert case["problem"] == "Login fails\n\nAsk @ops\n503"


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


@pytest.mark.parametrize("name", RELEASED)
def test_cases_fitted_to_a_casebook_can_be_read_after_it_is_closed(name, file):
    content, rows = RELEASED[name]
    types = {column: Category() if isinstance(value, str) else Number() for column, value in rows[0].items()}
    with caselore.open(":memory:") as lore:
        book = lore.casebook("old", Schema(types))
        book.retain_many({"features": features} for features in rows)
        source = read(file(content)).for_casebook(book)
    assert len(list(source)) == source.count


def test_attempts_that_the_first_release_stored_as_cases_are_not_doubled(file, memory):
    book, verdicts = memory.casebook("old"), {"small": False, "large": True}
    features = {"Issue key": "ENG-1"}
    book.retain_many(
        {"problem": "Login fails", "features": features, "outcomes": [{"agent": agent, "success": success}]}
        for agent, success in verdicts.items()
    )
    path = file("Issue key,Summary,agent,success\nENG-1,Login fails,small,no\nENG-1,Login fails,large,yes\n")
    book.retain_many(read(path))
    assert (len(book), read(path).count) == (2, 1)
