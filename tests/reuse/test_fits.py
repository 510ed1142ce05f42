"""Fits follow the history, and live routing starts from nothing."""

import random

import pytest

import caselore
from caselore import Category, InputError, Schema
from caselore.reuse.fitting import Trial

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
    book, fits, fit = memory.casebook("work", SCHEMA), [], Trial.of
    book.retain_many(history())
    ask = getattr(book, job)
    ask(None, ASKED)
    ask(like="3")
    monkeypatch.setattr(Trial, "of", lambda *given: fits.append(1) or fit(*given))
    for n in range(10):
        book.record_outcome(str(n), 0.5, agent="B", results={"cost": 7})
        ask(None, ASKED)
        assert len(fits) == (n >= 6)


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
