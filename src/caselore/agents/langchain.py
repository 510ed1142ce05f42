"""Middleware for LangChain's agents, which run on LangGraph."""

import json
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Annotated, Any, NotRequired, Unpack

from caselore.agents.integration import BookSource, Integration, Options, Turn, append_brief
from caselore.agents.run import AgentRun
from caselore.attempts.callbacks import run_blocking
from caselore.cases.errors import requires_extra

with requires_extra("The LangChain middleware", "langchain"):
    from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
    from langchain.agents.middleware.types import ExtendedModelResponse, OmitFromInput, PrivateStateAttr
    from langchain.chat_models import init_chat_model
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage, HumanMessage, ToolCall, ToolMessage, convert_to_messages
    from langchain_core.runnables import ensure_config
    from langchain_core.tracers.context import register_configure_hook
    from langgraph.errors import ParentCommand
    from langgraph.types import Command
    from pydantic import TypeAdapter

__all__ = ["CaseloreMiddleware"]

_Handler = Callable[[Any], Awaitable[Any]]


class _State(AgentState[Any]):
    caselore: NotRequired[Annotated[dict[str, Any], OmitFromInput]]
    # In the graph's state, so that it is checkpointed, and an interrupted run can resume in another process.
    caselore_paused: NotRequired[Annotated[dict[str, Any] | None, PrivateStateAttr]]


class _ModelWatcher(BaseCallbackHandler):
    """Notes which model was called last. Middleware inside this one, such as a fallback, may change the request's."""

    run_inline = True
    model: str | None = None

    def on_chat_model_start(self, *arguments: Any, metadata: dict[str, Any] | None = None, **details: Any) -> None:
        self.model = (metadata or {}).get("ls_model_name")


_watcher: ContextVar[_ModelWatcher | None] = ContextVar("caselore_model_watcher", default=None)
register_configure_hook(_watcher, inheritable=True)


class CaseloreMiddleware(AgentMiddleware[Any, Any]):
    """Briefs each run of a LangChain agent with similar past runs, and retains it as a case.

    Use it as `create_agent(model, middleware=[CaseloreMiddleware(book)])`. The run's `result["caselore"]` has the
    case's `id`, and `degraded`; with `reuse`, also `reused` and `saved`.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        **options: Any of `Options`. The payload for rules is `{"prompt": ..., "context": ...}`, with the run's context.
            A candidate is a chat model, or a name for `init_chat_model`.

    Raises:
        InputError: An option is unknown or not valid.
    """

    state_schema = _State

    def __init__(self, book: BookSource, **options: Unpack[Options]) -> None:
        self._integration = Integration(book, options, _model_name)
        self._init_model = cache(init_chat_model)

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        """Only the id is fixed here. The store is asked at the first model call, after any redaction."""
        run = self._start(state["messages"], runtime, None, blocking=True)
        return {"caselore": run.info, "caselore_paused": {"pending": run.attempt.id}}

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        return self.before_agent(state, runtime)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        return run_blocking(self._call_model(request, _as_async(handler), blocking=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: _Handler) -> Any:
        return await self._call_model(request, handler, blocking=False)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return run_blocking(self._call_tool(request, _as_async(handler), blocking=True))

    async def awrap_tool_call(self, request: Any, handler: _Handler) -> Any:
        return await self._call_tool(request, handler, blocking=False)

    def after_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return run_blocking(self._finish(state, runtime, blocking=True))

    async def aafter_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await self._finish(state, runtime, blocking=False)

    async def _call_model(self, request: ModelRequest[Any], handler: _Handler, *, blocking: bool) -> Any:
        """No hook sees a run fail, so an exception here is recorded. If the run recovers, its end replaces that."""
        if (run := self._current_run(request.state, request.runtime, request.messages, blocking=blocking)) is None:
            return await handler(request)
        async with run:
            _record_results(run, request.messages)
            response = run.stored_answer(partial(_stored_response, request))
            if response is None or not await run.accepts(_output(response.structured_response, response.result)):
                response = await self._first_accepted(run, await _with_advice(run, request), handler)
            for key, call in _tool_calls(response):
                run.record_call(key, call["name"], call["args"])
            update = {"caselore": run.info, "caselore_paused": run.pause()}
        return ExtendedModelResponse(response, Command(update=update))

    async def _first_accepted(self, run: AgentRun, request: ModelRequest[Any], handler: _Handler) -> Any:
        """The chosen model's response, or the next one's if it raises or the judge rejects its final answer."""
        while True:
            if (model := self._integration.models.get(run.attempt.agent or "")) is not None:
                request = request.override(model=self._init_model(model) if isinstance(model, str) else model)
            with run.escalating():
                response = await _counted(run, request, handler)
                if not _is_final(response) or await run.accepts(_output(response.structured_response, response.result)):
                    return response

    async def _call_tool(self, request: Any, handler: _Handler, *, blocking: bool) -> Any:
        """Make a tool call, and end the run here if the call does: by raising, or by a handoff to the parent graph."""
        try:
            result = await handler(request)
        except ParentCommand:
            await self._end_in_tool(request, None, blocking=blocking)
            raise
        except BaseException as error:
            await self._end_in_tool(request, error, blocking=blocking)
            raise
        results = result if isinstance(result, list) else [result]
        if any(isinstance(item, Command) and item.graph == Command.PARENT for item in results):
            await self._end_in_tool(request, None, blocking=blocking)
        return result

    async def _end_in_tool(self, request: Any, error: BaseException | None, *, blocking: bool) -> None:
        if (run := self._current_run(request.state, request.runtime, None, blocking=blocking)) is None:
            return
        await run.__aenter__()
        call = request.tool_call
        reply = next(
            (message for message in reversed(request.state["messages"]) if isinstance(message, AIMessage)), None
        )
        key = _call_key(reply, call["id"])
        if error is None:
            run.record_call(key, call["name"], call["args"], "")
            run.record_cost()
        else:
            run.record_exception(key, call["name"], call["args"], error)
        await run.__aexit__(None, error, None)

    async def _finish(self, state: Mapping[str, Any], runtime: Any, *, blocking: bool) -> dict[str, Any] | None:
        if (run := self._current_run(state, runtime, None, blocking=blocking)) is None:
            return None
        messages = state["messages"]
        async with run:
            _record_results(run, messages)
            await run.finish(_output(state.get("structured_response"), messages[_prompt_index(messages) + 1 :]))
        return {"caselore": run.info, "caselore_paused": None}

    def _start(self, messages: Sequence[Any], runtime: Any, id: str | None, *, blocking: bool) -> AgentRun:
        # A summary of earlier turns comes as a user message too, and so carries the thread's task.
        prompts = [message for message in messages if isinstance(message, HumanMessage)]
        turn = Turn(
            [str(message.text) for message in prompts],
            agent=ensure_config().get("metadata", {}).get("lc_agent_name"),
            id=id,
            is_repeatable=bool(prompts) and messages[-1] is prompts[-1] and _is_plain_text(prompts[-1]),
        )
        return self._integration.start(turn, runtime.context, blocking=blocking)

    def _current_run(
        self, state: Mapping[str, Any], runtime: Any, messages: Sequence[Any] | None, *, blocking: bool
    ) -> AgentRun | None:
        """None for a run that began before this middleware was added, or that another one ended before its start."""
        if not (paused := state.get("caselore_paused")):
            return None
        if "pending" in paused:
            return self._start(messages or state["messages"], runtime, paused["pending"], blocking=blocking)
        return self._integration.resume(paused, runtime.context, blocking=blocking)


def _as_async(handler: Callable[[Any], Any]) -> _Handler:
    async def call(request: Any) -> Any:
        return handler(request)

    return call


async def _counted(run: AgentRun, request: ModelRequest[Any], handler: _Handler) -> Any:
    """Call the model, and record which one replied and at what cost."""
    watcher = _ModelWatcher()
    token = _watcher.set(watcher)
    try:
        response = await handler(request)
    finally:
        _watcher.reset(token)
        run.record_reply(watcher.model or _model_name(request.model), 0)
    for reply in response.result:
        if isinstance(reply, AIMessage):
            # Its tool calls are known by it, and the graph would give it an id only later.
            reply.id = reply.id or str(uuid.uuid4())
            name = reply.response_metadata.get("model_name") or reply.response_metadata.get("model")
            run.record_reply(name, reply.usage_metadata["total_tokens"] if reply.usage_metadata else 0)
    return response


def _model_name(model: Any) -> str | None:
    names = (getattr(model, attribute, None) for attribute in ("model_name", "model", "model_id", "name"))
    return next((name for name in names if isinstance(name, str) and name), None)


def _call_key(reply: Any, call_id: str | None) -> str:
    # Some providers number the calls anew in each reply.
    return f"{reply and reply.id}/{call_id}"


def _tool_calls(response: ModelResponse[Any]) -> Iterator[tuple[str, ToolCall]]:
    """The calls that tools will run. One that the response itself answers is the agent's structured output."""
    answered = {message.tool_call_id for message in response.result if isinstance(message, ToolMessage)}
    for reply in response.result:
        for call in reply.tool_calls if isinstance(reply, AIMessage) else ():
            if call["id"] not in answered:
                yield _call_key(reply, call["id"]), call


def _tool_results(messages: Sequence[Any]) -> Iterator[tuple[int, str, ToolCall]]:
    """The index of each tool's result, with the key and the call that it answers."""
    reply, calls = None, {}
    for index, message in enumerate(messages):
        if isinstance(message, AIMessage):
            reply, calls = message, {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and message.tool_call_id in calls:
            yield index, _call_key(reply, message.tool_call_id), calls[message.tool_call_id]


def _record_results(run: AgentRun, messages: Sequence[Any]) -> None:
    for index, key, call in _tool_results(messages):
        if run.has_call(key) and not run.has_result(key):
            result = messages[index]
            run.record_call(key, call["name"], call["args"], str(result.text), failed=result.status == "error")


def _is_final(response: ModelResponse[Any]) -> bool:
    if response.structured_response is not None:
        return not any(_tool_calls(response))
    return not any(isinstance(reply, AIMessage) and reply.tool_calls for reply in response.result)


def _output(structured_response: Any, messages: Sequence[Any]) -> Any:
    # The last message may be a tool's, if that returns directly.
    return structured_response if structured_response is not None or not messages else str(messages[-1].text)


def _stored_response(request: ModelRequest[Any], value: Any) -> ModelResponse[Any] | None:
    """A stored answer as the model's response, or None if it is not of the agent's output type."""
    if request.response_format is None:
        return ModelResponse([AIMessage(value)]) if isinstance(value, str) else None
    schema: Any = request.response_format.schema
    if isinstance(schema, dict):
        structured = value if isinstance(value, dict) else None
    else:
        structured = TypeAdapter(schema).validate_python(value)
    return None if structured is None else ModelResponse([AIMessage(json.dumps(value))], structured)


def _prompt_index(messages: Sequence[Any]) -> int:
    """The index of the last user message, or -1."""
    return max((index for index, message in enumerate(messages) if isinstance(message, HumanMessage)), default=-1)


def _is_plain_text(message: HumanMessage) -> bool:
    return all(block["type"] == "text" for block in message.content_blocks)


async def _with_advice(run: AgentRun, request: ModelRequest[Any]) -> ModelRequest[Any]:
    """The request with the examples, the brief and the lessons. It is a copy, so they never enter the thread."""
    messages: list[Any] = list(request.messages)

    def append(index: int, text: str) -> None:
        content = append_brief(messages[index].content, text, lambda part: {"type": "text", "text": part})
        messages[index] = messages[index].model_copy(update={"content": content})

    lessons = await run.lessons()
    for index, key, _ in _tool_results(request.messages):
        if key in lessons:
            append(index, lessons[key])
    if run.brief and (prompt := _prompt_index(messages)) >= 0:
        append(prompt, run.brief)
    start = next((index for index, message in enumerate(messages) if message.type != "system"), len(messages))
    messages[start:start] = convert_to_messages(run.attempt.examples)
    return request.override(messages=messages)
