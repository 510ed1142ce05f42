import zipfile
from datetime import date

import openpyxl
import pytest

from caselore.cases.errors import InputError
from caselore.files import read


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.append(["About this workbook"])
    jobs = book.create_sheet("Jobs")
    for row in (
        [],
        [None, "Repairs"],
        [None, "id", "ratio", "day", "postcode", "paid"],
        [None, 1, 1.125, date(2026, 4, 3), "01234", True],
        [None, 2, 0.1 + 0.2, date(2026, 4, 5), 98765, False],
    ):
        jobs.append(row)
    return book


def saved(book, tmp_path, name="jobs.xlsx"):
    book.save(tmp_path / name)
    return tmp_path / name


@pytest.mark.parametrize("name", ["jobs.xlsx", "renamed.csv"])
def test_typed_cells_are_not_guessed_at(book, tmp_path, name):
    source = read(saved(book, tmp_path, name))
    assert list(source) == [
        {"id": "1", "features": {"ratio": 1.125, "day": "2026-04-03", "postcode": "01234", "paid": True}},
        {"id": "2", "features": {"ratio": 0.3, "day": "2026-04-05", "postcode": "98765", "paid": False}},
    ]
    assert "sheet=" in source.notes[0]


def test_error_names_the_row_that_the_spreadsheet_shows(book, tmp_path):
    book["Jobs"]["C5"] = "lots"
    with pytest.raises(InputError, match='line 5, column "ratio"'):
        list(read(saved(book, tmp_path), sheet="jobs", results=["ratio"]))


def test_unknown_sheet_gets_a_suggestion(book, tmp_path):
    with pytest.raises(InputError, match='Did you mean "Jobs"'):
        read(saved(book, tmp_path), sheet="Job")


def test_far_off_cell_is_refused_before_it_is_allocated(book, tmp_path):
    book["Jobs"]["ZZ40000"] = 1
    with pytest.raises(InputError, match="far-off"):
        read(saved(book, tmp_path))


def test_damaged_workbook_is_an_input_error(book, tmp_path, file):
    with pytest.raises(InputError, match="workbook"):
        read(file(saved(book, tmp_path).read_bytes()[:900], "cut.xlsx"))


def test_empty_cells_repeated_to_the_edge_of_an_ods_sheet_do_not_count_against_its_size(tmp_path):
    def row(*cells, times=1):
        filled = "".join(f'<table:table-cell office:value-type="string" office:string-value="{c}"/>' for c in cells)
        padding = '<table:table-cell table:number-columns-repeated="16000"/>'
        return f'<table:table-row table:number-rows-repeated="{times}">{filled}{padding}</table:table-row>'

    rows = row("id", "trade") + row("j1", "roofing") + row(times=1_000_000)
    with zipfile.ZipFile(path := tmp_path / "jobs.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f'<content><table:table table:name="Jobs">{rows}</table:table></content>')
    assert list(read(path)) == [{"id": "j1", "features": {"trade": "roofing"}}]
