import json

import pytest

from caselore.cases import duplicate_ids
from caselore.cases.errors import InputError
from caselore.cases.features import Category, Number
from caselore.cases.schema import Schema
from caselore.files import read

CASE = {"id": "a", "problem": "Leak", "features": {"rooms": 1}, "outcomes": [{"success": True, "results": {"cost": 3}}]}
HEADER = {"caselore": 1, "schema": Schema({"rooms": Number(scale=9)}).to_dict(), "state": {"cursor": 4}}


def lines(*records):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\r\n" for each in records)


def test_records_pass_through_whatever_the_file_is_called(file):
    source = read(file(lines(CASE, "", {**CASE, "id": "b"}).encode("utf-16"), "cases.csv"))
    assert list(source) == [CASE, {**CASE, "id": "b"}]
    assert source.columns == {"rooms": "number", "cost": "result"}


def test_export_header_gives_the_schema_and_comes_first(file):
    source = read(file(lines(HEADER, CASE)))
    assert list(source) == [HEADER, CASE]
    assert (source.count, source.schema.features["rooms"]) == (1, Number(scale=9))


def test_record_features_can_be_retyped_weighted_and_ignored(file):
    path = file(lines({"features": {"rooms": 1, "x": 2}}))
    source = read(path, types={"rooms": "category"}, weights={"rooms": 2}, ignore=["X"])
    assert dict(source.schema.features) == {"rooms": Category(weight=2)}
    assert list(source) == [{"features": {"rooms": 1}}]


def test_flat_objects_are_rows(file):
    rows = lines(
        {"ticket": 1234567890123456789, "title": "Leak", "size": 1.125, "tags": ["a,b"], "cost": 3},
        '{"ticket": 2, "Title": "Tap", "size": NaN, "tags": [], "paid": true}',
    )
    first, second = read(file(rows), id="ticket", problem="title", results=["cost"])
    assert first == {
        "id": "1234567890123456789",
        "problem": "Leak",
        "features": {"size": 1.125, "tags": ["a,b"]},
        "outcomes": [{"results": {"cost": 3}}],
    }
    assert second == {"id": "2", "problem": "Tap", "features": {"tags": [], "paid": True}}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"id": "b", ', "not valid JSON"),
        ("[1]", "one JSON object"),
        ('{"features": {"rooms": NaN}}', "rooms"),
        ('{"features": {"rooms": "two"}}', "rooms"),
        ('{"problem": "x", "outcome": []}', "outcomes"),
        ('{"problem": "x", "outcomes": [{"success": 1.5}]}', "success"),
        ('{"problem": "\\ud800"}', "Unicode"),
        ('{"solution": ' + "[" * 100_000, "nested"),
        ({**CASE, "problem": "Other"}, "line 2 and"),
    ],
    ids=range(9),
)
def test_bad_record_is_named_by_its_line(file, bad, message):
    with pytest.raises(InputError, match=f"cases.jsonl, line 3: .*{message}"):
        list(read(file(lines(HEADER, CASE, bad), "cases.jsonl")))


def test_value_that_defeats_inference_is_named_by_its_line(file):
    with pytest.raises(InputError, match=r"line 2: .*tags"):
        read(file(lines({"features": {"tags": ["a"]}}, {"features": {"tags": {"a": 1}}})))


def test_newer_export_is_refused(file):
    with pytest.raises(InputError, match="Upgrade"):
        read(file(lines({**HEADER, "caselore": 2}, CASE)))


def test_an_id_repeated_far_apart_in_a_long_file_is_refused(file, monkeypatch):
    # So that the ids spill to disk, and are searched in several passes.
    monkeypatch.setattr(duplicate_ids, "_BLOCK_BYTES", 4096)
    lines = [f'{{"id": "j{number}", "problem": "Leak"}}' for number in range(1400)]
    with pytest.raises(InputError, match="line 8 and, with other content, on line 1401"):
        read(file("\n".join([*lines, '{"id": "j7", "problem": "Draught"}']), "jobs.jsonl"))
