"""A runner for the OpenAI Agents SDK, whose hooks can neither change a run's input nor see it fail."""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing
from copy import copy
from typing import Any, Unpack

from caselore import Attempt
from caselore.agents.integration import BookSource, Integration, Options, append_brief, run_info, tool_step
from caselore.cases.errors import requires_extra

with requires_extra("The OpenAI Agents runner", "openai-agents"):
    from agents import Agent, HandoffCallItem, Runner, RunResult, RunResultStreaming, ToolCallItem
    from agents.run import CallModelData, ModelInputData

__all__ = ["CaseloreRunner"]


class CaseloreRunner:
    """Briefs each run of an OpenAI Agents SDK agent with similar past runs, and retains it as a case.

    Use it in place of the SDK's own, as `Runner = CaseloreRunner(book)`.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        **options: Any of `Options`. The payload for rules is `{"prompt": ..., "context": ...}`, with the run's context.

    Raises:
        InputError: An option is unknown or not valid.
    """

    def __init__(self, book: BookSource, **options: Unpack[Options]) -> None:
        self._integration = Integration(book, options)

    async def run(self, starting_agent: Agent[Any], input: Any, *, id: str | None = None, **options: Any) -> RunResult:
        """Run an agent.

        Args:
            starting_agent: The agent that starts the run.
            input: The user's message, a list of input items, or the state of an interrupted run.
            id: The id of the case; a random one by default. To resume a run, pass the id that it had.
            **options: The other arguments of the SDK's `Runner.run`.

        Returns:
            The SDK's result. Its `caselore` has the case's `id`, and `degraded`.
        """
        run = _Run(self._integration, starting_agent, input, id, options)
        try:
            result = await Runner.run(starting_agent, input, **run.options)
        except BaseException as error:
            async with run.attempt() as attempt:
                attempt.finish(plan=_steps(getattr(error, "run_data", None)))
                raise
        async with run.attempt(result) as attempt:
            run.finish(attempt, result)
        vars(result)["caselore"] = run_info(attempt)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Any, *, id: str | None = None, **options: Any) -> RunResult:
        """Run an agent from code that is not async.

        Args:
            starting_agent: The agent that starts the run.
            input: The user's message, a list of input items, or the state of an interrupted run.
            id: The id of the case; a random one by default. To resume a run, pass the id that it had.
            **options: The other arguments of the SDK's `Runner.run_sync`.

        Returns:
            The SDK's result. Its `caselore` has the case's `id`, and `degraded`.
        """
        run = _Run(self._integration, starting_agent, input, id, options)
        try:
            result = Runner.run_sync(starting_agent, input, **run.options)
        except BaseException as error:
            with run.attempt() as attempt:
                attempt.finish(plan=_steps(getattr(error, "run_data", None)))
                raise
        with run.attempt(result) as attempt:
            run.finish(attempt, result)
        vars(result)["caselore"] = run_info(attempt)
        return result

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, *, id: str | None = None, **options: Any
    ) -> RunResultStreaming:
        """Run an agent, streaming its events. The case is retained when `stream_events()` ends.

        Args:
            starting_agent: The agent that starts the run.
            input: The user's message, a list of input items, or the state of an interrupted run.
            id: The id of the case; a random one by default. To resume a run, pass the id that it had.
            **options: The other arguments of the SDK's `Runner.run_streamed`.

        Returns:
            The SDK's result. Once its events have ended, its `caselore` has the case's `id`, and `degraded`.
        """
        run = _Run(self._integration, starting_agent, input, id, options)
        result = Runner.run_streamed(starting_agent, input, **run.options)
        events: Callable[[], Any] = result.stream_events

        async def stream_events() -> AsyncIterator[Any]:
            stream: AsyncGenerator[Any] = events()
            try:
                async with aclosing(stream):
                    async for event in stream:
                        yield event
            except BaseException:
                async with run.attempt(result) as attempt:
                    attempt.finish(plan=_steps(result))
                    raise
            async with run.attempt(result) as attempt:
                run.finish(attempt, result)
            vars(result)["caselore"] = run_info(attempt)

        vars(result)["stream_events"] = stream_events
        return result


class _Run:
    """One run. Its attempt starts at the first model call, which fresh, streamed and resumed runs all make."""

    def __init__(
        self, integration: Integration, agent: Agent[Any], input: Any, id: str | None, options: dict[str, Any]
    ) -> None:
        self._integration, self._name, self._input, self._id = integration, agent.name, input, id
        self._context = options.get("context")
        self._prompt: str | None = None
        self._paused: dict[str, Any] | None = None
        config = options.get("run_config") or {}
        if isinstance(config, Mapping):
            self._callers_filter = config.get("call_model_input_filter")
            config = {**config, "call_model_input_filter": self._add_brief}
        else:
            self._callers_filter, config = config.call_model_input_filter, copy(config)
            config.call_model_input_filter = self._add_brief
        self.options = {**options, "run_config": config}

    def attempt(self, result: RunResult | RunResultStreaming | None = None) -> Attempt:
        if self._paused is not None:
            return self._integration.resume(self._paused)
        self._prompt = self._prompt or _last_prompt(result.input if result else self._input)
        payload = {"prompt": self._prompt, "context": self._context}
        return self._integration.attempt(payload, problem=self._prompt, agent=self._name, id=self._id)

    def finish(self, attempt: Attempt, result: RunResult | RunResultStreaming) -> None:
        if result.interruptions:
            attempt.pause()
        elif result.final_output is None:
            # A cancelled stream ends quietly, and there is nothing to judge.
            attempt.finish(plan=_steps(result))
        else:
            self._integration.finish(
                attempt, result.final_output, _steps(result), result.context_wrapper.usage.total_tokens
            )

    async def _add_brief(self, call: CallModelData[Any]) -> ModelInputData:
        """The input filter: after the caller's own, it adds the brief to the user's message."""
        data = self._callers_filter(call) if self._callers_filter else call.model_data
        data = await data if inspect.isawaitable(data) else data
        if self._paused is None and (prompt := _last_prompt(data.input)):
            self._prompt, self._context = prompt, call.context
            async with self.attempt() as attempt:
                self._paused = attempt.pause()
        items: list[Any] = list(data.input)
        # Matched by its text, because an agent used as a tool inherits this filter and has a prompt of its own.
        indexes = [index for index, item in enumerate(items) if _user_text(item) == self._prompt]
        if self._paused and self._paused["precedents"] and indexes:
            item, brief = items[indexes[-1]], self._paused["brief"]
            content = append_brief(item["content"], brief, lambda text: {"type": "input_text", "text": text})
            items[indexes[-1]] = {**item, "content": content}
        return ModelInputData(input=items, instructions=data.instructions)


def _user_text(item: Any) -> str | None:
    if not isinstance(item, Mapping) or item.get("role") != "user":
        return None
    content = item["content"]
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _last_prompt(input: Any) -> str | None:
    if isinstance(input, list):
        return next((text for item in reversed(input) if (text := _user_text(item)) is not None), None)
    return input if isinstance(input, str) else None


def _steps(run: Any) -> list[dict[str, Any]]:
    """The SDK hands a tool's error to the model as ordinary output, so these steps are not judged."""
    items = getattr(run, "new_items", ())
    calls: list[Any] = [item.raw_item for item in items if isinstance(item, ToolCallItem | HandoffCallItem)]
    fields = (call if isinstance(call, Mapping) else vars(call) for call in calls)
    return [tool_step(call.get("name") or call["type"], None) for call in fields]
