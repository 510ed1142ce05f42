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


def mixed_case(chance, n):
    """With gaps, ties, rare labels and text, tried by one agent or by several."""
    features = {
        "kind": chance.choices("abcdz", [9, 9, 9, 9, 0.3])[0],
        "size": chance.choice([1, 2, 3, chance.uniform(1, 9), chance.uniform(1, 300 if n < 0 else 9)]),
        "tags": chance.sample("pqrs", 2),
    }
    features = {name: value for name, value in features.items() if chance.random() < 0.85}
    problem = " ".join(chance.choices(["leak", "roof", "tap", "the", "new", f"w{n}"], k=3)) if n % 3 else None
    outcomes = [
        {
            "agent": agent,
            "success": chance.random() < (0.9 if (agent == "x") == (features.get("kind") == "a") == (n < 150) else 0.3),
            "results": {"cost": features.get("size", 2) * chance.uniform(1, 2) * (5 if agent == "z" else 1), "days": 1},
        }
        for agent in chance.sample("xyz", chance.choice([1, 1, 2]))
    ]
    known = {"id": str(n), "created_at": f"2025-{1 + n // 25:02}-01", "solution": f"fix {features.get('kind')}"}
    return known | {"problem": problem or None, "features": features | {"even": n % 2 == 0}, "outcomes": outcomes}


@pytest.mark.parametrize(
    ("count", "scope", "options"),
    [
        (7, {}, {}),
        (250, {}, {"costs": {"cost": 0.01}}),
        (250, {"where": {"kind": {"ne": "b"}}, "as_of": "2025-08-15"}, {"candidates": ["x", "y", "new"], "tries": 2}),
    ],
)
def test_rows_answered_together_get_the_answers_that_they_get_alone(memory, count, scope, options):
    book, chance = memory.casebook("jobs"), random.Random(count)
    book.retain_many(mixed_case(chance, n) for n in range(count))
    book.retire("3")
    rows = [{part: mixed_case(chance, -n)[part] for part in ("problem", "features")} for n in range(1, 60)]
    rows += [{"problem": "zebra"}, {"problem": "giraffe"}, {"problem": "tap"}, {"problem": "leak"}, {}]
    for row, answer in zip(rows, book.batch("calibrate", rows, **scope), strict=True):
        alone = book.calibrate(**row, **scope, track=False)
        for name in ("cost", "days"):
            stat = alone.stats[name]
            assert [answer[name + end] for end in ("", ".low", ".high")] == [stat.estimate, stat.low, stat.high]
        assert answer["precedents"] == list(alone.stats["cost"].precedents)
        if "size" in row.get("features", ()):
            assert answer["notes"] == list(alone.notes)
    for row, answer in zip(rows, book.batch("route", rows, **scope, **options), strict=True):
        alone = book.route(**row, **scope, **options, track=False)
        best = alone.options[0]
        assert (answer["order"], answer["notes"]) == (list(alone.order), list(alone.notes))
        assert answer["precedents"] == [match.case.id for match in alone.precedents]
        figures = [answer[name] for name in ("success", "low", "high", "utility", "result.cost")]
        assert figures == pytest.approx([best.success, best.low, best.high, best.utility, best.results["cost"]])
    for row, answer in zip(rows[-12:], book.batch("suggest", rows[-12:], **scope), strict=True):
        alone = book.suggest(**row, **scope, track=False)
        assert (answer["value"], answer["probability"]) == (alone.value, alone.probability)
        assert [option["value"] for option in answer["options"]] == [option.value for option in alone.options]


def test_the_feature_to_estimate_is_left_out_of_the_rows(memory):
    book = fill(memory.casebook("jobs"))
    (row,) = book.batch("calibrate", [{"id": "new", "features": {"kind": "a", "size": 500}}], result="size")
    assert (row["id"], row["size"]) == ("new", book.calibrate(None, {"kind": "a"}).stats["size"].estimate)


def test_an_alias_counts_and_a_misspelt_name_is_not_ignored_in_silence(memory):
    schema = caselore.Schema({"kind": caselore.Category(), "size": caselore.Number(scale=2)}, aliases={"Area": "size"})
    book = fill(memory.casebook("jobs", schema))
    (row,) = book.batch("calibrate", [{"features": {"Area": 8}}])
    assert row["cost"] == book.calibrate(None, {"size": 8}).stats["cost"].estimate
    (row,) = book.batch("calibrate", [{"features": {"kind": "a", "sizee": 8, "colour": "red"}}])
    assert row["notes"] == ['"sizee" is not a feature, so it was ignored. Did you mean "size"?']
    with pytest.raises(InputError, match='Did you mean "size"'):
        book.batch("calibrate", [{"features": {"sizee": 8}}])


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
