"""Verbs that show how cases are used, and revise them by rule."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any

import typer

from caselore.cases.format import format_value, pluralize
from caselore.cases.records import Feedback
from caselore.cli import terminal
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import one_line
from caselore.cli.terminal import Output, say
from caselore.cli.verbs.history import CaseId
from caselore.revise.rules import RuleChange
from caselore.revise.signals import Cited, Signal, Usage

_ADVICE = {
    "NEVER_RETRIEVED": "Reword them as people would ask, or retire them.",
    "HIGH_RETRIEVAL_LOW_QUALITY": "Rewrite or retire them.",
    "STALE": "Check that they still hold.",
    "NEVER_CITED": "Check that they answer the questions that find them.",
    "NEAR_DUPLICATE": "Merge or supersede them.",
}


def show_signals(signals: Sequence[Signal], about: Callable[[str], Sequence[str]] = lambda _: ()) -> None:
    """`about` gives further columns for a case's id."""
    for kind, group in groupby(signals, attrgetter("kind")):
        rows = [(f"  {one_line(each.case_id)}", _evidence(kind, each.evidence), *about(each.case_id)) for each in group]
        say(f"{kind}: {pluralize(len(rows), 'case')}. {_ADVICE[kind]}")
        _aligned(rows)
        say("")
    say(f"{pluralize(len(signals), 'signal')}." if signals else "No case needs attention.")


def _evidence(kind: str, evidence: Mapping[str, Any]) -> str:
    if kind == "NEAR_DUPLICATE":
        return f"overlaps {one_line(evidence['of'])} by {evidence['overlap']:.0%}"
    if kind == "NEVER_RETRIEVED":
        return f"{pluralize(evidence['age_days'], 'day')} old"
    found = f"found {pluralize(evidence['retrievals'], 'time')}"
    if kind == "HIGH_RETRIEVAL_LOW_QUALITY":
        return f"{found}; {evidence['low_ratings']:,} of {pluralize(evidence['ratings'], 'rating')} below 0.5"
    return f"{found}, last on {evidence['last_retrieved'][:10]}"


def show_usage(usages: Sequence[Usage]) -> None:
    rows = [
        (
            one_line(each.case_id),
            usefulness(each),
            f"{each.confidence:.2f} ({each.outcome_count:,})",
            f"{each.citations:,}",
            f"{each.retrievals:,}",
            format_value(each.last_retrieved)[:10],
        )
        for each in usages
    ]
    listed(("case", "usefulness", "confidence", "cited", "retrieved", "last"), rows, "There are no active cases.")


def usefulness(usage: Usage) -> str:
    outdated = f", {usage.outdated_count:,} before a rewrite" if usage.outdated_count else ""
    return f"{usage.usefulness:.2f} ({usage.feedback_count:,}{outdated})"


def show_feedback(feedback: Sequence[Feedback]) -> None:
    rows = [
        (
            format_value(each.at)[:10],
            *map(one_line, (each.helped, each.revision, each.key, each.source)),
            " · ".join(one_line(text) for text in (each.context, each.note) if text),
        )
        for each in feedback
    ]
    listed(("date", "helped", "revision", "key", "source", "context"), rows, "The case has no feedback.")


def show_citations(citations: Sequence[Cited]) -> None:
    rows = [(format_value(each.at)[:10], *map(one_line, (each.case_id, each.source, each.by))) for each in citations]
    listed(("date", "case", "source", "by"), rows, "There are no such citations.")


def listed(headers: Sequence[str], rows: Sequence[Sequence[str]], otherwise: str) -> None:
    _aligned([headers, *rows] if rows else [[otherwise]])


def _aligned(rows: Sequence[Sequence[str]]) -> None:
    widths = [min(48, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


def show_changes(changes: Sequence[RuleChange], summary: str) -> None:
    for change in changes:
        logged = f"{change.id}  {format_value(change.at)[:10]}  " if change.id else ""
        terminal.say(f"{logged}{one_line(_done(change), 2000)}{' (undone)' if change.undone else ''}")
        terminal.say(f"    {one_line(change.reason)}")
    terminal.say(f"\n{summary}" if changes else summary)


def _done(change: RuleChange) -> str:
    if change.action == "retire":
        return f"retire {change.case_id}"
    if change.action == "supersede":
        return f"supersede {change.case_id} by {change.after['superseded_by']}"
    ((name, value),) = change.after.items()
    return (
        f"set {name} of {change.case_id} from {format_value(change.before[name]) or 'nothing'} to {format_value(value)}"
    )


def signals(
    database: Database,
    output: Output,
    min_days: Annotated[float, typer.Option(metavar="DAYS", help="A younger case is not reported as unused.")] = 30,
    stale_days: Annotated[float, typer.Option(metavar="DAYS", help="A case not found for this long is stale.")] = 90,
) -> None:
    """List the cases that need attention, with the evidence."""
    with database.casebook() as book:
        found = book.signals(min_days=min_days, stale_days=stale_days)
    output.show([each.to_dict() for each in found], lambda: show_signals(found))


def usage(database: Database, output: Output) -> None:
    """Show how often each case was found, cited and rated, the most useful first."""
    with database.casebook() as book:
        found = book.usage()
    output.show([each.to_dict() for each in found], lambda: show_usage(found))


def feedback(case_id: CaseId, database: Database, output: Output) -> None:
    """List the feedback on a case, the oldest first."""
    with database.casebook() as book:
        found = book.feedback(case_id)
    output.show([each.to_dict() for each in found], lambda: show_feedback(found))


def citations(
    database: Database,
    output: Output,
    case_id: Annotated[str | None, typer.Argument(help="Only those of this case.")] = None,
    source: Annotated[str | None, typer.Option(metavar="ITEM", help="Only those for this work item.")] = None,
) -> None:
    """List which cases were consulted for which work, the oldest first."""
    with database.casebook() as book:
        found = book.citations(case_id, source)
    output.show([each.to_dict() for each in found], lambda: show_citations(found))


def compact(
    database: Database,
    output: Output,
    keep_days: Annotated[float, typer.Option(metavar="DAYS", help="Keep the retrievals of this many days.")] = 90,
) -> None:
    """Drop old retrievals from the log. Signals, rankings and routing decisions stay as they are."""
    with database.casebook() as book:
        dropped = book.compact(keep_days)
    output.show({"count": dropped}, f"Dropped {pluralize(dropped, 'logged retrieval')}.")


def revise(
    database: Database,
    output: Output,
    rules: Annotated[str | None, typer.Argument(help="A YAML or JSON file. Leave out to use the stored rules.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes without making them.")] = False,
    store: Annotated[bool, typer.Option("--store", help="Also keep these rules for later runs.")] = False,
) -> None:
    """Retire, supersede or correct cases by rules over their outcomes and feedback."""
    from caselore.revise.rules.language import read_rules

    if store and rules is None:
        raise UsageError("--store needs a rules file.")
    if store and dry_run:
        raise UsageError("--dry-run writes nothing, so it cannot go with --store. Leave one out.")
    given = None if rules is None else read_rules(rules)
    with database.casebook() as book:
        made = book.revise(given, dry_run=dry_run)
        if store:
            book.state["rules"] = given
    if not made:
        summary = "Nothing to change."
    elif dry_run:
        summary = f"Would make {pluralize(len(made), 'change')}. Nothing was written."
    else:
        summary = f"Made {pluralize(len(made), 'change')}. caselore unrevise ID reverses one."
    summary += " The rules are stored." if store else ""
    output.show([each.to_dict() for each in made], lambda: show_changes(made, summary))


def changes(database: Database, output: Output) -> None:
    """List the changes that rules have made, the oldest first."""
    with database.casebook() as book:
        made = book.changes()
    summary = f"{pluralize(len(made), 'change')}, {sum(each.undone for each in made):,} undone."
    output.show([each.to_dict() for each in made], lambda: show_changes(made, summary))


def unrevise(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids of changes, from caselore changes.")],
    database: Database,
    output: Output,
) -> None:
    """Reverse changes that rules have made."""
    with database.casebook() as book:
        made = book.unrevise(ids)
    summary = f"Undid {pluralize(len(made), 'change')}. Rules will not redo one until its case has new evidence."
    output.show([each.to_dict() for each in made], lambda: show_changes(made, summary))
