"""The model through which the OpenAI Agents runner reuses answers, chooses among candidates and escalates.

Only `caselore.agents.openai_agents` imports it, once it has found the SDK.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from agents import Model, ModelBehaviorError, ModelResponse, RunConfig, Usage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseTextDeltaEvent,
)

from caselore.agents.run import AgentRun

_POSITIONAL_ARGUMENTS = (
    "system_instructions",
    "input",
    "model_settings",
    "tools",
    "output_schema",
    "handoffs",
    "tracing",
)


class ChosenModel(Model):
    """Stands in for the agent's model: gives the stored answer, or asks each model in turn until one is accepted.

    Attributes:
        run: The run that the next request belongs to, or None if it is another agent's.
        rejected_tokens: The tokens of rejected responses, which the SDK never sees.
    """

    def __init__(self, candidates: Mapping[str, Any], own_model: Any, provider: Any) -> None:
        self.run: AgentRun | None = None
        self.rejected_tokens = 0
        self._candidates = candidates
        self._own_model = own_model
        self._provider = provider

    def get_default_model_settings(self) -> Any:
        # These are asked for before a candidate is chosen, and one model's defaults may not suit the next.
        return None if self._candidates else self._current().get_default_model_settings()

    def get_retry_advice(self, request: Any) -> Any:
        return self._current().get_retry_advice(request)

    async def get_response(self, *arguments: Any, **request: Any) -> ModelResponse:
        request |= zip(_POSITIONAL_ARGUMENTS, arguments, strict=False)
        if (run := self.run) is None:
            return await self._current().get_response(**request)
        if (message := await _stored_message(run, request)) is not None:
            return ModelResponse(output=[message], usage=Usage(), response_id=None)
        while True:
            with run.escalating():
                response = await self._current().get_response(**request)
                if await self._accepts(run, response, request):
                    return response

    async def stream_response(self, *arguments: Any, **request: Any) -> AsyncIterator[Any]:
        request |= zip(_POSITIONAL_ARGUMENTS, arguments, strict=False)
        if events := self.run and await self._judged_events(self.run, request):
            for event in events:
                yield event
        else:
            async for event in self._current().stream_response(**request):
                yield event

    async def _judged_events(self, run: AgentRun, request: Mapping[str, Any]) -> list[Any]:
        """A stream that is held back until it is accepted, or none once the last try is reached."""
        if (message := await _stored_message(run, request)) is not None:
            return _message_events(message)
        while run.can_escalate:
            with run.escalating():
                events = [event async for event in self._current().stream_response(**request)]
                response = next((event.response for event in events if isinstance(event, ResponseCompletedEvent)), None)
                if response is None or await self._accepts(run, response, request):
                    return events
        return []

    def _current(self) -> Model:
        model = self._candidates.get(self.run.attempt.agent or "", self._own_model) if self.run else self._own_model
        if isinstance(model, Model):
            return model
        self._provider = self._provider or RunConfig().model_provider
        named: Model = self._provider.get_model(model)
        return named

    async def _accepts(self, run: AgentRun, response: Any, request: Mapping[str, Any]) -> bool:
        output, tokens = response.output, response.usage.total_tokens if response.usage else 0
        run.record_reply(None, tokens)
        is_final = output and output[-1].type == "message" and all(item.type != "function_call" for item in output)
        # A server's conversation has already taken the answer in, and cannot give it back.
        if not is_final or request["conversation_id"] or not run.can_escalate:
            return True
        accepted = False
        # An answer that is not of the output type is a failure too.
        with run.escalating():
            text = "".join(getattr(part, "text", "") for part in output[-1].content)
            accepted = await run.accepts(_parse_output(request["output_schema"], text))
        if not accepted:
            self.rejected_tokens += tokens
        return accepted


async def _stored_message(run: AgentRun, request: Mapping[str, Any]) -> ResponseOutputMessage | None:
    schema = request["output_schema"]
    text = run.stored_answer(partial(_stored_text, schema))
    if text is None or not await run.accepts(_parse_output(schema, text)):
        return None
    content = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, type="message", role="assistant", status="completed", content=[content]
    )


def _parse_output(schema: Any, text: str) -> Any:
    return text if schema is None or schema.is_plain_text() else schema.validate_json(text)


def _stored_text(schema: Any, value: Any) -> str | None:
    """A stored answer as the model would write it, or None if it is not of the agent's output type."""
    if schema is None or schema.is_plain_text():
        return value if isinstance(value, str) else None
    # The SDK wraps a type that is not an object in one.
    for text in (json.dumps(value), json.dumps({"response": value})):
        with suppress(ModelBehaviorError):
            schema.validate_json(text)
            return text
    return None


def _message_events(message: Any) -> list[Any]:
    """A whole message as the events of a stream."""
    place = {"item_id": message.id, "output_index": 0, "content_index": 0, "sequence_number": 0}
    delta = ResponseTextDeltaEvent(
        type="response.output_text.delta", delta=message.content[0].text, logprobs=[], **place
    )
    response = Response.model_construct(id=None, output=[message], usage=None, status="completed")
    return [
        delta,
        ResponseCompletedEvent.model_construct(type="response.completed", response=response, sequence_number=1),
    ]
