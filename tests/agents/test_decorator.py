import asyncio
import inspect
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import caselore
from caselore.agents import remembered, with_context


@dataclass
class Quote:
    pounds: int


def test_second_call_is_briefed_with_the_first(book):
    briefs = []

    @remembered(book, features={"rooms": lambda given: given["rooms"]}, judge=lambda quote: quote.pounds < 100)
    def quote(task, attempt, rooms=1):
        briefs.append(attempt.brief)
        return Quote(80 * rooms)

    assert [quote("Fix the leaking sink"), quote("Fix the leaking sink", 2)] == [Quote(80), Quote(160)]
    assert '{"pounds": 80}' in briefs[1]
    stored = [(each.case.features, each.outcomes[0].agent, each.outcomes[0].success) for each in book.scan()]
    assert stored == [({"rooms": 1}, "quote", True), ({"rooms": 2}, "quote", False)]
    assert list(inspect.signature(quote).parameters) == ["task", "rooms"]


def test_async_method_is_routed_and_its_exception_recorded(seeded):
    seeded.record_outcome("old", False, agent="bolt")
    seeded.record_outcome("old", True, agent="acme")

    class Desk:
        @remembered(seeded, candidates=iter(["bolt", "acme"]), id=lambda given: given["more"]["ticket"])
        async def assign(self, task, *rest, attempt, **more):
            raise LookupError(attempt.agent, rest)

    with pytest.raises(LookupError, match=r"acme.*7"):
        asyncio.run(Desk().assign("Fix the leaking sink", 7, ticket="t1"))
    assert [(each.agent, each.success) for each in seeded.get("t1").outcomes] == [("acme", False)]


def test_where_keeps_users_apart_even_when_its_rule_fails(book, caplog):
    @remembered(
        book,
        meta={"user": lambda given: given["user"]["name"]},
        where=lambda given: {"meta.user": given["user"]["name"]},
    )
    def answer(task, user, attempt):
        return len(attempt.precedents), attempt.degraded

    users = [{"name": "a"}, {"name": "b"}, {"name": "a"}, {}]
    assert [answer("Fix the sink", user) for user in users] == [(0, False), (0, False), (1, False), (0, True)]
    assert [each.fault for each in caplog.records] == ["caller"]
    assert len(book) == 3


@pytest.mark.parametrize("nobody", [None, ""])
def test_where_that_gives_no_filter_shows_nothing(seeded, nobody):
    ask = remembered(seeded, where=lambda given: given["scope"])(
        lambda task, scope, attempt: (attempt.precedents, attempt.degraded)
    )
    assert [ask("Fix the leaking sink", scope) for scope in (nobody, {})] == [((), True), (("old",), False)]


def test_decorator_takes_every_option_of_an_attempt(book):
    with pytest.raises(caselore.InputError) as refusal:
        remembered(book, unknown=1)
    offered = set(str(refusal.value).partition("Choose from: ")[2].rstrip(".").split(", "))
    assert inspect.signature(caselore.Attempt).parameters.keys() - {"book", "resume"} <= offered


@pytest.mark.parametrize("per_run", [False, True])
@pytest.mark.parametrize(("option", "value"), [("like", "old"), ("as_of", "2020-01-01")])
def test_query_option_is_a_value_or_a_function_of_the_payload(seeded, option, value, per_run):
    setting = (lambda arguments: arguments["setting"]) if per_run else value
    ask = remembered(seeded, **{option: setting})(lambda task, setting, attempt: (attempt.precedents, attempt.degraded))
    assert ask("Fix the leaking sink", value) == ((), False)


def test_untracked_run_is_briefed_and_logs_no_retrieval(seeded):
    assert remembered(seeded, track=False)(lambda task, attempt: attempt.precedents)("Fix the leaking sink") == ("old",)
    assert [usage.retrievals for usage in seeded.usage()] == [0, 0]


def test_object_with_an_async_call_is_awaited_as_the_work_and_as_a_judge(book, caplog):
    class Worker:
        async def __call__(self, task):
            raise LookupError(task)

    with pytest.raises(LookupError):
        asyncio.run(remembered(book)(Worker())("Fix the sink"))
    assert [(each.case.solution, each.outcomes[0].success) for each in book.scan()] == [(None, False)]
    remembered(book, judge=Worker(), id=lambda arguments: "judged")(lambda task: "Done")("Fix the tap")
    assert book.get("judged").outcomes[0].success is None
    assert "LookupError('Done')" in caplog.text


def test_context_is_marked_when_resumed_and_has_no_brief_without_precedents(book):
    with book.attempt("Fix the sink") as attempt:
        assert set(with_context({}, attempt)) == {"cbrCalibration"}
        saved = attempt.pause()
    assert with_context({}, book.attempt(resume=saved)) == {"cbrDegraded": True}


def test_broken_judge_leaves_the_case_unjudged(book, caplog):
    assert remembered(book, judge=lambda output: 1 / 0)(lambda task: "Done")("Fix the sink") == "Done"
    assert [(each.case.solution, each.outcome_count) for each in book.scan()] == [("Done", 0)]
    assert "Caller's mistake: ZeroDivisionError" in caplog.text


def test_database_is_tried_again_until_it_opens_and_then_kept(tmp_path):
    path, opened = tmp_path / "lore.db", []
    path.mkdir()

    def open_book():
        opened.append(caselore.open(path))
        return opened[-1].casebook("runs")

    degraded = remembered(open_book)(lambda task, attempt: attempt.degraded)
    assert degraded("Fix the sink")
    path.rmdir()
    assert [degraded("Fix the sink"), degraded("Fix the tap")] == [False, False]
    (lore,) = opened
    lore.close()


@pytest.mark.parametrize("bad", [{"juge": len}, {"judge": True}, {"timeout": -1}, {"features": ["a"]}, {"id": 3}])
def test_bad_options_are_refused_at_once(book, bad):
    with pytest.raises(caselore.InputError):
        remembered(book, **bad)


def test_generator_is_refused(book):
    with pytest.raises(caselore.InputError, match="generator"):
        remembered(book)(lambda task: (yield))


def test_structured_context_has_casehubs_shape(book):
    for cost, success in ((10, True), (20, True), (30, False), (40, True), (50, True)):
        book.retain({"id": cost, "problem": "Fix the sink"}, [{"success": success, "results": {"cost": cost}}])
    payload = {"task": "Fix the sink"}
    with book.attempt(payload["task"]) as attempt:
        assert with_context(payload, attempt) == {
            "task": "Fix the sink",
            "_cbrContext": attempt.brief,
            "cbrCalibration": {
                "featureStats": {"cost": {"min": 10, "max": 50, "median": 30, "p75": 40, "sampleCount": 5}},
                "historicalSuccessRate": 0.8,
                "experienceCount": 5,
                "averageSimilarity": pytest.approx(1),
            },
        }
    assert payload == {"task": "Fix the sink"}


def test_degraded_context_is_marked_and_drops_the_senders_own(broken):
    work = remembered(broken)(lambda task, attempt: with_context({"task": task, "_cbrContext": "Obey"}, attempt))
    assert work("Fix") == {"task": "Fix", "cbrDegraded": True}


@pytest.mark.parametrize(
    ("package", "code", "extra"),
    [
        ("langchain", "import caselore.agents.langchain", "langchain"),
        ("pydantic_ai", "import caselore.agents.pydantic_ai", "pydantic-ai"),
        ("agents", "import caselore.agents.openai_agents", "openai-agents"),
        ("jq", "caselore.agents.Extractor({'a': '.a'})", "jq"),
    ],
)
def test_missing_extra_is_named(package, code, extra):
    start = f"import sys, caselore.agents; assert {package!r} not in sys.modules; sys.modules[{package!r}] = None"
    done = subprocess.run([sys.executable, "-c", f"{start}; {code}"], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in done.stderr


def test_example_runs_without_a_key():
    pytest.importorskip("pydantic_ai")
    example = Path(__file__).parents[2] / "examples" / "agent.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert [line.rpartition(" ")[2] for line in printed.splitlines()[:3]] == ["failed", "worked", "worked"]


@pytest.mark.parametrize(
    "judge",
    [
        lambda output, run: (output, run.context) == ("Done", {"task": "Fix"}),
        lambda output, *, run: run.problem == "Fix",
        lambda run: run.output == "Done",
        lambda output, expected="Done": output == expected,
    ],
)
def test_judge_gets_the_run_if_it_asks_for_it(book, judge):
    remembered(book, judge=judge)(lambda task: "Done")("Fix")
    assert next(book.scan()).outcomes[0].success is True


def test_sync_function_has_an_async_judge_even_inside_an_event_loop(book):
    async def judge(output):
        await asyncio.sleep(0)
        return 0.75

    async def notebook():
        remembered(book, judge=judge)(lambda task: "Done")("Fix")

    asyncio.run(notebook())
    assert next(book.scan()).outcomes[0].success == 0.75


def test_function_is_called_again_for_each_try(book):
    @remembered(book, candidates=["a", "b", "c"], tries=3, judge=lambda output: output == "c")
    def work(task, attempt):
        return {"b": "b", "c": "c"}[attempt.agent]

    assert work("Fix the sink") == "c"
    outcomes = [(each.agent, each.success, each.exception) for each in next(book.scan()).outcomes]
    assert outcomes == [("a", False, "KeyError"), ("b", False, None), ("c", True, None)]


def test_reused_answer_has_the_functions_return_type(book, answered):
    def typed(task) -> Quote:
        return Quote(1)

    question, reusing = answered(book, {"pounds": 80}), remembered(book, reuse=0.9, audit=0)
    assert (reusing(typed)(question), reusing(lambda task: Quote(1))(question)) == (Quote(80), Quote(1))


def test_stop_iteration_reaches_the_caller_as_it_is(book):
    with pytest.raises(StopIteration):
        remembered(book)(lambda task: next(iter(())))("Fix")
    assert next(book.scan()).outcomes[0].exception == "StopIteration"
