"""The attempt: asks the casebook at the start of a piece of work, and retains the work at its end."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import asdict, dataclass, replace
from datetime import date, datetime
from typing import Any, Self

import msgspec

from caselore.attempts import faults, runs
from caselore.attempts.faults import StoreCall
from caselore.attempts.runs import CasebookLike, RunState
from caselore.cases import interchange, limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.records import Case, Outcome, Step, json_features, plan_steps
from caselore.retrieve.view import AttemptId
from caselore.reuse.calibrate import Calibration
from caselore.reuse.route.decision import Routing

# What an attempt goes on without, in the log's words, if one of its two store calls fails.
_ADVICE = "the casebook's advice"
_RETENTION = "retaining all of its case"
_MIN_TIMEOUT, _MAX_TIMEOUT = 0.001, 86_400


@dataclass(slots=True)
class _Advice:
    """The casebook's answers, filled in one by one so that a timeout keeps those that have arrived."""

    template: Case | None = None
    brief: tuple[str, Sequence[str]] = ("", ())  # One field, so that the text never arrives without its cases' ids.
    calibration: Calibration | None = None
    unlogged_routing: Routing | None = None
    routing: Routing | None = None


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
        candidates: The agents to choose among. If given, the attempt is routed, and `Attempt.agent` is the choice.
            With `track`, the case's meta keeps `routing_id`, for `Casebook.explain`, and `routing_probability`.
        costs: For routing: how much success one unit of each result is worth, such as `{"dollars": 0.1}`.
        explore: For routing: sample the choice, so that every candidate gets tried.
        seed: For routing: makes the sampled choice repeatable.
        where: A filter that precedents must pass.
        as_of: Take advice from the casebook as it was at this time.
        track: Whether to keep the attempt's queries in the retrieval log.
        like: The id of a stored case to start from. It gives the problem and the features that are not given here, and
            is left out of the precedents.
        max_chars: The most characters that the brief may have.
        exclude: Exception types that are not the agent's fault, such as a rate limit. They leave the run unjudged,
            where others count as a failure.
        timeout: Seconds to wait for the store at the start, and again at the end.
        resume: What `pause` returned. The attempt carries on from there, and asks nothing again.

    Raises:
        InputError: `book`, `candidates`, `max_chars`, `exclude`, `timeout` or `resume` is not valid. Any other bad
            value only degrades the attempt.
    """

    def __init__(
        self,
        book: CasebookLike | Callable[[], CasebookLike],
        problem: str | None = None,
        features: Mapping[str, Any] | None = None,
        *,
        id: str | None = None,
        meta: Mapping[str, Any] | None = None,
        agent: str | None = None,
        candidates: Iterable[str] | None = None,
        costs: Mapping[str, float] | None = None,
        explore: bool = False,
        seed: int | None = None,
        where: Mapping[str, Any] | None = None,
        as_of: datetime | date | str | None = None,
        track: bool = True,
        like: str | None = None,
        max_chars: int = 4000,
        exclude: type[BaseException] | Iterable[type[BaseException]] = (),
        timeout: float = 5,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(book) and not hasattr(book, "retain"):
            raise InputError(f"book must be a casebook, or a function that opens one, not {quote(book)}.")
        self._source = book
        self._book = book
        self._exclude = faults.exception_types(exclude)
        self._timeout = validation.number(timeout, "timeout", _MIN_TIMEOUT, _MAX_TIMEOUT)
        self._max_chars = validation.integer(max_chars, "max_chars", 1, limits.TEXT_CHARS)
        self._candidates = None if candidates is None else validation.names(candidates, "A candidate")
        self._route_options = {"candidates": self._candidates, "costs": costs, "explore": explore, "seed": seed}
        self._where = where
        self._as_of = as_of
        self._track = track
        self._like = like

        self._advice = _Advice()
        self._solution: Any = None
        self._plan: tuple[Step, ...] = ()
        self._outcome = Outcome()
        self._has_asked = resume is not None
        self._in_block = False
        self._is_paused = False
        if resume is None:
            self._state = RunState(uuid.uuid4().hex)
            self._describe_case(id, problem, features, meta, agent)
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
        """The precedents as text for a prompt. It is empty if the store did not answer."""
        self._ensure_advice()
        return self._state.brief

    @property
    def precedents(self) -> tuple[str, ...]:
        """The ids of the cases in the brief."""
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
                self._solution = _check_solution(solution)
        if plan is not None:
            with self._fail_open("its plan"):
                self._plan = plan_steps(plan)
        with self._fail_open("its results"):
            for name, amount in validation.mapping(results, "results").items():
                with self._fail_open("one of its results"):
                    self._outcome = replace(self._outcome, results={**self._outcome.results, name: amount})
        if not self._in_block:
            self._is_paused = False
            self._ensure_advice()
            self.__exit__(None, None, None)

    def pause(self) -> dict[str, Any]:
        """Let the block end without retaining, so that the work can be finished later.

        Returns:
            JSON values to pass as `resume` to a later attempt, in any process.
        """
        self._ensure_advice()
        self._is_paused = True
        return asdict(self._state)

    def __enter__(self) -> Self:
        self._ensure_advice()
        self._in_block = True
        self._is_paused = False
        return self

    async def __aenter__(self) -> Self:
        if not self._has_asked:
            with self._advice_call() as call:
                await call.wait_async()
        return self.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._fail_open(_RETENTION):
            if call := self._retention_call(error):
                call.wait()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._fail_open(_RETENTION):
            if call := self._retention_call(error):
                if isinstance(error, GeneratorExit):
                    # A coroutine that is being closed may not wait.
                    call.begin()
                else:
                    await call.wait_async()

    def _describe_case(self, id: Any, problem: Any, features: Any, meta: Any, agent: Any) -> None:
        """Check each value alone, so that a bad one does not lose the rest."""
        state = self._state
        with self._fail_open("the id it was given"):
            state.id = state.id if id is None else validation.name(id, "id")
        with self._fail_open("its problem"):
            state.problem = None if problem is None else validation.text(problem, "problem")
        with self._fail_open("its features"):
            checked: dict[str, Any] = {}
            for name, value in validation.mapping(features, "features").items():
                with self._fail_open("one of its features"):
                    checked |= json_features({name: value})
            # Together too, for the limit on their number.
            state.features = json_features(checked)
        with self._fail_open("its meta"):
            state.meta = validation.json_value(validation.mapping(meta, "meta"), "meta")
        with self._fail_open("its agent"):
            first_candidate = next(iter(self._candidates or ()), None)
            state.agent = first_candidate if agent is None else validation.name(agent, "agent")

    def _ensure_advice(self) -> None:
        if not self._has_asked:
            with self._advice_call() as call:
                call.wait()

    @contextmanager
    def _advice_call(self) -> Iterator[StoreCall]:
        """Yield the call that asks for advice. Once the block has waited for it, adopt whatever has arrived."""
        self._has_asked = True
        arriving = _Advice()
        with self._fail_open(_ADVICE):
            yield StoreCall(lambda: self._ask(arriving), (self._source, _ADVICE), self._timeout)
        # Copied, so that an answer that comes too late changes nothing under the caller.
        self._advice = advice = copy(arriving)
        state = self._state
        state.problem, state.features = _fill_from(advice.template, state)
        state.brief, precedents = advice.brief
        state.precedents = list(precedents)
        if routing := advice.routing or advice.unlogged_routing:
            state.agent = routing.agent
        if advice.routing and self._track:
            state.meta |= {"routing_id": advice.routing.id, "routing_probability": advice.routing.probability}

    def _ask(self, advice: _Advice) -> None:
        """Query the casebook. This runs on the store call's thread."""
        with self._fail_open(_ADVICE):
            book = self._open_book()
            where = self._where
            if self._like is not None:
                like = validation.name(self._like, "like")
                advice.template = book.get(like).case
                where = _without_case(where, like)
            query = _fill_from(advice.template, self._state)
            # The queries are logged as being about the attempt's own case, so that erasing it removes them.
            scope = {"where": where, "as_of": self._as_of, "like": AttemptId(self.id)}
            text, matches = book._brief(*query, **scope, track=self._track, max_chars=self._max_chars)
            advice.brief = text, [str(match.case.id) for match in matches]
            advice.calibration = book.calibrate(*query, **scope, track=self._track)
            if self._candidates is not None:
                # Logging a routing is a write. If the store is locked, the unlogged one still beats a blind choice.
                advice.unlogged_routing = routing = book.route(*query, **scope, **self._route_options, track=False)
                advice.routing = book.route(*query, **scope, **self._route_options) if self._track else routing

    def _retention_call(self, error: BaseException | None) -> StoreCall | None:
        """End the block, and give the call that stores the run, or None if there is nothing to store."""
        self._in_block = False
        state = self._state
        if self._is_paused and error is None:
            return None
        if state.degraded and not state.problem and not state.features:
            return None
        if error is not None:
            is_failure = faults.is_failure(error, self._exclude)
            self._outcome = runs.with_exception(self._outcome, error, is_failure=is_failure)
        # Copied, since the call may outlast its timeout while the caller goes on using the attempt.
        run = (deepcopy(state), self._solution, self._plan, self._outcome)

        def retain() -> None:
            with self._fail_open(_RETENTION):
                runs.store_run(self._open_book(), *run)

        return StoreCall(retain, (self._source, _RETENTION), self._timeout)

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


def _fill_from(template: Case | None, state: RunState) -> tuple[str | None, dict[str, Any]]:
    """The run's problem and features, with what it lacks taken from the case that `like` named."""
    if template is None:
        return state.problem, state.features
    problem = template.problem if state.problem is None else state.problem
    return problem, {**template.features, **state.features}


def _without_case(where: Any, case_id: str) -> dict[str, Any]:
    """A filter that passes what `where` passes, except one case."""
    conditions = dict(validation.mapping(where, "where"))
    # A name takes each operator once, and the id goes by two names.
    for name in ("case.id", "id"):
        test = conditions.get(name, {})
        operators = dict(test) if isinstance(test, Mapping) else {"eq": test}
        if "ne" not in operators:
            return conditions | {name: operators | {"ne": case_id}}
    raise InputError('With like, where may test "case.id" or "id" with "ne", but not both.')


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
