"""Verbs that store and read single cases."""

from itertools import islice
from typing import Annotated

import typer

from caselore.cases.records import Case, Outcome, Step
from caselore.cases.times import instant
from caselore.cli import terminal
from caselore.cli.asking import Words
from caselore.cli.commands import UsageError
from caselore.cli.conditions import Where, parse_where
from caselore.cli.database import Database
from caselore.cli.spellings import Spellings
from caselore.cli.terminal import Output
from caselore.cli.verbs.logs import Agent, CaseId, Results
from caselore.cli.views.entries import show_entries, show_entry
from caselore.cli.words import guessed, json_or_text, pairs, parse_words, results, stored_name, verdict


def retain(
    database: Database,
    output: Output,
    words: Words = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Replaces the case that has this id.")] = None,
    solution: Annotated[str | None, typer.Option(metavar="TEXT", help="What was done, as text or JSON.")] = None,
    step: Annotated[list[str] | None, typer.Option(metavar="ACTION", help="A step of the plan. Repeatable.")] = None,
    meta: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="To filter on. Repeatable.")] = None,
    date: Annotated[str | None, typer.Option(metavar="TIME", help="When the case arose.")] = None,
    success: Annotated[str | None, typer.Option(metavar="VERDICT", help="yes, no, or 0 to 1.")] = None,
    agent: Agent = None,
    result: Results = None,
) -> None:
    """Store one case, with its outcome if that is known."""
    if not words:
        raise UsageError("Give the problem text, features as NAME=VALUE, or both.")
    judged = None if success is None else verdict(success)
    created_at = None if date is None else instant(date, "--date")
    details = {key: guessed(value) for key, value in pairs(meta, "--meta").items()}
    with database.casebook(create=True) as book:
        owner = f'Casebook "{book.name}"'
        problem, features = parse_words(words, book.schema.features, Spellings(book), owner, open_ended=True)
        case = Case(
            id=id,
            problem=problem,
            features=features,
            solution=json_or_text(solution) if solution and solution[0] in "[{" else solution,
            plan=tuple(Step(action=action) for action in step or ()),
            meta=details,
            created_at=created_at,
        )
        outcome = Outcome(success=judged, agent=agent, results=results(result, book.results, Spellings(book)))
        old = book.get(id) if id is not None and id in book else None
        case_id = book.retain(case, [] if outcome == Outcome() else [outcome])
        if old is not None and book.get(case_id).revision != old.revision:
            dropped = ", ".join(part for part in _parts(old.case) if part not in _parts(case))
            terminal.note(f"Replaced case {case_id}" + (f", dropping its {dropped}." if dropped else "."))
    output.show({"id": case_id}, case_id)


def _parts(case: Case) -> list[str]:
    whole = {"problem": case.problem, "solution": case.solution, "plan": case.plan}
    named = [name for name, value in whole.items() if value not in (None, "", ())]
    return [*named, *case.features, *(f"meta.{key}" for key in case.meta)]


def get(case_id: CaseId, database: Database, output: Output) -> None:
    """Show one case with its outcomes."""
    with database.casebook() as book:
        entry = book.get(case_id)
    output.show(entry, lambda: show_entry(entry))


def scan(
    database: Database,
    output: Output,
    where: Where = None,
    order_by: Annotated[str | None, typer.Option(metavar="NAME", help="What to sort by; -NAME descends.")] = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, metavar="N", help="Stop after N.")] = None,
) -> None:
    """List cases, retired ones too."""
    with database.casebook() as book:
        known = book.schema.features
        if order_by and (name := stored_name(order_by.removeprefix("-"), known)):
            order_by = f"-{name}" if order_by.startswith("-") else name
        entries = islice(book.scan(where=parse_where(where, known, Spellings(book)), order_by=order_by), limit)
        if output.as_json:
            for entry in entries:
                terminal.print_json(entry)
        else:
            show_entries(entries)
