import random

import pytest

from caselore import Category, InputError, Number, Schema

RATES = {("ann", "api"): 0.95, ("ann", "ui"): 0.40, ("bob", "api"): 0.72, ("bob", "ui"): 0.72}
BEST = {"api": "ann", "ui": "bob"}


@pytest.fixture
def book(memory):
    return memory.casebook("work", Schema({"kind": Category(), "size": Number(scale=3)}))


def tried(agent, kind, success, count, **results):
    """`count` cases, with the successes spread evenly among them."""
    return [
        {
            "features": {"kind": kind, "size": place % 7},
            "meta": {"n": f"{agent} {place}"},
            "outcomes": [
                {"agent": agent, "success": int((place + 1) * success) > int(place * success), "results": results}
            ],
        }
        for place in range(count)
    ]


def options(routing):
    return {option.agent: option for option in routing.options}


def work(book, chance, rates, count):
    """Route `count` problems one at a time, recording each outcome, and give each kind and choice."""
    made = []
    for _ in range(count):
        features = {"kind": chance.choice(["api", "ui"]), "size": chance.randrange(10)}
        agent = book.route(None, features, candidates=["ann", "bob"], explore=True, seed=chance.randrange(10**9)).agent
        success = chance.random() < rates[agent, features["kind"]]
        book.retain({"id": f"c{len(book)}", "features": features}, [{"agent": agent, "success": success}])
        made.append((features["kind"], agent))
    return made


def share_sent(book, kind, agent):
    asked = [{"kind": kind, "size": size} for size in range(10)]
    routings = [book.route(None, each, candidates=["ann", "bob"], explore=True, seed=0, track=False) for each in asked]
    return sum(options(routing)[agent].probability for routing in routings) / len(asked)


def test_exploring_from_nothing_finds_who_is_good_at_what(memory, book):
    shares = []
    for seed in range(6):
        fresh = memory.casebook(f"run {seed}", book.schema)
        work(fresh, random.Random(seed), RATES, 300)
        shares.append(min(share_sent(fresh, kind, agent) for kind, agent in BEST.items()))
    assert sum(shares) / len(shares) >= 0.9
    # A run whose better agent is unlucky early on can still be catching up.
    assert sum(share < 0.9 for share in shares) <= 1


@pytest.mark.parametrize("seed", range(2))
def test_routing_notices_when_an_agent_gets_worse(book, seed):
    chance = random.Random(seed)
    work(book, chance, RATES, 300)
    work(book, chance, RATES | {("ann", "api"): 0.3}, 80)
    assert book.route(None, {"kind": "api", "size": 4}).agent == "bob"
    assert share_sent(book, "api", "bob") >= 0.8


def test_similar_rate_stands_beside_the_overall_rate(book):
    for (agent, kind), rate in RATES.items():
        book.retain_many(tried(agent, kind, rate, 60))
    api, ui = book.route(None, {"kind": "api"}), book.route(None, {"kind": "ui"})
    assert (api.agent, ui.agent) == ("ann", "bob")
    ann = options(api)["ann"]
    assert (ann.overall, ann.similar) == pytest.approx((0.675, 0.95), abs=0.02)
    assert ann.overall < ann.low < ann.success < ann.high
    assert (ann.count, ann.support) == (120, pytest.approx(60, abs=1))
    assert {(book.get(id).case.features["kind"], book.get(id).outcomes[0].agent) for id in ann.precedents} == {
        ("api", "ann")
    }


def test_thin_evidence_shrinks_toward_the_overall_record(book):
    book.retain_many(tried("ann", "api", 0.9, 60) + tried("bob", "api", 0.5, 60))
    book.retain_many(tried("ann", "ui", 0, 1) + tried("bob", "ui", 1, 1))
    assert book.route(None, {"kind": "ui"}).agent == "ann"


def test_an_agent_given_hard_cases_does_not_look_bad(book):
    book.retain_many(tried("ann", "hard", 0.5, 80) + tried("bob", "hard", 0.2, 20) + tried("bob", "easy", 0.85, 100))
    found = options(book.route(None, {"kind": "easy"}))
    assert found["ann"].overall < found["bob"].overall
    assert found["ann"].success >= found["bob"].success


def test_a_newcomer_gets_pooled_figures_and_some_work(book):
    book.retain_many(tried("ann", "api", 0.7, 50, dollars=4))
    asked = {"features": {"kind": "api"}, "candidates": ["ann", "cy"], "costs": {"dollars": 0.1}}
    new = options(book.route(**asked))["cy"]
    assert (new.success, new.results["dollars"]) == pytest.approx((0.7, 4), abs=0.03)
    assert (new.support, new.overall, new.precedents) == (0, None, ())
    assert {book.route(**asked, explore=True, seed=seed).agent for seed in range(20)} == {"ann", "cy"}


def test_the_logged_probability_is_the_chance_of_the_choice(book):
    book.retain_many(tried("ann", "api", 0.8, 10) + tried("bob", "api", 0.6, 10))
    made = [book.route(None, {"kind": "api"}, explore=True, seed=seed, track=False) for seed in range(300)]
    chance = options(made[0])["bob"].probability
    assert 0.05 < chance < 0.5
    assert sum(each.agent == "bob" for each in made) / len(made) == pytest.approx(chance, abs=0.08)
    assert all(each.probability == options(each)[each.agent].probability for each in made)


def test_costs_trade_success_against_results(book):
    book.retain_many(tried("big", "api", 0.9, 50, dollars=5) + tried("small", "api", 0.7, 50, dollars=1))
    assert book.route(None, {"kind": "api"}, costs={"dollars": 0.01}).agent == "big"
    assert book.route(None, {"kind": "api"}, costs={"dollars": 0.1}).agent == "small"
    with pytest.raises(InputError, match='Did you mean "dollars"'):
        book.route(None, {"kind": "api"}, costs={"dolars": 0.1})


def test_with_no_verdicts_costs_decide(book):
    for agent, dollars in [("big", 5), ("small", 1)]:
        book.retain({"id": agent, "features": {"kind": "api"}}, [{"agent": agent, "results": {"dollars": dollars}}])
    assert book.route(None, {"kind": "api"}, costs={"dollars": 0.1}).agent == "small"


def test_with_no_evidence_the_first_candidate_is_chosen(book):
    routing = book.route(None, {"kind": "api"}, candidates=["zed", "ann"])
    assert (routing.agent, routing.options[0].support) == ("zed", 0)
    with pytest.raises(InputError, match="no candidates"):
        book.route(None, {"kind": "api"})


def test_a_query_with_no_parts_gets_the_overall_record(book):
    book.retain_many(tried("ann", "api", 0.5, 40) + tried("bob", "api", 0.9, 40))
    assert [(each.agent, each.success) for each in book.route().options] == [
        ("bob", pytest.approx(0.9, abs=0.05)),
        ("ann", pytest.approx(0.5, abs=0.05)),
    ]


def test_cases_that_carry_no_signal_get_the_best_overall_agent(book):
    chance, rates = random.Random(1), {"a": 0.7, "b": 0.62, "c": 0.6, "d": 0.6, "e": 0.55}
    book.retain_many(
        {
            "id": str(place),
            "features": {"kind": f"k{chance.randrange(12)}", "size": chance.uniform(0, 30)},
            "outcomes": [{"agent": agent, "success": chance.random() < rate} for agent, rate in rates.items()],
        }
        for place in range(500)
    )
    assert {book.route(None, {"kind": f"k{n % 12}", "size": n}).agent for n in range(30)} == {"a"}


def test_feedback_does_not_move_a_routing(book):
    book.retain_many(tried("ann", "api", 0, 12) + tried("bob", "api", 0.5, 12))
    before = book.route(None, {"kind": "api"})
    for _ in range(5):
        book.record_feedback(options(before)["ann"].precedents[0], True)
    assert book.route(None, {"kind": "api"}).options == before.options


def test_explain_shows_a_routing_as_it_was_made(lore):
    book = lore.casebook("work", Schema({"kind": Category(), "size": Number(scale=3)}))
    book.retain_many(tried("ann", "api", 0.9, 12) + tried("bob", "api", 0.5, 12))
    made = book.route(None, {"kind": "api"}, explore=True, seed=3)
    first, second = (match.case.id for match in made.precedents[:2])
    book.retain({"id": first, "features": {"kind": "ui"}})
    book.record_outcome(second, False, agent="ann")
    assert book.explain(made.id).to_dict() == made.to_dict()


def test_as_of_routes_on_what_was_known_then(book):
    for day, agent in enumerate(["ann"] * 6 + ["bob"] * 20, 1):
        outcomes = [{"agent": each, "success": each == agent} for each in ("ann", "bob")]
        book.retain({"id": str(day), "features": {"kind": "api"}, "created_at": f"2026-01-{day:02}"}, outcomes)
    assert book.route(None, {"kind": "api"}).agent == "bob"
    assert book.route(None, {"kind": "api"}, as_of="2026-01-07").agent == "ann"


@pytest.mark.parametrize("names", [("input_tokens", "output_tokens"), ("p50_ms", "p95_ms")])
def test_costs_may_name_similar_results_before_both_are_reported(book, names):
    book.retain_many(tried("ann", "api", 0.9, 5, **{names[0]: 10}))
    routing = book.route(None, {"kind": "api"}, costs=dict.fromkeys(names, 0.01))
    assert routing.options[0].utility == pytest.approx(routing.options[0].success - 0.1)
    assert f'No outcome has the result "{names[1]}" yet, so its cost was ignored.' in routing.notes


def test_a_cost_for_a_related_result_is_no_slip(book):
    book.retain_many(tried("ann", "api", 0.9, 5, input_tokens=10))
    assert book.route(None, {"kind": "api"}, costs={"output_tokens": 0.01}).agent == "ann"
