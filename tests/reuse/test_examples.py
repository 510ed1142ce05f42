import pytest


def solved(problem, solution, *verdicts):
    return {"problem": problem, "solution": solution, "outcomes": [{"success": each} for each in verdicts or [True]]}


@pytest.fixture
def book(memory):
    book = memory.casebook("sql")
    book.retain_many(
        solved(f"{words} {state}", f"select {column} where state = '{state}'")
        for words, column, states in [
            ("how many rivers are in", "count(*) from river", ["ohio", "utah"]),
            ("what rivers are in", "name from river", ["iowa", "maine", "idaho"]),
            ("what is the capital of", "capital from state", ["texas", "ohio"]),
            ("what is the area of", "area from state", ["texas", "iowa"]),
        ]
        for state in states
    )
    return book


def test_examples_are_turns_and_the_one_with_the_same_pattern_is_last(book):
    assert "texas" in book.retrieve("how many rivers are in texas").matches[0].case.problem
    messages = book.examples("how many rivers are in texas", k=3)
    assert [message["role"] for message in messages] == ["user", "assistant"] * 3
    assert messages[-2]["content"].startswith("how many rivers")
    assert messages[-1]["content"].startswith("select count(*)")


def test_the_same_question_is_its_own_best_example(book):
    assert book.examples("what rivers are in maine")[-2]["content"] == "what rivers are in maine"


def test_only_solutions_that_worked_and_still_do_are_shown(memory):
    book = memory.casebook("sql")
    book.retain_many(
        [
            solved("count the rivers", "failed", False),
            solved("count the rivers now", "stopped working", True, True, False),
            {"problem": "count the rivers here", "solution": "not judged"},
            solved("count the rivers there", None),
            solved("count the long rivers", {"sql": "select 1"}),
        ]
    )
    assert [message["content"] for message in book.examples("count the rivers")[1::2]] == ['{"sql": "select 1"}']


def test_an_example_that_does_not_fit_is_left_out_and_never_cut(book):
    book.retain(solved("how many rivers are in texas", "select " + "x" * 500))
    messages = book.examples("how many rivers are in texas", max_chars=170)
    assert sum(len(message["content"]) for message in messages) <= 170
    assert [message["content"][-1] for message in messages[1::2]] == ["'", "'"]


@pytest.mark.parametrize("problem", ["quantum chromodynamics", None])
def test_an_unrelated_problem_has_no_examples(book, problem):
    assert book.examples(problem) == []
