import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from caselore import Attempt, InputError, NotFoundError

DISK = "The disk is full"


@pytest.fixture
def book(lore):
    return lore.casebook("runs")


def run(book, success=None, *, agent="a", error=None, id="x", problem=DISK, **work):
    with suppress(ValueError, KeyboardInterrupt), book.attempt(problem, id=id, agent=agent) as attempt:
        attempt.finish(success, **work)
        if error:
            raise error
    return attempt


def held(book):
    entry = book.get("x")
    return entry.case.solution, [(each.agent, each.success) for each in entry.outcomes]


@pytest.mark.parametrize("agent", ["a", "b"])
@pytest.mark.parametrize(
    ("first", "second", "heading"),
    [(True, None, "Not judged"), (False, None, "Not judged"), (True, False, "WARNING"), (False, True, "Worked")],
)
def test_new_solution_is_shown_with_its_own_verdict_only(book, agent, first, second, heading):
    run(book, first, solution="rotate")
    book.record_outcome("x", first, key="audit")
    run(book, second, agent=agent, solution="reboot")
    assert held(book) == ("reboot", [(agent, second)])
    assert f"<precedents>\n{heading}" in book.brief(DISK)


@pytest.mark.parametrize("agent", ["a", "b"])
@pytest.mark.parametrize("proven", [{"solution": "rotate"}, {}])
@pytest.mark.parametrize(
    "rerun",
    [
        {},
        {"error": ValueError},
        {"error": ValueError, "solution": "half"},
        {"error": KeyboardInterrupt, "plan": ["ls"]},
    ],
)
def test_run_that_crashes_or_brings_nothing_leaves_proven_work_alone(book, agent, proven, rerun):
    run(book, True, **proven, plan=["look", "fix"], results={"cost": 3})
    before = book.get("x")
    assert not run(book, agent=agent, **rerun).degraded
    assert book.get("x") == before


def test_plan_or_verdict_without_a_solution_leaves_the_stored_one_alone(book, caplog):
    run(book, True, solution="rotate")
    run(book, plan=["ls"])
    assert run(book, False, agent="b").degraded
    assert held(book) == ("rotate", [("a", True)])
    assert "record_outcome" in caplog.text


def test_replaced_solution_and_its_verdict_stay_in_the_past(book):
    run(book, True, solution="rotate")
    then = datetime.now(UTC)
    run(book, solution="reboot")
    (match,) = book.retrieve(DISK, as_of=then).matches
    assert (match.case.solution, [each.success for each in match.outcomes]) == ("rotate", [True])


def test_same_solution_keeps_its_verdict(book):
    run(book, True, solution="rotate")
    run(book, solution="rotate")
    run(book, True, agent="b", solution="rotate")
    assert held(book) == ("rotate", [("a", True), ("b", True)])


def test_late_verdict_on_a_replaced_solution_is_refused(book):
    keys = []
    for solution in ("first", "second", "third"):
        run(book, solution=solution)
        keys.append(book.get("x").outcomes[-1].key)
    assert keys == ["attempt-1", "attempt-2", "attempt-3"]
    with pytest.raises(InputError, match="replaced"):
        book.record_outcome("x", False, key=keys[0])
    assert held(book) == ("third", [("a", None)])


@pytest.mark.parametrize("first", [{"success": False}, {"error": ValueError}])
def test_late_verdict_replaces_the_runs_own(book, first):
    run(book, **first)
    for verdict in (True, False):
        book.record_outcome("x", verdict)
        assert held(book) == (None, [("a", verdict)])


@pytest.mark.parametrize(("error", "note"), [(ValueError, "Raised ValueError"), (KeyboardInterrupt, "Stopped by Key")])
def test_unfinished_run_names_its_exception_and_keeps_it_through_an_export(book, lore, error, note):
    run(book, error=error)
    (copy := lore.casebook("copy")).retain_many(book.export())
    for (outcome,) in (book.get("x").outcomes, copy.get("x").outcomes):
        assert outcome.note.startswith(note)
        assert outcome.exception == error.__name__


@pytest.mark.parametrize("note", ["Raised the pool size", "Stopped by the office", "Raised ValueError: on purpose"])
@pytest.mark.parametrize("verdict", [True, False])
def test_verdict_survives_an_unjudged_rerun_whatever_its_note_says(book, verdict, note):
    run(book, solution="rotate")
    book.record_outcome("x", verdict, note=note)
    run(book, solution="rotate")
    assert held(book) == ("rotate", [("a", verdict)])


def test_verdict_keeps_the_note_of_an_unjudged_run_but_not_that_of_a_verdict_it_overturns(book):
    run(book, solution="rotate")
    book.record_outcome("x", key="attempt-1", note="Ran on the spare host")
    assert [book.record_outcome("x", verdict).outcomes[0].note for verdict in (False, False, True)] == [
        "Ran on the spare host",
        "Ran on the spare host",
        None,
    ]


def test_verdict_on_a_crashed_run_survives_an_unjudged_rerun(book):
    run(book, solution="rotate", error=ValueError)
    book.record_outcome("x", False)
    run(book, solution="rotate")
    assert held(book) == ("rotate", [("a", False)])


def test_crashed_run_is_still_replaced_after_its_note_is_reworded(book):
    run(book, solution="rotate", error=ValueError)
    book.record_outcome("x", key="attempt-1", note="The host rebooted")
    run(book, solution="rotate")
    assert held(book) == ("rotate", [("a", None)])


def test_verdict_that_comes_too_early_can_be_sent_again(book):
    with book.attempt(DISK, id="x", agent="a"), pytest.raises(NotFoundError):
        book.record_outcome("x", True)
    book.record_outcome("x", True)
    assert held(book) == (None, [("a", True)])


def test_runs_that_came_to_nothing_are_briefed_last(book):
    run(book, True, solution="rotate", problem="The disk is full today, on the build host")
    for number in range(6):
        run(book, id=f"stopped{number}", error=KeyboardInterrupt)
    assert book.attempt(DISK).precedents[0] == "x"


@pytest.mark.parametrize("bad", ["many", float("nan")])
def test_bad_feature_loses_neither_the_case_nor_what_is_stored(book, bad):
    book.attempt(DISK, {"n": 1, "c": "j"}, id="x").finish(solution="rotate")
    for id in ("x", "y"):
        with book.attempt(DISK, {"n": bad, "c": "k", "new": "z"}, id=id) as attempt:
            attempt.finish(True, solution="reboot")
        assert attempt.degraded
    assert book.get("x").case.features == {"n": 1, "c": "k", "new": "z"}
    assert book.get("y").case.features == {"c": "k", "new": "z"}


def test_bad_result_is_left_out_alone(book):
    with book.attempt(DISK, {"tokens": 5}, id="x") as attempt:
        attempt.finish(True, results={"tokens": 7, "days": float("nan"), "cost": 3})
    entry = book.get("x")
    assert (attempt.degraded, entry.case.features, entry.outcomes[0].results) == (True, {"tokens": 5}, {"cost": 3})


def escalating(book, **options):
    return book.attempt(DISK, id="x", candidates=["small", "medium", "large"], **{"tries": 3, **options})


def test_one_case_keeps_every_try_and_only_the_last_judges_its_solution(book):
    with escalating(book) as attempt:
        attempt.finish(0.25, solution="reboot", plan=["reboot"], results={"cost": 1})
        assert attempt.retry() == attempt.agent == "medium"
        saved = attempt.pause()
    with escalating(book, resume=json.loads(json.dumps(saved))) as attempt:
        assert attempt.retry(OSError("down")) == "large"
        attempt.finish(solution="rotate", results={"cost": 9})
    book.record_outcome("x", True)
    assert held(book) == ("rotate", [("small", 0.25), ("medium", False), ("large", True)])
    assert [(each.results, each.passed_on) for each in book.get("x").outcomes] == [
        ({"cost": 1}, True),
        ({}, True),
        ({"cost": 9}, None),
    ]
    assert (book.get("x").case.plan, book.route(DISK).agent) == ((), "large")
    assert "<precedents>\nWorked" in book.brief(DISK)


def test_retry_with_no_try_left_is_the_runs_failure(book):
    with escalating(book, tries=2) as attempt:
        assert attempt.retry() == "medium"
        attempt.finish(solution="reboot")
        assert attempt.retry() is None
    assert held(book) == ("reboot", [("small", False), ("medium", False)])


@pytest.mark.parametrize("second", ["rotate", "reboot", None])
def test_run_that_is_judged_a_failure_later_escalates_under_its_own_id(book, second):
    escalating(book).finish(solution="reboot")
    book.record_outcome("x", False)
    escalating(book).finish(False, solution=second)
    escalating(book).finish(True, solution="vacuum")
    assert held(book) == ("vacuum", [("small", False), ("medium", False), ("large", True)])


def test_work_passes_on_even_if_the_store_is_down():
    with Attempt(lambda: 1 / 0, DISK, candidates=["small", "large"], tries=2) as attempt:
        assert [attempt.agent, attempt.retry(), attempt.retry()] == ["small", "large", None]


def test_credentials_are_masked_and_outputs_bounded_unless_masking_is_off(book):
    secret = "export DB_PASSWORD=hunter2"
    for redact, expected in ((True, 0), (False, 4)):
        with suppress(OSError), book.attempt(secret, id=str(redact), redact=redact) as attempt:
            attempt.finish(solution=secret, plan=[{"action": "sh", "output": f"{secret} {'word ' * 50_000}"}])
            raise OSError(secret)
        entry = book.get(str(redact))
        assert (str(entry.to_dict()).count("hunter2"), len(entry.case.plan[0].output)) == (expected, 1000)


def test_plan_that_worked_after_failed_tries_is_a_plan_that_worked(memory):
    book = memory.casebook("exports")
    tries = [{"agent": agent, "success": False, "passed_on": True} for agent in "ab"]
    for number in range(6):
        book.retain({"problem": f"Export {number} times out", "plan": ["stream"]}, [*tries, {"success": True}])
    book.retain({"problem": "Export broke", "plan": ["restart"]}, [{"success": True}])
    plan = book.adapt("Export times out")
    assert ([step.action for step in plan.steps], plan.success) == (["stream"], 1)
