"""Who usually takes such work, and whom to try when one agent has failed."""

import random

import pytest

from caselore import Category, InputError, Schema

COSTS = {"dollars": 0.03}


def tickets(memory, success):
    book, chance = memory.casebook("tickets"), random.Random(0)
    work = [("password reset", "desk")] * 80 + [("printer jam", "printers")] * 30 + [("printer jam", "desk")] * 4
    book.retain_many(
        {"problem": f"{problem} {n}", "outcomes": [{"agent": agent, "success": success(chance, agent)}]}
        for n, (problem, agent) in enumerate(work)
    )
    return book


@pytest.mark.parametrize("candidates", [None, ["desk", "printers"]])
@pytest.mark.parametrize(
    "success", [lambda *_: True, lambda *_: None, lambda chance, agent: chance.random() < 0.85 + (agent == "desk") / 20]
)
def test_where_success_does_not_tell_work_goes_to_whoever_usually_takes_it(memory, success, candidates):
    book = tickets(memory, success)
    routings = [book.route(problem, candidates=candidates) for problem in ("printer jam", "password reset")]
    assert [routing.agent for routing in routings] == ["printers", "desk"]
    assert all(routing.precedents for routing in routings)


def test_a_clearly_better_agent_beats_the_usual_one(memory):
    book = tickets(memory, lambda chance, agent: agent == "desk" or chance.random() < 0.2)
    assert book.route("printer jam").agent == "desk"


def test_a_fine_record_at_other_work_wins_only_when_the_agent_is_named(memory):
    book = tickets(memory, lambda chance, agent: chance.random() < 0.5)
    book.retain_many(
        {"problem": f"paint wall {n}", "outcomes": [{"agent": "painter", "success": True}]} for n in range(40)
    )
    book.retain({"problem": "first day"}, [{"agent": "newcomer", "success": True}])
    routing = book.route("printer jam")
    assert routing.agent in ("printers", "desk")
    assert {option.agent for option in routing.options[2:]} == {"painter", "newcomer"}
    explored = {option.agent: option.probability for option in book.route("printer jam", explore=True).options}
    assert explored["painter"] == 0 < explored["newcomer"]
    assert book.route("printer jam", candidates=["painter"]).agent == "painter"


def models(memory, outcomes):
    """`outcomes` gives the tries on a case from its difficulty, which no feature shows."""
    book, chance = memory.casebook("models", Schema({"kind": Category()})), random.Random(0)
    book.retain_many(
        {"id": str(n), "features": {"kind": "x"}, "outcomes": outcomes(chance.random())} for n in range(300)
    )
    return book


def attempt(agent, success, dollars):
    return {"agent": agent, "success": success, "results": {"dollars": dollars}}


def test_with_a_second_try_the_cheap_agent_goes_first(memory):
    book = models(memory, lambda hard: [attempt("small", hard < 0.5, 1), attempt("big", hard < 0.9, 10)])
    assert book.route(None, {"kind": "x"}, costs=COSTS).order == ("big",)
    routing = book.route(None, {"kind": "x"}, costs=COSTS, tries=2)
    assert (routing.agent, routing.order) == ("small", ("small", "big"))
    assert book.explain(routing.id).order == routing.order


def test_the_second_agent_is_one_who_can_do_what_the_first_cannot(memory):
    def outcomes(hard):
        return [attempt("best", hard < 0.7, 1), attempt("twin", hard < 0.65, 1), attempt("other", hard > 0.6, 1)]

    book = models(memory, outcomes)
    assert set(book.route(None, {"kind": "x"}, costs=COSTS, tries=2).order) == {"best", "other"}
    routing = book.route(None, {"kind": "x"}, costs=COSTS, tried=["best"], tries=2)
    assert routing.order == ("other",)
    assert [(option.agent, round(option.success)) for option in routing.options] == [("other", 1), ("twin", 0)]
    with pytest.raises(InputError, match="already tried"):
        book.route(candidates=["best"], tried=["best"])


def test_a_log_of_escalations_shows_how_much_harder_a_failed_case_is(memory):
    def outcomes(hard):
        small, big = attempt("small", hard < 0.6, 1), attempt("big", hard < 0.8, 10)
        first, second = (small, big) if int(hard * 1e6) % 2 else (big, small)
        return [first] if first["success"] else [first, second]

    book = models(memory, outcomes)
    (big,) = book.route(None, {"kind": "x"}, tried=["small"]).options
    (small,) = book.route(None, {"kind": "x"}, tried=["big"]).options
    assert (big.success, small.success) == pytest.approx((0.5, 0), abs=0.12)
    assert [option.success for option in book.route(None, {"kind": "x"}).options] == pytest.approx([0.8, 0.6], abs=0.05)


def test_a_misspelt_candidate_is_pointed_out(memory):
    routing = tickets(memory, lambda *_: True).route("printer jam", candidates=["Printers", "desk"])
    assert 'No outcome names "Printers". Did you mean "printers"?' in routing.notes


def test_with_nothing_similar_the_routing_says_so(memory):
    assert "No case resembles the query" in tickets(memory, lambda *_: True).route("zebra").notes[0]


def test_one_barely_similar_case_is_no_experience(memory):
    book = memory.casebook("jobs")
    work = [("dripping pipe", "plumber", n > 1) for n in range(4)] + [("roof is dripping again", "roofer", True)]
    book.retain_many(
        {"id": str(n), "problem": problem, "outcomes": [{"agent": agent, "success": success}]}
        for n, (problem, agent, success) in enumerate(work)
    )
    assert book.route("dripping pipe", tries=2).order == ("plumber",)
