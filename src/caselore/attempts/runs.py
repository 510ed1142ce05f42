"""How a run is stored: its case, its outcome, and what a rerun or a late verdict does to them.

Runs that share an id share a case. The case holds one solution, and only the outcomes of that solution.
"""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from caselore.cases import times
from caselore.cases.errors import InputError, quote
from caselore.cases.format import replace_surrogates
from caselore.cases.records import Case, Outcome, Step
from caselore.cases.results import Entry, Match
from caselore.cases.schema import Schema
from caselore.reuse.calibrate import Calibration
from caselore.reuse.route.decision import Routing

# The key of a run's own outcome, numbered within its case. It is part of the stored format.
_RUN_KEY = re.compile(r"attempt-([0-9]+)")
# Later briefs show the note, so it keeps an exception's gist and not a dump.
_NOTE_CHARS = 300


class CasebookLike(Protocol):
    """What an attempt needs of `Casebook`, which is a layer above this one and so cannot be imported."""

    @property
    def calibrate(self) -> Callable[..., Calibration]: ...

    @property
    def route(self) -> Callable[..., Routing]: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def results(self) -> tuple[str, ...]: ...

    @property
    def _brief(self) -> Callable[..., tuple[str, list[Match]]]: ...

    def __contains__(self, id: object) -> bool: ...

    def get(self, id: str) -> Entry: ...

    def retain(self, case: Case, outcomes: Iterable[Outcome]) -> str: ...

    def retract(self, case_id: str, key: str) -> Entry: ...

    def cite(self, case_ids: Iterable[str], source: str, by: str | None) -> int: ...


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


def with_exception(outcome: Outcome, error: BaseException, *, is_failure: bool) -> Outcome:
    """The outcome of a run that `error` cut short. Unless that is a failure, the verdict stays as it was."""
    name = type(error).__name__
    if not is_failure:
        return replace(outcome, exception=name, note=f"Stopped by {name}")
    summary = traceback.format_exception_only(error)[0].strip()[:_NOTE_CHARS]
    return replace(outcome, success=False, exception=name, note=f"Raised {replace_surrogates(summary)}")


def store_run(book: CasebookLike, state: RunState, solution: Any, plan: tuple[Step, ...], outcome: Outcome) -> None:
    """Store a run's case with its outcome, and cite the precedents that it was shown.

    Raises:
        InputError: The casebook refused part of the run. As much as it accepts has been stored.
    """
    case = Case(
        id=state.id, problem=state.problem, features=state.features, meta=state.meta, solution=solution, plan=plan
    )
    outcome = replace(outcome, agent=state.agent)
    try:
        _store(book, state.id, case, outcome)
    except InputError:
        for reduced_case, reduced_outcome in _fallbacks(book, case, outcome):
            with suppress(InputError):
                _store(book, state.id, reduced_case, reduced_outcome)
                break
        raise
    finally:
        # A precedent may have been erased while the work went on.
        if state.id in book and (cited := [case_id for case_id in state.precedents if case_id in book]):
            book.cite(cited, state.id, state.agent)


def _fallbacks(book: CasebookLike, case: Case, outcome: Outcome) -> Iterator[tuple[Case, Outcome]]:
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
        results = {name: amount for name, amount in outcome.results.items() if name not in taken}
        if case.problem or features:
            yield replace(case, features=features), replace(outcome, results=results)


def _store(book: CasebookLike, case_id: str, case: Case, outcome: Outcome) -> None:
    if case_id in book:
        _store_rerun(book, book.get(case_id), case, outcome)
    else:
        book.retain(case, [_with_next_key(outcome, ())])


def _store_rerun(book: CasebookLike, stored: Entry, case: Case, outcome: Outcome) -> None:
    if _adds_nothing(stored, case, outcome):
        if outcome.success is not None and outcome.exception is None:
            raise InputError("This run has a verdict but no solution. Judge the stored one with record_outcome.")
        return
    old = stored.case
    case = replace(
        case,
        problem=case.problem or old.problem,
        features={**old.features, **case.features},
        meta={**old.meta, **case.meta},
    )
    # Dated, so that a late verdict can tell which run was the last.
    now = times.from_micros(times.now())
    outcome = replace(outcome, at=now)

    # Where no run gives a solution, the plan stands for it.
    is_same_work = case.solution == old.solution and (case.solution is not None or case.plan == old.plan)
    if is_same_work:
        plan = case.plan if case.plan and outcome.success is not None else old.plan or case.plan
        book.retain(replace(case, plan=plan), _outcomes_of_repeat(outcome, stored.outcomes))
        return

    # The old verdicts are blanked in the write that brings the new solution, so that no reader sees them beside it.
    blanks = [Outcome(key=earlier.key, at=now) for earlier in stored.outcomes]
    book.retain(case, [*blanks, _with_next_key(outcome, stored.outcomes)])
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
    previous = next((run for run in reversed(_run_outcomes(stored)) if run.agent == new.agent), None)
    if previous is None:
        return [_with_next_key(new, stored)]
    if previous.exception is not None:
        return [replace(new, key=previous.key)]
    if new.success is None and previous.success is not None:
        return []
    return [replace(new, key=previous.key, results=new.results or previous.results)]


def _run_outcomes(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if _RUN_KEY.fullmatch(outcome.key or "")]


def _with_next_key(new: Outcome, stored: Iterable[Outcome]) -> Outcome:
    """Under a key that no earlier run had, so that a late verdict on one of those cannot land on this one."""
    numbers = (int(match[1]) for outcome in stored if (match := _RUN_KEY.fullmatch(outcome.key or "")))
    return replace(new, key=f"attempt-{max(numbers, default=0) + 1}")


def apply_late_verdict(report: Outcome, read_outcomes: Callable[[], Iterable[Outcome]]) -> Outcome:
    """Turn a reported outcome into a correction of the run that it judges, if there is such a run.

    Args:
        report: What the caller reported. With a verdict and no key, it is about the last run by its agent.
        read_outcomes: Reads the case's outcomes. It is called only if the report can be about a run.

    Raises:
        InputError: The report's key names a run whose solution has since been replaced.
    """
    is_about_a_run = report.success is not None if report.key is None else _RUN_KEY.fullmatch(report.key)
    if not is_about_a_run:
        return report
    runs = _run_outcomes(read_outcomes())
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
    run = matching[-1]
    success = run.success if report.success is None else report.success
    return replace(
        report,
        success=success,
        key=run.key,
        agent=report.agent or run.agent,
        results={**run.results, **report.results},
        note=report.note or (run.note if success == run.success else None),
        # Once someone has judged the run, its outcome is their verdict, which an unjudged rerun must not replace.
        exception=run.exception if report.success is None else None,
    )
