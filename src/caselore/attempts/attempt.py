"""The attempt: asks at the start of a piece of work, and retains at its end."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, replace
from datetime import date, datetime
from typing import Any, Self

import msgspec

from caselore.attempts import faults, runs
from caselore.attempts.faults import StoreCall
from caselore.attempts.runs import Book, Progress
from caselore.cases import interchange, limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.records import Outcome, Step, json_features, plan_steps
from caselore.retrieve.view import AttemptId
from caselore.reuse.calibrate import Calibration
from caselore.reuse.route.decision import Routing

_ASKING, _RETAINING = "the casebook's advice", "retaining all of its case"


class Attempt:
    """One piece of work, for `with` or `async with`. Get one from `Casebook.attempt`, which describes the arguments.

    To fail open even when the database cannot be opened, make one directly: `book` may be a function that opens it.
    """

    def __init__(
        self,
        book: Book | Callable[[], Book],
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
        max_chars: int = 4000,
        exclude: type[BaseException] | Iterable[type[BaseException]] = (),
        timeout: float = 5,
        resume: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(book) and not hasattr(book, "retain"):
            raise InputError(f"book must be a casebook, or a function that opens one, not {quote(book)}.")
        self._book, self._lane = book, book
        self._exclude = faults.excluded(exclude)
        self._timeout = validation.number(timeout, "timeout", 0.001, 86_400)
        self._max_chars = validation.integer(max_chars, "max_chars", 1, limits.TEXT_CHARS)
        self._candidates = None if candidates is None else validation.names(candidates, "A candidate")
        self._choosing = {"candidates": self._candidates, "costs": costs, "explore": explore, "seed": seed}
        self._where, self._as_of, self._track = where, as_of, track
        self._routing: Routing | None = None
        self._calibration: Calibration | None = None
        self._solution: Any = None
        self._plan: tuple[Step, ...] = ()
        self._outcome = Outcome()
        self._asked, self._inside, self._paused = resume is not None, False, False
        self._progress = Progress(uuid.uuid4().hex) if resume is None else _resumed(resume)
        if resume is None:
            self._describe(id, problem, features, meta, agent)

    def _describe(self, id: Any, problem: Any, features: Any, meta: Any, agent: Any) -> None:
        mine = self._progress
        with self._guard("the id it was given"):
            mine.id = mine.id if id is None else validation.name(id, "id")
        with self._guard("its problem"):
            mine.problem = None if problem is None else validation.text(problem, "problem")
        with self._guard("its features"):
            checked: dict[str, Any] = {}
            for name, value in validation.mapping(features, "features").items():
                with self._guard("one of its features"):
                    checked |= json_features({name: value})
            # Together too, for the limit on their number.
            mine.features = json_features(checked)
        with self._guard("its meta"):
            mine.meta = validation.json_value(validation.mapping(meta, "meta"), "meta")
        with self._guard("its agent"):
            mine.agent = next(iter(self._candidates or ()), None) if agent is None else validation.name(agent, "agent")

    @property
    def id(self) -> str:
        """The id of its case."""
        return self._progress.id

    @property
    def agent(self) -> str | None:
        """Who should do the work. If routing fails, it is `agent` as given, or else the first candidate."""
        return self._ready()._progress.agent

    @property
    def brief(self) -> str:
        """Text for a prompt. It is empty if the store did not answer."""
        return self._ready()._progress.brief

    @property
    def precedents(self) -> tuple[str, ...]:
        """The ids of the cases in the brief."""
        return tuple(self._ready()._progress.precedents)

    @property
    def routing(self) -> Routing | None:
        return self._ready()._routing

    @property
    def calibration(self) -> Calibration | None:
        return self._ready()._calibration

    @property
    def degraded(self) -> bool:
        """Whether anything so far was left out. The "caselore" log says what, and why."""
        return self._progress.degraded

    def finish(
        self,
        success: bool | float | None = None,
        *,
        solution: Any = None,
        plan: Iterable[Step | Mapping[str, Any] | str] | None = None,
        results: Mapping[str, float] | None = None,
    ) -> None:
        """Say how it went, adding to what was said before. It is stored when the block ends, or at once outside one."""
        # Checked one by one, so that one bad value does not lose the rest.
        if success is not None:
            with self._guard("its verdict"):
                self._outcome = replace(self._outcome, success=success, note=None)
        if solution is not None:
            with self._guard("its solution"):
                interchange.encode_body({"solution": (checked := validation.json_value(solution, "solution"))})
                self._solution = checked
        if plan is not None:
            with self._guard("its plan"):
                self._plan = plan_steps(plan)
        with self._guard("its results"):
            for name, amount in validation.mapping(results, "results").items():
                with self._guard("one of its results"):
                    self._outcome = replace(self._outcome, results={**self._outcome.results, name: amount})
        if not self._inside:
            self._paused = False
            self._ready().__exit__(None, None, None)

    def pause(self) -> dict[str, Any]:
        """End the block without retaining. The JSON that this gives is `resume` for a later attempt, in any process."""
        self._ready()._paused = True
        return asdict(self._progress)

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """For the integrations: a block that runs the application's code, such as its judge, and may only degrade."""
        with self._guard(what):
            try:
                yield
            except Exception as error:
                raise InputError(f"{error!r:.300}") from error

    def __enter__(self) -> Self:
        self._ready()._inside = True
        self._paused = False
        return self

    async def __aenter__(self) -> Self:
        if not self._asked:
            with self._asking() as call:
                await call.wait_async()
        return self.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._guard(_RETAINING):
            if call := self._ending(error):
                call.wait()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._guard(_RETAINING):
            if call := self._ending(error):
                if isinstance(error, GeneratorExit):
                    # A coroutine that is being closed may not wait.
                    call.begin()
                else:
                    await call.wait_async()

    @contextmanager
    def _guard(self, step: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._progress.degraded = True
            faults.report(self.id, step, error)

    def _opened(self) -> Book:
        if callable(book := self._book):
            self._book = book = book()
            if not hasattr(book, "retain"):
                raise InputError(f"The function given as book must return a casebook, not {quote(book)}.")
        return book

    def _ready(self) -> Self:
        if not self._asked:
            with self._asking() as call:
                call.wait()
        return self

    @contextmanager
    def _asking(self) -> Iterator[StoreCall]:
        self._asked = True
        found: dict[str, Any] = {}
        with self._guard(_ASKING):
            yield StoreCall(lambda: self._ask(found), (self._lane, _ASKING), self._timeout)
        # Copied, so that an answer that comes too late changes nothing under the caller.
        found, mine = found.copy(), self._progress
        mine.brief, shown_cases = found.get("brief", ("", ()))
        mine.precedents = [match.case.id for match in shown_cases]
        self._calibration, self._routing = found.get("calibration"), found.get("routing")
        if chosen := self._routing or found.get("advice"):
            mine.agent = chosen.agent
        if self._routing and self._track:
            mine.meta |= {"routing_id": self._routing.id, "routing_probability": self._routing.probability}

    def _ask(self, found: dict[str, Any]) -> None:
        query = (self._progress.problem, self._progress.features)
        scope = {"where": self._where, "as_of": self._as_of, "like": AttemptId(self.id)}
        with self._guard(_ASKING):
            book = self._opened()
            found["brief"] = book._brief(*query, **scope, track=self._track, max_chars=self._max_chars)
            found["calibration"] = book.calibrate(*query, **scope, track=self._track)
            if self._candidates is not None:
                # Logging a decision is a write. If that cannot be had, this still beats the first candidate.
                found["advice"] = book.route(*query, **scope, **self._choosing, track=False)
                found["routing"] = book.route(*query, **scope, **self._choosing) if self._track else found["advice"]

    def _ending(self, error: BaseException | None) -> StoreCall | None:
        self._inside, mine = False, self._progress
        if self._paused and error is None:
            return None
        if mine.degraded and not mine.problem and not mine.features:
            return None
        if error is not None:
            ended = runs.failed if faults.is_failure(error, self._exclude) else runs.stopped
            self._outcome = ended(self._outcome, error)
        work = (deepcopy(mine), self._solution, self._plan, self._outcome)

        def retain() -> None:
            with self._guard(_RETAINING):
                runs.store_run(self._opened(), *work)

        return StoreCall(retain, (self._lane, _RETAINING), self._timeout)


def _resumed(saved: Any) -> Progress:
    try:
        return msgspec.convert(saved, Progress)
    except msgspec.ValidationError as error:
        raise InputError(f"resume must be what an attempt's pause() gave: {error}.") from None
