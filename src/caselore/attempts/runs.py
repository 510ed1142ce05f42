"""How a run is stored: its case, its outcome, and what a rerun or a late verdict does to them.

Runs that share an id share a case. The case holds one solution, the outcomes of that solution, and the failed tries
of the agents from whom the work passed on. So a stored answer that a run tried and rejected gets a case of its own.
"""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from caselore.attempts.protocol import CasebookLike
from caselore.cases import times
from caselore.cases.capture import Capture, rejection_id
from caselore.cases.errors import InputError, quote
from caselore.cases.records import PASS_MARK, REUSED_FROM, Case, Outcome, Step, solution_outcomes
from caselore.cases.results import Entry
from caselore.reuse.lessons import REFLECTION_KEY

# The key of a run's own outcome, numbered within its case. It is part of the stored format.
_RUN_KEY = re.compile(r"attempt-([0-9]+)")
# Later briefs show the note, so it keeps an exception's gist and not a dump.
_NOTE_CHARS = 300


# Keys that attempts add to a case's meta. They too are part of the stored format.
THREAD = "thread"
SAVED, SKIPPED_TOOLS, REJECTED_IN = "saved", "skipped_tools", "rejected_in"
ROUTING_ID, ROUTING_PROBABILITY = "routing_id", "routing_probability"


@dataclass(slots=True)
class FailedTry:
    """One agent's failure at work that then passed to another."""

    agent: str | None
    success: bool | float
    results: dict[str, float]
    note: str | None
    exception: str | None

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        success = outcome.success if is_failed(outcome.success) else None
        return cls(outcome.agent, success or False, dict(outcome.results), outcome.note, outcome.exception)


@dataclass(slots=True)
class StoredAnswer:
    """A past solution that may be given in place of a model's.

    Attributes:
        value: The solution.
        source: The id of the nearest case that has it.
        saved: The results that giving it would save.
        tools: The tools by which it was reached, and which giving it would skip.
    """

    value: Any
    source: str
    saved: dict[str, float]
    tools: list[str] = field(default_factory=list)

    def marked(self, meta: Mapping[str, Any]) -> dict[str, Any]:
        """A run's meta, for a case that holds this answer. The run's routing was not acted on for it."""
        tools = {SKIPPED_TOOLS: self.tools} if self.tools else {}
        return _without(meta, ROUTING_ID, ROUTING_PROBABILITY) | {REUSED_FROM: self.source} | tools


@dataclass(slots=True)
class RunState:
    """What an attempt carries from its start to its end.

    `Attempt.pause` hands it out to wait in a queue or a checkpoint, so it holds only JSON values, its fields keep their
    names, and a new field needs a default.
    """

    id: str
    problem: str | None = None
    features: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None
    brief: str = ""
    precedents: list[str] = field(default_factory=list)
    degraded: bool = False
    thread: str | None = None
    # The `where` and `as_of` that the advice was given under. Lessons keep to them, even after a resume.
    scope: dict[str, Any] | None = None
    examples: list[dict[str, str]] = field(default_factory=list)
    next_agents: list[str] = field(default_factory=list)
    failed_tries: list[FailedTry] = field(default_factory=list)
    stored_answer: StoredAnswer | None = None
    rejected_answer: StoredAnswer | None = None

    def is_reusing(self, solution: Any) -> bool:
        """Whether this solution is the stored answer that the run was offered."""
        return self.stored_answer is not None and solution == self.stored_answer.value


def is_failed(verdict: bool | float | None) -> bool:
    return verdict is not None and verdict < PASS_MARK


def failed_tries(entry: Entry) -> list[FailedTry]:
    """Every try at a case, if its last run was judged a failure. Otherwise there is nothing to escalate."""
    runs = run_outcomes(entry.outcomes)
    if not runs or not all(is_failed(run.success) for run in runs):
        return []
    return [FailedTry.of(run) for run in runs]


def with_exception(outcome: Outcome, error: BaseException, capture: Capture, *, is_failure: bool) -> Outcome:
    """The outcome of a run that `error` cut short. Unless that is a failure, the verdict stays as it was."""
    name = type(error).__name__
    if not is_failure:
        return replace(outcome, exception=name, note=f"Stopped by {name}")
    summary = name
    # If the caller's redactor fails, the type alone is still worth keeping.
    with suppress(InputError):
        summary = capture.excerpt(describe_exception(error), _NOTE_CHARS)
    return replace(outcome, success=False, exception=name, note=f"Raised {summary}")


def describe_exception(error: BaseException) -> str:
    """An exception's type and message, as the last line of a traceback gives them."""
    return "".join(traceback.format_exception_only(error)).strip()


def store_run(book: CasebookLike, state: RunState, solution: Any, plan: tuple[Step, ...], outcome: Outcome) -> None:
    """Store a run's case with its outcome, and cite the precedents that it was shown.

    Raises:
        InputError: The casebook refused part of the run. As much as it accepts has been stored.
    """
    if state.rejected_answer is not None:
        # First, so that the run's own answer corrects it. Whatever is refused here is reported for the run itself.
        with suppress(InputError):
            _store_rejection(book, state, state.rejected_answer)
    meta, agent, precedents = state.meta, state.agent, state.precedents
    if (answer := state.stored_answer) and state.is_reusing(solution):
        # No agent did the work, so none gets the credit.
        meta = answer.marked(meta) | {SAVED: answer.saved}
        agent, precedents = None, [answer.source]
    case = Case(id=state.id, problem=state.problem, features=state.features, meta=meta, solution=solution, plan=plan)
    outcome = replace(outcome, agent=agent)
    tries = [Outcome(**asdict(failure), passed_on=True) for failure in state.failed_tries]
    try:
        _store(book, case, tries, outcome)
    except InputError:
        for reduced_case, (*reduced_tries, reduced_outcome) in _fallbacks(book, case, [*tries, outcome]):
            with suppress(InputError):
                _store(book, reduced_case, reduced_tries, reduced_outcome)
                break
        raise
    finally:
        # A precedent may have been erased while the work went on.
        if state.id in book and (cited := [case_id for case_id in precedents if case_id in book]):
            book.cite(cited, state.id, agent)


def _store_rejection(book: CasebookLike, state: RunState, answer: StoredAnswer) -> None:
    """Store that an answer failed on the run's problem. Its source is not blamed, since that had another problem."""
    meta = _without(answer.marked(state.meta), REFLECTION_KEY) | {REJECTED_IN: state.id}
    case_id = rejection_id(state.id)
    case = Case(id=case_id, problem=state.problem, features=state.features, meta=meta, solution=answer.value)
    _store(book, case, [], Outcome(success=False))


def _fallbacks(book: CasebookLike, case: Case, outcomes: list[Outcome]) -> Iterator[tuple[Case, list[Outcome]]]:
    """The run without the values that the schema refuses; then without new features, which a declared one refuses."""
    schema, result_names = book.schema, book.results
    valid = {}
    for name, value in case.features.items():
        with suppress(InputError):
            schema.check({name: value}, "The casebook")
            valid[name] = value
    new = {name: value for name, value in case.features.items() if name not in (*schema.features, *result_names)}
    for features in (valid | new, valid):
        # A result may not share its name with a feature.
        taken = {*schema.features, *features}
        reduced = [replace(outcome, results=_without(outcome.results, *taken)) for outcome in outcomes]
        if case.problem or features:
            yield replace(case, features=features), reduced


def _without(mapping: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}


def _store(book: CasebookLike, case: Case, tries: list[Outcome], outcome: Outcome) -> None:
    if case.id in book:
        _store_rerun(book, book.get(str(case.id)), case, tries, outcome)
    else:
        book.retain(case, _with_next_keys([*tries, outcome], ()))


def _store_rerun(book: CasebookLike, stored: Entry, case: Case, tries: list[Outcome], outcome: Outcome) -> None:
    # An escalation of a failed run counts even if it fails with nothing to show, or its agent would be tried again.
    is_escalation = bool(tries and failed_tries(stored)) and outcome.success is not None
    if not is_escalation and _adds_nothing(stored, case, outcome):
        if outcome.success is not None and outcome.exception is None:
            raise InputError("This run has a verdict but no solution. Judge the stored one with record_outcome.")
        return
    old = stored.case
    case = replace(
        case,
        problem=case.problem or old.problem,
        features={**old.features, **case.features},
        meta={**_without(old.meta, REUSED_FROM, SAVED, SKIPPED_TOOLS), **case.meta},
    )
    # Dated, so that a late verdict can tell which run was the last.
    now = times.from_micros(times.now())
    outcome = replace(outcome, at=now)

    # Where no run gives a solution, the plan stands for it.
    is_same_work = case.solution == old.solution and (case.solution is not None or case.plan == old.plan)
    if is_same_work and not tries:
        if REUSED_FROM in case.meta and REUSED_FROM not in old.meta:
            # The stored run worked this answer out, and stays evidence for it.
            return
        plan = case.plan if case.plan and outcome.success is not None else old.plan or case.plan
        book.retain(replace(case, plan=plan), _outcomes_of_repeat(outcome, stored.outcomes))
        return

    # The old verdicts are blanked in the write that brings the new solution, so that no reader sees them beside it.
    new = [*(replace(failure, at=now) for failure in tries), outcome]
    blanks = [Outcome(key=earlier.key, at=now) for earlier in stored.outcomes]
    book.retain(case, [*blanks, *_with_next_keys(new, stored.outcomes)])
    for blank in blanks:
        book.retract(str(old.id), str(blank.key))


def _adds_nothing(stored: Entry, case: Case, outcome: Outcome) -> bool:
    """Whether a rerun brings nothing that should take the place of what is stored."""
    was_solved = stored.case.solution is not None
    was_finished = was_solved or any(earlier.exception is None for earlier in stored.outcomes)
    if outcome.exception is not None:
        return was_finished or (outcome.success is None and case.solution is None)
    if case.solution is not None:
        return False
    return was_solved or (was_finished and bool(stored.case.plan) and not case.plan)


def _outcomes_of_repeat(new: Outcome, stored: Sequence[Outcome]) -> list[Outcome]:
    """What a run that repeats the stored work writes. It replaces its agent's outcome, but never a verdict by none."""
    own_runs = solution_outcomes(run_outcomes(stored))
    previous = next((run for run in reversed(own_runs) if run.agent == new.agent), None)
    if previous is None:
        return _with_next_keys([new], stored)
    if previous.exception is not None:
        return [replace(new, key=previous.key)]
    if new.success is None and previous.success is not None:
        return []
    return [replace(new, key=previous.key, results=new.results or previous.results)]


def is_run_key(key: str | None) -> bool:
    return _RUN_KEY.fullmatch(key or "") is not None


def run_outcomes(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """The outcomes that runs stored for themselves."""
    return [outcome for outcome in outcomes if is_run_key(outcome.key)]


def _with_next_keys(new: list[Outcome], stored: Iterable[Outcome]) -> list[Outcome]:
    """Under keys that no earlier run had, so that a late verdict on one of those cannot land on these."""
    numbers = (int(match[1]) for outcome in stored if (match := _RUN_KEY.fullmatch(outcome.key or "")))
    first = max(numbers, default=0) + 1
    return [replace(outcome, key=f"attempt-{number}") for number, outcome in enumerate(new, first)]


def apply_late_verdict(report: Outcome, read_outcomes: Callable[[], Iterable[Outcome]]) -> Outcome:
    """Turn a reported outcome into a correction of the run that it judges, if there is such a run.

    Args:
        report: What the caller reported. With a verdict and no key, it is about the last run by its agent.
        read_outcomes: Reads the case's outcomes. It is called only if the report can be about a run.

    Raises:
        InputError: The report's key names a run whose solution has since been replaced.
    """
    is_about_a_run = report.success is not None if report.key is None else is_run_key(report.key)
    if not is_about_a_run:
        return report
    runs = run_outcomes(read_outcomes())
    if report.key is None:
        matching = [run for run in runs if report.agent is None or run.agent in (None, report.agent)]
    else:
        matching = [run for run in runs if run.key == report.key]
        if runs and not matching:
            raise InputError(
                f"This case holds no run {quote(report.key)}: a later run may have replaced its solution. "
                f"To judge the stored solution, give the key {quote(runs[-1].key)}."
            )
    if not matching:
        return report
    # A run that awaits its verdict comes before one that has had it.
    run = next((run for run in reversed(matching) if run.success is None), matching[-1])
    return merge_outcome(run, report)


def merge_outcome(stored: Outcome, report: Outcome) -> Outcome:
    """A stored outcome with what a later report says of the same work. Whatever the report leaves out is kept."""
    success = stored.success if report.success is None else report.success
    # A note that came with a verdict explains it, and so goes when that verdict is overturned.
    is_overturned = stored.success not in (None, success)
    return replace(
        report,
        success=success,
        key=stored.key,
        agent=report.agent or stored.agent,
        results={**stored.results, **report.results},
        note=report.note or (None if is_overturned else stored.note),
        # Once someone has judged the run, its outcome is their verdict, which an unjudged rerun must not replace.
        exception=stored.exception if report.success is None else None,
        passed_on=stored.passed_on,
    )
