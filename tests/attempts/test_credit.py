import random

import pytest

TASK = "The build fails on a stale lock file"


@pytest.fixture
def book(memory):
    return memory.casebook("runs")


def keep(book, id, solution, success, problem=TASK):
    book.retain({"id": id, "problem": problem, "solution": solution}, [{"success": success}])


def ratings(book, id):
    return [feedback.helped for feedback in book.feedback(id)]


def test_verdict_rates_the_followed_precedent_once_however_it_arrives_or_changes(book):
    keep(book, "followed", "Delete yarn cache and reinstall", True)
    keep(book, "ignored", "Pin node eighteen", True)
    book.attempt(TASK, id="run").finish(solution="Delete yarn cache, reinstall")
    assert ratings(book, "followed") == []
    for verdict in (True, True, False):
        book.record_outcome("run", verdict)
        (helped,) = ratings(book, "followed")
        assert 0.5 < helped < 1 if verdict else 0 < helped < 0.5
    assert ratings(book, "ignored") == []
    assert book.get("followed").confidence == book.get("ignored").confidence
    book.retract("run", "attempt-1")
    assert ratings(book, "followed") == []


def test_crash_and_untracked_run_rate_nothing(book):
    keep(book, "old", "Delete the cache", True)
    with pytest.raises(OSError, match="down"), book.attempt(TASK):
        raise OSError("down")
    book.attempt(TASK, track=False).finish(False, solution="Delete the cache")
    assert ratings(book, "old") == []


def test_erasing_a_run_takes_its_problem_out_of_the_ratings(book):
    keep(book, "old", "Delete the cache", True)
    book.attempt(f"{TASK} at Quillfeather", id="run").finish(True, solution="Delete the cache")
    assert "Quillfeather" in book.feedback("old")[0].context
    book.erase("run")
    assert "Quillfeather" not in str(list(book.export()))


@pytest.mark.parametrize("seed", range(2))
def test_misleading_case_sinks_until_the_agent_follows_a_good_one(book, seed):
    """The agent copies the first precedent that is not a warning. The nearest one once worked, and no longer does."""
    rng, chances = random.Random(seed), {"Delete yarn cache": 0, "Regenerate with pnpm install": 0.9}
    keep(book, "misleading", "Delete yarn cache", True)
    keep(book, "good", "Regenerate with pnpm install", True, problem=f"{TASK} in the nightly job")
    copied = []
    for _ in range(16):
        with book.attempt(TASK) as attempt:
            first = next(entry for entry in map(book.get, attempt.precedents) if entry.outcomes[0].success)
            copied.append(solution := first.case.solution)
            attempt.finish(rng.random() < chances[solution], solution=solution)
    assert (copied[0], set(copied[8:])) == ("Delete yarn cache", {"Regenerate with pnpm install"})
    assert book.get("misleading").usefulness < 0.5 < book.get("good").usefulness
    ranked = [match.case.id for match in book.retrieve(TASK, rank="usefulness", k=99).matches]
    assert ranked.index("good") < ranked.index("misleading")


@pytest.mark.parametrize("seed", range(2))
def test_helpful_warning_on_hard_tasks_does_not_sink(book, seed):
    """Most runs fail even so, but none succeeds without the warning."""
    rng = random.Random(seed)
    keep(book, "warning", "Force push over it", False)
    shown = []
    for number in range(24):
        with book.attempt(f"{TASK} in job{number}") as attempt:
            shown.append("warning" in attempt.precedents)
            attempt.finish(shown[-1] and rng.random() < 0.3, solution=f"approach{number}")
    assert all(shown)
    assert book.get("warning").usefulness > 0.5
