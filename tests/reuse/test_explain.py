import json

import pytest

import caselore
from caselore.retain.compression import decompress


def job(number):
    trade = "plumbing" if number % 2 else "roofing"
    return {
        "id": f"job-{number}",
        "problem": "leaking pipe" if number % 2 else "loose tiles",
        "features": {"trade": trade},
        "solution": f"call the {trade} crew",
        "plan": [{"action": "inspect", "agent": "ann", "params": {"": [1, None]}}, {"action": trade}],
        "outcomes": [{"success": True, "agent": "ann", "results": {"cost": 100 + number}}],
    }


@pytest.fixture
def book(lore):
    book = lore.casebook("jobs")
    book.retain_many(map(job, range(6)))
    book.retain({"id": "odd", "features": {"trade": "thatching"}})
    return book


VERBS = ["calibrate", "adapt", "suggest"]


@pytest.mark.parametrize("verb", VERBS)
def test_an_answer_is_explained_as_it_was_given(book, lore, location, verb):
    given = getattr(book, verb)("leaking pipe", {"trade": "plumbin"})
    assert given.notes
    book.retain_many(map(job, range(6, 12)))
    assert book.explain(given.id).answer == given
    lore.close()
    with caselore.open(location) as reopened:
        explained = reopened.casebook("jobs").explain(given.id)
    assert (explained.answer, explained.notes, explained.matches) == (given, given.notes, given.precedents)
    assert isinstance(explained, caselore.Retrieval)
    assert explained.to_dict()[type(given).__name__.lower()] == given.to_dict()


@pytest.mark.parametrize("verb", VERBS)
def test_an_answer_goes_with_an_erased_precedent(book, verb):
    given = getattr(book, verb)("leaking pipe under the sink")
    book.erase(given.precedents[0].case.id)
    explained = book.explain(given.id)
    assert explained.answer is None
    assert "erased" in explained.notes[0]
    assert [match.status for match in explained.matches[:2]] == ["erased", "active"]


def test_only_the_answers_that_quote_an_erased_case_go(book):
    quoting, other = (book.calibrate("leaking pipe", {"trade": trade}) for trade in ("thatchng", "plumbing"))
    assert "thatching" in " ".join(quoting.notes)
    assert "odd" not in [match.case.id for match in quoting.precedents]
    book.erase("odd")
    assert book.explain(other.id).answer == other
    assert book.explain(quoting.id).answer is None
    with book._book.reading() as session:
        logged = [decompress(body) for (body,) in session.rows("SELECT answer FROM retrievals WHERE book = ?")]
    assert len(logged) == 2
    assert "thatching" not in json.dumps(logged)


def test_an_answer_that_was_not_yet_logged_forgets_too(book, location):
    given = book.calibrate("leaking pipe", {"trade": "thatchng"})
    with caselore.open(location) as other:
        other.casebook("jobs").erase("odd")
    assert "thatching" not in json.dumps(book.explain(given.id).to_dict())
