"""How a run is stored: its case, its outcome, and what a rerun or a late verdict does to them."""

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


class Book(Protocol):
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


# The keys and the notes' openings are stored format.
_KEY = re.compile(r"attempt-([0-9]+)")
_RAISED, _STOPPED = "Raised ", "Stopped by "
_NOTE_CHARS = 300


def failed(outcome: Outcome, error: BaseException) -> Outcome:
    said = traceback.format_exception_only(error)[0].strip()[:_NOTE_CHARS]
    return replace(outcome, success=False, note=_RAISED + replace_surrogates(said))


def stopped(outcome: Outcome, error: BaseException) -> Outcome:
    return replace(outcome, note=_STOPPED + type(error).__name__)


def is_cut_short(outcome: Outcome) -> bool:
    return (outcome.note or "").startswith((_RAISED, _STOPPED))


def _runs(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [each for each in outcomes if _KEY.fullmatch(each.key or "")]


def numbered(new: Outcome, earlier: Iterable[Outcome]) -> Outcome:
    """Under a key that no earlier run had, so that a late verdict on one of them cannot land on it."""
    numbers = (int(found[1]) for each in earlier if (found := _KEY.fullmatch(each.key or "")))
    return replace(new, key=f"attempt-{max(numbers, default=0) + 1}")


def of_same_work(new: Outcome, earlier: Sequence[Outcome]) -> list[Outcome]:
    """What a run that repeats the stored work writes. It replaces its agent's outcome, but no verdict by none."""
    last = next((each for each in reversed(_runs(earlier)) if each.agent == new.agent), None)
    if last is None:
        return [numbered(new, earlier)]
    if is_cut_short(last):
        return [replace(new, key=last.key)]
    if new.success is None and last.success is not None:
        return []
    return [replace(new, key=last.key, results=new.results or last.results)]


def apply_late_verdict(given: Outcome, stored: Callable[[], Iterable[Outcome]]) -> Outcome:
    """`given`, as a correction of the attempt's outcome that it judges, if there is one."""
    if not (given.success is not None if given.key is None else _KEY.fullmatch(given.key)):
        return given
    runs = _runs(stored())
    if given.key is None:
        meant = [each for each in runs if given.agent is None or each.agent in (None, given.agent)]
    elif not (meant := [each for each in runs if each.key == given.key]) and runs:
        raise InputError(
            f"This case holds no run {quote(given.key)}: a later run may have replaced its solution. "
            f"To judge the stored solution, give the key {quote(runs[-1].key)}."
        )
    if not meant:
        return given
    old = meant[-1]
    success = old.success if given.success is None else given.success
    return replace(
        given,
        success=success,
        key=old.key,
        agent=given.agent or old.agent,
        results={**old.results, **given.results},
        note=given.note or (old.note if success == old.success else None),
    )


def store(book: Book, id: str, case: Case, outcome: Outcome) -> None:
    if id not in book:
        book.retain(case, [numbered(outcome, ())])
        return
    earlier = book.get(id)
    old = earlier.case
    if _falls_short(case, outcome, earlier):
        if outcome.success is not None and not is_cut_short(outcome):
            raise InputError("This run has a verdict but no solution. Judge the stored one with record_outcome.")
        return
    case = replace(
        case,
        problem=case.problem or old.problem,
        features={**old.features, **case.features},
        meta={**old.meta, **case.meta},
    )
    # Dated, so that a late verdict can tell which run was the last.
    now = times.from_micros(times.now())
    outcome = replace(outcome, at=now)
    if case.solution == old.solution and (case.solution is not None or case.plan == old.plan):
        plan = case.plan if case.plan and outcome.success is not None else old.plan or case.plan
        book.retain(replace(case, plan=plan), of_same_work(outcome, earlier.outcomes))
        return
    # Blanked in the write that brings the solution, so that no reader sees the old verdicts beside it.
    blanks = [Outcome(key=each.key, at=now) for each in earlier.outcomes]
    book.retain(case, [*blanks, numbered(outcome, earlier.outcomes)])
    for each in blanks:
        book.retract(id, str(each.key))


def _falls_short(case: Case, outcome: Outcome, earlier: Entry) -> bool:
    """Whether a run brings nothing to put in the place of what is stored."""
    solved = earlier.case.solution is not None
    finished = solved or not all(map(is_cut_short, earlier.outcomes))
    if is_cut_short(outcome):
        return finished or (outcome.success is None and case.solution is None)
    return case.solution is None and (solved or (finished and bool(earlier.case.plan) and not case.plan))


@dataclass(slots=True)
class Progress:
    """JSON values only, so that it can wait in a queue or a checkpoint."""

    id: str
    problem: str | None = None
    features: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)
    agent: str | None = None
    brief: str = ""
    precedents: list[str] = field(default_factory=list)
    degraded: bool = False


def store_run(book: Book, progress: Progress, solution: Any, plan: tuple[Step, ...], outcome: Outcome) -> None:
    """Store the case with its outcome, and cite the precedents that it was shown."""
    case = Case(
        id=progress.id,
        problem=progress.problem,
        features=progress.features,
        meta=progress.meta,
        solution=solution,
        plan=plan,
    )
    outcome = replace(outcome, agent=progress.agent)
    try:
        store(book, progress.id, case, outcome)
    except InputError:
        for smaller in _without_misfits(book, case, outcome):
            with suppress(InputError):
                store(book, progress.id, *smaller)
                break
        raise
    finally:
        # A precedent may have been erased while the work went on.
        if progress.id in book and (cited := [each for each in progress.precedents if each in book]):
            book.cite(cited, progress.id, progress.agent)


def _without_misfits(book: Book, case: Case, outcome: Outcome) -> Iterator[tuple[Case, Outcome]]:
    """The run less what the schema refuses, then less its new features too, which a declared schema refuses."""
    schema, results = book.schema, book.results
    known = {}
    for name, value in case.features.items():
        with suppress(InputError):
            schema.check({name: value}, "The casebook")
            known[name] = value
    new = {name: value for name, value in case.features.items() if name not in (*schema.features, *results)}
    for features in (known | new, known):
        kept = {name: amount for name, amount in outcome.results.items() if name not in (*schema.features, *features)}
        if case.problem or features:
            yield replace(case, features=features), replace(outcome, results=kept)
