"""Verbs that record how work went and which cases helped."""

from dataclasses import asdict, dataclass
from typing import Annotated

import typer

from caselore.cases.wording import count
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.spellings import Spellings
from caselore.cli.terminal import Output
from caselore.cli.views.phrases import standing
from caselore.cli.words import results, verdict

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
    output.show({"count": added}, f"Recorded {count(added, 'new citation')}.")
