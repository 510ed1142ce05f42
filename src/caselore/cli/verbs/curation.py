"""Verbs that show how cases are used, and trim the retrieval log."""

from typing import Annotated

import typer

from caselore.cases.wording import count
from caselore.cli.database import Database
from caselore.cli.terminal import Output
from caselore.cli.verbs.logs import CaseId
from caselore.cli.views.curation import show_citations, show_feedback, show_signals, show_usage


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
    output.show({"count": dropped}, f"Dropped {count(dropped, 'logged retrieval')}.")
