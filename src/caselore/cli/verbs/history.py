"""Verbs that store, read and remove cases, and record their outcomes and feedback."""

import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Annotated, Any

import typer

from caselore.cases.errors import StoreError
from caselore.cases.format import format_value, pluralize
from caselore.cases.records import Case, Outcome, Step
from caselore.cases.results import Entry
from caselore.cases.times import to_utc
from caselore.cli import terminal
from caselore.cli.arguments import (
    Spellings,
    Where,
    guessed,
    json_or_text,
    pairs,
    parse_where,
    parse_words,
    results,
    stored_name,
    verdict,
)
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import assignments, console, draw, happened, one_line, standing, table, text
from caselore.cli.terminal import Output, harmless, note
from caselore.cli.verbs.queries import Words
from caselore.lore import Lore, store_of
from caselore.retain import snapshot_files

CaseId = Annotated[str, typer.Argument(help="The case's id.")]
CaseIds = Annotated[list[str], typer.Argument(help="The cases' ids.")]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Who did the work.")]
Results = Annotated[list[str] | None, typer.Option(metavar="NAME=N", help="A number such as cost=380. Repeatable.")]


@dataclass(frozen=True, kw_only=True)
class Logged:
    """What outcomes and feedback have in common."""

    note: Annotated[str | None, typer.Option(metavar="TEXT", help="A remark.")] = None
    key: Annotated[str | None, typer.Option(metavar="NAME", help="Repeat a key to retry or correct.")] = None
    at: Annotated[str | None, typer.Option(metavar="TIME", help="When it happened, if not now.")] = None


def record_outcome(
    case_id: CaseId,
    logged: Logged,
    database: Database,
    output: Output,
    success: Annotated[str | None, typer.Argument(help="yes, no, or 0 to 1. Leave out if not judged.")] = None,
    agent: Agent = None,
    result: Results = None,
) -> None:
    """Record how the work on a case went."""
    if success is None and not (agent or result or logged.note):
        raise UsageError("There is nothing to record. Give yes or no, --result, --agent or --note.")
    judged = None if success is None else verdict(success)
    with database.casebook() as book:
        amounts = results(result, book.results, Spellings(book))
        entry = book.record_outcome(case_id, judged, agent=agent, results=amounts, **asdict(logged))
    output.show(entry, f"Recorded. Case {case_id} has {standing(entry)}.")


def record_feedback(
    case_id: CaseId,
    helped: Annotated[str, typer.Argument(help="yes, no, or 0 to 1.")],
    logged: Logged,
    database: Database,
    output: Output,
    context: Annotated[str | None, typer.Option(metavar="TEXT", help="The problem that it was read for.")] = None,
    retrieval: Annotated[str | None, typer.Option(metavar="ID", help="The retrieval that found it.")] = None,
    source: Annotated[str | None, typer.Option(metavar="ITEM", help="The work item, such as acme/api#12.")] = None,
) -> None:
    """Record whether a case helped with another problem."""
    with database.casebook() as book:
        entry = book.record_feedback(
            case_id, verdict(helped), context=context, retrieval=retrieval, source=source, **asdict(logged)
        )
    output.show(entry, f"Recorded. Case {case_id} has {standing(entry)}.")


def retract(
    case_id: CaseId,
    key: Annotated[str, typer.Argument(help="The key of the outcome or feedback.")],
    database: Database,
    output: Output,
) -> None:
    """Withdraw an outcome or feedback."""
    with database.casebook() as book:
        entry = book.retract(case_id, key)
    output.show(entry, f"Retracted. Case {case_id} has {standing(entry)}.")


def cite(
    case_ids: CaseIds,
    source: Annotated[str, typer.Option(metavar="ITEM", help="The work item, such as acme/api#12.")],
    database: Database,
    output: Output,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who consulted them.")] = None,
) -> None:
    """Record that cases were consulted for a piece of work."""
    with database.casebook() as book:
        added = book.cite(case_ids, source, by)
    output.show({"count": added}, f"Recorded {pluralize(added, 'new citation')}.")


def show_entry(entry: Entry) -> None:
    case = entry.case
    status = entry.status + (f" by {entry.superseded_by}" if entry.superseded_by else "")
    rows: list[tuple[str, Any]] = [
        ("id", case.id),
        ("status", f"{status}: {entry.reason}" if entry.reason else status),
        ("created", f"{format_value(case.created_at)} (revision {entry.revision})"),
        ("problem", case.problem),
        *case.features.items(),
        *((f"meta.{key}", value) for key, value in case.meta.items()),
        ("solution", case.solution),
        *(
            (f"step {number}", step.action + (f" ({step.agent})" if step.agent else ""))
            for number, step in enumerate(case.plan, 1)
        ),
        ("standing", standing(entry)),
    ]
    draw(table(["", ""], [[text(label, "dim"), value] for label, value in rows if value is not None]))
    if entry.outcomes:
        draw("", table(["key", "at", "outcome"], [[each.key, each.at, happened(each)] for each in entry.outcomes]))


def show_entries(entries: Iterable[Entry]) -> None:
    """Lines are written as they come, since a casebook may not fit in memory. Only a terminal's are cut short."""
    from rich.cells import cell_len, set_cell_size

    rest = iter(entries)
    if not (first := list(islice(rest, 200))):
        terminal.say("No cases.")
        return
    width = console().width if sys.stdout.isatty() else None
    left = max(2, *(cell_len(one_line(entry.case.id)) for entry in first))
    terminal.say(f"{'id':<{left}}  {'created':<10}  case")
    for entry in chain(first, rest):
        case = entry.case
        told = [case.problem, assignments(case.features), *map(happened, entry.outcomes[-1:])]
        status = "" if entry.status == "active" else f"({entry.status}) "
        name = one_line(case.id, 2000)
        line = f"{name}{' ' * (left - cell_len(name))}  {format_value(case.created_at)[:10]}  {status}"
        line += one_line(" · ".join(filter(None, told)))
        terminal.say(set_cell_size(line, width - 1) + "…" if width and cell_len(line) > width else line)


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
    created_at = None if date is None else to_utc(date, "--date")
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


Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")]


def retire(case_id: CaseId, database: Database, output: Output, reason: Reason = None) -> None:
    """Hide a case from queries, reversibly."""
    with database.casebook() as book:
        entry = book.retire(case_id, reason)
    output.show(entry, f"Case {case_id} is retired. caselore reinstate brings it back.")


def supersede(
    old: Annotated[str, typer.Argument(help="The id of the case to hide.")],
    new: Annotated[str, typer.Argument(help="The id of the case that replaces it.")],
    database: Database,
    output: Output,
    reason: Reason = None,
) -> None:
    """Hide a case in favour of another, reversibly."""
    with database.casebook() as book:
        entry = book.supersede(old, new, reason)
    output.show(entry, f"Case {old} is superseded by {new}. caselore reinstate brings it back.")


def reinstate(case_id: CaseId, database: Database, output: Output) -> None:
    """Bring back a retired or superseded case."""
    with database.casebook() as book:
        entry = book.reinstate(case_id)
    output.show(entry, f"Case {case_id} is active.")


def erase(
    case_ids: CaseIds,
    database: Database,
    output: Output,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Remove cases and their history for good."""
    ids = list(dict.fromkeys(case_ids))
    with database.open() as lore:
        book = lore.casebook(database.chosen(lore.casebooks()))
        if not yes and sys.stdin.isatty():
            for case_id in ids:
                book.get(case_id)
            sys.stderr.write(harmless(f'Erase {", ".join(ids)} from "{book.name}" for good? [y/N] '))
            sys.stderr.flush()
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise typer.Abort
        book.erase(ids)
        lines = [f"Erased {pluralize(len(ids), 'case')}."]
        remaining = _snapshots_of(lore, book.name)
        traces = store_of(lore).scrub_leaves
    if traces:
        lines.append(traces)
    if remaining:
        lines += ["Snapshots are not changed, so these may still hold what was erased:", *remaining]
    found = {"erased": ids, "snapshots": remaining, "traces": traces}
    output.show({name: value for name, value in found.items() if value}, "\n".join(lines))


def _snapshots_of(lore: Lore, casebook: str) -> list[str]:
    """Unfinished ones count too, since they hold data all the same."""
    if (folder := store_of(lore).snapshot_folder) is None:
        return []
    try:
        snapshots, strays = snapshot_files.survey(folder, lore.tenant)
    except StoreError as error:
        note(f"Warning: {error}")
        return []
    return [each.path for each in snapshots if casebook in each.casebooks] + list(strays)
