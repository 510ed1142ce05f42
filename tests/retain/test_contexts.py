"""Feedback that repeats its source's problem stores no copy of it, and behaves as if it did."""

import pytest

PROBLEM = "Water drips from the trap under the kitchen sink at Quillfeather Lane whenever the dishwasher drains. " * 3


@pytest.fixture
def rated(lore):
    book = lore.casebook("rated")
    book.retain_many([{"id": "advice", "problem": "Tighten the trap"}, {"id": "run", "problem": PROBLEM}])
    rate(book)
    return book


def rate(book, helped=True):
    book.record_feedback("advice", helped, context=PROBLEM, source="run", key="once")


def contexts(book):
    return [feedback.context for feedback in book.feedback("advice")]


def stored_bodies(book):
    with book._book.reading() as session:
        return [body for (body,) in session.rows("SELECT body FROM feedback WHERE book = ?")]


def test_the_context_is_given_back_but_not_stored_again(rated):
    assert contexts(rated) == [PROBLEM]
    assert b"Quillfeather" not in b"".join(stored_bodies(rated))


def test_the_context_stays_and_a_retry_is_a_retry_after_the_source_is_edited(rated):
    rated.retain({"id": "run", "problem": "Something else"})
    rate(rated)
    rated.retain_many(list(rated.export()))
    assert (contexts(rated), len(stored_bodies(rated))) == ([PROBLEM], 1)
    rate(rated, False)
    assert [(feedback.helped, feedback.context) for feedback in rated.feedback("advice")] == [(False, PROBLEM)]


def test_the_context_counts_in_ranking_as_a_stored_one_does(lore):
    def score(name, **feedback):
        book = lore.casebook(name)
        book.retain_many([{"id": "advice", "problem": "Tighten the trap"}, {"id": "run", "problem": PROBLEM}])
        book.record_feedback("advice", False, **feedback)
        return book.retrieve("tighten", rank="usefulness", where={"id": "advice"}).matches[0].score

    referring = score("referring", context=PROBLEM, source="run")
    assert referring == score("copied", context=PROBLEM, source="another run")
    assert referring != score("bare")


@pytest.mark.parametrize("erased", ["run", "twin"])
def test_erasing_a_case_with_that_problem_removes_the_context(rated, erased):
    rated.retain({"id": "twin", "problem": PROBLEM})
    rated.erase(erased)
    rated.retain({"id": erased, "problem": PROBLEM})
    assert contexts(rated) == [None]
