"""An answer that rests on little says so."""

import random

import pytest

from caselore import Category, InputError, Number, Schema, Text

PRICES = {"paint": 10, "roof": 100, "plumb": 30}


def said(answer):
    return " ".join(answer.notes)


@pytest.fixture
def jobs(memory):
    chance, book = random.Random(1), memory.casebook("jobs", Schema({"trade": Category(), "area": Number()}))
    for trade in list(PRICES) * 30:
        area = chance.randint(10, 100)
        cost = area * PRICES[trade] * chance.uniform(0.9, 1.1)
        book.retain({"features": {"trade": trade, "area": area}}, [{"agent": "ann", "results": {"cost": cost}}])
    return book


def cost(book, **features):
    return book.calibrate(features=features).stats["cost"]


@pytest.mark.parametrize("rest", [{"area": 50}, {}])
def test_an_unknown_category_is_as_uncertain_as_none(jobs, rest):
    unknown, without = cost(jobs, trade="solar", **rest), cost(jobs, **rest)
    assert unknown.low <= without.low * 1.001
    assert unknown.high >= without.high * 0.999


@pytest.mark.parametrize("rest", [{"area": 50}, {}])
def test_a_lone_precedent_is_named_and_covered(jobs, rest):
    jobs.retain({"features": {"trade": "solar", "area": 50}}, [{"results": {"cost": 20000}}])
    answer = jobs.calibrate(features={"trade": "solar", **rest})
    assert answer.stats["cost"].low < 10000 < 20000 <= answer.stats["cost"].high
    assert "only one case" in said(answer)


def test_the_interval_widens_past_the_sizes_seen_and_the_cap_is_stated(jobs):
    ratios = [(stat := cost(jobs, trade="paint", area=area)).high / stat.low for area in (50, 500, 2000, 5000)]
    assert ratios == sorted(set(ratios))
    far = jobs.calibrate(features={"trade": "paint", "area": 5000})
    assert far.stats["cost"].high > 50000
    assert "stop short" in said(far)
    assert "follows the trend" not in said(far)
    assert "far outside" in said(jobs.calibrate(features={"area": -5}))


def test_a_feature_set_from_the_result_gives_no_interval_and_does_not_flatter_evaluate(memory):
    chance, book = random.Random(0), memory.casebook("jobs", Schema({"quote": Number(scale=300)}))
    for quote in (chance.uniform(200, 2000) for _ in range(100)):
        book.retain({"features": {"quote": quote}}, [{"results": {"cost": quote * chance.lognormvariate(0, 0.5)}}])
    before, honest = cost(book, quote=900), book.evaluate("calibrate", method="folds")
    changes = book.revise([{"action": "set", "feature": "quote", "result": "cost"}])
    assert cost(book, quote=900).low is None
    assert "A rule has set quote from cost" in said(book.calibrate(features={"quote": 900}))
    assert cost(book).low is not None
    after = book.evaluate("calibrate", method="folds")
    assert after.score == pytest.approx(honest.score, rel=0.2)
    assert after.coverage is None
    assert "Rules have set quote" in said(after)
    book.unrevise(changes)
    assert cost(book, quote=900) == before


@pytest.fixture
def models(memory):
    book = memory.casebook("models", Schema({"tokens": Number()}))
    for n in range(60):
        outcomes = [
            {"agent": "large", "success": n % 10 > 0, "results": {"usd": 0.5}},
            {"agent": "mini", "success": n % 10 > 2, "results": {"usd": 0.01}},
            {"agent": "local", "success": n % 10 > 1},
        ]
        book.retain({"id": str(n), "features": {"tokens": 100 + n}}, outcomes)
    return book


def test_a_mean_over_unlike_agents_is_called_one(models):
    assert 'from 0.01 for "mini" to 0.5 for "large"' in said(models.calibrate(features={"tokens": 120}))
    assert not models.calibrate(features={"tokens": 120}, agent="mini").notes


def test_an_agent_that_never_reported_a_cost_is_named(models):
    for answer in (models.route(costs={"usd": 1}), models.evaluate("route", costs={"usd": 1})):
        assert 'With no "usd" reported, "local" got' in said(answer)


def test_route_says_that_costs_do_not_follow_size(models):
    assert "do not follow tokens" in said(models.route(features={"tokens": 170}, costs={"usd": 1}))
    assert "do not follow" not in said(models.route(features={"tokens": 120}, costs={"usd": 1}))


def test_evaluate_counts_the_hidden_cases(models):
    models.retire("0")
    assert "left out: 1 of 60" in said(models.evaluate("route"))


@pytest.mark.parametrize(
    ("narrowing", "cause"), [({"where": {"tokens": 1}}, "filter"), ({"as_of": "2001-01-01"}, "as-of time")]
)
def test_a_filter_that_leaves_nothing_is_blamed(models, narrowing, cause):
    blamed = f"{cause} left no case"
    with pytest.raises(InputError, match=blamed):
        models.route(**narrowing)
    models.retain({"id": "planned", "problem": "Ask", "plan": [{"action": "ask"}]})
    for answer in (
        models.calibrate(**narrowing),
        models.calibrate(agent="mini", **narrowing),
        models.adapt(**narrowing),
    ):
        assert blamed in said(answer)


def test_a_record_on_other_work_gives_a_wide_interval(memory):
    book = memory.casebook("work", Schema({"kind": Category()}))
    tries = [("math", "big")] * 200 + [("chat", "mid")] * 200 + [("chat", "big")]
    book.retain_many(
        {"features": {"kind": kind}, "outcomes": [{"agent": agent, "success": n % 12 > 0}]}
        for n, (kind, agent) in enumerate(tries)
    )
    routing = book.route(features={"kind": "chat"})
    width = {each.agent: each.high - each.low for each in routing.options}
    assert width["big"] > 2.5 * width["mid"]
    assert '"big"' in said(routing)


def ticket(kind, tier, plan, success=True):
    steps = [{"action": action} for action in plan.split()]
    return {"features": {"type": kind, "tier": tier}, "plan": steps, "outcomes": [{"success": success}]}


@pytest.fixture
def tickets(memory):
    kinds, book = ["login", "bug", "login", "gdpr"], memory.casebook("tickets")
    book.retain_many(
        ticket(kind, "pro" if n % 3 else "free", "fix close" if kind == "bug" else "reset close", kind != "gdpr")
        for n, kind in enumerate(kinds * 15)
    )
    return book


def test_a_plan_that_failed_on_such_cases_says_so(tickets):
    plan = tickets.adapt(features={"type": "gdpr", "tier": "pro"})
    assert 'This plan failed in 15 of 15 cases with type "gdpr"' in said(plan)
    assert not tickets.adapt(features={"type": "login", "tier": "pro"}).notes


def test_few_cases_are_counted_by_themselves_and_not_overruled_in_silence(tickets):
    tickets.retain_many([ticket("breach", "pro", "lock audit")] * 2)
    plan = tickets.adapt(features={"type": "breach", "tier": "pro"})
    assert len(plan.changes) == 4
    assert all('2 of 2 cases with type "breach"' in change.reason for change in plan.changes)
    assert "only 2 cases" in said(plan)
    assert 'took "lock", "audit" instead' in said(tickets.adapt(features={"type": "breach", "tier": "free"}))


def test_hints_name_only_what_the_query_may_see(tickets):
    secret = ticket("dismissal", "pro", "fire-jane-doe")
    tickets.retain(secret | {"meta": {"secret": True}, "outcomes": [{"agent": "personnel", "success": True}]})

    def hints(where):
        plan = tickets.adapt(features={"type": "dismisal"}, without=["fire-jane-do"], where=where)
        return (said(plan) + said(tickets.calibrate(agent="personel", where=where))).count("Did you mean")

    assert hints(None) == 3
    assert hints({"meta.secret": None}) == 0


def test_one_search_text_put_to_several_parts_is_missed_only_once(memory):
    book = memory.casebook("notes", Schema({"title": Text()}))
    book.retain({"problem": "leak under the sink", "features": {"title": "plumbing"}})
    assert not book.retrieve("leak", {"title": "leak"}).notes
    assert book.retrieve("leak", {"title": "roof"}).notes == ("None of these cases shares a word with the title text.",)
