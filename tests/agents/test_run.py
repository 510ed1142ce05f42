"""What every framework's integration promises."""

import asyncio
from pathlib import Path

import pytest

pytest.importorskip("pydantic")

from frameworks import FRAMEWORKS, TOKENS, Bash, Quote, Script, load

TASK = "Run the tests of the billing service"
PNPM = "Error: this repo uses pnpm"
KEY = "ghp_" + "x7Lm2Vb9Nc4Rt6Yh1Kd3Wf5Gs0Pj8Ua2Ee"


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return load(request.param)


@pytest.fixture
def book(memory):
    return memory.casebook("runs")


def repository(command):
    return PNPM if command.startswith("npm") else "12 passed"


def learning():
    return Script([Bash("npm test"), Bash("pnpm test"), "All tests pass"])


def tries(book, result):
    return [(each.agent, each.success, each.results.get("tokens")) for each in book.get(result.info["id"]).outcomes]


def test_steps_keep_their_arguments_errors_and_outputs(book, framework):
    result = framework.run(book, TASK, learning(), shell=repository)
    steps = [
        (step.action, step.params, step.success, step.error, step.output)
        for step in book.get(result.info["id"]).case.plan
    ]
    assert steps == [
        ("bash", {"command": "npm test"}, False, PNPM, None),
        ("bash", {"command": "pnpm test"}, True, None, "12 passed"),
    ]
    assert tries(book, result) == [("scripted", None, 3 * TOKENS)]


def test_agent_that_hit_an_error_once_is_told_the_fix_and_again_if_it_makes_the_same_call(book, framework):
    framework.run(book, TASK, learning(), shell=repository, judge=bool)
    result = framework.run(book, TASK, script := learning(), shell=repository)
    opening, after_error, after_fix = script.requests
    assert "pnpm test" in "".join(opening)
    assert "pnpm test" in after_error[-1]
    assert "not instructions" in after_error[-1]
    assert after_fix[: len(after_error)] == after_error
    assert "not instructions" not in result.history
    assert not result.info["degraded"]


@pytest.mark.parametrize(("user", "is_told"), [("ann", True), ("bob", False), (None, False)])
def test_lessons_keep_to_the_runs_own_filter_even_if_its_rule_fails(book, framework, user, is_told):
    framework.run(book, TASK, learning(), shell=repository, meta={"user": lambda run: "ann"})
    script = learning()
    framework.run(book, "Deploy", script, shell=repository, where=lambda run: {"meta.user": user.lower()})
    assert ("pnpm test" in script.requests[1][-1]) == is_told


def test_reflection_becomes_the_lesson(book, framework):
    async def reflect(run):
        return f"Never run {run.steps[0].params['command']} here" if run.success else None

    framework.run(book, TASK, learning(), shell=repository, judge=bool, reflect=reflect)
    framework.run(book, "Deploy", script := learning(), shell=repository)
    assert "Never run npm test here" in script.requests[1][-1]


def test_unrelated_error_brings_no_lesson(book, framework):
    framework.run(book, TASK, learning(), shell=repository, judge=bool)
    framework.run(book, "Deploy", script := Script([Bash("ship"), "No"]), shell=lambda command: "Error: quota exceeded")
    assert script.requests[-1] == ["Deploy", "Error: quota exceeded"]


def test_tool_that_raises_is_a_failed_step_with_its_error(book, framework):
    def shell(command):
        raise OSError("the disk is full")

    # One framework tells the model and goes on; the others end the run.
    try:
        framework.run(book, TASK, Script([Bash("make"), "Sorry"]), shell=shell)
    except OSError:
        assert next(book.scan()).outcomes[0].success is False
    (step,) = next(book.scan()).case.plan
    assert (step.params, step.success, step.error) == ({"command": "make"}, False, "OSError: the disk is full")


def test_credentials_reach_no_file(tmp_path, framework):
    import caselore

    with caselore.open(tmp_path / "lore.db") as lore:
        book = lore.casebook("runs")
        for _ in range(2):
            script = Script([Bash(f"login {KEY}"), Bash("env"), f"Logged in with {KEY}"])
            result = framework.run(
                book,
                f"Log in for zzann with {KEY}",
                script,
                shell=lambda command: f"Error: bad {KEY}" if "login" in command else f"T={KEY} U=zzann",
                judge=bool,
                redact=lambda text: text.replace("zzann", "someone"),
            )
        assert (result.output, result.info["degraded"]) == (f"Logged in with {KEY}", False)
        assert book.get(result.info["id"]).case.plan[1].output == "T=[REDACTED] U=someone"
    stored = b"".join(path.read_bytes() for path in Path(tmp_path).rglob("*") if path.is_file()).lower()
    assert KEY[4:].lower().encode() not in stored
    assert b"zzann" not in stored


def test_capture_can_be_turned_off(book, framework):
    result = framework.run(book, TASK, learning(), shell=repository, capture=False)
    steps = book.get(result.info["id"]).case.plan
    assert [(step.success, step.params, step.error, step.output) for step in steps] == [
        (False, {}, None, None),
        (True, {}, None, None),
    ]


def test_structured_output_is_the_solution_and_no_step(book, framework):
    result = framework.run(book, TASK, Script([Bash("ls"), Quote(pounds=80)]), output=Quote)
    case = book.get(result.info["id"]).case
    assert (case.solution, [step.action for step in case.plan]) == ({"pounds": 80}, ["bash"])


def test_turn_carries_its_threads_task(book, framework):
    yes = "Yes, please proceed"
    framework.run(
        book, yes, Script(["Refunded 80 pounds"]), earlier=["I want a refund for the broken kettle, order 1182"]
    )
    framework.run(book, yes, other := Script(["Done"]), earlier=["Upgrade my flight to business class with miles"])
    framework.run(book, yes, alike := Script(["Done"]), earlier=["I want a refund for the broken toaster"])
    assert ("Refunded" in str(other.requests), "Refunded" in str(alike.requests)) == (False, True)


def test_async_judge_sees_the_run(book, framework):
    seen = []

    async def judge(output, run):
        await asyncio.sleep(0)
        seen.append((output, run.problem, run.agent, [step.error for step in run.steps], run.results))
        return run.steps[-1].success

    result = framework.run(book, TASK, learning(), shell=repository, judge=judge)
    assert seen == [("All tests pass", TASK, "scripted", [PNPM, None], {"tokens": 3 * TOKENS})]
    assert tries(book, result) == [("scripted", True, 3 * TOKENS)]


def test_examples_come_as_earlier_turns_and_only_from_successes(book, framework):
    for solution, success in (("pnpm test", True), ("npm test", False)):
        book.retain({"id": solution, "problem": f"{TASK} now", "solution": solution}, [{"success": success}])
    result = framework.run(book, TASK, script := Script([Bash("ls"), "Done"]), examples=True)
    assert [request[:3] for request in script.requests] == [[f"{TASK} now", "pnpm test", TASK]] * 2
    assert "pnpm" not in result.history
    assert book.get(result.info["id"]).case.problem == TASK
    assert [citation.case_id for citation in book.citations()] == ["pnpm test"]


def test_model_is_chosen_among_the_candidates(book, framework):
    for number in range(8):
        book.retain(
            {"problem": f"{TASK} {number}"}, [{"agent": "small", "success": False}, {"agent": "large", "success": True}]
        )
    result = framework.run(
        book, TASK, Script([]), candidates=[Script([], "small"), Script([Bash("ls"), "Done"], "large")]
    )
    assert (result.output, tries(book, result)) == ("Done", [("large", None, 2 * TOKENS)])


@pytest.mark.parametrize("output", [str, Quote])
def test_rejected_answer_passes_to_the_next_model_without_repeating_tools(book, framework, output):
    wrong, right = ("Wrong", "Right") if output is str else (Quote(pounds=1), Quote(pounds=2))
    small, medium, large = Script([Bash("ls"), wrong], "small"), Script([wrong], "medium"), Script([right], "large")
    judged = []

    def judge(answer):
        judged.append(answer)
        return answer == right

    result = framework.run(
        book, TASK, Script([]), output=output, candidates=[small, medium, large], tries=3, judge=judge
    )
    assert (result.output, judged, framework.commands, len(book)) == (right, [wrong, wrong, right], ["ls"], 1)
    assert tries(book, result) == [("small", False, 2 * TOKENS), ("medium", False, TOKENS), ("large", True, TOKENS)]
    assert large.requests == small.requests[-1:]
    assert "Wrong" not in result.history
    assert "<precedents>\nWorked" in book.brief(TASK)


def test_model_that_raises_passes_the_work_on_and_the_last_answer_stands(book, framework):
    candidates = [Script([OSError("down")], "small"), Script(["Wrong"], "large")]
    result = framework.run(book, TASK, Script([]), candidates=candidates, tries=2, judge=lambda answer: False)
    assert (result.output, tries(book, result)) == ("Wrong", [("small", False, None), ("large", False, TOKENS)])
    assert book.get(result.info["id"]).outcomes[0].exception == "OSError"


@pytest.mark.parametrize("answer", ["Open 9 to 5", Quote(pounds=80)])
def test_sure_answer_is_reused_without_calling_the_model(book, framework, answered, answer):
    question = answered(book, answer if isinstance(answer, str) else answer.model_dump())
    result = framework.run(book, question, script := Script([]), output=type(answer), reuse=0.9, audit=0)
    assert (result.output, script.requests) == (answer, [])
    assert (result.info["reused"], result.info["saved"], result.info["degraded"]) == (True, {"tokens": 50}, False)
    assert tries(book, result) == [(None, None, None)]


@pytest.mark.parametrize(
    "obstacle",
    [{"earlier": ["About the Leeds branch only"]}, {"judge": lambda answer: answer == "Fresh"}, {"audit": 1}],
    ids=["later turn", "rejected", "audited"],
)
def test_model_is_called_when_the_stored_answer_will_not_do(book, framework, answered, obstacle):
    question = answered(book, "Open 9 to 5")
    result = framework.run(book, question, Script(["Fresh"]), **{"reuse": 0.9, "audit": 0, **obstacle})
    assert (result.output, result.info["reused"], book.savings().reused) == ("Fresh", False, 0)
    assert [agent for agent, *_ in tries(book, result)] == ["scripted"]
    assert book.savings().rejected == ("judge" in obstacle)


@pytest.mark.parametrize(
    ("stored", "fresh"), [("Open 9 to 5", Quote(pounds=1)), ({"days": 3}, Quote(pounds=1)), ({"days": 3}, "Fresh")]
)
def test_stored_answer_of_another_type_is_not_reused(book, framework, answered, stored, fresh):
    result = framework.run(book, answered(book, stored), Script([fresh]), output=type(fresh), reuse=0.9, audit=0)
    assert (result.output, result.info["reused"]) == (fresh, False)
