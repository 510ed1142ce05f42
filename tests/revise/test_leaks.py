"""Features that give the answer away are named, and honest ones are not."""

import random
from datetime import UTC, datetime, timedelta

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
        (lambda guess, hours: {"billed": 90 * hours} if round(guess * 100) % 2 else {}, '"billed" explains'),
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


def tickets(memory, derive):
    book, chance, cases = memory.casebook("tickets"), random.Random(0), []
    for n in range(60):
        area = chance.randrange(3)
        team = ["network", "billing", "accounts"][area if chance.random() < 0.7 else chance.randrange(3)]
        plan = ["open", *["ask"] * chance.randrange(4), f"close in {team}"]
        features = {"area": "xyz"[area], "team": team, **derive(n, team, plan)}
        cases.append({"id": str(n), "features": features, "plan": plan})
    book.retain_many(cases)
    return book


@pytest.mark.parametrize(
    ("derive", "named"),
    [
        (lambda n, team, plan: {"closer": team}, '"closer" equals "team"'),
        (lambda n, team, plan: {"assignee": f"{team[0]}{n % 2}"}, '"assignee" alone gives "team"'),
        (lambda n, team, plan: {"queue": ord(team[0])}, '"queue" alone gives "team"'),
        (lambda n, team, plan: {"remark": f"Ticket {n} was handed to the {team} team"}, '"remark" contains "team"'),
    ],
)
def test_a_feature_derived_from_the_suggested_answer_is_named(memory, derive, named):
    book = tickets(memory, derive)
    for report in (str(book.evaluate("suggest", "team")), book.tune("suggest", "team").note):
        assert named in report
        assert report.count("Is this known beforehand, or a leak?") == 1


def test_features_derived_from_the_plan_are_named(memory):
    book = tickets(memory, lambda n, team, plan: {"events": len(plan)})
    for report in (str(book.evaluate("adapt")), book.tune("adapt").note):
        assert '"events" equals the number of steps' in report
        assert '"team" alone gives the last step' in report
        assert '"area"' not in report


def test_a_date_of_closing_gives_a_duration_away(memory):
    book, chance, cases = memory.casebook("tickets"), random.Random(0), []
    for n in range(60):
        opened, hours = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=n), chance.uniform(1, 200)
        features = {"closed": opened + timedelta(hours=hours)}
        cases.append({"created_at": opened, "features": features, "outcomes": [{"results": {"hours": round(hours)}}]})
    book.retain_many(cases)
    assert 'the time between created_at and "closed"' in str(book.evaluate("calibrate"))
