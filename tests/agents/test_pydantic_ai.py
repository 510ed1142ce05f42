import asyncio

import pytest

pytest.importorskip("pydantic_ai")

from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from caselore.agents.pydantic_ai import CaseloreCapability

TASK = "Fix the leaking sink"


class Model(TestModel):
    def __init__(self, **options):
        super().__init__(**options)
        self.seen = []

    def _request(self, messages, *rest, **more):
        self.seen.append([part.content for each in messages for part in each.parts if "prompt" in part.part_kind])
        return super()._request(messages, *rest, **more)


class Quote(BaseModel):
    pounds: int


def inspect_pipe() -> str:
    return "Cracked"


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "async":
        yield lambda agent, *given, **more: asyncio.run(agent.run(*given, **more))
    else:
        with asyncio.Runner() as runner:
            runner.get_loop()
            yield lambda agent, *given, **more: agent.run_sync(*given, **more)


def test_second_run_is_briefed_with_the_first(book, run):
    model, memory = Model(custom_output_text="Replace the trap"), CaseloreCapability(book, judge=bool)
    agent = Agent(model, name="plumber", system_prompt="Be brief", tools=[inspect_pipe], capabilities=[memory])
    first, second = run(agent, TASK), run(agent, TASK)
    entry = book.get(first.run_id)
    assert (entry.case.problem, entry.case.solution) == (TASK, "Replace the trap")
    assert [(step.action, step.success) for step in entry.case.plan] == [("inspect_pipe", True)]
    (outcome,) = entry.outcomes
    assert (outcome.agent, outcome.success, outcome.results) == ("plumber", True, {"tokens": first.usage.total_tokens})
    assert model.seen[:2] == [["Be brief", TASK]] * 2
    assert [(system, user.count("Replace the trap")) for system, user in model.seen[2:]] == [("Be brief", 1)] * 2
    assert second.response.metadata["caselore"] == {"id": second.run_id, "degraded": False}


@pytest.mark.parametrize("output_type", [str, Quote])
def test_brief_does_not_pile_up_in_a_conversation(seeded, run, output_type):
    model, history = Model(), []
    agent = Agent(model, output_type=output_type, capabilities=[CaseloreCapability(seeded)])
    for _ in range(3):
        history = run(agent, [TASK], message_history=history).all_messages()
    assert ["</precedents>" in str(each) for each in model.seen[-1]] == [False, False, True]
    assert "</precedents>" not in str(history)
    assert len(seeded) == 4


def test_structured_output_is_the_solution(book, run):
    result = run(Agent(Model(), output_type=Quote, capabilities=[CaseloreCapability(book)]), TASK)
    assert book.get(result.run_id).case.solution == {"pounds": result.output.pounds}


def test_streamed_run_is_briefed_and_retained(seeded):
    model = Model(custom_output_text="Tighten the nut")

    async def main():
        async with Agent(model, capabilities=[CaseloreCapability(seeded)]).run_stream(TASK) as stream:
            assert [text async for text in stream.stream_text()][-1] == "Tighten the nut"
        return stream.new_messages()[0].metadata["caselore"]["id"]

    assert seeded.get(asyncio.run(main())).case.solution == "Tighten the nut"
    assert "Replace the trap" in model.seen[0][0]


def test_deferred_tool_pauses_and_resumes_as_one_case(seeded, run):
    model, tools = Model(custom_output_text="Done"), [Tool(inspect_pipe, requires_approval=True)]
    agent = Agent(
        model, output_type=[str, DeferredToolRequests], tools=tools, capabilities=[CaseloreCapability(seeded)]
    )
    paused = run(agent, TASK)
    assert len(seeded) == 1
    approved = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
    run(agent, message_history=paused.all_messages(), deferred_tool_results=approved)
    case = seeded.get(paused.run_id).case
    assert (len(seeded), case.problem, case.solution, case.plan[0].success) == (2, TASK, "Done", True)
    assert "Replace the trap" in model.seen[-1][0]


@pytest.mark.parametrize(("error", "success"), [(OSError, False), (ConnectionError, None)])
def test_errors_are_raised_and_recorded(book, run, error, success):
    def burst() -> str:
        raise error("flooded")

    with pytest.raises(error, match="flooded"):
        run(Agent(Model(), tools=[burst], capabilities=[CaseloreCapability(book, exclude=ConnectionError)]), TASK)
    assert [(each.case.plan[0].action, each.outcomes[0].success) for each in book.scan()] == [("burst", success)]


def test_cancelled_run_is_no_failure(book):
    async def main():
        async def hang(messages, info):
            task.cancel()
            await asyncio.Event().wait()

        task = asyncio.create_task(Agent(FunctionModel(hang), capabilities=[CaseloreCapability(book)]).run(TASK))
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [each.outcome_count for each in book.scan()] == [0]


def test_concurrent_runs_keep_their_own_context(book):
    users = [f"user{number}" for number in range(8)]
    book.retain_many(
        {"problem": f"{TASK} {user}", "solution": f"Secret of {user}", "meta": {"user": user}} for user in users
    )
    model, memory = Model(), CaseloreCapability(book, where=lambda run: {"meta.user": run["context"]}, timeout=60)
    agent = Agent(model, deps_type=str, tools=[inspect_pipe], capabilities=[memory])

    async def main():
        return await asyncio.gather(*(agent.run(f"{TASK} {user}", deps=user) for user in users))

    assert [book.get(each.run_id).case.problem.split()[-1] for each in asyncio.run(main())] == users
    for (prompt,) in model.seen:
        (user,) = [user for user in users if user in prompt]
        assert f"Secret of {user}" in prompt


def test_broken_store_degrades_the_run(broken, run):
    result = run(Agent(Model(custom_output_text="Done"), capabilities=[CaseloreCapability(broken)]), TASK)
    assert (result.output, result.response.metadata["caselore"]["degraded"]) == ("Done", True)


def test_model_that_replied_after_a_fallback_is_the_agent(book, run):
    def down(messages, info):
        raise ModelAPIError("first", "down")

    models = FallbackModel(FunctionModel(down, model_name="first"), TestModel(model_name="second"))
    agent = Agent(models, capabilities=[CaseloreCapability(book)])
    assert [book.get(run(agent, TASK).run_id).outcomes[0].agent for _ in range(2)] == ["second"] * 2


def test_tool_that_asks_for_a_retry_is_a_failed_step_even_if_history_is_trimmed(book, run):
    calls = []

    def bash() -> str:
        calls.append(None)
        if len(calls) == 1:
            raise ModelRetry("this repo uses pnpm")
        return "12 passed"

    def respond(messages, info):
        return ModelResponse([ToolCallPart("bash", {}, "same-id") if len(calls) < 4 else TextPart("Done")])

    trim = ProcessHistory(lambda messages: messages[:1] + messages[1:][-2:])
    result = run(Agent(FunctionModel(respond), tools=[bash], capabilities=[trim, CaseloreCapability(book)]), TASK)
    assert [step.error or step.output for step in book.get(result.run_id).case.plan] == [
        "this repo uses pnpm",
        *["12 passed"] * 3,
    ]


def test_streamed_answer_stands_and_a_stored_one_is_streamed(book, answered):
    async def stream(question, **options):
        async with Agent(
            Model(custom_output_text="Own"), capabilities=[CaseloreCapability(book, **options)]
        ).run_stream(question) as result:
            return await result.get_output(), result

    candidates = {name: Model(custom_output_text=name) for name in ("small", "large")}
    output, result = asyncio.run(stream(TASK, candidates=candidates, tries=2, judge=lambda text: False))
    assert (output, [(each.agent, each.success) for each in book.get(result.run_id).outcomes]) == (
        "small",
        [("small", False)],
    )
    assert asyncio.run(stream(answered(book, "Open 9 to 5"), reuse=0.9, audit=0))[0] == "Open 9 to 5"
