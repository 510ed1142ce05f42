"""Runs that share an id: their case holds one solution, and only the outcomes of that solution."""

from dataclasses import replace

from caselore.attempts import verdicts
from caselore.attempts.book import Book
from caselore.cases import times
from caselore.cases.errors import InputError
from caselore.cases.records import Case, Outcome
from caselore.cases.results import Entry


def store(book: Book, id: str, case: Case, outcome: Outcome) -> None:
    if id not in book:
        book.retain(case, [verdicts.numbered(outcome, ())])
        return
    earlier = book.get(id)
    old = earlier.case
    if _falls_short(case, outcome, earlier):
        if outcome.success is not None and not verdicts.is_cut_short(outcome):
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
        book.retain(replace(case, plan=plan), verdicts.of_same_work(outcome, earlier.outcomes))
        return
    # Blanked in the write that brings the solution, so that no reader sees the old verdicts beside it.
    blanks = [Outcome(key=each.key, at=now) for each in earlier.outcomes]
    book.retain(case, [*blanks, verdicts.numbered(outcome, earlier.outcomes)])
    for each in blanks:
        book.retract(id, str(each.key))


def _falls_short(case: Case, outcome: Outcome, earlier: Entry) -> bool:
    """Whether a run brings nothing to put in the place of what is stored."""
    solved = earlier.case.solution is not None
    finished = solved or not all(map(verdicts.is_cut_short, earlier.outcomes))
    if verdicts.is_cut_short(outcome):
        return finished or (outcome.success is None and case.solution is None)
    return case.solution is None and (solved or (finished and bool(earlier.case.plan) and not case.plan))
