import io
from datetime import datetime, timedelta
from decimal import Decimal
from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import caselore
from caselore import InputError, Ordinal
from caselore.files import read, write

SUMMER = datetime(2026, 7, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
COLUMNS = {
    "id": [1, 2],
    "problem": ["Tap drips", "Pipe burst"],
    "rooms": [2, None],
    "area": [0.1, float("nan")],
    "price": [Decimal("1.25"), None],
    "urgent": [True, None],
    "tags": [["a", "b"], None],
    "due": [SUMMER, None],
    "took": [timedelta(minutes=90), None],
    "owner": [{"name": "ann"}, None],
}
FEATURES = {"rooms": 2, "area": 0.1, "price": 1.25, "urgent": True, "tags": ["a", "b"], "due": "2026-07-01T10:00:00Z"}
CASES = [
    {"id": "1", "problem": "Tap drips", "features": FEATURES | {"took": 1.5, "owner.name": "ann"}},
    {"id": "2", "problem": "Pipe burst", "features": {}},
]


def parquet(frame):
    frame.to_parquet(buffer := io.BytesIO())
    return io.BytesIO(buffer.getvalue())


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).set_index("id").astype({"area": "float32"}),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: parquet(pd.DataFrame(columns, index=[5, 9])),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
    ],
)
def test_every_kind_of_frame_gives_the_same_cases(make):
    assert list(read(make(COLUMNS))) == CASES


@pytest.mark.parametrize("convert", [lambda frame: frame, parquet, pa.Table.from_pandas])
def test_categories_stay_categories_and_ordered_ones_are_ordinals(convert, memory):
    size = pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True)
    source = read(convert(pd.DataFrame({"size": size, "zone": pd.Categorical(["10", "20"])})))
    assert (source.schema.features["size"], source.columns["zone"]) == (Ordinal(levels=["S", "M", "L"]), "category")
    book = memory.casebook("shirts", source.schema)
    book.retain_many(source)
    assert book.retrieve(features={"zone": 20, "size": "M"}).matches[0].similarity == 0.75


def test_a_polars_enum_is_ordered_and_its_categorical_is_not():
    frame = pl.DataFrame({"a": ["x", "y"], "b": ["x", "y"]}, {"a": pl.Enum(["y", "x"]), "b": pl.Categorical})
    assert read(frame).columns == {"a": "ordinal", "b": "category"}


def test_an_open_file_is_read_as_text_or_as_bytes():
    content = "id,problem\na,Café\n"
    for opened in (io.StringIO(content), io.BytesIO(content.encode("cp1252"))):
        assert list(read(opened)) == [{"id": "a", "problem": "Café", "features": {}}]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pd.DataFrame({"cost": [1, float("inf")]}), 'the frame, row 2, column "cost"'),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "cannot be read"),
        (io.BytesIO(b"PAR1\x15 and no more"), "cannot be read as Parquet"),
        ([1, 2], "row 1: each row must hold one JSON object"),
        (object(), "Expected a path"),
    ],
)
def test_what_is_no_table_is_refused_with_its_place(given, message):
    with pytest.raises(InputError, match=message):
        list(read(given))


@pytest.fixture
def book(memory):
    book = memory.casebook("jobs")
    book.retain_many(
        {
            "id": f"j{n}",
            "problem": f"Tap <script>{n}</script> costs $5 or $6",
            "features": {"rooms": n, "status": "ab"[n % 2], "mixed": [1, "a"][n % 2]},
            "plan": ["Look"],
            "outcomes": [{"agent": "ab"[n % 2], "success": n % 3 > 0, "results": {"cost": 10.0 + n}}],
        }
        for n in range(12)
    )
    return book


def test_parquet_is_written_as_parquet_and_read_back(book, tmp_path):
    path = tmp_path / "jobs.parquet"
    assert write(book.export(), path) == 12
    assert pd.read_parquet(path)["result.cost"].sum() == 186
    first, *_ = read(path)
    assert (first["id"], first["features"]["rooms"], first["plan"]) == ("j0", 0, [{"action": "Look"}])
    assert first["outcomes"][0].items() >= {"agent": "a", "success": False, "results": {"cost": 10}}.items()


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_results_and_scans_become_frames(book, library):
    def columns(frame):
        return pa.table(frame).to_pydict()

    found = book.retrieve("tap", {"rooms": 3}, k=2)
    matches = columns(found.to_frame(library))
    assert (matches["id"][0], matches["similarity.rooms"][0], matches["feature.status"][0]) == ("j3", 1, "b")
    assert matches["similarity"] == [match.similarity for match in found.matches]
    assert columns(caselore.to_frame(book.scan(), library))["result.cost"] == [10.0 + n for n in range(12)]
    estimates = columns(caselore.to_frame([book.calibrate("tap"), book.calibrate("tap")], library))
    assert {(0, "cost"), (1, "cost")} <= set(zip(estimates["query"], estimates["result"], strict=True))
    assert sorted(columns(book.route("tap").to_frame(library))["agent"]) == ["a", "b"]
    assert columns(book.adapt("tap").to_frame(library))["action"] == ["Look"]


def test_an_evaluation_becomes_a_frame_of_its_held_out_cases(memory):
    book = memory.casebook("sizes")
    outcomes = ({"results": {"cost": 10 + n}} for n in range(40))
    book.retain_many({"id": n, "features": {"rooms": n}, "outcomes": [outcome]} for n, outcome in enumerate(outcomes))
    evaluation = book.evaluate("calibrate", "cost")
    frame = evaluation.to_frame()
    assert len(frame) == evaluation.cases
    assert list(frame["actual"]) == [10 + int(id) for id in frame["id"]]


def test_results_display_in_a_notebook_with_users_text_as_text(book):
    class Tags(HTMLParser):
        seen = frozenset()

        def handle_starttag(self, tag, attributes):
            self.seen |= {tag}

    calibration = book.calibrate("tap")
    for result in (book.retrieve("tap"), calibration, book.route("tap"), book.suggest("tap", feature="status")):
        (tags := Tags()).feed(html := result._repr_html_())
        assert "table" in tags.seen
        assert "script" not in tags.seen
        assert "&lt;script&gt;" in html
    assert "Interval" in calibration._repr_html_()
    assert "80% interval" not in book.calibrate("tap", coverage=0.95)._repr_html_()
    assert book.get("j1").case._repr_html_() is None


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_scan_has_to_frame_and_an_empty_result_keeps_its_columns(book, library):
    def names(result):
        return pa.table(result.to_frame(library)).column_names

    nothing = {"rooms": 99}
    assert len(book.scan({"rooms": {"lt": 3}}).to_frame(library)) == 3
    assert len(book.scan(nothing).to_frame(library)) == 0
    assert names(book.scan(nothing)) == [name for name in names(book.scan()) if name != "result.cost"]
    assert {"id", "similarity", "rooms", "solution"} <= set(names(book.retrieve("tap", {"rooms": 1}, where=nothing)))
    assert names(book.calibrate("tap", where=nothing)) == names(book.calibrate("tap"))
    assert names(book.suggest("tap"))[:2] == ["value", "probability"]
    assert names(book.adapt("tap", where=nothing)) == names(book.adapt("tap"))


@pytest.mark.parametrize(
    ("column", "features"),
    [
        (pa.array([b"roofing"]), {"x": "roofing"}),
        (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), {"x.a": 1}),
        (pa.array(pd.period_range("2026-03", periods=1, freq="M")), {"x": "2026-03"}),
    ],
)
def test_parquet_of_bytes_maps_and_periods_is_read_as_it_was_meant(column, features):
    pyarrow.parquet.write_table(pa.table({"x": column}), buffer := io.BytesIO())
    assert list(read(io.BytesIO(buffer.getvalue()))) == [{"features": features}]


@pytest.mark.parametrize(
    ("label", "cost", "count"), [("Total", 300, 2), ("All", 300, 2), ("All", 50, 3), ("total", 9, 3)]
)
def test_a_total_at_the_foot_of_a_frame_is_left_out(label, cost, count):
    assert read(pd.DataFrame({"job": ["roof", "wall", label], "cost": [100, 200, cost]})).count == count
