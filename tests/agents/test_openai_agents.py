import asyncio
from itertools import product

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


SERVER_HOLDS_HISTORY = [
    {"conversation_id": "conv"},
    {"previous_response_id": "resp"},
    {"auto_previous_response_id": True},
]


@pytest.mark.parametrize("history", SERVER_HOLDS_HISTORY)
def test_server_is_sent_the_message_and_the_brief_once(seeded, run, history):
    model = ScriptedModel([calling("inspect_pipe"), says("Done")])
    agent = Agent("plumber", model=model, tools=[function_tool(inspect_pipe)])
    result = run(CaseloreRunner(seeded), agent, TASK, **history)
    first, second = model.calls
    assert (first.input[0]["content"], str(first.input).count("</precedents>")) == (TASK, 1)
    assert [item["type"] for item in second.input] == ["function_call_output"]
    assert [step.output for step in seeded.get(result.caselore["id"]).case.plan] == ["Cracked"]


@pytest.mark.parametrize("history", [{}, *SERVER_HOLDS_HISTORY])
def test_run_resumes_with_added_input_as_the_same_task(seeded, run, history):
    model = ScriptedModel([calling("inspect_pipe"), says("Done")])
    agent = Agent("plumber", model=model, tools=[function_tool(inspect_pipe, needs_approval=True)])
    paused = run(CaseloreRunner(seeded), agent, TASK, **history)
    state = paused.to_state()
    state.approve(state.get_interruptions()[0])
    state.add_input("Fix the leaking sink in the loft too")
    run(CaseloreRunner(seeded), agent, state, id=paused.caselore["id"])
    case = seeded.get(paused.caselore["id"]).case
    assert (case.problem, case.solution, [step.output for step in case.plan]) == (TASK, "Done", ["Cracked"])
    sent = str(model.last_call.input)
    assert (sent.count("in the loft"), sent.count("</precedents>")) == (1, 0 if history else 1)


@pytest.mark.parametrize("link", ["conversation_id", "previous_response_id"])
def test_turn_carries_the_task_that_only_the_server_holds(book, run, link):
    tasks, runner, links = ["Refund the broken kettle", "Upgrade my flight"], CaseloreRunner(book), {}
    for turn, (task, text) in enumerate([*zip(tasks, tasks, strict=True), *product(tasks, ["It is urgent", "Yes"])]):
        agent = Agent("desk", model=ScriptedModel([ModelStep(output=says("Done"), response_id=f"resp-{turn}")]))
        result = run(runner, agent, text, **{link: task if link == "conversation_id" else links.get(task)})
        links[task] = result.last_response_id
    problems = [entry.case.problem for entry in book.scan()]
    assert problems[3::2] == [f"{task}\n\nIt is urgent\n\nYes" for task in tasks]


def test_lesson_reaches_a_server_once(book, run):
    failed = {"action": "bash", "params": {"command": "npm test"}, "error": "Error: this repo uses pnpm"}
    fixed = {"action": "bash", "params": {"command": "pnpm test"}, "success": True}
    book.retain({"problem": "Check the build", "plan": [failed, fixed]}, [{"success": True}])

    def bash(command: str) -> str:
        return failed["error"]

    model = ScriptedModel([calling("bash", command="npm test"), calling("inspect_pipe"), says("Done")])
    agent = Agent("dev", model=model, tools=[function_tool(bash), function_tool(inspect_pipe)])
    run(CaseloreRunner(book), agent, TASK, conversation_id="conv")
    assert [("pnpm test" in str(call.input), len(call.input)) for call in model.calls] == [(0, 1), (1, 2), (0, 1)]


def test_steps_survive_an_error_that_carries_no_run_data(book, run):
    model = ScriptedModel([calling("inspect_pipe"), OSError("down")])
    with pytest.raises(OSError, match="down"):
        run(CaseloreRunner(book), Agent("plumber", model=model, tools=[function_tool(inspect_pipe)]), TASK)
    assert [step.output for entry in book.scan() for step in entry.case.plan] == ["Cracked"]


def test_reused_answer_is_kept_in_the_session(book, run, answered, tmp_path):
    session, question = SQLiteSession("s", tmp_path / "session.db"), answered(book, "Open 9 to 5")
    run(CaseloreRunner(book, reuse=0.9, audit=0), Agent("desk", model=ScriptedModel()), question, session=session)
    asked, answer = asyncio.run(session.get_items())
    session.close()
    assert (asked["content"], answer["content"][0]["text"]) == (question, "Open 9 to 5")


def test_candidates_replace_the_configured_model_for_the_starting_agent_only(book, run):
    chosen, configured = ScriptedModel([calling("ask", input="Price?"), says("Done")]), ScriptedModel([says("80")])
    agent = Agent("desk", tools=[Agent("clerk").as_tool("ask", "Asks")])
    run(CaseloreRunner(book, candidates={"chosen": chosen}), agent, TASK, run_config=RunConfig(model=configured))
    assert [(entry.case.plan[0].output, entry.outcomes[0].agent) for entry in book.scan()] == [("80", "chosen")]
