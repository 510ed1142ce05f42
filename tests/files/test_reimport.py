"""Importing a workbook again keeps what the first release stored from it."""

from datetime import timedelta

import openpyxl

from caselore import Category, Number, Schema
from caselore.files import read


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
