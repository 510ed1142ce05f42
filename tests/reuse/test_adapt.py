import json
import random
from datetime import UTC, datetime

import pytest

from caselore import Category, InputError, Number, Schema, Sequence
from caselore.cli.verbs.queries import show_plan

SCHEMA = Schema({"material": Category(), "site": Category(), "size": Number(scale=3)})


def case(name, plan, success=None, **features):
    steps = [step if isinstance(step, dict) else {"action": step} for step in plan]
    outcomes = [] if success is None else [{"success": success}]
    return {"id": name, "features": features or {"material": "wood"}, "plan": steps, "outcomes": outcomes}


def actions(plan):
    return [step.action for step in plan.steps]


def change(plan, kind, action):
    (found,) = [each for each in plan.changes if (each.kind, each.action) == (kind, action)]
    return found


def filled(lore, cases):
    book = lore.casebook("jobs", SCHEMA)
    book.retain_many(cases)
    return book


def features(chance):
    material = chance.choice(["wood", "steel", "glass"])
    return {"material": material, "site": chance.choice("abcde"), "size": chance.uniform(0, 10)}


def workshop(seed, count=300):
    """Drilling fails on glass, and Ann, who does most of the painting, fails at it. Any step fails now and then."""
    chance = random.Random(seed)
    for number in range(count):
        given, plan = features(chance), []
        for action in ("measure", "drill", "paint", "fit"):
            agent = "ann" if chance.random() < 0.7 else "bob"
            doomed = (action, given["material"]) == ("drill", "glass") or (action, agent) == ("paint", "ann")
            plan.append({"action": action, "agent": agent, "success": chance.random() < (0.1 if doomed else 0.95)})
        yield case(f"c{number}", plan, all(step["success"] for step in plan), **given)


@pytest.mark.parametrize("seed", range(5))
def test_avoids_a_step_that_fails_on_such_cases_and_an_agent_who_fails_a_step(memory, seed):
    book = filled(memory, workshop(seed))
    glass = book.adapt(features={"material": "glass", "site": "a", "size": 5})
    assert actions(glass) == ["measure", "paint", "fit"]
    dropped = change(glass, "drop", "drill")
    assert "failed in" in dropped.reason
    assert 'material "glass"' in dropped.reason
    cited = [book.get(each).case for each in dropped.precedents]
    assert {(each.features["material"], each.plan[1].success) for each in cited} == {("glass", False)}

    wood = book.adapt(features={"material": "wood"})
    assert [(step.action, step.agent) for step in wood.steps] == [
        ("measure", "ann"),
        ("drill", "ann"),
        ("paint", "bob"),
        ("fit", "ann"),
    ]
    assert glass.steps[1].agent == "bob"
    assert len(wood.changes) == 1
    assert change(wood, "substitute", "paint").reason.startswith('"ann" failed "paint" in')


def test_a_step_is_not_blamed_for_its_agents_failures(memory):
    def painted(number, agent, **given):
        return case(f"{agent}{number}", [{"action": "paint", "agent": agent, "success": agent == "bob"}], **given)

    cases = [painted(n, "ann", material="wood", site="ab"[n % 2]) for n in range(9)]
    cases += [painted(n, "bob", material="wood", site="b") for n in range(3)]
    plan = filled(memory, cases).adapt(features={"material": "wood", "site": "a"})
    assert [(step.action, step.agent) for step in plan.steps] == [("paint", "bob")]


def test_warns_when_only_a_failing_agent_is_available(memory):
    plan = filled(memory, workshop(0)).adapt(features={"material": "wood"}, agents=["ann"])
    assert {step.agent for step in plan.steps} == {"ann"}
    assert any('"ann" failed "paint"' in note for note in plan.notes)


def test_steps_go_only_to_available_agents(memory):
    book = filled(memory, workshop(0))
    for agents, expected in ((["cy", "bob"], "bob"), (["cy"], "cy"), ([], None)):
        plan = book.adapt(features={"material": "wood"}, agents=agents)
        assert {step.agent for step in plan.steps} == {expected}
        assert "not available" in change(plan, "substitute", "fit").reason


def habits(count):
    chance = random.Random(1)
    for number in range(count):
        given = features(chance)
        plans = {"wood": "cut sand paint fit", "steel": "cut sand prime paint fit", "glass": "cut paint fit"}
        yield case(f"c{number}", plans[given["material"]].split(), **given)


def test_adds_and_drops_the_steps_that_features_predict(memory):
    book = filled(memory, habits(150))
    steel, glass = (book.adapt(features={"material": each, "site": "a", "size": 1}) for each in ("steel", "glass"))
    assert actions(steel) == ["cut", "sand", "prime", "paint", "fit"]
    assert 'material "steel"' in change(steel, "add", "prime").reason
    assert actions(glass) == ["cut", "paint", "fit"]
    assert {book.get(each).case.features["material"] for each in change(glass, "drop", "sand").precedents} == {"glass"}


def test_features_that_tell_nothing_give_the_typical_plan(memory):
    chance = random.Random(2)
    plans = [list("abc") if chance.random() < 0.6 else chance.sample("uvwxyz", 3) for _ in range(400)]
    book = filled(memory, [case(f"c{n}", plan, **features(chance)) for n, plan in enumerate(plans)])
    assert all(actions(book.adapt(features=features(chance))) == list("abc") for _ in range(30))


def test_every_tied_case_votes(memory):
    older = [case(f"old{n}", "ab") | {"created_at": "2020-01-01"} for n in range(400)]
    others = [case(f"other{n}", "xy", material="steel") for n in range(300)]
    book = filled(memory, [*others, *older, *(case(f"new{n}", "xy") for n in range(200))])
    assert actions(book.adapt(features={"material": "wood"})) == ["a", "b"]


def test_composes_a_plan_that_no_case_followed(memory):
    book = filled(memory, [case(plan, plan) for plan in ("xbcd", "aycd", "abzd", "abcw")])
    assert actions(book.adapt(features={"material": "wood"})) == list("abcd")


def test_failed_plans_do_not_vote_and_later_outcomes_count(memory):
    book = filled(memory, [case("a", ["glue"]), case("b", ["glue"]), case("c", ["screw"], True)])
    assert actions(book.adapt(features={"material": "wood"})) == ["glue"]
    before = datetime.now(UTC)
    for name in "ab":
        book.record_outcome(name, False)
    assert actions(book.adapt(features={"material": "wood"})) == ["screw"]
    book.retain(case("c", ["nail"]))
    assert actions(book.adapt(features={"material": "wood"})) == ["nail"]
    assert actions(book.adapt(features={"material": "wood"}, as_of=before)) == ["glue"]
    book.erase("c")
    plan = book.adapt(features={"material": "wood"})
    assert actions(plan) == ["glue"]
    assert "Every case with a plan failed" in plan.notes[0]


def test_a_step_that_passes_on_retry_is_kept_with_each_turns_params(memory):
    plan = [{"action": "test", "success": False}, "fix", {"action": "test", "success": True}]
    plan += [{"action": "ship", "params": {"to": to}} for to in ("staging", "live")]
    found = filled(memory, [case(f"c{n}", plan, True) for n in range(12)]).adapt(features={"material": "wood"})
    assert actions(found) == ["test", "fix", "test", "ship", "ship"]
    assert [step.params for step in found.steps[3:]] == [{"to": "staging"}, {"to": "live"}]


def test_a_step_that_fails_and_is_then_taken_again_unjudged_is_kept(memory):
    plan = [{"action": "bash", "error": "Use pnpm"}, {"action": "bash"}, {"action": "bash"}]
    book = memory.casebook("runs")
    book.retain_many({"problem": f"fix test {n}", "plan": plan, "outcomes": [{"success": n > 0}]} for n in range(4))
    assert set(actions(book.adapt("fix test"))) == {"bash"}


def test_a_different_order_is_explained(memory):
    cases = [case(f"w{n}", "abc") for n in range(8)] + [case(f"g{n}", "cab", material="glass") for n in range(4)]
    plan = filled(memory, cases).adapt(features={"material": "glass"})
    assert actions(plan) == list("cab")
    assert change(plan, "move", "c").reason.startswith('"c" came first in 4 of 4')


def test_without_removes_every_turn_and_notes_a_misspelling(memory):
    book = filled(memory, [case("a", ["sand", "paint", "sand", "polish"])])
    plan = book.adapt(features={"material": "wood"}, without=["sand", "pollish"])
    assert actions(plan) == ["paint", "polish"]
    assert "on request" in change(plan, "drop", "sand").reason
    assert 'Did you mean "polish"?' in plan.notes[0]
    assert json.loads(json.dumps(plan.to_dict()))["changes"][0]["kind"] == "drop"


def test_says_why_there_is_no_plan(memory):
    book = filled(memory, [])
    assert book.adapt("leak").notes == ("There are no cases to go by.",)
    book.retain(case("a", []))
    assert book.adapt("leak").notes == ("No case has a plan to go by.",)
    assert not book.tune("adapt").kept
    book.retain(case("b", ["cut"]))
    assert actions(book.adapt()) == actions(book.adapt("leak")) == ["cut"]
    assert "typical plan" in book.adapt("leak").notes[-1]
    assert not book.adapt(where={"id": "a"}).steps


def test_long_plans_are_followed_and_overlong_ones_reported(memory):
    long = [f"step {n % 300}" for n in range(1000)]
    plan = filled(memory, [case("a", long), case("b", [*long, "more"])]).adapt(features={"material": "wood"})
    assert actions(plan) == long
    assert "more than 1,000 steps" in plan.notes[0]


def test_tuning_finds_the_feature_that_decides_the_plan(memory):
    chance, names = random.Random(3), [f"f{n}" for n in range(12)]
    book = memory.casebook("noisy", Schema({name: Category() for name in names}))
    rows = [{name: chance.choice("abcdef") for name in names} for _ in range(200)]
    book.retain_many(case(f"c{n}", ["open", row["f0"], "close"], **row) for n, row in enumerate(rows))
    tuning = book.tune("adapt")
    assert tuning.kept
    assert tuning.after < tuning.before
    assert max(names, key=tuning.settings.weights.get) == "f0"
    asked = [{name: chance.choice("abcdef") for name in names} for _ in range(20)]
    assert all(actions(book.adapt(features=row))[1] == row["f0"] for row in asked)


def test_the_view_shows_steps_and_reasons_as_plain_text(memory, capsys):
    book = filled(memory, [case("a", [{"action": "[red]cut\x1b[2J", "agent": "ann"}, "fit"])])
    show_plan(book.adapt(features={"material": "wood"}, without=["fit"]))
    printed = capsys.readouterr().out
    assert all(each in printed for each in ("[red]cut", "ann", "left out on request"))
    assert "\x1b" not in printed


def test_sequences_compare_by_order(memory):
    book = memory.casebook("runs", Schema({"calls": Sequence()}))
    runs = {"same": list("abcd"), "swapped": list("acbd"), "half": list("ab"), "other": list("wxyz")}
    book.retain_many({"id": name, "features": {"calls": calls}} for name, calls in runs.items())
    found = {match.case.id: match.similarity for match in book.retrieve(features={"calls": list("abcd")}, k=3).matches}
    assert found == {"same": 1, "swapped": 0.75, "half": 0.5}
    for bad in ("abcd", [["a"]], [None], ["a"] * 10_001):
        with pytest.raises(InputError, match="sequence"):
            book.retain({"features": {"calls": bad}})


def releases(lore):
    cases = [case(f"w{n}", ["build", "test", "ship"], True) for n in range(12)]
    cases += [case(f"r{n}", ["build", "test", "fix", "test", "ship"], True) for n in range(4)]
    cases += [case(f"s{n}", ["build", "test", "audit", "ship"], True, material="steel") for n in range(12)]
    return filled(lore, cases)


@pytest.mark.parametrize(
    ("material", "done", "rest"),
    [
        ("wood", [], ["build", "test", "ship"]),
        ("wood", ["build", "test"], ["ship"]),
        ("steel", ["build", "test"], ["audit", "ship"]),
        ("wood", ["build", "test", "fix"], ["test", "ship"]),
        ("steel", ["build", "test", "fix", "test", "fix"], ["test", "ship"]),
        ("wood", ["build", "test", "ship"], []),
    ],
)
def test_half_done_work_gets_its_next_step_and_the_rest(memory, material, done, rest):
    plan = releases(memory).adapt(features={"material": material}, done=done)
    assert actions(plan) == rest
    assert plan.next[0].action == (rest[0] if rest else None)
    probabilities = [step.probability for step in plan.next]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)


def test_the_next_steps_probability_is_its_share_of_such_cases(memory):
    plan = releases(memory).adapt(features={"material": "wood"}, done=["build", "test"])
    assert {step.action: step.probability for step in plan.next}["fix"] == pytest.approx(0.25, abs=0.04)


def test_an_unknown_action_is_passed_over_and_an_unwanted_one_is_never_next(memory):
    book = releases(memory)
    plan = book.adapt(features={"material": "steel"}, done=["build", "test", "lunch"], without=["audit"])
    assert (actions(plan), plan.next[0].action) == (["ship"], "ship")
    assert "audit" not in [step.action for step in plan.next]
    assert any('"lunch"' in note for note in plan.notes)
    assert book.explain(plan.id).answer.next == plan.next


def test_success_is_that_of_such_a_plan_and_not_of_every_plan(memory):
    cases = [case(f"g{n}", ["drill"], True) for n in range(10)] + [case(f"b{n}", ["glue"], False) for n in range(10)]
    plan = filled(memory, cases).adapt(features={"material": "wood"})
    assert plan.success > 0.9
    assert not plan.notes


def test_unjudged_plans_have_no_success(memory):
    assert filled(memory, [case("a", ["drill"])]).adapt(features={"material": "wood"}).success is None


def test_a_lone_success_among_failures_is_called_unlikely(memory):
    cases = [case("lucky", ["refund"], True), *(case(f"b{n}", ["book"], False) for n in range(9))]
    plan = filled(memory, cases).adapt(features={"material": "wood"})
    assert plan.success < 0.5
    assert any("unlikely to work" in note and "9 of the 10" in note for note in plan.notes)


def test_a_task_that_always_failed_does_not_get_the_plan_of_another_task(memory):
    def run(problem, steps, success):
        return {"problem": problem, "plan": steps, "outcomes": [{"success": success}]}

    book = memory.casebook("runs")
    book.retain_many(run("Book a flight to Oslo", ["find user", "search", "book"], False) for _ in range(3))
    book.retain_many(run(f"Compensate me for delayed flight {n}", ["find user", "refund"], True) for n in range(9))
    plan = book.adapt("Book a flight to Oslo")
    assert (actions(plan), plan.changes) == (["find user", "search", "book"], ())
    assert plan.success < 0.1
    assert any("Nothing has worked" in note and "3 cases" in note for note in plan.notes)
    assert actions(book.adapt("Book a flight to Oslo", done=["find user"])) == ["search", "book"]

    book.retain(run("Book a flight to Oslo", ["find user", "search", "check fare", "book"], True))
    assert "check fare" in actions(book.adapt("Book a flight to Oslo"))


@pytest.mark.parametrize("n_cases", [1, 2, 12])
def test_params_that_belong_to_a_past_case_are_left_out(memory, n_cases):
    def refund(n):
        return {
            "action": "refund",
            "params": {"user": f"ann_{n}001", "via": "card"} | ({"sum": n} if n_cases > 1 else {}),
        }

    plan = filled(memory, [case(f"c{n}", [refund(n)], True) for n in range(n_cases)]).adapt(
        features={"material": "wood"}
    )
    assert plan.steps[0].params == {"via": "card"}
    assert any("differ from case to case" in note and "user" in note for note in plan.notes)
