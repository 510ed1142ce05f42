"""Fits follow the history, and live routing starts from nothing."""

import random
from functools import partial

import pytest

import caselore
from caselore import Category, InputError, Number, Schema
from caselore.retrieve.leave_one_out import LeaveOneOut

SCHEMA, ASKED = Schema({"kind": Category()}), {"kind": "p"}


def history(agents_known=True):
    chance = random.Random(0)
    for n in range(200):
        kind, agent, other = chance.choice("pq"), chance.choice("AB"), chance.choice("AB")
        success = chance.random() < (0.95 if (kind == "p") == (agent == "A") else 0.2)
        outcome = {"key": "o", "agent": agent if agents_known else other, "success": success, "results": {"cost": n}}
        yield {"id": str(n), "features": {"kind": kind}, "outcomes": [outcome]}


def test_correcting_who_did_the_work_gives_the_answer_of_a_fresh_start(lore, location):
    book = lore.casebook("work", SCHEMA)
    book.retain_many(history(agents_known=False))
    book.route(None, ASKED)
    book.retain_many(history())
    with caselore.open(location) as fresh:
        assert book.route(None, ASKED).options == fresh.casebook("work").route(None, ASKED).options


@pytest.mark.parametrize("job", ["route", "calibrate"])
def test_a_fit_outlasts_a_few_more_outcomes_and_other_kinds_of_query(memory, monkeypatch, job):
    book, fits, fit = memory.casebook("work", SCHEMA), [], LeaveOneOut.search
    book.retain_many(history())
    ask = getattr(book, job)
    ask(None, ASKED)
    ask(like="3")
    monkeypatch.setattr(LeaveOneOut, "search", lambda *given: fits.append(1) or fit(*given))
    for n in range(10):
        book.record_outcome(str(n), 0.5, agent="B", results={"cost": 7})
        ask(None, ASKED)
    # The history is fitted again at 204 outcomes and at 210.
    assert len(fits) == 2


def flattened(answer):
    if isinstance(answer, dict):
        return [each for name, part in answer.items() if name not in ("id", "at") for each in flattened(part)]
    return [each for part in answer for each in flattened(part)] if isinstance(answer, list) else [answer]


@pytest.mark.parametrize(("cases", "tries"), [(60, 1), (52, 100)])
def test_a_process_that_followed_the_writes_answers_as_a_new_one_does(lore, location, cases, tries):
    chance, words = random.Random(1), [f"word{n}" for n in range(40)]

    def text():
        return " ".join(chance.sample(words, 4))

    def outcome():
        return {"agent": chance.choice("ABC"), "success": chance.random() < 0.6, "results": {"cost": chance.random()}}

    def case(n, tries):
        features = {"kind": chance.choice("pq"), "size": chance.random()}
        return {"id": str(n), "problem": text(), "features": features, "outcomes": [outcome() for _ in range(tries)]}

    def answers(book):
        asked = ("word1 word2 word3", ASKED)
        found = [book.route(*asked), book.route(*asked, where=ASKED), book.retrieve(*asked, rank="usefulness")]
        return flattened(
            [each.to_dict() for each in (*found, book.calibrate(*asked), book.calibrate(*asked, agent="A"))]
        )

    book = lore.casebook("work", Schema({"kind": Category(), "size": Number()}))
    book.retain_many(case(n, tries) for n in range(cases))
    for n in range(cases, cases + 4):
        old, recent = str(chance.randrange(cases)), str(n)
        writes = [
            partial(book.retain_many, [case(n, 1)]),
            partial(book.record_outcome, old, **outcome(), key="k"),
            partial(book.record_feedback, old, n % 3 == 0, context=text() if n % 2 else None, key="f"),
            partial(book.record_outcome, recent, **outcome(), key="0"),
            [
                partial(book.retire, recent),
                partial(book.retract, old, "k"),
                partial(book.retain_many, [case(old, 0)]),
                partial(book.record_feedback, old, True, context="word1 word2", key="f"),
            ][n % 4],
        ]
        for write in writes:
            write()
            followed = answers(book)
        with caselore.open(location) as fresh:
            expected = answers(fresh.casebook("work"))
        assert followed == [pytest.approx(each, rel=1e-6) if isinstance(each, float) else each for each in expected]


def test_one_seed_explores_and_repeats(memory):
    def run(name):
        book, chosen = memory.casebook(name), []
        for n in range(30):
            chosen.append(book.route(None, ASKED, candidates=["A", "B"], explore=True, seed=1).agent)
            book.retain({"id": str(n), "features": ASKED})
        return chosen

    assert 5 < run("first").count("A") < 25
    assert run("second") == run("third")


def test_the_first_query_may_name_features_and_is_logged_as_asked(memory):
    book = memory.casebook("work")
    assert not book.retrieve(None, ASKED).matches
    routing = book.route(None, ASKED, candidates=["A", "B"], explore=True)
    book.retain({"features": ASKED})
    logged = book.explain(routing.id)
    assert (logged.query, logged.explore) == ({"features": ASKED}, True)
    with pytest.raises(InputError, match="explore"):
        book.route(candidates=["A"], explore="false")
