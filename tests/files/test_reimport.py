"""What the first release imported is not doubled or damaged, and its programs can still name every column."""

import json
from datetime import timedelta

import openpyxl
import pytest

import caselore
from caselore import Category, Number, Schema
from caselore.files import read
from caselore.files.streams import Stream


def test_a_column_beside_the_table_and_a_duration_stored_as_a_label_stay_as_they_are(tmp_path, memory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["job", "took", None, "rate"])
    workbook.active.append(["roof", timedelta(hours=26), None, 0.2])
    workbook.active.append(["wall", timedelta(hours=2)])
    workbook.active.append(["sink", timedelta(hours=3)])
    workbook.active.append(["tap", timedelta(hours=4)])
    workbook.save(tmp_path / "jobs.xlsx")
    released = [
        {"job": "roof", "took": "1 day, 2:00:00", "rate": 0.2},
        *({"job": job, "took": f"{hours}:00:00"} for hours, job in enumerate(["wall", "sink", "tap"], 2)),
    ]
    book = memory.casebook("jobs", Schema({"job": Category(), "took": Category(), "rate": Number()}))
    book.retain_many({"features": features} for features in released)
    assert "rate" not in read(tmp_path / "jobs.xlsx").columns
    book.retain_many(read(tmp_path / "jobs.xlsx"))
    assert [entry.case.features for entry in book.scan()] == released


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
    "day counts": ("job,deadline\nroof,46115\n", [{"job": "roof", "deadline": 46115}]),
    "foreign dates": ("job,fecha\nroof,21/abr/26\n", [{"job": "roof", "fecha": "21/abr/26"}]),
    "working days": ("job,estimate\nroof,1w 2d\n", [{"job": "roof", "estimate": "1w 2d"}]),
    "attributes of events": (
        "case:concept:name,concept:name,time:timestamp,org:resource,case:channel,outcome\n"
        "c1,Open,2026-03-01,ann,web,paid\nc1,Close,2026-03-02,bo,web,paid\n",
        [
            {"case:concept:name": "c1", "concept:name": activity, "time:timestamp": time, "org:resource": agent}
            | {"case:channel": "web", "outcome": "paid"}
            for activity, time, agent in (("Open", "2026-03-01", "ann"), ("Close", "2026-03-02", "bo"))
        ],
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


@pytest.mark.parametrize("name", RELEASED)
def test_cases_fitted_to_a_casebook_can_be_read_after_it_is_closed(name, file):
    content, rows = RELEASED[name]
    types = {column: Category() if isinstance(value, str) else Number() for column, value in rows[0].items()}
    with caselore.open(":memory:") as lore:
        book = lore.casebook("old", Schema(types))
        book.retain_many({"features": features} for features in rows)
        source = read(file(content))._for_casebook(book)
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


@pytest.mark.parametrize("name", [name for name in RELEASED if name != "versions"])
@pytest.mark.parametrize("declares_schema", [True, False])
def test_a_new_casebook_answers_the_first_releases_queries_and_filters(name, declares_schema, file, memory):
    content, (row, *_) = RELEASED[name]
    source = read(file(content))
    book = memory.casebook("new", source.schema if declares_schema else None)
    for _ in range(2):
        book.retain_many(source)
    assert [match.similarity for match in book.retrieve(features=row, where=row).matches] == [pytest.approx(1)]


def test_a_query_on_a_column_that_is_no_feature_gets_a_note_and_a_misspelt_one_an_error(file, memory):
    source = read(file("job,cost,,rate\nroof,1,,0.2\nwall,2,,\nsink,3,,\n"))
    book = memory.casebook("new", source.schema)
    book.retain_many(source)
    found = book.retrieve(features={"job": "wall", "rate": 0.2})
    assert (found.matches[0].case.features, found.matches[0].similarity) == ({"job": "wall", "cost": 2}, 1)
    assert '"rate"' in found.notes[0]
    with pytest.raises(caselore.InputError, match="no feature"):
        book.retrieve(features={"rat": 0.2})


def test_bounds_may_be_spelled_as_the_file_did(file, memory):
    source = read(file("version,deadline,took\n3.8,46115,1:30\n3.9,46120,2:30\n"))
    book = memory.casebook("new", source.schema)
    book.retain_many(source)
    for where in ({"version": {"gt": 3.8}}, {"deadline": {"gt": 46116}}, {"took": {"gt": "2:00"}}):
        assert [entry.case.features["took"] for entry in book.scan(where)] == [2.5]


def test_a_row_with_an_id_keeps_a_column_beside_the_table(file, memory):
    book = memory.casebook("old")
    book.retain({"id": "a", "features": {"cost": 1, "rate": 0.2}})
    book.retain_many(read(file("id,cost,,rate\na,1,,0.2\nb,2,,\nc,3,,\n")))
    assert (book.get("a").revision, len(book)) == (1, 3)


def test_a_ticket_that_the_first_release_stored_under_its_internal_id_stays_there(file, memory):
    issues = [{"id": 9_000_000 + n, "number": n, "title": f"Crash in part {n}", "state": "open"} for n in (1, 2)]
    book = memory.casebook("old")
    book.retain({"id": "9000001", "problem": "Crash in part 1", "features": {"number": 1, "state": "open"}})
    for _ in range(2):
        book.retain_many(read(file("\n".join(map(json.dumps, issues)))))
        assert [entry.case.id for entry in book.scan()] == ["9000001", "2"]


@pytest.mark.parametrize(
    ("header", "again", "readings"),
    [("what,version,cost", True, 1), ("what,size,cost", False, 1), ("what,version,cost", False, 2)],
)
def test_a_table_is_read_in_other_ways_only_if_rows_are_missing_and_could_be_found(
    header, again, readings, file, memory, monkeypatch
):
    def rows(start):
        return "".join(f"Job {n},1.{n},{n}\n" for n in range(start, start + 3))

    book = memory.casebook("jobs")
    book.retain_many(read(file(f"{header}\n{rows(1)}"), problem="what", results=["cost"]))
    source = read(file(f"{header}\n{rows(1 if again else 4)}"), problem="what", results=["cost"])
    streams, lines = set(), Stream.lines

    def counted(self, *arguments, **keywords):
        streams.add(self)
        return lines(self, *arguments, **keywords)

    monkeypatch.setattr(Stream, "lines", counted)
    book.retain_many(source)
    assert len(book) == (3 if again else 6)
    assert len(streams) == readings


def test_a_ticket_whose_summary_was_the_problem_is_found_once_that_is_a_feature_too(file, memory):
    book = memory.casebook("old")
    book.retain({"problem": "Login fails", "features": {"Issue key": "ENG-1"}})
    for _ in range(2):
        book.retain_many(read(file("Issue key,Summary\nENG-1,Login fails\n"), known=book.schema))
        assert (len(book), "Summary" in book.schema.features) == (1, True)
