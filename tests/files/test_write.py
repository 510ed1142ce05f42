import csv
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caselore.cases.errors import InputError
from caselore.cases.features import Set
from caselore.cases.schema import Schema
from caselore.files import read, write

HEADER = {"caselore": 1, "schema": Schema({"tags": Set()}).to_dict()}
CASES = [
    {
        "id": "1234567890123456789",
        "problem": "=HYPERLINK(1)",
        "features": {"tags": ["a,b", 'say "x"', "two\nlines"], "code": "007", "size": -1.125, "agent": "no"},
        "solution": {"steps": [1, 2]},
        "plan": [{"action": "quote"}],
        "meta": {"region": "@north"},
        "created_at": "2026-03-01T09:00:00Z",
        "outcomes": [{"agent": "acme", "success": True, "results": {"cost": 1.125}, "key": "0", "note": "-"}],
    },
    {
        "id": "007",
        "problem": "N/A",
        "features": {"tags": [], "code": "a; b", "size": 2, "agent": "No", "paid": False, "day": "2026-04-03"},
        "solution": "12",
        "status": "superseded",
        "superseded_by": "1234567890123456789",
        "reason": "no",
        "outcomes": [{"success": 0.5}],
    },
]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.jsonl", "out.jsonl.gz"])
def test_written_file_reads_back_with_no_options(tmp_path, name):
    assert write([HEADER, *CASES], tmp_path / name) == 2
    assert [record for record in read(tmp_path / name) if "caselore" not in record] == CASES
    if name.endswith(".gz"):
        assert gzip.decompress((tmp_path / name).read_bytes())


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write(CASES, tmp_path / "out.csv")
    row = next(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert (row["problem"], row["meta.region"], row["size"]) == ("'=HYPERLINK(1)", "'@north", "-1.125")


TEXT = st.text("a1 .,;|'\"=-[]\n\r\té", min_size=1, max_size=5) | st.sampled_from(["no", "NaN", "1/2/2026", "Total"])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(TEXT, st.lists(TEXT, max_size=3, unique=True), st.floats(-1e20, 1e20)), max_size=4))
def test_any_text_survives_csv(tmp_path_factory, rows):
    cases = [
        {"id": f"c{number}", "problem": text, "features": {"word": text, "tags": tags, "size": size}}
        for number, (text, tags, size) in enumerate(rows)
    ]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    write(cases, path)
    assert list(read(path)) == cases


def test_failed_write_leaves_the_old_file(file, tmp_path):
    def failing():
        yield CASES[0]
        raise KeyboardInterrupt

    path = file("old", "out.jsonl")
    with pytest.raises(KeyboardInterrupt):
        write(failing(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_unwritable_place_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        write(CASES, tmp_path / "absent" / "out.csv")


def test_dash_is_standard_output(capfd):
    write(CASES, "-", format="csv")
    assert capfd.readouterr().out.startswith("id,problem,tags,")
