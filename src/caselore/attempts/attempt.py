"""The attempt: asks the casebook at the start of a piece of work, and retains the work at its end."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import asdict, replace
from datetime import date, datetime
from itertools import islice
from typing import Any, Self

import msgspec

from caselore.attempts import callbacks, credit, faults, runs
from caselore.attempts.advice import Advice, Adviser, find_lesson
from caselore.attempts.answers import ReusePolicy
from caselore.attempts.callbacks import Run, run_blocking
from caselore.attempts.faults import StoreCall
from caselore.attempts.protocol import CasebookLike
from caselore.attempts.runs import FailedTry, RunState
from caselore.cases import interchange, limits, validation
from caselore.cases.capture import ERROR_CHARS, Capture, Redactor
from caselore.cases.errors import InputError, quote
from caselore.cases.records import Outcome, Step, json_features, plan_steps
from caselore.reuse.calibrate import Calibration
from caselore.reuse.lessons import REFLECTION_KEY
from caselore.reuse.route.decision import Routing
from caselore.reuse.suggest.suggestion import Suggestion

# What an attempt goes on without, in the log's words, if one of its store calls fails.
_ADVICE = "the casebook's advice"
_RETENTION = "retaining all of its case"
_MIN_TIMEOUT, _MAX_TIMEOUT = 0.001, 86_400
_DEFAULT_EXAMPLES = 4
_MAX_STEPS = limits.CASE_BYTES // len('{"action":"a"}')  # No case holds more, so an endless plan is refused too.


class Attempt:
    """One piece of work, for `with` or `async with`: advised at its start, and retained as a case at its end.

    It fails open. If the store is down or slow, or refuses a value, the work goes on without that part, `degraded`
    becomes true, and the "caselore" logger says why. An exception from the work itself is recorded and re-raised.

    Get one from `Casebook.attempt`. To fail open even when the database cannot be opened, make one directly, with a
    function as `book`.

    Args:
        book: The casebook, or a function that opens it.
        problem: The task in words. It is the query at the start, and the case's problem at the end.
        features: The task's feature values, by name, used in the same two ways.
        id: The id of the case; a random one by default. Runs that share an id share a case, which is never a precedent
            for itself.
        meta: JSON values to store with the case, for filters.
        agent: Who does the work. With `candidates`, it is who does it if routing fails.
        thread: The id of the conversation that this is a turn of. The problem then carries the conversation's task,
            from the thread's last case, and no answer is reused after the first turn. It is kept as `meta["thread"]`.
        candidates: The agents to choose among. If given, the attempt is routed, and `Attempt.agent` is the choice.
            With `track`, the case's meta keeps `routing_id`, for `Casebook.explain`, and `routing_probability`.
        costs: For routing: how much success one unit of each result is worth, such as `{"dollars": 0.1}`.
        explore: For routing: sample the choice, so that every candidate gets tried.
        seed: For routing: makes the sampled choice repeatable.
        tries: For routing: how many of the candidates the work may pass through, with `retry`. Under the id of a case
            whose run was judged a failure, the attempt keeps those tries, and chooses among the other candidates.
        reuse: A precision, such as 0.95. `suggestion.value` is then a stored answer where such answers are right that
            often. A run that finishes with it is recorded as reused, and is no evidence for it until it is judged.
        reuse_tools: An answer that was reached through tools is not reused, since they may have side effects. Name the
            tools that are safe to skip, or pass True for all.
        audit: The share of reusable answers that are withheld all the same, so that drift is noticed.
        examples: True, or a number of cases. `Attempt.examples` then takes the place of the brief, if any similar case
            succeeded. Turns are not fenced as data, so use this only if everyone whose runs are stored is trusted.
        where: A filter that precedents must pass.
        as_of: Take advice from the casebook as it was at this time.
        track: Whether to keep the attempt's queries in the retrieval log.
        like: The id of a stored case to start from. It gives the problem and the features that are not given here, and
            is left out of the precedents.
        max_chars: The most characters that the brief or the examples may have.
        redact: By default, what looks like a credential is masked in the problem, solution, steps and notes. A function
            from text to text is applied as well, and False masks nothing. Features and meta are stored as given.
        capture: Whether steps keep their arguments, error and output. If False, they keep their name and verdict.
        reflect: A function, sync or async, from the finished `Run` to a lesson in words, or None. It may use a model.
        exclude: Exception types that are not the agent's fault, such as a rate limit. They leave the run unjudged,
            where others count as a failure.
        timeout: Seconds to wait for the store at the start, and again at the end.
        resume: What `pause` returned. The attempt carries on from there, and asks nothing again.

    Raises:
        InputError: A setting, such as `timeout`, `tries` or `redact`, is not valid. A bad value in the case or the
            query only degrades the attempt.
    """

    # What the current try has reported.
    _solution: Any
    _plan: tuple[Step, ...]
    _outcome: Outcome

    def __init__(
        self,
        book: CasebookLike | Callable[[], CasebookLike],
        problem: str | None = None,
        features: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        meta: Mapping[str, Any] | None = None,
        agent: str | None = None,
        thread: str | None = None,
        candidates: Iterable[str] | None = None,
        costs: Mapping[str, float] | None = None,
        explore: bool = False,
        seed: int | None = None,
        tries: int = 1,
        reuse: float | None = None,
        reuse_tools: bool | Iterable[str] = False,
        audit: float = 0.05,
        examples: bool | int = False,
        where: Mapping[str, Any] | None = None,
        as_of: datetime | date | str | None = None,
        track: bool = True,
        like: str | None = None,
        max_chars: int = 4000,
        redact: bool | Redactor = True,
        capture: bool = True,
        reflect: Callable[[Run], Any] | None = None,
        exclude: type[BaseException] | Iterable[type[BaseException]] = (),
        timeout: float = 5,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(book) and not hasattr(book, "retain"):
            raise InputError(f"book must be a casebook, or a function that opens one, not {quote(book)}.")
        if reflect is not None and not callable(reflect):
            raise InputError(f"reflect must be a function from a finished run to text, not {quote(reflect)}.")
        self._source = book
        self._book = book
        self._reflect = reflect
        self._capture = Capture(redact, capture)
        self._exclude = faults.exception_types(exclude)
        self._timeout = validation.number(timeout, "timeout", _MIN_TIMEOUT, _MAX_TIMEOUT)
        if isinstance(examples, bool):
            examples = _DEFAULT_EXAMPLES if examples else 0
        self._adviser = Adviser(
            where=where,
            as_of=as_of,
            track=track,
            like=None if like is None else validation.name(like, "like, the id of a case,"),
            max_chars=validation.integer(max_chars, "max_chars", 1, limits.TEXT_CHARS),
            examples=validation.integer(examples, "examples", 0, limits.K),
            candidates=None if candidates is None else validation.names(candidates, "A candidate"),
            tries=validation.integer(tries, "tries", 1, limits.K),
            route_options={"costs": costs, "explore": explore, "seed": seed},
            reuse=ReusePolicy(reuse, reuse_tools, audit),
            timeout=self._timeout,
        )
        if tries > 1 and candidates is None:
            raise InputError("tries passes the work from one agent to the next, so it needs candidates.")

        self._advice = Advice((None, {}))
        # Set by the integrations: the framework's context, and the model that replied, for a run with no other agent.
        self._context: Any = None
        self._fallback_agent: str | None = None
        self._start_try()
        self._has_asked = resume is not None
        self._in_block = False
        self._is_paused = False
        if resume is None:
            self._state = RunState(uuid.uuid4().hex)
            self._describe_case(id, problem, features, meta, agent, thread)
        else:
            self._state = _parse_state(resume)

    @property
    def id(self) -> str:
        """The id of the attempt's case."""
        return self._state.id

    @property
    def agent(self) -> str | None:
        """Who should do the work. If routing fails, it is `agent` as given, or else the first candidate."""
        self._ensure_advice()
        return self._state.agent

    @property
    def brief(self) -> str:
        """The precedents as text for a prompt. It is empty if the store did not answer, or there are `examples`."""
        self._ensure_advice()
        return self._state.brief

    @property
    def examples(self) -> list[dict[str, str]]:
        """With the option `examples`: successful cases as chat messages, to put before the user's own."""
        self._ensure_advice()
        return deepcopy(self._state.examples)

    @property
    def suggestion(self) -> Suggestion | None:
        """With the option `reuse`: if its `value` is not None, give that as the answer, and skip the model.

        It is None on a later turn of a thread, after `resume`, or if the store did not answer.
        """
        self._ensure_advice()
        return self._advice.suggestion

    @property
    def precedents(self) -> tuple[str, ...]:
        """The ids of the cases in the brief, or in the examples."""
        self._ensure_advice()
        return tuple(self._state.precedents)

    @property
    def routing(self) -> Routing | None:
        """How the agent was chosen. It is None without `candidates`, after `resume`, or if the store did not answer."""
        self._ensure_advice()
        return self._advice.routing

    @property
    def calibration(self) -> Calibration | None:
        """What to expect of such work. It is None after `resume`, or if the store did not answer."""
        self._ensure_advice()
        return self._advice.calibration

    @property
    def degraded(self) -> bool:
        """Whether anything so far was left out. The "caselore" logger says what, and why."""
        return self._state.degraded

    def finish(
        self,
        success: bool | float | None = None,
        *,
        solution: Any = None,
        plan: Iterable[Step | Mapping[str, Any] | str] | None = None,
        results: Mapping[str, float] | None = None,
    ) -> None:
        """Say how the work went. It is stored when the block ends, or at once outside a block.

        Each call adds to the earlier ones. A value that is not valid is left out, and degrades the attempt.

        Args:
            success: The verdict: True, False or a score from 0 to 1. Leave it out to judge the work later, with
                `Casebook.record_outcome`.
            solution: What was done or answered, as any JSON value.
            plan: The steps that were taken, each a `Step`, a mapping of its fields or an action's name.
            results: Measured amounts, by name, such as `{"dollars": 0.04}`.
        """
        if success is not None:
            with self._fail_open("its verdict"):
                self._outcome = replace(self._outcome, success=success, note=None, exception=None)
        if solution is not None:
            with self._fail_open("its solution"):
                self._solution = self._capture.value(_check_solution(solution))
        if plan is not None:
            with self._fail_open("its plan"):
                # One at a time, since only when they are bounded need they fit in a case together.
                steps = (step for item in validation.iterable(plan, "plan") for step in plan_steps([item]))
                self._plan = plan_steps(self._capture.plan(islice(steps, _MAX_STEPS + 2)))
        with self._fail_open("its results"):
            for name, amount in validation.mapping(results, "results").items():
                with self._fail_open("one of its results"):
                    self._outcome = replace(self._outcome, results={**self._outcome.results, name: amount})
        if not self._in_block:
            self._is_paused = False
            self._ensure_advice()
            self.__exit__(None, None, None)

    def retry(self, error: BaseException | None = None) -> str | None:
        """Record that this try failed, and pass the work to the next agent. The case keeps every agent's try.

        What `finish` was told so far belongs to the failed try. If that was the reused answer, its failure is
        stored as a case of its own, and the first agent is next.

        Args:
            error: The exception that ended the try, if one did.

        Returns:
            The next agent, which is now `agent`. None if no try is left: this one then stands as the run's failure.
        """
        self._ensure_advice()
        state = self._state
        reused = state.stored_answer if state.is_reusing(self._solution) else None
        state.stored_answer = None
        if reused is not None:
            if error is None or self._is_failure(error):
                state.rejected_answer = reused
            self._start_try()
            return state.agent
        if error is not None:
            self._record_exception(error)
        failure = FailedTry.of(replace(self._outcome, agent=state.agent))
        if not state.next_agents:
            self._outcome = replace(self._outcome, success=failure.success)
            return None
        state.failed_tries.append(failure)
        state.agent = state.next_agents.pop(0)
        self._start_try()
        return state.agent

    def pause(self) -> dict[str, Any]:
        """Let the block end without retaining, so that the work can be finished later.

        Returns:
            JSON values to pass as `resume` to a later attempt, in any process.
        """
        self._ensure_advice()
        self._is_paused = True
        return asdict(self._state)

    def __enter__(self) -> Self:
        return run_blocking(self._enter(blocking=True))

    async def __aenter__(self) -> Self:
        return await self._enter(blocking=False)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        run_blocking(self._exit(error, blocking=True))

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await self._exit(error, blocking=False)

    async def _enter(self, *, blocking: bool) -> Self:
        await self._ask(blocking=blocking)
        self._in_block = True
        self._is_paused = False
        return self

    async def _exit(self, error: BaseException | None, *, blocking: bool) -> None:
        self._in_block = False
        state = self._state
        has_no_case = state.degraded and not state.problem and not state.features
        if has_no_case or (self._is_paused and error is None):
            return
        try:
            if error is None:
                await self._write_lesson(blocking=blocking)
            else:
                self._record_exception(error)
        finally:
            # Even if the caller is cancelled during the reflection.
            with self._fail_open(_RETENTION):
                call = self._retention_call()
                if isinstance(error, GeneratorExit) and not blocking:
                    # A coroutine that is being closed may not wait.
                    call.begin()
                else:
                    await call.wait(blocking=blocking)

    def _start_try(self) -> None:
        self._solution = None
        self._plan = ()
        self._outcome = Outcome()

    def _describe_case(self, id: Any, problem: Any, features: Any, meta: Any, agent: Any, thread: Any) -> None:
        """Check each value alone, so that a bad one does not lose the rest."""
        state = self._state
        with self._fail_open("the id it was given"):
            state.id = state.id if id is None else validation.name(id, "id")
        with self._fail_open("its problem"):
            state.problem = None if problem is None else self._capture.text(validation.text(problem, "problem"))
        with self._fail_open("its features"):
            checked: dict[str, Any] = {}
            for name, value in validation.mapping(features, "features").items():
                with self._fail_open("one of its features"):
                    checked |= json_features({name: value})
            # Together too, for the limit on their number.
            state.features = json_features(checked)
        with self._fail_open("its meta"):
            state.meta = validation.json_value(validation.mapping(meta, "meta"), "meta")
        with self._fail_open("its thread"):
            if thread is not None:
                state.thread = state.meta[runs.THREAD] = validation.name(thread, "thread")
        with self._fail_open("its agent"):
            first_candidate = next(iter(self._adviser.candidates or ()), None)
            state.agent = first_candidate if agent is None else validation.name(agent, "agent")

    def _ensure_advice(self) -> None:
        run_blocking(self._ask(blocking=True))

    async def _ask(self, *, blocking: bool) -> None:
        """Ask for advice, once, and adopt whatever arrives in time."""
        if self._has_asked:
            return
        self._has_asked = True
        state = self._state
        arriving = Advice((state.problem, state.features))
        with self._fail_open(_ADVICE):
            call = self._store_call(_ADVICE, lambda book: self._adviser.ask(book, state, arriving))
            await call.wait(blocking=blocking)
        # Copied, so that an answer that comes too late changes nothing under the caller.
        self._advice = advice = copy(arriving)
        state.problem, state.features = advice.case
        state.scope = advice.scope
        state.brief = advice.guidance.brief
        state.examples = list(advice.guidance.examples)
        state.precedents = list(advice.guidance.precedents)
        state.stored_answer = advice.stored_answer
        state.failed_tries = list(advice.earlier_tries)
        if routing := advice.routing or advice.unlogged_routing:
            state.agent = routing.agent
            order = routing.order
        else:
            order = tuple(self._adviser.candidates or ())
        state.next_agents = [name for name in order if name != state.agent][: self._adviser.tries - 1]
        if advice.routing and self._adviser.track:
            state.meta |= {runs.ROUTING_ID: advice.routing.id, runs.ROUTING_PROBABILITY: advice.routing.probability}

    async def _find_lesson(self, action: str | None, error: str, *, blocking: bool) -> str:
        """For the integrations: the lesson for a step that has just failed, as text for a prompt, or ""."""
        found = [""]
        with self._fail_open("a lesson"):
            call = self._store_call(
                "a lesson", lambda book: found.append(find_lesson(book, self._state, action, error))
            )
            await call.wait(blocking=blocking)
        return found[-1]

    async def _write_lesson(self, *, blocking: bool) -> None:
        if self._reflect is None or self._state.is_reusing(self._solution):
            return
        with self._application_code("its reflection"):
            if text := await callbacks.call(self._reflect, self._view(self._solution), blocking=blocking):
                lesson = self._capture.excerpt(validation.text(text, "What reflect returns"), ERROR_CHARS)
                self._state.meta[REFLECTION_KEY] = lesson

    def _view(self, output: Any) -> Run:
        state = self._state
        return Run(
            id=state.id,
            problem=state.problem,
            features=dict(state.features),
            agent=state.agent or self._fallback_agent,
            steps=self._plan,
            output=output,
            results=dict(self._outcome.results),
            success=self._outcome.success,
            context=self._context,
        )

    def _is_failure(self, error: BaseException) -> bool:
        return faults.is_failure(error, self._exclude)

    def _record_exception(self, error: BaseException) -> None:
        with self._fail_open("its exception"):
            self._outcome = runs.with_exception(self._outcome, error, self._capture, is_failure=self._is_failure(error))

    def _retention_call(self) -> StoreCall:
        # Copied, since the call may outlast its timeout while the caller goes on using the attempt.
        state = replace(deepcopy(self._state), agent=self._state.agent or self._fallback_agent)
        solution, plan, outcome = self._solution, self._plan, self._outcome

        def retain(book: CasebookLike) -> None:
            # A rerun may withdraw a verdict, and with it the ratings that it gave.
            changes_ratings = self._adviser.track and (outcome.success is not None or self.id in book)
            runs.store_run(book, state, solution, plan, outcome)
            if changes_ratings and self.id in book:
                credit.rate_precedents(book, book.get(self.id))

        return self._store_call(_RETENTION, retain)

    def _store_call(self, omitted: str, work: Callable[[CasebookLike], object]) -> StoreCall:
        """A call of `work` with the casebook. If it fails, the attempt goes on without `omitted`."""

        def guarded() -> None:
            with self._fail_open(omitted):
                work(self._open_book())

        return StoreCall(guarded, (self._source, omitted), self._timeout)

    def _open_book(self) -> CasebookLike:
        if callable(book := self._book):
            self._book = book = book()
            if not hasattr(book, "retain"):
                raise InputError(f"The function given as book must return a casebook, not {quote(book)}.")
        return book

    @contextmanager
    def _fail_open(self, omitted: str) -> Iterator[None]:
        """If the block raises, log that the attempt goes on without `omitted`, and mark it degraded."""
        try:
            yield
        except Exception as error:
            self._state.degraded = True
            faults.log_fault(self.id, omitted, error)

    @contextmanager
    def _application_code(self, omitted: str) -> Iterator[None]:
        """As `_fail_open`, for an integration that runs a judge or the like. Any error is the caller's mistake."""
        with self._fail_open(omitted):
            try:
                yield
            except Exception as error:
                raise InputError(f"{error!r:.300}") from error


def _check_solution(solution: Any) -> Any:
    checked = validation.json_value(solution, "solution")
    # Encoded only for the check of its size, which would otherwise fail the whole case at the end.
    interchange.encode_body({"solution": checked})
    return checked


def _parse_state(saved: Any) -> RunState:
    try:
        return msgspec.convert(saved, RunState)
    except msgspec.ValidationError as error:
        raise InputError(f"resume must be what an attempt's pause() gave: {error}.") from None
