import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import caselore
from caselore import Category, InputError, Number, Schema

SCHEMA = Schema({"kind": Category(), **{f"noise{n}": Category() for n in range(6)}, "size": Number(scale=0.2)})


def filled(lore, signal=True, count=300):
    """Only `kind` and `size` matter, and only together, so no trend can stand in for the neighbours."""
    chance, book = random.Random(0), lore.casebook("work", SCHEMA)
    cases = []
    for place in range(count):
        features = {name: chance.choice("abc") for name in SCHEMA.features} | {"size": chance.random()}
        odd = (features["kind"] == "a") == (features["size"] < 0.5) if signal else chance.random() < 0.5
        results = {"cost": (500 if odd else 100) * chance.uniform(0.9, 1.1), "days": chance.uniform(1, 9)}
        outcomes = [{"agent": "ann", "success": odd, "results": results}, {"agent": "bob", "success": not odd}]
        cases.append({"id": str(place), "features": features, "outcomes": outcomes})
    book.retain_many(cases)
    return book


def answers(book):
    stats = book.calibrate(like="0").stats
    return {
        "cost": stats["cost"],
        "days": stats["days"],
        "route": book.route(like="0").options,
        "retrieve": book.retrieve(like="0").matches,
    }


@pytest.mark.parametrize(("job", "result"), [("calibrate", "cost"), ("route", None)])
def test_tuning_finds_what_matters_and_changes_only_its_own_job_until_undone(memory, job, result):
    book = filled(memory)
    before = answers(book)
    tuning = book.tune(job, result)
    weights = tuning.settings.weights
    assert tuning.kept
    assert tuning.after < 0.7 * tuning.before
    assert min(weights["kind"], weights["size"]) > 2 * max(weights[f"noise{n}"] for n in range(6))
    assert [name for name, now in answers(book).items() if now != before[name]] == [result or job]
    assert book.untune(job, result)
    assert answers(book) == before
    assert not book.untune(job, result)


def test_noise_keeps_the_defaults(memory):
    tuning = filled(memory, signal=False).tune("route")
    assert (tuning.kept, tuning.after) == (False, tuning.before)


def test_tuning_survives_reopening_with_the_same_schema(location):
    with caselore.open(location) as lore:
        book = filled(lore)
        assert book.tune("calibrate", "cost").kept
        tuned = answers(book)
    with caselore.open(location) as lore:
        assert answers(lore.casebook("work", SCHEMA)) == tuned


def test_too_few_cases_are_not_tuned_on(memory):
    tuning = filled(memory, count=20).tune("route")
    assert not tuning.kept
    assert "needs 40 cases" in tuning.note


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["rout"], 'Did you mean "route"'), (["calibrate"], "which result"), (["calibrate", "cots"], '"cost"')],
)
def test_a_wrong_job_or_result_is_named(memory, arguments, message):
    with pytest.raises(InputError, match=message):
        filled(memory, count=5).tune(*arguments)


def test_a_tuning_names_its_job_as_untune_and_evaluate_do(memory):
    book = filled(memory, count=100)
    tuning, evaluation = book.tune("calibrate", "cost"), book.evaluate("calibrate", "days")
    assert (type(tuning), type(evaluation)) == (caselore.Tuning, caselore.Evaluation)
    assert (tuning.job, tuning.result, evaluation.job, evaluation.result) == ("calibrate", "cost", "calibrate", "days")
    assert book.untune(tuning.job, tuning.result) == tuning.kept


def test_queries_go_on_during_tuning(lore):
    book, answered = filled(lore, count=50), []

    class Costs(dict):
        """Read in the middle of tuning, which is when it asks from another thread."""

        def items(self):
            answered.append(pool.submit(book.retrieve, like="0", track=False).result(timeout=30))
            return super().items()

    with ThreadPoolExecutor(1) as pool:
        book.tune("route", costs=Costs(cost=0.001))
    assert answered[0].matches


@pytest.mark.parametrize("stored", [{"k": "50"}, {"k": 0}, {"shrinkage": 0}, {"weights": {"kind": -1}}, 5])
def test_imported_settings_are_checked(memory, stored):
    with pytest.raises(InputError, match='The tuning of "route"'):
        memory.casebook("work").retain_many([{"caselore": 1, "tuning": {"route": stored}}])


def test_settings_of_a_later_release_are_ignored(memory):
    book = filled(memory, count=20)
    book.retain_many([{"caselore": 1, "tuning": {"route": {"k": 3, "power": 2}}}])
    assert len(book.route(like="0").precedents) == book.tune("route").settings.k == 3
