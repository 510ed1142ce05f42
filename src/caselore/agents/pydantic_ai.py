"""A capability for pydantic-ai's agents."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, Unpack

from caselore.agents.integration import BookSource, Integration, Options, append_brief, run_info, tool_step
from caselore.cases.errors import requires_extra

with requires_extra("The pydantic-ai capability", "pydantic-ai"):
    from pydantic_ai import AgentRunResult, DeferredToolRequests, RunContext
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
    from pydantic_ai.messages import (
        ModelMessage,
        ModelResponse,
        RetryPromptPart,
        TextContent,
        ToolCallPart,
        ToolReturnPart,
        UserPromptPart,
    )
    from pydantic_ai.models import ModelRequestContext

__all__ = ["CaseloreCapability"]


class CaseloreCapability(AbstractCapability[Any]):
    """Briefs each run of a pydantic-ai agent with similar past runs, and retains it as a case.

    Use it as `Agent(model, capabilities=[CaseloreCapability(book)])`. The run's `result.response.metadata["caselore"]`
    has the case's `id`, which by default is the `run_id`, and `degraded`.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        **options: Any of `Options`. The payload for rules is `{"prompt": ..., "context": ...}`, with the run's deps.

    Raises:
        InputError: An option is unknown or not valid.
    """

    def __init__(self, book: BookSource, **options: Unpack[Options]) -> None:
        self._integration = Integration(book, options)
        self._brief = ""
        self._content: Any = None
        self._messages: Sequence[ModelMessage] = ()

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        content, run_id = ctx.prompt, ctx.run_id
        if content is None and (found := _find_prompt(ctx.messages)):
            # A run that resumes after deferred tools is still the work that the earlier run began.
            index, part = found
            content, run_id = part.content, ctx.messages[index].run_id or run_id
        prompt, name = _prompt_text(content), ctx.agent.name if ctx.agent else None
        attempt = self._integration.attempt(
            {"prompt": prompt, "context": ctx.deps}, problem=prompt, agent=name, id=run_id
        )
        async with attempt:
            self._content, self._brief = content, attempt.brief if attempt.precedents else ""
            try:
                result = await handler()
            except Exception:
                attempt.finish(plan=_steps(_current_turn(self._messages, content)))
                raise
            turn = _current_turn(result.all_messages(), content)
            if isinstance(result.output, DeferredToolRequests):
                attempt.pause()
            else:
                tokens = sum(reply.usage.total_tokens for reply in _replies(turn))
                self._integration.finish(attempt, result.output, _steps(turn), tokens)
        # The request too, because a stream hands out its own copy of the response.
        for message in (*result.new_messages()[:1], *_replies(turn)[-1:]):
            message.metadata = {**(message.metadata or {}), "caselore": run_info(attempt)}
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # The context that `wrap_run` gets does not follow the run's messages.
        self._messages = ctx.messages
        # Copies go into this request alone, so the brief never enters the run's history.
        if self._brief and (found := _find_prompt(messages := list(request_context.messages), self._content)):
            index, part = found
            briefed = replace(part, content=append_brief(part.content, self._brief, str))
            parts: Any = [briefed if other is part else other for other in messages[index].parts]
            messages[index] = replace(messages[index], parts=parts)
            return replace(request_context, messages=messages)
        return request_context


def _find_prompt(messages: Sequence[ModelMessage], content: Any = None) -> tuple[int, UserPromptPart] | None:
    """The user's last prompt, with the index of its message first."""
    for index in reversed(range(len(messages))):
        parts = messages[index].parts
        # A tool's files travel as a user prompt too, beside its return.
        from_tool = any(isinstance(part, ToolReturnPart) for part in parts)
        for part in reversed(parts):
            if isinstance(part, UserPromptPart) and (not from_tool or part.content == content):
                return index, part
    return None


def _prompt_text(content: Any) -> str | None:
    if content is None or isinstance(content, str):
        return content
    texts = (item.content if isinstance(item, TextContent) else item for item in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def _current_turn(messages: Sequence[ModelMessage], content: Any) -> Sequence[ModelMessage]:
    """The messages from the user's last prompt on."""
    return messages[found[0] :] if (found := _find_prompt(messages, content)) else messages


def _replies(messages: Sequence[ModelMessage]) -> list[ModelResponse]:
    return [message for message in messages if isinstance(message, ModelResponse)]


def _steps(turn: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    parts = [part for message in turn for part in message.parts]
    succeeded = {part.tool_call_id: part.outcome == "success" for part in parts if isinstance(part, ToolReturnPart)}
    succeeded |= {part.tool_call_id: False for part in parts if isinstance(part, RetryPromptPart)}
    return [
        tool_step(part.tool_name, succeeded.get(part.tool_call_id)) for part in parts if isinstance(part, ToolCallPart)
    ]
