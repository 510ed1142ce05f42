"""A runner for the OpenAI Agents SDK, whose hooks can neither change a run's input nor see it fail."""

import inspect
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from copy import copy
from itertools import groupby
from typing import Any, Unpack

from caselore.agents.integration import BookSource, Integration, Options, Turn, append_brief
from caselore.agents.run import AgentRun
from caselore.attempts.callbacks import run_blocking
from caselore.attempts.runs import describe_exception
from caselore.cases.errors import requires_extra

with requires_extra("The OpenAI Agents runner", "openai-agents"):
    from agents import (
        Agent,
        HandoffCallItem,
        HandoffOutputItem,
        RunConfig,
        Runner,
        RunResult,
        RunResultStreaming,
        RunState,
        ToolCallItem,
        ToolCallOutputItem,
    )
    from agents.run import CallModelData, ModelInputData

    from caselore.agents.openai_model import ChosenModel

__all__ = ["CaseloreRunner"]


class CaseloreRunner:
    """Briefs each run of an OpenAI Agents SDK agent with similar past runs, and retains it as a case.

    Use it in place of the SDK's own, as `Runner = CaseloreRunner(book)`.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        **options: Any of `Options`. The payload for rules is `{"prompt": ..., "context": ...}`, with the run's context.
            A candidate is a `Model`, or a model's name. It takes the place of the starting agent's model.

    Raises:
        InputError: An option is unknown or not valid.
    """

    def __init__(self, book: BookSource, **options: Unpack[Options]) -> None:
        self._integration = Integration(book, options, lambda model: getattr(model, "model", None))

    async def run(self, starting_agent: Agent[Any], input: Any, *, id: str | None = None, **options: Any) -> RunResult:
        """Run an agent.

        Args:
            starting_agent: The agent that starts the run.
            input: The user's message, a list of input items, or the state of an interrupted run.
            id: The id of the case; a random one by default. To resume a run, pass the id that it had.
            **options: The other arguments of the SDK's `Runner.run`.

        Returns:
            The SDK's result. Its `caselore` has the case's `id`, and `degraded`; with `reuse`, also
            `reused` and `saved`.
        """
        call = _RunnerCall(self._integration, starting_agent, input, id, options)
        try:
            result = await Runner.run(call.agent, input, **call.options)
        except BaseException as error:
            await call.end(getattr(error, "run_data", None), error, blocking=False)
            raise
        await call.end(result, None, blocking=False)
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Any, *, id: str | None = None, **options: Any) -> RunResult:
        """Run an agent from code that is not async.

        Args:
            starting_agent: The agent that starts the run.
            input: The user's message, a list of input items, or the state of an interrupted run.
            id: The id of the case; a random one by default. To resume a run, pass the id that it had.
            **options: The other arguments of the SDK's `Runner.run_sync`.

        Returns:
            The SDK's result. Its `caselore` has the case's `id`, and `degraded`; with `reuse`, also
            `reused` and `saved`.
        """
        call = _RunnerCall(self._integration, starting_agent, input, id, options)
        try:
            result = Runner.run_sync(call.agent, input, **call.options)
        except BaseException as error:
            run_blocking(call.end(getattr(error, "run_data", None), error, blocking=True))
            raise
        run_blocking(call.end(result, None, blocking=True))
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
            The SDK's result. Once its events have ended, it has `caselore`, as after `run`.
        """
        call = _RunnerCall(self._integration, starting_agent, input, id, options)
        result = Runner.run_streamed(call.agent, input, **call.options)
        events: Callable[[], Any] = result.stream_events

        async def stream_events() -> AsyncIterator[Any]:
            stream: AsyncGenerator[Any] = events()
            try:
                async with aclosing(stream):
                    async for event in stream:
                        yield event
            except BaseException as error:
                await call.end(result, error, blocking=False)
                raise
            await call.end(result, None, blocking=False)

        vars(result)["stream_events"] = stream_events
        return result


class _RunnerCall:
    """One call of the SDK's runner. Its run starts at the first model call, after the caller's own input filter.

    Attributes:
        agent: The agent to pass to the SDK.
        options: The other arguments to pass.
    """

    def __init__(
        self, integration: Integration, agent: Agent[Any], input: Any, id: str | None, options: dict[str, Any]
    ) -> None:
        self._integration = integration
        self._id = id
        self._context = options.get("context")
        self._run: AgentRun | None = None
        self._prompt: str | None = None
        self._exceptions: dict[str, tuple[str, str]] = {}

        # A saved state has no public view of its input, or of who holds its history.
        self._is_resumed = isinstance(input, RunState)
        self._input = _as_items(input._original_input if self._is_resumed else input)
        conversation, previous, chains = (
            options.get(name) or getattr(input, f"_{name}", None)
            for name in ("conversation_id", "previous_response_id", "auto_previous_response_id")
        )
        self._conversation_id = conversation
        self._thread = conversation or previous
        self._server_holds_history = bool(conversation or previous or chains)

        config = options.get("run_config") or {}
        config = copy(config) if isinstance(config, RunConfig) else dict(config)
        settings = vars(config) if isinstance(config, RunConfig) else config
        self._callers_filter = settings.get("call_model_input_filter")
        self._callers_formatter = settings.get("tool_error_formatter")
        settings.update(call_model_input_filter=self._filter_input, tool_error_formatter=self._note_exception)
        self.options = {**options, "run_config": config}

        # A resumed run goes on with the agent in its state.
        self.agent = agent
        self._model: ChosenModel | None = None
        if (integration.models or integration.may_reuse) and not self._is_resumed:
            own_model = settings.get("model") or agent.model
            self._model = ChosenModel(integration.models, own_model, settings.get("model_provider"))
            self.agent = agent.clone(model=self._model, model_settings=agent.model_settings)
            if settings.get("model"):
                settings["model"] = self._model

    async def end(self, result: Any, error: BaseException | None, *, blocking: bool) -> None:
        """Retain the run. `result` is the SDK's, or an exception's `run_data`, or None."""
        run = self._run or await self._start(self._input, blocking=blocking)
        if blocking:
            run.set_blocking()
        self._record_calls(run, _result_items(result))
        if error is None:
            rejected = self._model.rejected_tokens if self._model else 0
            run.record_total_tokens(result.context_wrapper.usage.total_tokens + rejected)
            if result.last_response_id and not self._conversation_id:
                # The next turn may name this response in place of the whole conversation.
                run.rename_thread(self._thread, result.last_response_id)
            if result.interruptions:
                run.pause()
            # A cancelled stream ends quietly, and there is nothing to judge.
            elif result.final_output is not None:
                await run.finish(result.final_output)
        await run.__aexit__(None, error, None)
        if error is None:
            vars(result)["caselore"] = run.info

    async def _start(self, items: Sequence[Any], *, blocking: bool) -> AgentRun:
        prompts = [item for item in items if _user_text(item) is not None]
        turn = Turn(
            [str(_user_text(item)) for item in prompts],
            agent=self.agent.name,
            id=self._id,
            thread=self._thread,
            is_repeatable=not self._is_resumed and not self._server_holds_history and _ends_in_plain_text(items),
        )
        self._prompt = turn.prompt
        self._run = self._integration.start(turn, self._context, blocking=blocking, route=not self._is_resumed)
        return await self._run.__aenter__()

    async def _filter_input(self, call: CallModelData[Any]) -> ModelInputData:
        data = await self._apply_callers_filter(call)
        if (run := self._run) is None:
            self._context = call.context
            opening: Sequence[Any] = data.input
            if self._is_resumed:
                # The task is the first half's, whatever has been added since, and even if a server holds it.
                original = CallModelData(ModelInputData(self._input, data.instructions), call.agent, call.context)
                opening = _through_prompt(data.input, (await self._apply_callers_filter(original)).input)
            run = await self._start(opening, blocking=False)
        if self._model is not None:
            # A model in the run's configuration also serves handoffs, and agents used as tools.
            self._model.run = run if call.agent is self.agent else None
        return ModelInputData(input=await self._with_advice(run, data.input), instructions=data.instructions)

    async def _apply_callers_filter(self, call: CallModelData[Any]) -> ModelInputData:
        data = self._callers_filter(call) if self._callers_filter else call.model_data
        filtered: ModelInputData = await data if inspect.isawaitable(data) else data
        return filtered

    def _note_exception(self, details: Any) -> Any:
        """The only hook that sees what a tool raised: by default the SDK tells the model just that it failed."""
        message = details.default_message if details.error is None else describe_exception(details.error)
        self._exceptions[details.call_id] = (details.tool_name, message)
        return self._callers_formatter(details) if self._callers_formatter else None

    def _record_calls(self, run: AgentRun, items: Sequence[Any]) -> None:
        calls = {}
        for key, item in _keyed(items):
            if not _is_output(item):
                name = item.get("name") or item["type"]
                calls[key] = (name, item.get("arguments") or item.get("input") or item.get("action"))
                if not run.has_call(key):
                    # A hosted tool's result comes with its call.
                    error = item.get("error")
                    run.record_call(key, *calls[key], error or item.get("output"), failed=bool(error))
            elif key in calls and not run.has_result(key):
                _, output, failed = self._read_output(item)
                run.record_call(key, *calls[key], output, failed)

    def _read_output(self, item: Mapping[str, Any]) -> tuple[str | None, Any, bool]:
        """A result's tool if that is known, its content, and whether it is known to be an error."""
        if exception := self._exceptions.get(item["call_id"]):
            return *exception, True
        output = item.get("output") or ""
        if isinstance(output, list) and (texts := [part["text"] for part in output if "text" in part]):
            output = "\n".join(texts)
        return None, output, item.get("status") == "failed"

    async def _with_advice(self, run: AgentRun, items: list[Any]) -> list[Any]:
        """The input with the examples, the brief and the lessons. The run's own history stays as it is."""
        # Found by its text, because an agent used as a tool inherits this filter and has a prompt of its own.
        prompt = max((index for index, item in enumerate(items) if _is_user_text(item, self._prompt)), default=None)
        turn = items if prompt is None else items[prompt + 1 :]
        if prompt is not None:
            self._record_calls(run, turn)
        for key, item in _keyed(turn):
            if _is_output(item) and not run.has_result(key):
                run.note_result(key, *self._read_output(item))
        turn = _with_lessons(turn, await run.lessons())
        if prompt is None:
            return turn
        asked = [items[prompt]]
        if run.brief and self._server_holds_history:
            # The SDK knows what it has sent by the item, so a changed one would be sent again with every tool result.
            asked.append({"role": "user", "content": run.brief})
        elif run.brief:
            content = append_brief(asked[0]["content"], run.brief, lambda text: {"type": "input_text", "text": text})
            asked = [{**asked[0], "content": content}]
        start = next(index for index, item in enumerate(items) if item.get("role") not in ("system", "developer"))
        return [*items[:start], *run.attempt.examples, *items[start:prompt], *asked, *turn]


def _as_items(input: Any) -> list[Any]:
    return [{"role": "user", "content": input}] if isinstance(input, str) else list(input)


def _user_text(item: Any) -> str | None:
    if not isinstance(item, Mapping) or item.get("role") != "user":
        return None
    content = item["content"]
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _is_user_text(item: Any, text: str | None) -> bool:
    return text is not None and _user_text(item) == text


def _ends_in_plain_text(items: Sequence[Any]) -> bool:
    if not items or _user_text(items[-1]) is None:
        return False
    content = items[-1]["content"]
    return isinstance(content, str) or all("text" in part for part in content)


def _through_prompt(items: Sequence[Any], original: Sequence[Any]) -> Sequence[Any]:
    """A resumed run's input up to its first half's prompt, or the original input if that prompt is not in it."""
    prompt = next((text for item in reversed(original) if (text := _user_text(item)) is not None), None)
    index = max((index for index, item in enumerate(items) if _is_user_text(item, prompt)), default=None)
    return original if index is None else items[: index + 1]


def _result_items(result: Any) -> list[Any]:
    """A result's tool calls and their outputs, as mappings."""
    kinds = ToolCallItem | HandoffCallItem | ToolCallOutputItem | HandoffOutputItem
    raw_items: list[Any] = [item.raw_item for item in getattr(result, "new_items", ()) if isinstance(item, kinds)]
    return [item if isinstance(item, Mapping) else item.model_dump() for item in raw_items]


def _is_output(item: Mapping[str, Any]) -> bool:
    return str(item.get("type")).endswith("_output") and "call_id" in item


def _keyed(items: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """The tool calls and outputs among `items`. A call and its output share a key, even if an id is used again."""
    uses: Counter[str] = Counter()
    for item in items:
        call_id = item.get("call_id") or item.get("id")
        if str(item.get("type")).endswith("_call"):
            uses[call_id] += 1
        elif not _is_output(item):
            continue
        yield f"{call_id}/{max(uses[call_id], 1)}", item


def _with_lessons(items: Sequence[Any], lessons: Mapping[str, str]) -> list[Any]:
    """The items with each lesson as a message of its own, after the results that came with its error."""
    by_item = {id(item): lessons[key] for key, item in _keyed(items) if _is_output(item) and key in lessons}
    advised: list[Any] = []
    for _, group in groupby(items, _is_output):
        advised += (members := list(group))
        advised += [{"role": "user", "content": by_item[id(item)]} for item in members if id(item) in by_item]
    return advised
