import pytest


@pytest.fixture
def book(memory):
    return memory.casebook("faq")


def ask(book, question, **options):
    with book.attempt(question, **{"reuse": 0.9, "audit": 0, **options}) as attempt:
        stored = attempt.suggestion.value
        attempt.finish(solution=stored or "From the model", results=None if stored else {"tokens": 50})
    assert not attempt.degraded
    return attempt


def test_reused_answer_is_no_evidence_until_it_is_judged(book, answered):
    question = answered(book, "Open 9 to 5")
    worked = book.suggest(question).options[0].worked
    attempt = ask(book, question, candidates=["small", "large"])
    entry = book.get(attempt.id)
    assert (entry.case.solution, entry.outcomes[0].agent, set(entry.case.meta)) == (
        "Open 9 to 5",
        None,
        {"reused_from", "saved"},
    )
    assert [citation.case_id for citation in book.citations(source=attempt.id)] == [entry.case.meta["reused_from"]]
    assert attempt.id not in book.suggest(question).options[0].precedents
    assert book.suggest(question).options[0].worked == worked
    book.record_outcome(attempt.id, False)
    assert book.suggest(question).options[0].failed == 1


@pytest.mark.parametrize(
    ("allowed", "reused"), [(False, False), (["look_up"], False), (["look_up", "refund"], True), (True, True)]
)
def test_answer_reached_through_tools_is_reused_only_if_they_are_allowed(book, answered, allowed, reused):
    suggestion = ask(book, answered(book, "Refunded", plan=["look_up", "refund"]), reuse_tools=allowed).suggestion
    assert suggestion.value == ("Refunded" if reused else None)
    assert any("side effects" in note for note in suggestion.notes) != reused


def test_judged_copies_of_an_answer_still_name_its_tools(book, answered):
    question = answered(book, "Refunded", plan=["refund"])
    for _ in range(8):
        book.record_outcome(ask(book, question, reuse_tools=True).id, True)
    suggestion = ask(book, question).suggestion
    assert not any(match.case.plan for match in suggestion.precedents if match.case.solution == "Refunded")
    assert suggestion.value is None


def test_answer_with_a_masked_part_is_not_reused(book, answered):
    assert ask(book, answered(book, "Your password: [REDACTED]")).suggestion.value is None


def test_share_of_runs_goes_to_the_model_and_the_savings_add_up(book, answered):
    question, audited = answered(book, "Open 9 to 5"), 0
    for number in range(40):
        with book.attempt(question, id=f"run{number}", reuse=0.9, audit=0.25) as attempt:
            audited += attempt.suggestion.value is None
            attempt.finish(solution="Open 9 to 5", results={"tokens": 50} if attempt.suggestion.value is None else None)
    assert 4 <= audited <= 16
    reused = next(book.scan({"meta.reused_from": {"ne": None}})).case.id
    book.record_outcome(reused, False)
    counts = {"cases": 190, "reused": 40 - audited, "judged": 1, "wrong": 1, "rejected": 0}
    assert book.savings().to_dict() == counts | {"saved": {"tokens": 50 * (40 - audited)}}


def test_retry_after_a_reused_answer_goes_to_the_first_agent(book, answered):
    with book.attempt(answered(book, "Open 9 to 5"), reuse=0.9, audit=0, candidates=["a", "b"], tries=2) as attempt:
        first = attempt.agent
        attempt.finish(False, solution=attempt.suggestion.value)
        assert attempt.retry() == first
        attempt.finish(True, solution="Open 8 to 6")
    assert [(each.agent, each.success) for each in book.get(attempt.id).outcomes] == [(first, True)]
    assert book.savings().reused == 0


def reject(book, question, **verdict):
    with book.attempt(question, reuse=0.9, audit=0, meta={"user": "ann"}) as attempt:
        attempt.finish(False, solution=attempt.suggestion.value)
        attempt.retry()
        attempt.finish(**verdict)
    assert not attempt.degraded
    return attempt


def test_rejected_answer_is_corrected_by_the_one_that_works(book, answered):
    question = answered(book, "Open 9 to 5")
    reject(book, question, success=True, solution="Open 8 to 6")
    assert book.suggest(question).value == "Open 8 to 6"
    assert (book.savings().reused, book.savings().rejected) == (0, 1)


def test_rejected_answer_counts_as_failed_even_if_no_other_is_found(book, answered):
    question = answered(book, "Open 9 to 5")
    reject(book, question, success=False)
    assert book.suggest(question).options[0].failed == 1


def test_erasing_a_run_erases_the_answer_that_it_rejected(book, answered):
    attempt = reject(book, answered(book, "Open 9 to 5"), success=True, solution="Open 8 to 6")
    assert len(list(book.scan({"meta.user": "ann"}))) == 2
    book.erase(attempt.id)
    assert not list(book.scan({"meta.user": "ann"}))


def test_later_turn_of_a_thread_carries_its_task_and_is_not_answered_from_memory(book, answered):
    question = answered(book, "Open 9 to 5")
    for thread, task in (("t1", "I mean the Leeds branch"), ("t2", "I mean the York branch")):
        book.attempt(task, thread=thread).finish()
    with book.attempt(question, thread="t1", reuse=0.9, audit=0) as attempt:
        assert attempt.suggestion is None
    assert book.get(attempt.id).case.problem == f"I mean the Leeds branch\n\n{question}"
