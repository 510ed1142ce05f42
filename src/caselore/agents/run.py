"""One run of an agent, as every integration follows it: its steps and lessons, its verdict, and whom to try next."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import msgspec

from caselore import Attempt, Outcome, Run, Step
from caselore.agents.extractor import to_json_value
from caselore.attempts import callbacks
from caselore.attempts.runs import THREAD, describe_exception, is_failed
from caselore.cases.capture import ERROR_CHARS, fit_plan, raw_tool_step

Judge = Callable[[Any, Run], Any]
_PROGRESS = "progress"


@dataclass(slots=True)
class _Progress:
    """What a run has gathered so far. It holds only JSON values, since it may wait in a framework's checkpoint.

    Steps and lessons are kept under a key that the integration gives each tool call. They cannot be read off the
    conversation at its end, because summaries and handoffs drop messages.
    """

    steps: dict[str, dict[str, Any]] = field(default_factory=dict)
    lessons: dict[str, str] = field(default_factory=dict)
    tokens: int = 0
    model: str | None = None
    last_judgement: list[Any] | None = None  # An output and its verdict, so that no output is judged twice.


class AgentRun:
    """Follows a run inside `async with`, and finishes its attempt.

    Args:
        attempt: The run's attempt.
        judge: Gives the verdict on an output.
        context: The framework's context, for the judge.
        blocking: True if the caller is sync code, which drives these coroutines with `run_blocking`.
        reports_reuse: Whether `info` says if the answer was reused.
        paused: What `pause` returned, if this carries on from there.
    """

    def __init__(
        self,
        attempt: Attempt,
        judge: Judge | None,
        context: Any,
        blocking: bool,
        *,
        reports_reuse: bool,
        paused: Mapping[str, Any] | None = None,
    ) -> None:
        self.attempt = attempt
        attempt._context = context
        self._judge = judge
        self._blocking = blocking
        self._reports_reuse = reports_reuse
        self._progress = progress = _Progress(**(paused or {}).get(_PROGRESS, {}))
        # Copied, since a checkpoint that has been taken must not change.
        progress.steps, progress.lessons = dict(progress.steps), dict(progress.lessons)
        self._tokens_of_failed_tries = 0
        self._unanswered_errors: dict[str, tuple[str | None, str]] = {}

    def __enter__(self) -> Self:
        return callbacks.run_blocking(self.__aenter__())

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        callbacks.run_blocking(self.__aexit__(kind, error, trace))

    async def __aenter__(self) -> Self:
        await self.attempt._enter(blocking=self._blocking)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._hand_over()
        await self.attempt._exit(error, blocking=self._blocking)

    def set_blocking(self) -> None:
        """From now on the caller is sync code."""
        self._blocking = True

    def pause(self) -> dict[str, Any]:
        """Let the block end without retaining, and give JSON values from which to carry on."""
        return {**self.attempt.pause(), _PROGRESS: asdict(self._progress)}

    @property
    def info(self) -> dict[str, Any]:
        """What a framework's result carries under the name "caselore"."""
        attempt = self.attempt
        info: dict[str, Any] = {"id": attempt.id, "degraded": attempt.degraded}
        if self._reports_reuse:
            answer = attempt._state.stored_answer
            reused = answer is not None and attempt._state.is_reusing(attempt._solution)
            info |= {"reused": reused, "saved": answer.saved if answer and reused else {}}
        return info

    @property
    def brief(self) -> str:
        """The brief, or "" if it has no precedent and so would tell a model nothing."""
        return self.attempt.brief if self.attempt.precedents else ""

    def record_reply(self, model: str | None, tokens: int) -> None:
        """Count a model's reply. The last model to reply is the outcome's agent, if no other is named."""
        self._progress.model = model or self._progress.model
        self._progress.tokens += tokens

    def record_total_tokens(self, tokens: int) -> None:
        """For a framework that counts tokens itself: the whole run's, including those of failed tries."""
        self._progress.tokens = tokens - self._tokens_of_failed_tries

    def rename_thread(self, old: str | None, new: str) -> None:
        """Store the case under the id by which the next turn will know its thread, unless the caller named another."""
        if self.attempt._state.meta.get(THREAD) == old:
            self.attempt._state.meta[THREAD] = new

    def has_call(self, key: str) -> bool:
        """Whether this tool call has been recorded."""
        return key in self._progress.steps

    def has_result(self, key: str) -> bool:
        """Whether this tool call has been recorded with its result."""
        return self._progress.steps.get(key, {}).get("success") is not None

    def record_call(self, key: str, tool: str, arguments: Any, output: Any = None, failed: bool = False) -> None:
        """Record a tool call, or complete the record under its key. `output` is None while there is no result."""
        with self.attempt._fail_open("the details of a step"):
            step = raw_tool_step(tool, arguments, output, failed)
            # The bare step stays if the caller's redactor fails.
            self._progress.steps[key] = {"action": step.action, "success": step.success}
            self._progress.steps[key] = self.attempt._capture.step(step).to_dict()
            self.note_result(key, step.action, output, failed)

    def record_exception(self, key: str, tool: str, arguments: Any, error: BaseException) -> None:
        """Record a tool call that raised. An interrupt leaves it without a result."""
        if self.attempt._is_failure(error):
            self.record_call(key, tool, arguments, describe_exception(error), failed=True)

    def note_result(self, key: str, tool: str | None, output: Any, failed: bool) -> None:
        """If a tool's result is an error, have `lessons` look it up. `tool` is None if it is not known."""
        if key in self._progress.lessons:
            return
        with self.attempt._fail_open("a lesson"):
            if error := raw_tool_step("tool", None, output, failed).error:
                masked = self.attempt._capture.excerpt(error, ERROR_CHARS)
                self._unanswered_errors[key] = (tool, masked)

    async def lessons(self) -> dict[str, str]:
        """The lesson for each failed call that has one, by its key. Each error is looked up once."""
        while self._unanswered_errors:
            key, (tool, error) = self._unanswered_errors.popitem()
            self._progress.lessons[key] = await self.attempt._find_lesson(tool, error, blocking=self._blocking)
        return {key: text for key, text in self._progress.lessons.items() if text}

    @property
    def has_stored_answer(self) -> bool:
        """Whether there is an answer to give in place of the model's."""
        return self.attempt._state.stored_answer is not None

    def stored_answer(self, convert: Callable[[Any], Any]) -> Any:
        """The answer to give in place of the model's, converted; or None if there is none, or `convert` refuses it."""
        state = self.attempt._state
        if state.stored_answer is None:
            return None
        try:
            converted = convert(state.stored_answer.value)
        except (ValueError, TypeError, msgspec.ValidationError):
            # The output type is not the one that the answer was stored for.
            converted = None
        if converted is None:
            state.stored_answer = None
        return converted

    @property
    def can_escalate(self) -> bool:
        """Whether another agent is left to try."""
        return bool(self.attempt._state.next_agents)

    async def accepts(self, output: Any) -> bool:
        """Whether a final answer stands. If the judge rejects it and a try is left, this moves on to the next agent."""
        if not self.can_escalate and not self.has_stored_answer:
            return True
        verdict = await self._verdict(output)
        if not is_failed(verdict):
            return True
        self._progress.last_judgement = None
        self.attempt.finish(verdict)
        if self.attempt._state.stored_answer is not None:
            self.attempt.finish(solution=self.attempt._state.stored_answer.value)
        self._next_try(None)
        return False

    @contextmanager
    def escalating(self) -> Iterator[None]:
        """A try. If it raises and the work can pass on, the exception is recorded and goes no further."""
        try:
            yield
        except Exception as error:
            if not self.escalates_after(error):
                raise

    def escalates_after(self, error: BaseException) -> bool:
        """Move on to the next agent, if `error` is this one's failure and a try is left, and say whether it did."""
        if not self.can_escalate or not self.attempt._is_failure(error):
            return False
        self._next_try(error)
        return True

    async def finish(self, output: Any) -> None:
        """Record the run's final output, with the judge's verdict on it."""
        verdict = await self._verdict(output)
        self.attempt.finish(verdict)
        with self.attempt._application_code("its solution"):
            self.attempt.finish(solution=to_json_value(output))
        self.record_cost()

    def record_cost(self) -> None:
        """Report the tokens of a run or try that has reached its end."""
        if self._progress.tokens:
            self.attempt.finish(results={"tokens": self._progress.tokens})

    def _next_try(self, error: BaseException | None) -> None:
        self.record_cost()
        self.attempt.retry(error)
        self._tokens_of_failed_tries += self._progress.tokens
        self._progress.tokens = 0

    def _hand_over(self) -> None:
        """Give the attempt the steps so far, which are already masked, and the model's name if it has no agent."""
        attempt, progress = self.attempt, self._progress
        if progress.steps:
            attempt._plan = fit_plan(Step(**fields) for fields in progress.steps.values())
        attempt._fallback_agent = progress.model

    async def _verdict(self, output: Any) -> bool | float | None:
        if self._judge is None:
            return None
        self._hand_over()
        self.record_cost()
        with self.attempt._application_code("its judge's verdict"):
            as_json = to_json_value(output)
            last = self._progress.last_judgement
            if last is None or last[0] != as_json:
                view = self.attempt._view(output)
                verdict = await callbacks.call(self._judge, output, view, blocking=self._blocking)
                self._progress.last_judgement = last = [as_json, Outcome(success=verdict).success]
            checked: bool | float | None = last[1]
            return checked
        return None
