"""A capability for pydantic-ai's agents."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self, Unpack

from caselore.agents.extractor import needing
from caselore.agents.integration import Integration, Options, Source, joined, mark, step

with needing("pydantic-ai"):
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
    """`Agent(model, capabilities=[CaseloreCapability(book)])`.

    `result.response.metadata["caselore"]` has `id` and `degraded`.
    """

    def __init__(self, book: Source, **options: Unpack[Options]) -> None:
        self._memory = Integration(book, options)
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
        if content is None and (asked := _asked(ctx.messages)):
            # A run that resumes after deferred tools is still the work that the earlier run began.
            content, run_id = asked[1].content, ctx.messages[asked[0]].run_id or run_id
        prompt, name = _text(content), ctx.agent.name if ctx.agent else None
        attempt = self._memory.attempt({"prompt": prompt, "context": ctx.deps}, problem=prompt, agent=name, id=run_id)
        async with attempt:
            self._content, self._brief = content, attempt.brief if attempt.precedents else ""
            try:
                result = await handler()
            except Exception:
                attempt.finish(plan=_plan(_turn(self._messages, content)))
                raise
            turn = _turn(result.all_messages(), content)
            if isinstance(result.output, DeferredToolRequests):
                attempt.pause()
            else:
                tokens = sum(each.usage.total_tokens for each in _replies(turn))
                self._memory.finish(attempt, result.output, _plan(turn), tokens)
        # The request too, because a stream hands out its own copy of the response.
        for message in (*result.new_messages()[:1], *_replies(turn)[-1:]):
            message.metadata = {**(message.metadata or {}), "caselore": mark(attempt)}
        return result

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # The context that `wrap_run` gets does not follow the run's messages.
        self._messages = ctx.messages
        # Copies go into this request alone, so the brief never enters the run's history.
        if self._brief and (asked := _asked(messages := list(request_context.messages), self._content)):
            place, part = asked
            briefed = replace(part, content=joined(part.content, self._brief, str))
            parts: Any = [briefed if each is part else each for each in messages[place].parts]
            messages[place] = replace(messages[place], parts=parts)
            return replace(request_context, messages=messages)
        return request_context


def _asked(messages: Sequence[ModelMessage], content: Any = None) -> tuple[int, UserPromptPart] | None:
    """The user's last prompt, and the place of its message."""
    for place in reversed(range(len(messages))):
        parts = messages[place].parts
        # A tool's files travel as a user prompt too, beside its return.
        from_tool = any(isinstance(each, ToolReturnPart) for each in parts)
        for part in reversed(parts):
            if isinstance(part, UserPromptPart) and (not from_tool or part.content == content):
                return place, part
    return None


def _text(content: Any) -> str | None:
    if content is None or isinstance(content, str):
        return content
    texts = (each.content if isinstance(each, TextContent) else each for each in content)
    return "\n".join(each for each in texts if isinstance(each, str))


def _turn(messages: Sequence[ModelMessage], content: Any) -> Sequence[ModelMessage]:
    return messages[asked[0] :] if (asked := _asked(messages, content)) else messages


def _replies(messages: Sequence[ModelMessage]) -> list[ModelResponse]:
    return [each for each in messages if isinstance(each, ModelResponse)]


def _plan(turn: Sequence[ModelMessage]) -> list[dict[str, Any]]:
    parts = [part for each in turn for part in each.parts]
    worked = {each.tool_call_id: each.outcome == "success" for each in parts if isinstance(each, ToolReturnPart)}
    worked |= {each.tool_call_id: False for each in parts if isinstance(each, RetryPromptPart)}
    return [step(each.tool_name, worked.get(each.tool_call_id)) for each in parts if isinstance(each, ToolCallPart)]
