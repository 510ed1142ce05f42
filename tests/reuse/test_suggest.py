import random
from statistics import fmean

import pytest

import caselore
from caselore import InputError

WORKED, FAILED = [{"success": True}], [{"success": False}]
TOPICS = {
    "reset": "password login locked forgot account",
    "refund": "money charged invoice twice payment",
    "delivery": "parcel courier late tracking address",
    "upgrade": "plan seats licence premium limit",
}
NOISE = "today again really help need problem quickly still team thing week some".split()  # noqa: SIM905


def requests(count, seed=0, mislabelled=0.0):
    rng = random.Random(seed)
    for _ in range(count):
        topic = rng.choice(list(TOPICS))
        words = rng.sample(TOPICS[topic].split(), 2) + rng.sample(NOISE, 3)
        solution = rng.choice(list(TOPICS)) if rng.random() < mislabelled else topic
        yield {"problem": " ".join(rng.sample(words, len(words))), "solution": solution}


def book_of(lore, *cases):
    """From tuples of a problem, a solution and, optionally, outcomes. The ids count from 0."""
    book = lore.casebook("answers")
    for number, (problem, solution, *outcomes) in enumerate(cases):
        book.retain({"id": str(number), "problem": problem, "solution": solution}, *outcomes)
    return book


def live(book, cases, precision=0.95):
    """Whether each reused answer was right. Only what could not be answered is retained."""
    reused = []
    for case in cases:
        if (value := book.suggest(case["problem"], precision=precision, track=False).value) is None:
            book.retain(case, WORKED)
        else:
            reused.append(value == case["solution"])
    return reused


def test_with_nothing_to_go_by_there_is_no_value(lore):
    book = lore.casebook("answers")
    assert book.suggest("leaking pipe").value is book.suggest("leaking pipe", feature="trade").value is None
    book.retain({"problem": "leaking pipe"})
    assert book.suggest("leaking pipe").notes == ("No case has a solution to go by.",)
    book.retain({"problem": "the pipe is leaking", "solution": "tighten the joint"})
    unrelated = book.suggest("what is the capital of Peru")
    assert (unrelated.value, unrelated.probability, unrelated.options) == (None, 0, ())


def test_one_case_is_enough_to_suggest_but_only_its_own_problem_is_sure(memory):
    book = book_of(memory, ("The kitchen pipe is leaking", {"do": ["tighten", 2]}))
    near = book.suggest("a pipe is dripping")
    assert (near.value, near.options[0].precedents) == ({"do": ["tighten", 2]}, ("0",))
    assert near.probability < 0.6
    assert "rough" in " ".join(near.notes)
    assert book.suggest("a pipe is dripping", precision=0.95).value is None
    assert book.suggest("the kitchen pipe is  leaking!", precision=0.95).value == near.value


def test_equal_solutions_pool(memory):
    book = book_of(
        memory,
        ("printer jams on tray one", "clean the rollers", WORKED),
        ("printer jams on tray two", "clean the rollers\n", WORKED),
        ("printer jams on tray three", "clean the rollers", FAILED),
        ("printer jams on tray four", "buy a printer"),
    )
    first, second = book.suggest("printer jams").options
    assert (first.value.strip(), first.worked, first.failed) == ("clean the rollers", 2, 1)
    assert (sorted(first.precedents), first.precedents[-1]) == (["0", "1", "2"], "2")
    assert (second.worked, second.failed) == (0, 0)


def test_values_that_python_calls_equal_stay_apart(memory):
    book = book_of(memory, ("is it on", True), ("how many", 1), ("is it off", False), ("how few", 0))
    assert [repr(book.suggest(text).value) for text in ("is it on", "how many", "is it off")] == ["True", "1", "False"]


def test_failures_count_against_a_solution(memory):
    book = book_of(memory, ("disk is full", "reboot", WORKED + FAILED * 4), ("the log disk is full", "rotate", WORKED))
    assert book.suggest("the disk is full again").value == "rotate"
    assert book.suggest("disk is full", precision=0.95).value is None
    book.retire("1")
    book.retain({"id": "0", "problem": "disk is full", "solution": "pray"}, FAILED)
    hopeless = book.suggest("disk is full")
    assert (hopeless.value, hopeless.probability, hopeless.options[0].failed) == (None, 0, 1)


def test_another_agents_failed_try_says_nothing_of_the_solution(memory):
    book = book_of(memory, ("disk is full", "rotate", [{"success": False, "passed_on": True}, *WORKED]))
    assert book.suggest("disk is full", precision=0.95).options[0].failed == 0


def test_a_corrected_case_does_not_inherit_the_failure(lore):
    book = book_of(lore, *[("opening hours", "9 to 5", WORKED)] * 6)
    book.record_outcome("5", False)
    book.retain({"id": "5", "problem": "opening hours", "solution": "10 to 6"})
    corrected = book.suggest("opening hours", precision=0.95)
    assert (corrected.value, corrected.options[0].failed) == ("10 to 6", 0)


def test_a_new_solution_wins_once_the_old_one_has_failed(memory):
    book = book_of(memory, *[("opening hours", "9 to 5", WORKED)] * 20, ("opening hours", "10 to 6", WORKED))
    assert book.suggest("opening hours").value == "9 to 5"
    book.record_outcome("3", False)
    book.record_outcome("20", True)
    assert book.suggest("opening hours").value == "10 to 6"
    book.record_outcome("4", True)
    assert book.suggest("opening hours").value == "9 to 5"


def test_a_reused_answer_is_no_evidence_until_it_is_judged(memory):
    book = book_of(memory, ("reset my password", "link"))
    before = book.suggest("reset my pin").probability
    book.retain({"id": "copy", "problem": "reset my pin", "solution": "link", "meta": {"reused_from": "0"}})
    assert book.suggest("reset my pin").probability == pytest.approx(before, abs=0.05)
    book.record_outcome("copy", True)
    assert book.suggest("reset my pin").probability > 0.95


@pytest.mark.parametrize("mislabelled", [0, 0.4, 1])
def test_probabilities_are_honest(memory, mislabelled):
    book = memory.casebook("answers")
    book.retain_many(requests(300, mislabelled=mislabelled))
    found = [(book.suggest(case["problem"]), case["solution"]) for case in requests(120, 1, mislabelled)]
    accuracy = fmean(suggestion.value == solution for suggestion, solution in found)
    assert accuracy > 0.9 - 0.75 * mislabelled
    assert fmean(suggestion.probability for suggestion, _ in found) == pytest.approx(accuracy, abs=0.1)
    assert all(sum(option.probability for option in suggestion.options) <= 1.0001 for suggestion, _ in found)


def test_reuse_grows_where_answers_are_predictable_and_not_elsewhere(memory):
    reused = live(memory.casebook("clean"), requests(250))
    assert len(reused) > 100
    assert fmean(reused) >= 0.95
    assert len(live(memory.casebook("noisy"), requests(200, mislabelled=0.4))) < 10


OPENERS = ["", "please ", "can you ", "could you ", "now ", "quickly ", "go and ", "just ", "i want you to ", "kindly "]


@pytest.mark.parametrize(
    ("known", "asked"),
    [
        ("turn on the lights", "turn off the lights"),
        ("cancel my order", "do not cancel my order"),
        ("cancel my order", "don't cancel my order"),
        ("list the orders before March", "list the orders after March"),
        ("refund 5 dollars", "refund 50 dollars"),
        ("set the offset to 5", "set the offset to -5"),
        ("work out 5 + 3", "work out 5 * 3"),
        ("name the capital of Texas", "name the capital of Ohio"),
        ("say what rivers are in texas", "say how many rivers are in texas"),
        ("name the largest city", "name the largest city in Ohio"),
        ("book a train from Leeds to York", "book a train from York to Leeds"),
        ("打开客厅的灯", "关闭客厅的灯"),
    ],
)
def test_small_words_and_values_decide_reuse(memory, known, asked):
    book = memory.casebook("answers")
    book.retain_many({"problem": opener + known, "solution": "stored"} for opener in OPENERS)
    assert book.suggest(f"hello, {known}", precision=0.9).value == "stored"
    held_back = book.suggest(asked, precision=0.9)
    assert (held_back.value, held_back.options[0].value) == (None, "stored")
    assert "held back" in held_back.notes[0].lower()


def test_a_value_that_has_been_seen_to_vary_does_not_block_reuse(memory):
    book = memory.casebook("answers")
    book.retain_many({"problem": f"set a timer for {minutes} minutes", "solution": "timer"} for minutes in range(2, 20))
    assert book.suggest("set a timer for 50 minutes", precision=0.95).value == "timer"


def test_a_feature_value_decides_reuse_too(memory):
    book = memory.casebook("answers")
    book.retain_many(
        {"problem": f"{each}give the VAT rate", "features": {"country": "UK"}, "solution": 20} for each in OPENERS
    )
    assert book.suggest("give the VAT rate", {"country": "UK"}, precision=0.95).value == 20
    assert book.suggest("give the VAT rate", {"country": "Spain"}, precision=0.95).value is None


def tickets(count, seed):
    """The text gives the topic, `tier` splits one topic between two teams, and the rest is noise."""
    rng = random.Random(seed)
    for case in requests(count, seed):
        features = {"tier": rng.choice(["gold", "free"]), "hour": rng.randrange(24), "shift": rng.choice("abc")}
        team = "vip" if (case["solution"], features["tier"]) == ("refund", "gold") else case["solution"]
        yield {"problem": case["problem"], "features": features | {"team": team}}


def test_a_category_is_suggested_from_text_and_features_together(memory):
    book = memory.casebook("tickets")
    book.retain_many(tickets(300, 0))
    asked = list(tickets(60, 1))
    # A value that the query gives for the category is ignored.
    found = [book.suggest(case["problem"], case["features"] | {"team": "vip"}, feature="team") for case in asked]
    assert fmean(each.value == case["features"]["team"] for each, case in zip(found, asked, strict=True)) > 0.93
    assert found[0].precedents[0].breakdown["team"].weight == 0
    assert book.suggest(feature="team").value == next(iter(book.values("team")))
    with pytest.raises(InputError, match='Did you mean "team"'):
        book.suggest("late parcel", feature="teem")
    with pytest.raises(InputError, match="calibrate"):
        book.suggest("late parcel", feature="hour")


def test_filters_time_and_like_limit_the_precedents(lore):
    book = lore.casebook("answers")
    for year, tool in ((2020, "pip"), (2024, "uv")):
        book.retain(
            {"id": tool, "problem": "install it", "solution": tool, "meta": {"y": year}, "created_at": f"{year}-01-01"}
        )
    assert book.suggest("install it", as_of="2022-01-01").value == "pip"
    assert book.suggest("install it", where={"meta.y": 2024}).value == "uv"
    assert book.suggest(like="uv").value == "pip"


def test_every_process_gives_the_same_suggestion(lore, location):
    book = lore.casebook("answers")
    for number, case in enumerate(requests(60, mislabelled=0.2)):
        book.retain(case | {"id": str(number % 50)}, WORKED)
        book.suggest(case["problem"], track=False)
    book.erase("7")
    given = book.suggest("late parcel payment").options
    with caselore.open(location) as other:
        again = other.casebook("answers").suggest("late parcel payment").options
    assert [(each.value, each.precedents) for each in again] == [(each.value, each.precedents) for each in given]
    assert [each.probability for each in again] == pytest.approx([each.probability for each in given], abs=1e-4)


def test_embeddings_find_a_solution_that_shares_no_word(memory):
    def embed(texts):
        return [
            [any(word in text for word in words) for words in (("tap", "faucet"), ("roof", "tile"), ("",))]
            for text in texts
        ]

    book = memory.casebook("answers", caselore.Schema({}, problem=caselore.Text(embedder=embed)))
    book.retain_many([{"problem": "tap drips", "solution": "washer"}, {"problem": "roof leaks", "solution": "felt"}])
    assert book.suggest("faucet trouble").value == "washer"


def test_it_is_evaluated_and_tuned_like_any_job(memory):
    book, rng = memory.casebook("faults"), random.Random(0)
    rows = [{name: rng.choice("abc") for name in ("code", *"uvwxyz")} for _ in range(100)]
    book.retain_many({"id": str(n), "features": row, "solution": f"fix {row['code']}"} for n, row in enumerate(rows))
    for result in (None, "u"):
        evaluation = book.evaluate("suggest", result)
        assert (evaluation.metric, evaluation.low > 0) == ("accuracy", result is None)
    weights = book.tune("suggest").settings.weights
    assert max(weights, key=weights.get) == "code"
    assert book.suggest(features=rows[0]).precedents[0].breakdown["code"].weight > 0.3
    assert book.untune("suggest")


FAULTS = [
    ("flat battery", {"lights": False, "cranks": False, "volts": 9}),
    ("starter", {"lights": True, "cranks": False, "volts": 12.5}),
    ("no fuel", {"lights": True, "cranks": True, "volts": 12.5}),
    ("no fuel", {"lights": True, "cranks": True, "volts": 12.5}),
]


@pytest.fixture
def cars(memory):
    book = memory.casebook("cars")
    book.retain_many(
        {"features": {**features, "serial": f"s{n}", "wheels": "four"}, "solution": fault}
        for n, (fault, features) in enumerate(FAULTS * 10)
    )
    return book


def test_questions_narrow_down_to_the_solution(cars):
    first = cars.questions(k=10)
    assert [question.feature for question in first[:1]] == ["cranks"]
    assert first[0].gain == pytest.approx(1)
    assert "wheels" not in [question.feature for question in first]
    (second,) = cars.questions(features={"cranks": False}, skip=["lights"], k=1)
    assert (second.feature, set(second.answers)) == ("volts", {9, 12.5})
    assert cars.explain(second.id).matches == second.precedents
    assert cars.suggest(features={"cranks": False, "volts": 9}, precision=0.95).value == "flat battery"
    assert cars.questions(features={"cranks": True, "lights": True}) == []


def test_questions_can_seek_a_category_and_never_ask_for_it(cars):
    assert [question.feature for question in cars.questions(feature="lights", k=2)] == ["volts", "cranks"]
    with pytest.raises(InputError, match='"volts"'):
        cars.questions(skip=["volt"])


def test_questions_tell_two_cases_apart_and_follow_the_text(memory):
    book = memory.casebook("desk", caselore.Schema({"signs": caselore.Set(), "wired": caselore.Category()}))
    assert book.questions() == []
    book.retain(
        {"problem": "printer broken", "features": {"signs": ["noise", "light"], "wired": True}, "solution": "a"}
    )
    book.retain({"problem": "printer broken", "features": {"signs": ["light"], "wired": True}, "solution": "b"})
    book.retain({"problem": "network down", "features": {"signs": ["light"], "wired": False}, "solution": "c"})
    assert [(each.feature, each.answers) for each in book.questions("printer")] == [("signs", ("light", "noise"))]


def test_a_request_is_found_after_a_long_template(memory):
    template = " ".join(f"rule{number} applies" for number in range(150))
    book = memory.casebook("answers")
    book.retain_many(case | {"problem": f"{template} {case['problem']}"} for case in requests(60))
    asked = list(requests(12, 1))
    assert [book.suggest(f"{template} {case['problem']}").value for case in asked] == [
        case["solution"] for case in asked
    ]


VALUES = {
    "ordinal": (caselore.Ordinal(levels=["low", "mid", "high"]), "low", "high"),
    "taxonomy": (caselore.Taxonomy(), "tools/saws", "food/fruit"),
    "location": (caselore.Location(), [51.5, 0], [40.7, -74]),
    "series": (caselore.Series(), [1, 2, 3], [9, 1, 9]),
    "date": (caselore.Date(), "2020-01-01", "2026-01-01"),
    "paths": (caselore.Paths(), ["a/b.py"], ["c/d.py"]),
    "sequence": (caselore.Sequence(), ["a", "b"], ["c"]),
    "vector": (caselore.Vector(), [1, 0], [0, 1]),
    "text": (caselore.Text(), "no power", "smoke"),
}


@pytest.mark.parametrize("name", VALUES)
def test_every_feature_type_can_decide(memory, name):
    feature, *values = VALUES[name]
    book = memory.casebook("answers", caselore.Schema({name: feature, "side": caselore.Category()}))
    book.retain_many(
        {"id": str(n), "features": {name: values[n % 2], "side": n % 2}, "solution": n % 2} for n in range(8)
    )
    book.retain({"features": {"side": 2}, "solution": 2})
    assert [book.suggest(features={name: value}).value for value in values] == [0, 1]
    assert all(answer in values for question in book.questions(skip=["side"]) for answer in question.answers)
    if name in ("ordinal", "taxonomy"):
        assert book.suggest(features={"side": 1}, feature=name).value == values[1]


def test_a_rare_but_telling_number_is_among_the_answers(memory):
    book = memory.casebook("answers", caselore.Schema({"rooms": caselore.Number()}))
    book.retain_many({"id": str(n), "features": {"rooms": 1 if n else 7}, "solution": n > 0} for n in range(20))
    assert book.questions()[0].answers == (1, 7)
