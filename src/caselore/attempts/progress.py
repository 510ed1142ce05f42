"""What an attempt carries from its start to its end, and how that is stored."""

from dataclasses import dataclass, field, replace
from typing import Any

from caselore.attempts import verdicts
from caselore.attempts.book import Book
from caselore.cases import times
from caselore.cases.records import Case, Outcome, Step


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


def retain(book: Book, progress: Progress, solution: Any, plan: tuple[Step, ...], outcome: Outcome) -> None:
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
    if progress.id not in book:
        book.retain(case, verdicts.of_run(outcome, (), True))
    elif solution is not None or not verdicts.is_stopped(outcome):
        earlier = book.get(progress.id)
        # A run that reports nothing, or only a verdict on the same work, must not wipe the solution.
        if solution is None and not plan and not outcome.note:
            case = replace(case, solution=earlier.case.solution, plan=earlier.case.plan)
        # Dated, so that a late verdict can tell which run was the last.
        outcome = replace(outcome, at=times.from_micros(times.now()))
        book.retain(
            replace(case, meta={**earlier.case.meta, **case.meta}),
            verdicts.of_run(outcome, earlier.outcomes, case.solution != earlier.case.solution),
        )
    # A precedent may have been erased while the work went on.
    if cited := [each for each in progress.precedents if each in book]:
        book.cite(cited, progress.id, progress.agent)
