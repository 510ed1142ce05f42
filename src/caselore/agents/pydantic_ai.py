"""A capability for pydantic-ai's agents."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self, Unpack

from caselore.agents.integration import BookSource, Integration, Options, Turn, append_brief
from caselore.agents.run import AgentRun
from caselore.cases.errors import requires_extra

with requires_extra("The pydantic-ai capability", "pydantic-ai"):
    from pydantic_ai import (
        AgentRunResult,
        CallToolsNode,
        DeferredToolRequests,
        ModelRequestNode,
        RetryModelRequest,
        RunContext,
    )
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
    from pydantic_ai.exceptions import SkipModelRequest
    from pydantic_ai.messages import (
        ModelMessage,
        ModelRequest,
        ModelResponse,
        SystemPromptPart,
        TextContent,
        TextPart,
        ToolCallPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import Model, ModelRequestContext, ModelRequestParameters, infer_model
    from pydantic_graph import End

__all__ = ["CaseloreCapability"]

_NO_RESULT = ("interrupted", "skipped")


class CaseloreCapability(AbstractCapability[Any]):
    """Briefs each run of a pydantic-ai agent with similar past runs, and retains it as a case.

    Use it as `Agent(model, capabilities=[CaseloreCapability(book)])`. The run's `result.response.metadata["caselore"]`
    has the case's `id`, which by default is the `run_id`, and `degraded`; with `reuse`, also `reused` and `saved`.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        **options: Any of `Options`. The payload for rules is `{"prompt": ..., "context": ...}`, with the run's deps.
            A candidate is a model, or a model's name.

    Raises:
        InputError: An option is unknown or not valid.
    """

    _run: AgentRun

    def __init__(self, book: BookSource, **options: Unpack[Options]) -> None:
        self._integration = Integration(book, options, lambda model: getattr(model, "model_name", None))
        self._infer_model = cache(infer_model)
        self._agent_is_named = True
        # The rest belongs to one run, and is set on its own copy.
        self._prompt_content: Any = None
        self._messages: Sequence[ModelMessage] = ()
        self._seen_replies: set[str] = set()
        self._output_tools: set[str] = set()
        self._has_requested = False

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def for_agent(self, agent: Any) -> Self:
        # Later the agent takes the name of its variable, such as "agent", which says less than its model's.
        bound = copy(self)
        bound._agent_is_named = agent.name is not None
        return bound

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own = copy(self)
        own._seen_replies, own._output_tools = set(), set()
        return own

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        self._run = run = self._integration.start(self._read_turn(ctx), ctx.deps, blocking=False)
        async with run:
            try:
                result = await handler()
            except BaseException:
                self._record(self._messages)
                raise
            self._record(result.all_messages())
            if isinstance(result.output, DeferredToolRequests):
                run.pause()
            else:
                await run.finish(result.output)
        # The request too, because a stream hands out its own copy of the response.
        new_messages = result.new_messages()
        replies = [message for message in new_messages if isinstance(message, ModelResponse)]
        for message in (*new_messages[:1], *replies[-1:]):
            message.metadata = {**(message.metadata or {}), "caselore": run.info}
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        run, parameters = self._run, request_context.model_request_parameters
        # The context that `wrap_run` gets does not follow the run's messages.
        self._messages = ctx.messages
        self._output_tools |= {tool.name for tool in parameters.output_tools}
        self._record(ctx.messages)
        # A second request means that the stored answer did not pass the output's validation.
        convert = (lambda value: None) if self._has_requested else partial(_stored_response, parameters)
        self._has_requested = True
        if (response := run.stored_answer(convert)) is not None:
            raise SkipModelRequest(response)
        model = self._chosen_model() or request_context.model
        run.record_reply(model.model_name, 0)
        return replace(request_context, model=model, messages=await self._with_advice(request_context.messages))

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if self._run.escalates_after(error):
            raise RetryModelRequest(self._chosen_model()) from error
        raise error

    async def on_tool_execute_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, error: Exception
    ) -> Any:
        self._record(ctx.messages)
        reply = next(message for message in reversed(ctx.messages) if isinstance(message, ModelResponse))
        self._run.record_exception(_call_key(reply, call.tool_call_id), call.tool_name, call.args, error)
        raise error

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        """If the judge rejects the final answer and a try is left, take the answer back and repeat its request."""
        # `run_stream` ends in another kind of node, and its answer has already gone to the caller.
        is_answer = isinstance(node, CallToolsNode) and isinstance(result, End)
        if not is_answer or isinstance(result.data.output, DeferredToolRequests):
            return result
        messages = ctx.messages
        self._record(messages)
        if await self._run.accepts(result.data.output):
            return result
        last_reply = max(index for index, message in enumerate(messages) if isinstance(message, ModelResponse))
        request = messages[last_reply - 1]
        del messages[last_reply - 1 :]
        return ModelRequestNode(request)  # type: ignore[arg-type]

    def _read_turn(self, ctx: RunContext[Any]) -> Turn:
        content, run_id = ctx.prompt, ctx.run_id
        prompts = list(_prompts(ctx.messages))
        start = len(ctx.messages)
        if content is None and prompts:
            # A run that resumes after deferred tools is still the work that the earlier run began.
            start, part = prompts.pop()
            content, run_id = part.content, ctx.messages[start].run_id or run_id
        self._prompt_content = content
        self._seen_replies |= {
            _reply_key(message) for message in ctx.messages[:start] if isinstance(message, ModelResponse)
        }
        contents = [*(part.content for _, part in prompts), *([] if content is None else [content])]
        return Turn(
            [_prompt_text(item) for item in contents],
            agent=ctx.agent.name if ctx.agent and self._agent_is_named else None,
            id=run_id,
            is_repeatable=ctx.prompt is not None and _is_plain_text(content),
        )

    def _chosen_model(self) -> Model | None:
        model = self._integration.models.get(self._run.attempt.agent or "")
        return self._infer_model(model) if isinstance(model, str) else model

    def _record(self, messages: Sequence[ModelMessage]) -> None:
        """Record the replies, tool calls and results that are new, before the history can be trimmed."""
        run = self._run
        for reply in messages:
            if isinstance(reply, ModelResponse) and _reply_key(reply) not in self._seen_replies:
                self._seen_replies.add(_reply_key(reply))
                run.record_reply(reply.model_name, reply.usage.total_tokens)
                for call in reply.tool_calls:
                    if call.tool_name not in self._output_tools:
                        run.record_call(_call_key(reply, call.tool_call_id), call.tool_name, call.args)
        for _, key, call, result in _tool_results(messages):
            if run.has_call(key) and not run.has_result(key) and result.outcome not in _NO_RESULT:
                output = result.model_response_str(wrap_if_error=False)
                run.record_call(key, call.tool_name, call.args, output, failed=result.outcome != "success")

    async def _with_advice(self, history: Sequence[ModelMessage]) -> list[ModelMessage]:
        """The messages with the examples, the brief and the lessons. They are copies, so the history stays as it is."""
        run = self._run
        messages: list[Any] = list(history)
        if run.brief and (prompts := list(_prompts(messages, self._prompt_content))):
            index, prompt = prompts[-1]
            briefed = replace(prompt, content=append_brief(prompt.content, run.brief, str))
            parts = [briefed if part is prompt else part for part in messages[index].parts]
            messages[index] = replace(messages[index], parts=parts)
        lessons = await run.lessons()
        for index, key, _, _ in _tool_results(history):
            if key in lessons:
                messages[index] = replace(messages[index], parts=[*messages[index].parts, UserPromptPart(lessons[key])])
        return _after_examples(run.attempt.examples, messages)


def _prompts(messages: Sequence[ModelMessage], own_content: Any = None) -> Iterator[tuple[int, UserPromptPart]]:
    """The user's prompts, each after the index of its message."""
    for index, message in enumerate(messages):
        # A tool's files travel as a user prompt too, beside its return.
        from_tool = any(isinstance(part, ToolReturnPart) for part in message.parts)
        for part in message.parts:
            if isinstance(part, UserPromptPart) and (not from_tool or part.content == own_content):
                yield index, part


def _prompt_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    texts = (item.content if isinstance(item, TextContent) else item for item in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def _is_plain_text(content: Any) -> bool:
    return isinstance(content, str) or all(isinstance(item, str | TextContent) for item in content)


def _reply_key(reply: ModelResponse) -> str:
    return reply.timestamp.isoformat()


def _call_key(reply: ModelResponse, call_id: str) -> str:
    # Some providers number the calls anew in each reply.
    return f"{_reply_key(reply)}/{call_id}"


def _tool_results(messages: Sequence[ModelMessage]) -> Iterator[tuple[int, str, ToolCallPart, ToolReturnPart]]:
    """Each tool's result, after the index of its message and the key and the call that it answers."""
    calls: dict[str, tuple[str, ToolCallPart]] = {}
    for index, message in enumerate(messages):
        if isinstance(message, ModelResponse):
            calls = {call.tool_call_id: (_call_key(message, call.tool_call_id), call) for call in message.tool_calls}
        for part in message.parts:
            if isinstance(part, ToolReturnPart) and part.tool_call_id in calls:
                yield index, *calls[part.tool_call_id], part


def _stored_response(parameters: ModelRequestParameters, value: Any) -> ModelResponse | None:
    """A stored answer as the model's response, or None if it is not of the agent's output type."""
    if parameters.output_mode == "text" or (
        isinstance(value, str) and parameters.output_mode == "tool" and parameters.allow_text_output
    ):
        return ModelResponse([TextPart(value)]) if isinstance(value, str) else None
    if len(parameters.output_tools) == 1:
        (tool,) = parameters.output_tools
        arguments = {tool.outer_typed_dict_key: value} if tool.outer_typed_dict_key else value
        return ModelResponse([ToolCallPart(tool.name, arguments)]) if isinstance(arguments, dict) else None
    # With several output tools, the stored JSON does not say which one it came from.
    return (
        ModelResponse([TextPart(json.dumps(value))])
        if isinstance(value, dict) and not parameters.output_tools
        else None
    )


def _after_examples(examples: Sequence[Mapping[str, str]], messages: list[Any]) -> list[ModelMessage]:
    """The conversation after the examples, with its system prompt still first."""
    if not examples:
        return messages
    turns: list[Any] = [
        ModelRequest([UserPromptPart(turn["content"])])
        if turn["role"] == "user"
        else ModelResponse([TextPart(turn["content"])])
        for turn in examples
    ]
    first, *rest = messages
    system = [part for part in first.parts if isinstance(part, SystemPromptPart)]
    others = [part for part in first.parts if not isinstance(part, SystemPromptPart)]
    turns[0] = replace(turns[0], parts=[*system, *turns[0].parts])
    return [*turns, *([replace(first, parts=others)] if others else []), *rest]
