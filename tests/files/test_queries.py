"""A batch answers a table row for row, reading it as the casebook's own was read."""

import pandas as pd
import pytest

import caselore
from caselore import InputError
from caselore.cli import main


@pytest.fixture
def book(tmp_path):
    rows = ("Tap drips,kitchen,ann,yes,New washer", "Roof leaks,attic,bob,yes,New tile")
    (tmp_path / "jobs.csv").write_text("\n".join(["fault,room,fitter,success,solution", *rows]))
    flags = ["--problem", "fault", "--agent", "fitter", "--db", str(tmp_path / "lore.db")]
    assert not main(["import", str(tmp_path / "jobs.csv"), *flags])
    with caselore.open(tmp_path / "lore.db") as lore:
        yield lore.casebook("jobs")


@pytest.mark.parametrize("shape", [list, pd.DataFrame])
@pytest.mark.parametrize("job", ["suggest", "route"])
def test_a_row_with_no_values_keeps_its_place(book, shape, job):
    rooms = [None, "kitchen", None, "attic", None]
    answers = book.batch(job, shape([{"room": room} for room in rooms]))
    assert answers == book.batch(job, [{"features": {"room": room} if room else {}} for room in rooms])


@pytest.mark.parametrize("agent", ["agent", "fitter"])
def test_rows_that_share_an_id_are_each_answered(book, agent):
    frame = pd.DataFrame({"id": [1, 1], agent: ["ann", "bob"], "room": ["attic", "attic"]})
    assert len(book.batch("suggest", frame)) == 2


def test_the_column_that_was_imported_as_the_problem_is_the_problem(book):
    answers = book.batch("suggest", pd.DataFrame({"fault": ["Roof leaks", "Tap drips"]}))
    assert [answer["value"] for answer in answers] == ["New tile", "New washer"]


def test_a_table_with_nothing_to_go_by_is_refused(book):
    with pytest.raises(InputError, match='Did you mean "room"'):
        book.batch("suggest", [{"rooom": "attic"}])


def test_a_case_may_name_and_spell_its_features_as_the_imported_table_did():
    schema = caselore.Schema(
        {"first activity": caselore.Category(), "spent": caselore.Number(duration="hours")},
        aliases={"activity": "first activity", "outcome": "meta.outcome", "Case ID": "id"},
    )
    book = caselore.open(":memory:").casebook("log", schema)
    book.retain({"id": "a", "features": {"activity": "open", "spent": "1:30", "outcome": "paid", "Case ID": 7}})
    assert book.get("a").case.features == {"first activity": "open", "spent": 1.5}
    assert book.get("a").case.meta == {"outcome": "paid", "Case ID": 7}
    with pytest.raises(InputError, match="no feature"):
        book.retain({"features": {"activity": "open", "colour": "red"}})


def test_a_row_of_a_file_that_gets_no_answer_is_warned_of(book, file):
    path = file("fault,rooms,cost\nTap drips,1,10\nRoof leaks,2,30\nTotal,3,40\n", "new.csv")
    with pytest.warns(UserWarning, match="line 4"):
        assert len(book.batch("suggest", path)) == 2


def test_a_series_is_a_table_of_one_column(book):
    assert book.batch("suggest", pd.Series(["Tap drips"], name="fault"))[0]["value"] == "New washer"
