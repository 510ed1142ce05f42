"""Middleware for LangChain's agents, which run on LangGraph."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired, Unpack

from caselore import Attempt
from caselore.agents.integration import BookSource, Integration, Options, append_brief, run_info, tool_step
from caselore.cases.errors import requires_extra

with requires_extra("The LangChain middleware", "langchain"):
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
    """Briefs each run of a LangChain agent with similar past runs, and retains it as a case.

    Use it as `create_agent(model, middleware=[CaseloreMiddleware(book)])`. The run's `result["caselore"]` has the
    case's `id`, and `degraded`.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        **options: Any of `Options`. The payload for rules is `{"prompt": ..., "context": ...}`, with the run's context.

    Raises:
        InputError: An option is unknown or not valid.
    """

    state_schema = _State

    def __init__(self, book: BookSource, **options: Unpack[Options]) -> None:
        self._integration = Integration(book, options)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        """Only the id is fixed here. The store is asked at the first model call, after any redaction."""
        attempt = self._new_attempt(state["messages"], runtime)
        return {"caselore": run_info(attempt), "caselore_paused": {"pending": attempt.id}}

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        if (attempt := self._current_attempt(request.state, request.runtime, request.messages)) is None:
            return handler(request)
        with attempt:
            update = {"caselore": run_info(attempt), "caselore_paused": attempt.pause()}
        return ExtendedModelResponse(
            self._call_recording_errors(_with_brief(request, update), handler), Command(update=update)
        )

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if (attempt := self._current_attempt(request.state, request.runtime, request.messages)) is None:
            return await handler(request)
        async with attempt:
            update = {"caselore": run_info(attempt), "caselore_paused": attempt.pause()}
        return ExtendedModelResponse(
            await self._acall_recording_errors(_with_brief(request, update), handler), Command(update=update)
        )

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return self._call_recording_errors(request, handler)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await self._acall_recording_errors(request, handler)

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if (attempt := self._current_attempt(state, runtime)) is None:
            return None
        with attempt:
            self._finish(attempt, state)
        return {"caselore": run_info(attempt), "caselore_paused": None}

    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        if (attempt := self._current_attempt(state, runtime)) is None:
            return None
        async with attempt:
            self._finish(attempt, state)
        return {"caselore": run_info(attempt), "caselore_paused": None}

    def _call_recording_errors(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        """Make a model or tool call, and record the run if it raises, since no hook sees a run fail.

        If the run recovers, its end replaces the failure.
        """
        try:
            return handler(request)
        except BaseException:
            if (attempt := self._current_attempt(request.state, request.runtime)) is None:
                raise
            with attempt:
                attempt.finish(plan=_steps(request.state))
                raise

    async def _acall_recording_errors(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        try:
            return await handler(request)
        except BaseException:
            if (attempt := self._current_attempt(request.state, request.runtime)) is None:
                raise
            async with attempt:
                attempt.finish(plan=_steps(request.state))
                raise

    def _new_attempt(self, messages: list[Any], runtime: Any, id: str | None = None) -> Attempt:
        index = _prompt_index(messages)
        prompt = None if index < 0 else str(messages[index].text)
        name = ensure_config().get("metadata", {}).get("lc_agent_name")
        return self._integration.attempt(
            {"prompt": prompt, "context": runtime.context}, problem=prompt, agent=name, id=id
        )

    def _current_attempt(
        self, state: Mapping[str, Any], runtime: Any, messages: list[Any] | None = None
    ) -> Attempt | None:
        """The run's attempt.

        It is None for a run that began before this middleware was added, or that another one ended before its start.
        """
        if not (paused := state.get("caselore_paused")):
            return None
        if "pending" in paused:
            return self._new_attempt(messages or state["messages"], runtime, paused["pending"])
        return self._integration.resume(paused)

    def _finish(self, attempt: Attempt, state: Mapping[str, Any]) -> None:
        replies = [message for message in _current_turn(state) if isinstance(message, AIMessage)]
        tokens = sum(message.usage_metadata["total_tokens"] for message in replies if message.usage_metadata)
        if (output := state.get("structured_response")) is None:
            # A tool that returns directly has the last word.
            output = next((str(message.text) for message in reversed(_current_turn(state))), None)
        self._integration.finish(attempt, output, _steps(state), tokens)


def _prompt_index(messages: list[Any]) -> int:
    """The index of the last user message, or -1."""
    return max((index for index, message in enumerate(messages) if isinstance(message, HumanMessage)), default=-1)


def _current_turn(state: Mapping[str, Any]) -> list[Any]:
    """The messages after the last user message."""
    return list(state["messages"][_prompt_index(state["messages"]) + 1 :])


def _steps(state: Mapping[str, Any]) -> list[dict[str, Any]]:
    turn = _current_turn(state)
    succeeded = {
        message.tool_call_id: message.status != "error" for message in turn if isinstance(message, ToolMessage)
    }
    calls = (call for message in turn if isinstance(message, AIMessage) for call in message.tool_calls)
    return [tool_step(call["name"], succeeded.get(call["id"] or "")) for call in calls]


def _with_brief(request: ModelRequest[Any], update: Mapping[str, Any]) -> ModelRequest[Any]:
    """The request with the brief after the user's message. It is a copy, so the brief never enters the thread."""
    state: Any = {**request.state, **update}
    request, paused = request.override(state=state), update["caselore_paused"]
    if not paused["precedents"] or (index := _prompt_index(request.messages)) < 0:
        return request
    messages = list(request.messages)
    content = append_brief(messages[index].content, paused["brief"], lambda text: {"type": "text", "text": text})
    messages[index] = messages[index].model_copy(update={"content": content})
    return request.override(messages=messages)
