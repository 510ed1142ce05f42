import asyncio
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest

import caselore

LEAK = ("Sink leak in the kitchen", {"trade": "plumbing"})


def verdicts(book, id="new"):
    return [(each.agent, each.success) for each in book.get(id).outcomes]


def test_attempt_is_advised_then_retained_with_citations(book):
    with book.attempt(*LEAK, id="new", meta={"region": "north"}, candidates=["bolt", "acme"]) as attempt:
        assert attempt.agent == attempt.routing.agent == "acme"
        assert "Fix by acme" in attempt.brief
        assert attempt.calibration.stats["cost"].median == 100
        attempt.finish(True, solution="New trap", plan=["quote", "fix"], results={"cost": 90})
        assert "new" not in book
    entry = book.get("new")
    assert (entry.case.solution, [step.action for step in entry.case.plan]) == ("New trap", ["quote", "fix"])
    assert (verdicts(book), entry.outcomes[0].results) == ([("acme", True)], {"cost": 90})
    shown = {f"j{number}" for number in range(4) if f"(case j{number}," in attempt.brief}
    assert {each.case_id for each in book.citations(source="new")} == shown == set(attempt.precedents)
    assert not attempt.degraded


def test_routing_decision_is_kept_with_the_case(book):
    with book.attempt(*LEAK, candidates=["acme", "bolt", "untried"], explore=True, seed=3) as attempt:
        pass
    meta = book.get(attempt.id).case.meta
    decided = book.explain(meta["routing_id"])
    assert 0 < meta["routing_probability"] == decided.probability < 1
    assert verdicts(book, attempt.id) == [(decided.agent, None)]


def test_rerun_keeps_one_case_and_is_never_its_own_precedent(book):
    seen = []
    for _ in range(2):
        with book.attempt(*LEAK, id="new", candidates=["acme", "bolt"]) as attempt:
            counts = [option.count for option in attempt.routing.options]
            seen.append((attempt.precedents, attempt.calibration.count, attempt.calibration.stats["cost"].max, counts))
            attempt.finish(True, solution="New trap", results={"cost": 9000})
    assert seen[0] == seen[1]
    assert (len(book), verdicts(book)) == (5, [("acme", True)])
    assert "New trap" in book.attempt(*LEAK).brief


def test_late_verdict_from_another_process_completes_the_outcome(book, location):
    book.attempt(*LEAK, id="new", agent="acme").finish(solution="New trap", results={"cost": 90})
    assert book.get("new").outcome_count == 0
    judge = "import caselore, sys; caselore.open(sys.argv[1]).casebook('jobs').record_outcome('new', True)"
    subprocess.run([sys.executable, "-c", judge, location], check=True)
    book.record_outcome("new", True, results={"days": 2})
    (outcome,) = book.get("new").outcomes
    assert (outcome.agent, outcome.success, outcome.results) == ("acme", True, {"cost": 90, "days": 2})
    (outcome,) = book.record_outcome("new", False, key=outcome.key).outcomes
    assert (outcome.agent, outcome.success, outcome.results["cost"]) == ("acme", False, 90)


def test_verdict_on_someone_else_is_another_outcome(book):
    book.attempt(*LEAK, id="new", agent="acme").finish()
    book.record_outcome("new", True, agent="bolt")
    assert verdicts(book) == [("acme", None), ("bolt", True)]


def test_each_agent_keeps_its_outcome_and_a_late_verdict_is_on_the_last_run(book):
    for agent in ("acme", "bolt", "acme"):
        book.attempt(*LEAK, id="new", agent=agent).finish()
    book.record_outcome("new", True)
    assert dict(verdicts(book)) == {"acme": True, "bolt": None}


def test_exception_is_raised_and_is_a_failure_until_a_retry_ends(book):
    with pytest.raises(ValueError, match="no parts"), book.attempt(*LEAK, id="new", agent="acme"):
        raise ValueError("no parts \ud800")
    assert verdicts(book) == [("acme", False)]
    assert "ValueError: no parts" in book.get("new").outcomes[0].note
    book.attempt(*LEAK, id="new", agent="acme").finish(solution="New trap")
    assert verdicts(book) == [("acme", None)]


@pytest.mark.parametrize(
    ("error", "success"),
    [
        (ConnectionResetError(), None),
        (SystemExit(), None),
        (ExceptionGroup("all excluded", [ConnectionError()]), None),
        (ExceptionGroup("one is not", [ConnectionError(), KeyError()]), False),
    ],
)
def test_excluded_exceptions_are_no_failures(book, error, success):
    with pytest.raises(type(error)), book.attempt(*LEAK, id="new", exclude=ConnectionError):
        raise error
    assert verdicts(book) == [(None, success)]


def test_cancellation_is_no_failure(book):
    async def main():
        async with book.attempt(*LEAK, id="new") as attempt:
            assert "Fix by acme" in attempt.brief
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert verdicts(book) == [(None, None)]


def test_paused_attempt_resumes_from_json(book):
    with book.attempt(*LEAK, id="new", candidates=["bolt", "acme"]) as attempt:
        saved = json.dumps(attempt.pause())
    assert "new" not in book
    book.attempt(resume=json.loads(saved)).finish(True)
    assert verdicts(book) == [("acme", True)]
    assert book.get("new").case.meta["routing_id"] == attempt.routing.id
    assert book.citations(source="new")


def test_erase_removes_the_queries_of_every_run(book, lore, location):
    for problem in ("Leak at Quillfeather Lane", "Leak, again"):
        with book.attempt(problem, {"trade": "zzthatching"}, id="new", candidates=["acme"]) as attempt:
            pass
    assert book.explain(attempt.calibration.id).query["features"]
    book.erase("new")
    assert book.explain(attempt.routing.id).query == {"erased": True}
    lore.close()
    files = b"".join(each.read_bytes() for each in Path(location).parent.rglob("*") if each.is_file()).lower()
    assert b"quillfeather" not in files
    assert b"zzthatching" not in files


@pytest.mark.parametrize("is_logged", [False, True])
def test_erase_removes_its_text_from_the_queries_of_an_attempt_that_never_finished(lore, location, is_logged):
    book = lore.casebook("secrets")
    book.retain({"id": "secret", "problem": "A private matter"})
    with book.attempt(like="secret", candidates=["a"]) as attempt:
        attempt.pause()
    if is_logged:
        book.signals()
    with caselore.open(location) as other:
        other.casebook("secrets").erase("secret")
    book.signals()
    for answer in (attempt.calibration, attempt.routing):
        assert book.explain(answer.id).query == {"erased": True}


def test_precedent_erased_meanwhile_is_not_cited(book):
    with book.attempt(*LEAK, id="new") as attempt:
        book.erase(attempt.precedents[0])
    assert [each.case_id for each in book.citations(source="new")] == list(attempt.precedents[1:])
    assert not attempt.degraded


def test_attempt_takes_every_option_of_brief_and_route():
    options = {
        name for query in ("brief", "route") for name in inspect.signature(getattr(caselore.Casebook, query)).parameters
    }
    # An attempt knows who has tried it, from `retry`.
    assert options - {"self", "tried"} <= inspect.signature(caselore.Attempt).parameters.keys()


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (None, {"j1", "j2", "j3"}),
        ({"case.id": {"ne": "j1"}}, {"j2", "j3"}),
        ({"case.id": {"in": ["j0", "j1"]}}, {"j1"}),
        ({"case.id": "j0"}, set()),
    ],
)
def test_like_starts_from_a_stored_case_and_leaves_it_out(book, where, expected):
    for _ in range(2):
        with book.attempt(like="j0", id="new", where=where, candidates=["bolt", "acme"]) as attempt:
            attempt.finish(True, solution="New trap", results={"cost": 1})
        assert not attempt.degraded
        assert {match.case.id for match in attempt.calibration.precedents} == expected
        assert {match.case.id for match in attempt.routing.precedents} <= expected
        assert set(attempt.precedents) <= expected
    case = book.get("new").case
    assert (case.problem, case.features) == ("Leak under the sink", {"trade": "plumbing"})


def test_values_given_beside_like_win_and_survive_a_pause(book):
    with book.attempt(features={"trade": "roofing"}, like="j0", id="new") as attempt:
        saved = attempt.pause()
    book.attempt(resume=saved).finish(True)
    case = book.get("new").case
    assert (case.problem, case.features) == ("Leak under the sink", {"trade": "roofing"})


def test_like_that_names_no_case_degrades_and_keeps_the_work(book, caplog):
    with book.attempt(*LEAK, like="gone", id="new") as attempt:
        attempt.finish(True)
    assert (attempt.degraded, verdicts(book)) == (True, [(None, True)])
    assert '"gone"' in caplog.text


def test_casebook_without_a_schema_learns_features_from_attempts(memory):
    book = memory.casebook("new")
    for features in (None, {"trade": "plumbing"}, {"trade": "plumbing", "rooms": 2}):
        with book.attempt("Leak under the sink", features) as attempt:
            pass
        assert not attempt.degraded
    assert set(book.schema.features) == {"trade", "rooms"}
    assert attempt.precedents


@pytest.mark.parametrize(
    "bad",
    [
        {"timeout": 0},
        {"exclude": "KeyError"},
        {"resume": {"id": 3}},
        {"max_chars": 0},
        {"like": {"id": "j0"}},
        {"tries": 2},
        {"reuse": 95},
        {"redact": "yes"},
        {"reflect": 1},
    ],
)
def test_bad_settings_are_refused(book, bad):
    with pytest.raises(caselore.InputError, match=next(iter(bad))):
        book.attempt(*LEAK, **bad)
