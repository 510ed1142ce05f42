import asyncio

import pytest

pytest.importorskip("agents.testing")

from agents import Agent, RunConfig, RunState, SQLiteSession, function_tool, set_tracing_disabled
from agents.run import ModelInputData
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from caselore.agents.openai_agents import CaseloreRunner

set_tracing_disabled(True)
TASK = "Fix the leaking sink"


def says(text):
    return [assistant_message(text)]


def calling(name, **arguments):
    return [function_call(name, arguments, call_id=f"call-{name}")]


def inspect_pipe() -> str:
    return "Cracked"


async def streamed(runner, *given, **more):
    result = runner.run_streamed(*given, **more)
    assert [event async for event in result.stream_events()]
    return result


@pytest.fixture(params=["sync", "async", "streamed"])
def run(request):
    with asyncio.Runner() as loop:
        loop.get_loop()
        yield {
            "sync": CaseloreRunner.run_sync,
            "async": lambda runner, *given, **more: loop.run(runner.run(*given, **more)),
            "streamed": lambda *given, **more: loop.run(streamed(*given, **more)),
        }[request.param]


def test_second_run_is_briefed_with_the_first(book, run):
    model = ScriptedModel([calling("inspect_pipe"), says("Replace the trap"), calling("inspect_pipe"), says("Again")])
    agent = Agent("plumber", instructions="Be brief", model=model, tools=[function_tool(inspect_pipe)])
    runner = CaseloreRunner(book, judge=bool)
    first, second = run(runner, agent, TASK), run(runner, agent, TASK, id="second")
    entry = book.get(first.caselore["id"])
    assert (entry.case.problem, entry.case.solution) == (TASK, "Replace the trap")
    assert [step.action for step in entry.case.plan] == ["inspect_pipe"]
    assert [(each.agent, each.success) for each in entry.outcomes] == [("plumber", True)]
    assert [call.input[0]["content"].count("Replace the trap") for call in model.calls] == [0, 0, 1, 1]
    assert {call.system_instructions for call in model.calls} == {"Be brief"}
    assert second.caselore == {"id": "second", "degraded": False}
    assert [each.case_id for each in book.citations(source="second")] == [entry.case.id]


def test_brief_does_not_pile_up_in_a_session(seeded, run, tmp_path):
    model, session = ScriptedModel(map(says, ["One", "Two", "Three"])), SQLiteSession("s", tmp_path / "session.db")
    for _ in range(3):
        asked = [{"role": "user", "content": [{"type": "input_text", "text": TASK}]}]
        result = run(CaseloreRunner(seeded), Agent("plumber", model=model), asked, session=session)
    assert ["</precedents>" in str(each) for each in model.last_call.input if each["role"] == "user"] == [0, 0, 1]
    stored = asyncio.run(session.get_items())
    session.close()
    assert "</precedents>" not in str([stored, result.to_input_list(), asked])
    assert (len(stored), len(seeded)) == (6, 4)


def test_approval_pauses_and_resumes_as_one_case(seeded, run):
    model = ScriptedModel([calling("inspect_pipe"), says("Done")])
    agent = Agent("plumber", model=model, tools=[function_tool(inspect_pipe, needs_approval=True)])
    paused = run(CaseloreRunner(seeded), agent, TASK)
    assert len(seeded) == 1
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as other:
        state = other.run(RunState.from_string(agent, paused.to_state().to_string()))
    state.approve(state.get_interruptions()[0])
    run(CaseloreRunner(seeded), agent, state, id=paused.caselore["id"])
    case = seeded.get(paused.caselore["id"]).case
    assert (len(seeded), case.problem, case.solution) == (2, TASK, "Done")
    assert [step.action for step in case.plan] == ["inspect_pipe"]
    assert "Replace the trap" in model.last_call.input[0]["content"]


def test_handoff_is_briefed_and_an_agent_used_as_a_tool_is_not(seeded, run):
    model = ScriptedModel([calling("ask", input="Price?"), says("80"), calling("transfer_to_fitter"), says("Done")])
    tool = Agent("clerk", model=model).as_tool("ask", "Asks")
    run(CaseloreRunner(seeded), Agent("desk", model=model, tools=[tool], handoffs=[Agent("fitter", model=model)]), TASK)
    assert [str(call.input).count("</precedents>") for call in model.calls] == [1, 0, 1, 1]
    assert [[step.action for step in each.case.plan] for each in seeded.scan()] == [[], ["ask", "transfer_to_fitter"]]


@pytest.mark.parametrize("config", [RunConfig, dict])
def test_callers_own_filter_still_runs_first(seeded, run, config):
    def redact(call):
        return ModelInputData(input=[{"role": "user", "content": TASK}], instructions="Redacted")

    model = ScriptedModel([says("Done")])
    given = config(call_model_input_filter=redact)
    result = run(CaseloreRunner(seeded), Agent("plumber", model=model), f"{TASK} at 4 Mill Lane", run_config=given)
    assert seeded.get(result.caselore["id"]).case.problem == TASK
    assert model.last_call.system_instructions == "Redacted"
    assert "Replace the trap" in model.last_call.input[0]["content"]


@pytest.mark.parametrize(("error", "success"), [(OSError, False), (ConnectionError, None)])
def test_errors_are_raised_and_recorded(book, run, error, success):
    with pytest.raises(error, match="down"):
        run(CaseloreRunner(book, exclude=ConnectionError), Agent("a", model=ScriptedModel([error("down")])), TASK)
    assert [each.outcomes[0].success for each in book.scan()] == [success]


def test_cancelled_stream_is_not_judged(book):
    async def main():
        async def hang(call):
            result.cancel()
            await asyncio.Event().wait()

        agent = Agent("plumber", model=ScriptedModel([ModelStep.respond(hang)]))
        result = CaseloreRunner(book, judge=bool).run_streamed(agent, TASK)
        async for _ in result.stream_events():
            pass

    asyncio.run(main())
    assert [each.outcome_count for each in book.scan()] == [0]


def test_concurrent_runs_keep_their_own_context(book):
    users = [f"user{number}" for number in range(8)]
    book.retain_many(
        {"problem": f"{TASK} {user}", "solution": f"Secret of {user}", "meta": {"user": user}} for user in users
    )
    runner = CaseloreRunner(book, where=lambda run: {"meta.user": run["context"]}, timeout=60)
    agent = Agent("plumber", model=ScriptedModel([says("Done")] * 8))

    async def main():
        return await asyncio.gather(*(runner.run(agent, f"{TASK} {user}", context=user) for user in users))

    assert [book.get(each.caselore["id"]).case.problem.split()[-1] for each in asyncio.run(main())] == users
    for call in agent.model.calls:
        (user,) = [user for user in users if user in str(call.input)]
        assert f"Secret of {user}" in str(call.input)


def test_broken_store_degrades_the_run(broken, run):
    result = run(CaseloreRunner(broken), Agent("plumber", model=ScriptedModel([says("Done")])), TASK)
    assert (result.final_output, result.caselore["degraded"]) == ("Done", True)
