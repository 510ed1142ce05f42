"""Features that give the answer away are named, and honest ones are not."""

import random

import pytest


def tasks(memory, derive):
    book, chance, cases = memory.casebook("tasks"), random.Random(0), []
    for n in range(60):
        guess = round(chance.lognormvariate(2, 0.7), 2)
        hours = round(guess * chance.lognormvariate(0, 0.6), 2)
        outcome = {"agent": "ab"[n % 2], "success": hours < 8, "results": {"hours": hours}}
        features = {"guess": guess, "team": chance.choice("pqr"), **derive(guess, hours)}
        cases.append({"id": str(n), "features": features, "outcomes": [outcome]})
    book.retain_many(cases)
    return book


@pytest.mark.parametrize(
    ("derive", "named"),
    [
        (lambda guess, hours: {"logged": hours}, '"logged" equals "hours"'),
        (lambda guess, hours: {"billed": 90 * hours + 40}, '"billed" alone explains'),
        (lambda guess, hours: {"overrun": hours - guess}, '"guess" + "overrun" equals "hours"'),
        (lambda guess, hours: {"band": f"b{min(int(hours // 3), 6)}"}, '"band" alone explains'),
    ],
)
def test_a_feature_derived_from_the_result_is_named(memory, derive, named):
    book = tasks(memory, derive)
    assert named in str(book.evaluate("calibrate"))
    assert named in book.tune("calibrate").note


def test_a_feature_derived_from_success_is_named(memory):
    book = tasks(memory, lambda guess, hours: {"state": "done" if hours < 8 else "late"})
    assert '"state" alone explains' in str(book.evaluate("route"))


def test_an_honest_estimate_is_no_leak_and_predictions_give_the_score(memory):
    found = tasks(memory, lambda guess, hours: {}).evaluate("calibrate")
    assert "leak" not in str(found)
    assert sorted(int(row["id"]) for row in found.predictions) == list(range(60))
    assert sum(row["score"] for row in found.predictions) / 60 == pytest.approx(found.score)
    assert all(row["low"] <= row["predicted"] <= row["high"] for row in found.predictions)
    assert "predictions" not in found.to_dict()
