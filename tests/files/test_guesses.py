import pytest

from caselore.cases.errors import InputError
from caselore.files import read


def column(file, cells, header="x"):
    return read(file(f"id;{header}\n" + "".join(f"r{n};{cell}\n" for n, cell in enumerate(cells))))


@pytest.mark.parametrize(
    ("cells", "numbers", "unit"),
    [
        (["4 m2", "30m²", "12,5 m2", "7"], [4, 30, 12.5, 7], "m2"),
        (["1 day", "3 days"], [1, 3], "day"),
        (["2 rooms", "5 rooms"], [2, 5], "room"),
    ],
)
def test_numbers_that_share_a_unit_are_numbers(file, cells, numbers, unit):
    source = column(file, cells)
    assert [each["features"]["x"] for each in source] == numbers
    assert source.units == {"x": unit}


@pytest.mark.parametrize(
    "cells",
    [
        ["12B", "14B"],
        ["4th", "5th"],
        ["14h", "15h"],
        ["007 kg", "012 kg"],
        ["4 kg", "5 lb"],
        ["1 million", "2 million"],
    ],
)
def test_codes_and_mixed_units_stay_text(file, cells):
    assert [each["features"]["x"] for each in column(file, cells)] == cells


def test_lone_description_is_the_problem(file):
    source = column(file, ["Tap drips", "Roof leaks"], "Job Description")
    assert source.columns["Job Description"] == "problem"
    assert "as the problem" in " ".join(source.notes)
    assert column(file, ["Mr", "Dr"], "title").columns["title"] == "category"
    assert "problem" not in read(file("title,summary\nTap drips,It is wet\n")).columns.values()


def test_agents_that_differ_in_case_are_one(file):
    assert {each["outcomes"][0]["agent"] for each in read(file("x,agent\n1,Acme\n2,acme\n3,Acme\n4,ACME\n"))} == {
        "Acme"
    }


def test_header_alone_is_an_error(file):
    with pytest.raises(InputError, match="no rows"):
        read(file("id,problem,cost\n"))
