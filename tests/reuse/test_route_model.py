"""Each part of the router's model, on a history where routing is worse without it."""

import random
from statistics import fmean

import pytest

from caselore import Category, Number, Schema


@pytest.fixture
def book(memory):
    return memory.casebook("work", Schema({"kind": Category(), "size": Number(scale=3)}))


def retain(book, cases):
    book.retain_many(
        {"id": str(n), "features": features, "outcomes": outcomes} for n, (features, outcomes) in enumerate(cases)
    )


def forecast(book, agent, **features):
    return next(option for option in book.route(None, features, track=False).options if option.agent == agent)


def test_being_quick_on_such_cases_foretells_success(book):
    # Successes are too noisy to show who suits each of so many kinds, but the times are exact.
    chance = random.Random(0)

    def outcome(agent, kind):
        suits = (agent == "ann") == (kind % 2 == 0)
        success = chance.random() < (0.7 if suits else 0.3)
        return {"agent": agent, "success": success, "results": {"seconds": 10 if suits else 50}}

    kinds = [n % 200 for n in range(800)]
    retain(book, (({"kind": f"k{kind}"}, [outcome("ann", kind), outcome("bob", kind)]) for kind in kinds))
    right = fmean(book.route(None, {"kind": f"k{n}"}).agent == ("bob" if n % 2 else "ann") for n in range(200))
    assert right > 0.92


def test_specialities_are_discounted_where_every_agent_tried_every_case_and_none_showed(book):
    chance, agents = random.Random(0), [f"a{n}" for n in range(10)]
    outcomes = ([{"agent": agent, "success": chance.random() < 0.5} for agent in agents] for _ in range(120))
    retain(book, (({"kind": f"k{n % 6}"}, each) for n, each in enumerate(outcomes)))
    gaps = [forecast(book, "a0", kind=f"k{n}").success - forecast(book, "a1", kind=f"k{n}").success for n in range(6)]
    assert max(gaps) - min(gaps) < 0.1


def test_a_speciality_is_not_ruled_out_while_each_agent_has_few_outcomes(book):
    # Each agent passed half of its cases of each kind, so taken at its word the history says that kinds tell nothing.
    even = [(f"a{agent}", f"k{kind}", success) for agent in range(8) for kind in range(4) for success in (True, False)]
    work = even + [("a0", "new", True), ("a1", "new", False)] * 4
    retain(book, (({"kind": kind}, [{"agent": agent, "success": success}]) for agent, kind, success in work))

    def lead(kind):
        return forecast(book, "a0", kind=kind).success - forecast(book, "a1", kind=kind).success

    assert lead("new") > lead("k0") + 0.1


def test_one_outcome_is_not_taken_at_its_word(book):
    # No two cases are alike, so the history cannot show how far to trust a similar one.
    retain(book, (({"kind": f"k{n}"}, [{"agent": "ann", "success": n % 2 == 0}]) for n in range(40)))
    assert 0.5 < forecast(book, "ann", kind="k0").success < 0.8


def test_rare_exceptions_show_who_is_bad_at_what(book):
    work = []
    for kind in range(6):
        usual, other = ("ann", "bob") if kind % 2 else ("bob", "ann")
        work += [(usual, f"k{kind}", n % 10 < 8) for n in range(40)] + [(other, f"k{kind}", False)] * 2
    retain(book, (({"kind": kind}, [{"agent": agent, "success": success}]) for agent, kind, success in work))
    assert forecast(book, "ann", kind="k0").success < 0.15


def test_an_agent_given_hard_cases_does_not_look_bad_when_only_a_sample_is_fitted(book):
    mix = [("ann", "hard", 5, 2400), ("bob", "hard", 2, 600), ("bob", "easy", 8, 3000)]
    retain(
        book,
        (
            ({"kind": kind}, [{"agent": agent, "success": n // 20 % 10 < tenths}])
            for n in range(3000)
            for agent, kind, tenths, count in mix
            if n % 5 < count // 600
        ),
    )
    assert forecast(book, "ann", kind="easy").success > forecast(book, "bob", kind="easy").success


def test_a_cost_is_put_down_to_the_agent_where_each_has_its_own_work(book):
    work = [("big", "api", 9), ("small", "ui", 1)] * 30
    retain(book, (({"kind": kind}, [{"agent": agent, "results": {"dollars": cost}}]) for agent, kind, cost in work))
    assert forecast(book, "small", kind="api").results["dollars"] == pytest.approx(1, abs=0.1)


def test_a_cheap_agent_is_not_forecast_to_cost_less_than_nothing(book):
    work = [("big", "hard", 100), ("big", "easy", 10), ("small", "hard", 10)] * 30
    retain(book, (({"kind": kind}, [{"agent": agent, "results": {"dollars": cost}}]) for agent, kind, cost in work))
    assert forecast(book, "small", kind="easy").results["dollars"] >= 0
