import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

import caselore
from caselore import CaseloreError, Category, Number, Schema
from caselore.cli.verbs.accuracy import show_evaluation
from caselore.revise import evaluation

SCHEMA = Schema({"kind": Category(), "size": Number(scale=3)})
START = datetime(2024, 1, 1, tzinfo=UTC)
PLANS = {"a": ["quote", "fix", "bill"], "b": ["visit", "order", "fit", "test"]}


def filled(lore, rest, count=150, *, dated=False, seed=0):
    """A casebook whose cases take their other fields from `rest(rng, kind, size, day)`."""
    rng, book, cases = Random(seed), lore.casebook(f"book{seed}", SCHEMA), []
    for day in range(count):
        kind, size = rng.choice("ab"), rng.uniform(1, 20)
        when = {"created_at": START + timedelta(day)} if dated else {}
        cases.append({"id": f"c{day}", "features": {"kind": kind, "size": size}} | when | rest(rng, kind, size, day))
    book.retain_many(cases)
    return book


def signal(rng, kind, size, day):
    """Agent "a" suits kind "a", and "b" suits "b": routing earns 0.9, and either alone 0.55."""
    cost = size * rng.lognormvariate(0, 0.1)
    tries = [
        {"agent": agent, "success": rng.random() < (0.9 if agent == kind else 0.2), "results": {"cost": cost}}
        for agent in "ab"
    ]
    return {"outcomes": tries}


def noise(rng, kind, size, day):
    cost = rng.lognormvariate(0, 1)
    return {"outcomes": [{"agent": agent, "success": rng.random() < 0.5, "results": {"cost": cost}} for agent in "ab"]}


def tried_once(make, share_of_a=lambda kind: 0.5):
    def rest(rng, kind, *others):
        return {"outcomes": [make(rng, kind, *others)["outcomes"][rng.random() >= share_of_a(kind)]]}

    return rest


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize("job", ["route", "calibrate"])
def test_planted_signal_is_a_win(memory, job, dated):
    found = filled(memory, signal, dated=dated).evaluate(job)
    assert (found.method, found.cases) == (("replay", 120) if dated else ("folds", 150))
    assert 0 < found.low < found.gain < found.high
    assert found.gain == pytest.approx(abs(found.score - found.baseline_score))
    assert "does better" in found.verdict
    assert not found.estimated
    if job == "route":
        assert found.score == pytest.approx(0.9, abs=0.08)
    else:
        assert 0.7 < found.coverage < 0.9


@pytest.mark.parametrize("method", ["folds", "replay"])
@pytest.mark.parametrize(("job", "rest"), [("route", noise), ("route", tried_once(noise)), ("calibrate", noise)])
def test_noise_is_no_win(memory, job, rest, method):
    found = filled(memory, rest, dated=True).evaluate(job, method=method)
    assert found.low <= 0
    assert "better" not in found.verdict


def test_plans_win_only_where_features_predict_them(memory):
    found = filled(memory, lambda rng, kind, *_: {"plan": PLANS[kind]}, 80).evaluate("adapt")
    assert found.score > 0.95
    assert found.low > 0
    assert filled(memory, lambda rng, *_: {"plan": PLANS[rng.choice("ab")]}, 80, seed=1).evaluate("adapt").low <= 0


def test_failed_plans_are_not_answers(memory):
    def rest(rng, kind, size, day):
        return {"plan": PLANS["a" if day % 3 else "b"], "outcomes": [{"success": day % 3 == 0}]}

    found = filled(memory, rest, 60).evaluate("adapt")
    assert (found.cases, found.baseline_score) == (20, 1)


def test_one_agent_a_case_gives_an_estimate_and_says_so(memory):
    found = filled(memory, tried_once(signal), 300).evaluate("route")
    assert found.estimated
    assert "estimated to do better" in found.verdict
    assert 0 < found.low < 0.35 < found.high


def test_an_agent_given_the_easy_cases_does_not_inflate_the_estimate(memory):
    def equals(rng, kind, *_):
        return {"outcomes": [{"agent": agent, "success": float(kind == "a")} for agent in "ab"]}

    found = filled(memory, tried_once(equals, lambda kind: 0.85 if kind == "a" else 0.15), 300).evaluate("route")
    assert found.baseline_score == pytest.approx(0.5, abs=0.1)
    assert "no clear difference" in found.verdict


def test_agents_who_never_shared_a_kind_of_work_cannot_be_compared(memory):
    found = filled(memory, tried_once(signal, lambda kind: kind == "a")).evaluate("route", costs={"cost": 0.01})
    assert "no clear difference" in found.verdict


def test_costs_count_for_both_sides(memory):
    def rest(*_):
        dear = {"agent": "dear", "success": 1, "results": {"cost": 8}}
        return {"outcomes": [dear, {"agent": "cheap", "success": 0.7, "results": {"cost": 1}}]}

    book = filled(memory, rest, 30)
    priced = book.evaluate("route", costs={"cost": 0.1})
    assert (priced.score, priced.baseline_score, priced.gain) == pytest.approx((0.6, 0.6, 0))
    assert book.evaluate("route").score == 1


def test_replay_does_not_know_outcomes_that_came_later(memory):
    def rest(rng, kind, size, day):
        late = START + timedelta(day if day < 10 else 1000)
        return {"outcomes": [{"results": {"cost": 1 if day < 10 else 100 * size}, "at": late}]}

    book = filled(memory, rest, 60, dated=True)
    replayed = book.evaluate("calibrate")
    assert replayed.score == pytest.approx(replayed.baseline_score)
    assert book.evaluate("calibrate", method="folds").score < replayed.score / 2


def test_history_that_cannot_be_replayed_uses_folds_unless_told_not_to(memory):
    late = {"outcomes": [{"results": {"cost": 5}, "at": START + timedelta(1000)}]}
    book = filled(memory, lambda *_: late, 30, dated=True)
    found = book.evaluate("calibrate")
    assert (found.method, found.coverage) == ("folds", 1)
    assert "folds were used" in str(found)
    with pytest.raises(CaseloreError, match='use the method "folds"'):
        book.evaluate("calibrate", method="replay")


def test_a_feature_being_estimated_is_kept_from_the_query(memory):
    found = filled(memory, noise, 60).evaluate("calibrate", "size")
    assert found.score > 0.3


def test_a_tuned_job_is_tuned_again_in_each_fold(memory):
    rng, names = Random(0), [f"n{i}" for i in range(8)]
    rows = [{name: rng.uniform(-1, 1) for name in names} for _ in range(200)]
    book = memory.casebook("wide", Schema({name: Number(scale=0.3) for name in names}))
    book.retain_many({"features": row, "outcomes": [{"results": {"cost": 0.1 + row["n0"] ** 2}}]} for row in rows)
    plain = book.evaluate("calibrate")
    assert book.tune("calibrate").kept
    tuned = book.evaluate("calibrate")
    assert tuned.score < plain.score
    assert "tuned afresh" in str(tuned)


def test_a_large_casebook_is_sampled(memory, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_CASES", 100)
    monkeypatch.setattr(evaluation, "MAX_SCORED", 40)
    found = filled(memory, signal, 300).evaluate("calibrate")
    assert found.cases == 40
    assert "100 of the 300 cases" in str(found)


def test_evaluating_leaves_no_trace_and_repeats(location):
    def stored():
        with closing(sqlite3.connect(location)) as database:
            return list(database.iterdump())

    with caselore.open(location) as lore:
        filled(lore, tried_once(signal), 40)
    before = stored()
    with caselore.open(location) as lore:
        book = lore.casebook("book0")
        assert book.evaluate("route") == book.evaluate("route")
    assert stored() == before


def test_it_reads_as_text_json_and_in_the_terminal(memory, capsys):
    found = filled(memory, signal, 40).evaluate("calibrate")
    show_evaluation(found)
    for shown in (str(found), capsys.readouterr().out):
        assert all(part in shown for part in (found.verdict, "95% interval", "40 held-out cases", "80% intervals"))
    assert json.loads(json.dumps(found.to_dict()))["gain"] == found.gain


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("adapt", {}, "needs 20 active cases with a plan, and this casebook has 0"),
        ("route", {}, 'Only "a" has outcomes'),
        ("route", {"method": "fold"}, 'Did you mean "folds"'),
        ("route", {"costs": {"cots": 1}}, 'Did you mean "cost"'),
        ("calibrate", {"costs": {"cost": 1}}, 'costs belong to the job "route"'),
    ],
)
def test_what_cannot_be_evaluated_says_why(memory, job, options, message):
    with pytest.raises(CaseloreError, match=message):
        filled(memory, tried_once(signal, lambda kind: 1), 25).evaluate(job, **options)


def test_hidden_cases_do_not_count(memory):
    book = filled(memory, signal, 20)
    book.retire("c3")
    with pytest.raises(CaseloreError, match="has 19"):
        book.evaluate("route")
