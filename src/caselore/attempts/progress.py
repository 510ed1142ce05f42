"""What an attempt carries from its start to its end, and how that is stored."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from caselore.attempts import reruns
from caselore.attempts.book import Book
from caselore.cases.errors import InputError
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
    try:
        reruns.store(book, progress.id, case, outcome)
    except InputError:
        for smaller in _without_misfits(book, case, outcome):
            with suppress(InputError):
                reruns.store(book, progress.id, *smaller)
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
