"""Middleware for LangChain's agents, which run on LangGraph."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired, Unpack

from caselore.agents.extras import needing
from caselore.agents.memory import Memory, Options, Source, joined, mark, step
from caselore.attempts import Attempt

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest
    from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.runnables import ensure_config

__all__ = ["CaseloreMiddleware"]


class _State(AgentState[Any]):
    caselore: NotRequired[Annotated[dict[str, Any], OmitFromInput]]
    # In the graph's state, so that it is checkpointed, and an interrupted run can resume in another process.
    caselore_paused: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class CaseloreMiddleware(AgentMiddleware[Any, Any]):
    """`create_agent(model, middleware=[CaseloreMiddleware(book)])`. The result's "caselore" has `id` and `degraded`."""

    state_schema = _State

    def __init__(self, book: Source, **options: Unpack[Options]) -> None:
        self._memory = Memory(book, options)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        with self._attempt(state, runtime) as attempt:
            return {"caselore": mark(attempt), "caselore_paused": attempt.pause()}

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        async with self._attempt(state, runtime) as attempt:
            return {"caselore": mark(attempt), "caselore_paused": attempt.pause()}

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        return self._watch(_briefed(request), handler)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self._watch_async(_briefed(request), handler)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return self._watch(request, handler)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self._watch_async(request, handler)

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if (attempt := self._resumed(state)) is None:
            return None
        with attempt:
            self._finish(attempt, state)
        return {"caselore": mark(attempt), "caselore_paused": None}

    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if (attempt := self._resumed(state)) is None:
            return None
        async with attempt:
            self._finish(attempt, state)
        return {"caselore": mark(attempt), "caselore_paused": None}

    # No hook sees a run fail, so its calls are watched. If the run recovers, its end replaces the failure.
    def _watch(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(request)
        except BaseException:
            if (attempt := self._resumed(request.state)) is None:
                raise
            with attempt:
                attempt.finish(plan=_plan(request.state))
                raise

    async def _watch_async(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            return await handler(request)
        except BaseException:
            if (attempt := self._resumed(request.state)) is None:
                raise
            async with attempt:
                attempt.finish(plan=_plan(request.state))
                raise

    def _attempt(self, state: Mapping[str, Any], runtime: Any) -> Attempt:
        messages = state["messages"]
        prompt = None if (place := _asked_at(messages)) < 0 else str(messages[place].text)
        name = ensure_config().get("metadata", {}).get("lc_agent_name")
        return self._memory.attempt({"prompt": prompt, "context": runtime.context}, problem=prompt, agent=name)

    def _resumed(self, state: Mapping[str, Any]) -> Attempt | None:
        """None for a run that began before this middleware was added, or that another one ended before its start."""
        return self._memory.resume(paused) if (paused := state.get("caselore_paused")) else None

    def _finish(self, attempt: Attempt, state: Mapping[str, Any]) -> None:
        replies = [each for each in _turn(state) if isinstance(each, AIMessage)]
        tokens = sum(each.usage_metadata["total_tokens"] for each in replies if each.usage_metadata)
        if (output := state.get("structured_response")) is None:
            # A tool that returns directly has the last word.
            output = next((str(each.text) for each in reversed(_turn(state))), None)
        self._memory.finish(attempt, output, _plan(state), tokens)


def _asked_at(messages: list[Any]) -> int:
    return max((place for place, each in enumerate(messages) if isinstance(each, HumanMessage)), default=-1)


def _turn(state: Mapping[str, Any]) -> list[Any]:
    return list(state["messages"][_asked_at(state["messages"]) + 1 :])


def _plan(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    turn = _turn(state)
    worked = {each.tool_call_id: each.status != "error" for each in turn if isinstance(each, ToolMessage)}
    calls = (call for each in turn if isinstance(each, AIMessage) for call in each.tool_calls)
    return [step(call["name"], worked.get(call["id"] or "")) for call in calls]


def _briefed(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """Only the request changes, so the brief never enters the thread's messages."""
    paused: Any = request.state.get("caselore_paused")
    if not paused or not paused["precedents"] or (place := _asked_at(request.messages)) < 0:
        return request
    messages = list(request.messages)
    content = joined(messages[place].content, paused["brief"], lambda text: {"type": "text", "text": text})
    messages[place] = messages[place].model_copy(update={"content": content})
    return request.override(messages=messages)
