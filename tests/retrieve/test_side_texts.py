import pytest


@pytest.fixture
def book(memory):
    book = memory.casebook("ops")
    book.retain({"id": "solution", "problem": "The disk is full", "solution": {"run": ["vacuum journald"]}})
    book.retain({"id": "note", "problem": "The site is slow"}, [{"note": "pgbouncer was saturated", "key": "k"}])
    book.retain({"id": "error", "problem": "Deploy the app", "plan": [{"action": "push", "error": "ENOSPC on write"}]})
    return book


@pytest.mark.parametrize(("words", "case_id"), [("journald", "solution"), ("pgbouncer", "note"), ("ENOSPC", "error")])
def test_a_case_is_found_by_any_of_its_words_but_only_on_request(book, words, case_id):
    found = book.retrieve(words, all_text=True, min_similarity=0.1)
    [match] = found.matches
    assert match.case.id == case_id
    assert match.breakdown["problem"].similarity == 0 < match.breakdown["case.text"].similarity
    assert match.similarity == pytest.approx(sum(part.similarity * part.weight for part in match.breakdown.values()))
    assert book.explain(found.id).matches[0].breakdown == match.breakdown
    assert f"(case {case_id}," in book.brief(words)
    assert not book.retrieve(words, min_similarity=0.1).matches


def test_a_match_in_the_problem_keeps_its_similarity_and_comes_first(book):
    book.retain({"id": "problem", "problem": "vacuum journald"})
    matches = book.retrieve("vacuum journald", all_text=True, k=2).matches
    assert [(match.case.id, match.similarity) for match in matches] == [("problem", 1), ("solution", 0.6)]


def test_words_that_were_retracted_rewritten_or_erased_find_nothing(book):
    assert len(book.retrieve("journald pgbouncer ENOSPC", all_text=True, min_similarity=0.01).matches) == 3
    book.retract("note", "k")
    book.retain({"id": "solution", "problem": "The disk is full", "solution": "buy another"})
    book.erase("error")
    assert not book.retrieve("journald pgbouncer ENOSPC", all_text=True, min_similarity=0.01).matches
