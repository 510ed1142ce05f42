"""Middleware for LangChain's agents, which run on LangGraph."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired, Unpack

from caselore.agents.extractor import needing
from caselore.agents.integration import Integration, Options, Source, joined, mark, step
from caselore.attempts import Attempt

with needing("langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest
    from langchain.agents.middleware.types import ExtendedModelResponse, OmitFromInput, PrivateStateAttr
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.runnables import ensure_config
    from langgraph.types import Command

__all__ = ["CaseloreMiddleware"]


class _State(AgentState[Any]):
    caselore: NotRequired[Annotated[dict[str, Any], OmitFromInput]]
    # In the graph's state, so that it is checkpointed, and an interrupted run can resume in another process.
    caselore_paused: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class CaseloreMiddleware(AgentMiddleware[Any, Any]):
    """`create_agent(model, middleware=[CaseloreMiddleware(book)])`. The result's "caselore" has `id` and `degraded`."""

    state_schema = _State

    def __init__(self, book: Source, **options: Unpack[Options]) -> None:
        self._memory = Integration(book, options)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        """Only the id is fixed here. The store is asked at the first model call, after any redaction."""
        attempt = self._attempt(state["messages"], runtime)
        return {"caselore": mark(attempt), "caselore_paused": {"pending": attempt.id}}

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        if (attempt := self._current(request.state, request.runtime, request.messages)) is None:
            return handler(request)
        with attempt:
            kept = {"caselore": mark(attempt), "caselore_paused": attempt.pause()}
        return ExtendedModelResponse(self._watch(_briefed(request, kept), handler), Command(update=kept))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if (attempt := self._current(request.state, request.runtime, request.messages)) is None:
            return await handler(request)
        async with attempt:
            kept = {"caselore": mark(attempt), "caselore_paused": attempt.pause()}
        return ExtendedModelResponse(await self._watch_async(_briefed(request, kept), handler), Command(update=kept))

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return self._watch(request, handler)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self._watch_async(request, handler)

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if (attempt := self._current(state, runtime)) is None:
            return None
        with attempt:
            self._finish(attempt, state)
        return {"caselore": mark(attempt), "caselore_paused": None}

    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if (attempt := self._current(state, runtime)) is None:
            return None
        async with attempt:
            self._finish(attempt, state)
        return {"caselore": mark(attempt), "caselore_paused": None}

    # No hook sees a run fail, so its calls are watched. If the run recovers, its end replaces the failure.
    def _watch(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(request)
        except BaseException:
            if (attempt := self._current(request.state, request.runtime)) is None:
                raise
            with attempt:
                attempt.finish(plan=_plan(request.state))
                raise

    async def _watch_async(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            return await handler(request)
        except BaseException:
            if (attempt := self._current(request.state, request.runtime)) is None:
                raise
            async with attempt:
                attempt.finish(plan=_plan(request.state))
                raise

    def _attempt(self, messages: list[Any], runtime: Any, id: str | None = None) -> Attempt:
        prompt = None if (place := _asked_at(messages)) < 0 else str(messages[place].text)
        name = ensure_config().get("metadata", {}).get("lc_agent_name")
        return self._memory.attempt({"prompt": prompt, "context": runtime.context}, problem=prompt, agent=name, id=id)

    def _current(self, state: Mapping[str, Any], runtime: Any, messages: list[Any] | None = None) -> Attempt | None:
        """None for a run that began before this middleware was added, or that another one ended before its start."""
        if not (paused := state.get("caselore_paused")):
            return None
        if "pending" in paused:
            return self._attempt(messages or state["messages"], runtime, paused["pending"])
        return self._memory.resume(paused)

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


def _briefed(request: ModelRequest[Any], kept: Mapping[str, Any]) -> ModelRequest[Any]:
    """Only the request changes, so the brief never enters the thread's messages."""
    state: Any = {**request.state, **kept}
    request, paused = request.override(state=state), kept["caselore_paused"]
    if not paused["precedents"] or (place := _asked_at(request.messages)) < 0:
        return request
    messages = list(request.messages)
    content = joined(messages[place].content, paused["brief"], lambda text: {"type": "text", "text": text})
    messages[place] = messages[place].model_copy(update={"content": content})
    return request.override(messages=messages)
