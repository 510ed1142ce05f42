"""Data that looks like a total, a header, a version or a key stays data, and the reverse."""

import json
import random

import pandas as pd
import pytest

import caselore
from caselore.files import read


@pytest.mark.parametrize("label", ["Average", "Gesamtschule", "Subtotal gastrectomy"])
def test_a_label_that_sounds_like_a_total_is_data(file, label):
    draw = random.Random(0).randint
    rows = [f"{['Good', label, 'Poor'][n % 3]},{draw(40, 200)},{n % 4 or ''},{draw(999, 9999)}" for n in range(99)]
    assert read(file("\n".join(["kind,area,rooms,price", *rows]))).count == 99


def test_the_average_of_a_group_is_left_out(file):
    rows = "job,trade,cost\na,roof,10\nb,roof,15\nAverage,,12.5\nc,tap,20\nd,tap,40\nAverage,,30\ne,wall,7\n"
    assert read(file(rows)).count == 5


def test_a_word_for_a_number_after_a_blank_line_does_not_end_the_table(file):
    rows = ["job,trade,cost", *(f"j{n},roof,{n + 7}" for n in range(50))]
    rows[4:4] = ["", "d,roof,pending"]
    assert read(file("\n".join(rows))).count == 51
    with pytest.raises(caselore.InputError, match="pending"):
        list(read(file("\n".join(rows))))


def test_the_margin_of_a_pivot_table_is_left_out(file):
    jobs = pd.DataFrame({"trade": list("aabc"), "cost": [10, 25, 40, 7], "rooms": [1, 2, 2, 5]})
    pivot = jobs.pivot_table(index="trade", aggfunc={"cost": "sum", "rooms": "mean"}, margins=True)
    assert read(pivot).count == read(file(pivot.to_csv())).count == 3


def test_a_release_is_a_version_only_if_its_values_are_few(file):
    rows = [f"{n * 7.31:.2f},{n * 3.17:.2f},1.{n % 3 + 9},{7000 + n % 4}" for n in range(40)]
    source = read(file("\n".join(["heat_release_rate,drug release,release,customer_no", *rows])))
    assert list(source.columns.values()) == ["number", "number", "category", "category"]
    assert any('"release" as versions' in note for note in source.notes)


def test_an_issue_number_that_repeats_is_not_the_id(file):
    source = read(file("title,issue,status,price\nThe Owl,1,mint,4\nThe Fox,1,worn,3\nThe Fox,2,mint,5\n"))
    assert source.count == 3
    assert not any("the id" in note for note in source.notes)


def test_geojson_gives_a_case_for_each_place(file):
    places = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": point}, "properties": {"name": name}}
        for name, point in [("Berlin", [13.41, 52.52]), ("Lagos", [3.37, 6.52])]
    ]
    source = read(file(json.dumps({"type": "FeatureCollection", "features": places}), "places.json"))
    assert [case["features"]["name"] for case in source] == ["Berlin", "Lagos"]
    assert source.columns["geometry.coordinates"] == "location"


def test_a_numbered_resource_is_a_label(file):
    rows = [f"{case},{step},2024-01-0{n + 1},11{case}" for case in (1, 2, 3) for n, step in enumerate("ab")]
    assert read(file("\n".join(["Case ID,Activity,Timestamp,Resource", *rows]))).columns["first agent"] == "category"
