"""A batch gives the answers of a loop."""

import csv
import io
import random

import pytest

import caselore
from caselore import InputError
from caselore.cli.app import main

ROWS = [{"kind": "ab"[n % 2], "size": n + 0.5} for n in range(5)] + [{"kind": "a", "size": 0.5}, {"kind": "b"}]


def fill(book):
    chance = random.Random(0)
    book.retain_many(
        {
            "id": str(n),
            "features": {"kind": "ab"[n % 2], "size": chance.uniform(1, 9)},
            "solution": f"=fix {n % 2}",
            "outcomes": [{"agent": "xyz"[n % 3], "success": n % 7 > 0, "results": {"cost": chance.uniform(1, 9)}}],
        }
        for n in range(120)
    )
    return book


@pytest.mark.parametrize("shape", ["records", "cases", "frame"])
def test_a_batch_gives_the_answers_of_a_loop(memory, shape):
    book, rows, done = fill(memory.casebook("jobs")), ROWS, []
    if shape == "cases":
        rows = [{"features": row | {"unknown": 1}} for row in ROWS]
    elif shape == "frame":
        rows = pytest.importorskip("pandas").DataFrame(ROWS)
    stats = [book.calibrate(None, row, coverage=0.9).stats["cost"] for row in ROWS]
    estimates = book.batch("calibrate", rows, coverage=0.9, progress=lambda *counts: done.append(counts))
    assert [(row["cost"], row["cost.low"], row["cost.high"]) for row in estimates] == [
        (stat.estimate, stat.low, stat.high) for stat in stats
    ]
    assert done[-1] == (7, 7)
    suggestions, routings = ([ask(None, row) for row in ROWS] for ask in (book.suggest, book.route))
    assert [(row["value"], row["probability"]) for row in book.batch("suggest", rows)] == [
        (suggestion.value, suggestion.probability) for suggestion in suggestions
    ]
    assert [(row["agent"], row["success"]) for row in book.batch("route", rows)] == [
        (routing.agent, routing.options[0].success) for routing in routings
    ]


def test_the_feature_to_estimate_is_left_out_of_the_rows(memory):
    book = fill(memory.casebook("jobs"))
    (row,) = book.batch("calibrate", [{"id": "new", "features": {"kind": "a", "size": 500}}], result="size")
    assert (row["id"], row["size"]) == ("new", book.calibrate(None, {"kind": "a"}).stats["size"].estimate)


def test_a_wrong_option_or_row_is_named(memory):
    book = fill(memory.casebook("jobs"))
    with pytest.raises(InputError, match='"route" takes no coverage'):
        book.batch("route", ROWS, coverage=0.5)
    with pytest.raises(InputError, match="Row 2"):
        book.batch("route", [{"features": {"size": 1}}, {"features": {"size": "large"}}])


def test_the_command_answers_a_file_as_csv(tmp_path, capsys):
    with caselore.open(tmp_path / "lore.db") as lore:
        fill(lore.casebook("jobs"))
    (tmp_path / "new.csv").write_text("id,Kind,size\nn1,A,3\nn2,b,4\n")
    assert not main(["batch", "suggest", str(tmp_path / "new.csv"), "--db", str(tmp_path / "lore.db")])
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["id"], row["value"]) for row in rows] == [("n1", "'=fix 0"), ("n2", "'=fix 1")]
