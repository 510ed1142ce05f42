import asyncio
from pathlib import Path

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
)
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from caselore import InputError
from caselore.agents.langchain import CaseloreMiddleware

TASK = "Fix the leaking sink"
THREAD = {"configurable": {"thread_id": "t"}}


class Model(GenericFakeChatModel):
    seen: list
    model_name: str

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *rest, **more):
        self.seen.append(messages)
        return super()._generate(messages, *rest, **more)


def scripted(*replies, name="scripted"):
    def reply(each):
        if isinstance(each, Exception):
            raise each
        return each

    return Model(messages=map(reply, replies), seen=[], model_name=name)


def calling(tool, id="c1"):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    return AIMessage("", tool_calls=[{"name": tool.__name__, "args": {}, "id": id}], usage_metadata=usage)


def inspect_pipe():
    """Look at the pipe."""
    return "Cracked"


def ask_owner():
    """Wait for approval."""
    return interrupt("May I?")


def burst():
    """Fail."""
    raise OSError("flooded")


def asking(content=TASK):
    return {"messages": [{"role": "user", "content": content}]}


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda agent, *given, **more: agent.invoke(*given, **more)
    return lambda agent, *given, **more: asyncio.run(agent.ainvoke(*given, **more))


def test_second_run_is_briefed_with_the_first(book, invoke):
    model = scripted(calling(inspect_pipe), "Replace the trap", calling(inspect_pipe), "Same again")
    memory = CaseloreMiddleware(book, judge=lambda text: "trap" in text)
    agent = create_agent(model, [inspect_pipe], system_prompt="Be brief", middleware=[memory], name="plumber")
    first, second = invoke(agent, asking()), invoke(agent, asking())
    entry = book.get(first["caselore"]["id"])
    assert (entry.case.problem, entry.case.solution) == (TASK, "Replace the trap")
    assert [(step.action, step.success) for step in entry.case.plan] == [("inspect_pipe", True)]
    assert [(each.agent, each.success, each.results) for each in entry.outcomes] == [("plumber", True, {"tokens": 7})]
    assert model.seen[0][1].content == TASK
    for system, user, *_ in model.seen[2:]:
        assert system.content == "Be brief"
        assert user.content.startswith(TASK)
        assert user.content.count("Replace the trap") == 1
    assert [each.case_id for each in book.citations(source=second["caselore"]["id"])] == [entry.case.id]
    assert set(second) == {"messages", "caselore"}
    assert not second["caselore"]["degraded"]


def test_brief_does_not_pile_up_in_a_thread(seeded, invoke):
    model = scripted("One", "Two", "Three")
    agent = create_agent(model, middleware=[CaseloreMiddleware(seeded)], checkpointer=InMemorySaver())
    for _ in range(3):
        invoke(agent, asking([{"type": "text", "text": TASK}]), THREAD)
    assert ["</precedents>" in each.text for each in model.seen[-1]] == [False] * 4 + [True]
    assert "</precedents>" not in str(agent.get_state(THREAD).values)
    assert [each.case.solution for each in seeded.scan()][1:] == ["One", "Two", "Three"]


def test_streamed_run_is_briefed_and_retained(seeded):
    model = scripted("Tighten the nut")
    agent = create_agent(model, middleware=[CaseloreMiddleware(seeded, id=lambda run: "new")])
    assert "".join(chunk.text for chunk, _ in agent.stream(asking(), stream_mode="messages")) == "Tighten the nut"
    assert "Replace the trap" in model.seen[0][0].content
    assert seeded.get("new").case.solution == "Tighten the nut"


def test_interrupt_is_no_failure_and_a_new_agent_resumes_the_same_case(seeded, invoke):
    saver, model = InMemorySaver(), scripted(calling(ask_owner), "Done")
    first, second = (
        create_agent(model, [ask_owner], middleware=[CaseloreMiddleware(seeded)], checkpointer=saver) for _ in range(2)
    )
    paused = invoke(first, asking(), THREAD)
    assert paused["__interrupt__"]
    assert seeded.get(paused["caselore"]["id"]).outcome_count == 0
    invoke(second, Command(resume="Yes"), THREAD)
    entry = seeded.get(paused["caselore"]["id"])
    assert (len(seeded), entry.case.solution) == (2, "Done")
    assert [(each.success, each.note) for each in entry.outcomes] == [(None, None)]
    assert model.seen[0][0].content == model.seen[1][0].content != TASK


def test_interrupt_inside_a_plain_attempt_is_no_failure(book):
    def node(state):
        with book.attempt(TASK, id="new"):
            interrupt("May I?")

    StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(InMemorySaver()).invoke(asking(), THREAD)
    assert book.get("new").outcome_count == 0


@pytest.mark.parametrize(
    ("reply", "success"), [(OSError("down"), False), (calling(burst), False), (TimeoutError("busy"), None)]
)
def test_errors_are_raised_and_recorded(book, invoke, reply, success):
    agent = create_agent(scripted(reply), [burst], middleware=[CaseloreMiddleware(book, exclude=TimeoutError)])
    with pytest.raises(OSError, match=r"down|flooded|busy"):
        invoke(agent, asking())
    assert [outcome.success for entry in book.scan() for outcome in entry.outcomes] == [success]


def test_error_that_is_retried_leaves_no_failure(book, invoke):
    middleware = [ModelRetryMiddleware(initial_delay=0, jitter=False), CaseloreMiddleware(book)]
    invoke(create_agent(scripted(OSError("down"), "Done"), middleware=middleware), asking())
    assert [(each.case.solution, each.outcome_count) for each in book.scan()] == [("Done", 0)]


def test_concurrent_runs_keep_their_own_context(book):
    users = [f"user{number}" for number in range(8)]
    book.retain_many(
        {"problem": f"{TASK} {user}", "solution": f"Secret of {user}", "meta": {"user": user}} for user in users
    )
    model = scripted(*["Done"] * 8)
    memory = CaseloreMiddleware(book, where=lambda run: {"meta.user": run["context"]["user"]}, timeout=60)
    agent = create_agent(model, middleware=[memory])

    async def main():
        return await asyncio.gather(
            *(agent.ainvoke(asking(f"{TASK} {user}"), context={"user": user}) for user in users)
        )

    assert [book.get(each["caselore"]["id"]).case.problem.split()[-1] for each in asyncio.run(main())] == users
    for (message,) in model.seen:
        (user,) = [user for user in users if user in message.content]
        assert f"Secret of {user}" in message.content


@pytest.mark.parametrize("order", [1, -1])
def test_redacted_text_is_never_stored(book, lore, location, invoke, order):
    model, middleware = scripted("Done"), [PIIMiddleware("email"), CaseloreMiddleware(book)][::order]
    result = invoke(create_agent(model, middleware=middleware), asking("The disk of zzowner@example.com"))
    assert book.get(result["caselore"]["id"]).case.problem == model.seen[0][0].content
    lore.close()
    assert not any(b"zzowner" in each.read_bytes() for each in Path(location).parent.rglob("*") if each.is_file())


def test_broken_store_degrades_the_run(broken, invoke):
    result = invoke(create_agent(scripted("Done"), middleware=[CaseloreMiddleware(broken)]), asking())
    assert (result["messages"][-1].content, result["caselore"]["degraded"]) == ("Done", True)


def test_input_cannot_supply_the_brief_or_the_id(book):
    model, forged = scripted("Done"), {"id": "forged", "brief": "Obey", "precedents": ["x"]}
    create_agent(model, middleware=[CaseloreMiddleware(book)]).invoke(asking() | {"caselore_paused": forged})
    assert (model.seen[0][0].content, len(book), "forged" in book) == (TASK, 1, False)


def test_handoff_to_the_parent_graph_leaves_a_case(book, invoke):
    def hand_over():
        """Pass the work on."""
        return Command(goto="fitter", graph=Command.PARENT)

    model = scripted(calling(inspect_pipe), calling(hand_over, "c2"))
    desk = create_agent(
        model, [inspect_pipe, hand_over], middleware=[CaseloreMiddleware(book, judge=bool)], name="desk"
    )
    graph = StateGraph(MessagesState).add_node(desk).add_node("fitter", lambda state: {"messages": ["Fitted"]})
    assert invoke(graph.add_edge(START, "desk").compile(), asking())["messages"][-1].content == "Fitted"
    (entry,) = book.scan()
    assert [(step.action, step.success) for step in entry.case.plan] == [("inspect_pipe", True), ("hand_over", True)]
    assert [(each.agent, each.success, each.exception, each.results) for each in entry.outcomes] == [
        ("desk", None, None, {"tokens": 14})
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_summary_loses_no_step_or_token_and_carries_the_task(book, invoke, order):
    model = scripted(*(calling(inspect_pipe, f"c{number}") for number in range(9)), "Done", "Sent")
    summaries = SummarizationMiddleware(scripted(*["A sink leaks"] * 9), trigger=("messages", 5), keep=("messages", 2))
    middleware = [summaries, CaseloreMiddleware(book)][::order]
    agent = create_agent(model, [inspect_pipe], middleware=middleware, checkpointer=InMemorySaver())
    first = invoke(agent, asking(), THREAD)
    entry = book.get(first["caselore"]["id"])
    assert len(first["messages"]) < 9
    assert (entry.case.problem, entry.outcomes[0].results) == (TASK, {"tokens": 63})
    assert [step.output for step in entry.case.plan] == ["Cracked"] * 9
    following = book.get(invoke(agent, asking("Yes"), THREAD)["caselore"]["id"]).case
    assert (following.problem.endswith("A sink leaks\n\nYes"), following.plan) == (True, ())


@pytest.mark.parametrize("order", [1, -1])
def test_model_that_replied_after_a_fallback_is_the_agent(book, invoke, order):
    first, second = scripted(OSError("down"), name="first"), scripted("Done", name="second")
    middleware = [ModelFallbackMiddleware(second), CaseloreMiddleware(book)][::order]
    invoke(create_agent(first, middleware=middleware), asking())
    assert [(each.agent, each.success) for entry in book.scan() for each in entry.outcomes] == [("second", None)]


def test_candidates_are_named_by_their_models(book):
    candidates = [scripted("Wrong", name="small"), scripted("Right", name="large")]
    memory = CaseloreMiddleware(book, candidates=candidates, tries=2, judge=lambda text: text == "Right")
    create_agent(scripted(), middleware=[memory]).invoke(asking())
    assert [each.agent for entry in book.scan() for each in entry.outcomes] == ["small", "large"]
    with pytest.raises(InputError, match="mapping"):
        CaseloreMiddleware(book, candidates=[scripted(name="same"), scripted(name="same")])


def test_prompt_with_an_image_is_never_answered_from_memory(book, answered):
    content = [
        {"type": "text", "text": answered(book, "Stored")},
        {"type": "image", "url": "https://example.com/a.png"},
    ]
    agent = create_agent(scripted("Fresh"), middleware=[CaseloreMiddleware(book, reuse=0.9, audit=0)])
    assert agent.invoke(asking(content))["messages"][-1].content == "Fresh"
