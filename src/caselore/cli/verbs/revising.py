"""Verbs that change cases by rule, list those changes and reverse them."""

from typing import Annotated

import typer

from caselore.cases.wording import count
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output
from caselore.cli.views.changes import show_changes


def revise(
    database: Database,
    output: Output,
    rules: Annotated[str | None, typer.Argument(help="A YAML or JSON file. Leave out to use the stored rules.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes without making them.")] = False,
    store: Annotated[bool, typer.Option("--store", help="Also keep these rules for later runs.")] = False,
) -> None:
    """Retire, supersede or correct cases by rules over their outcomes and feedback."""
    from caselore.revise.rules.reading import read

    if store and rules is None:
        raise UsageError("--store needs a rules file.")
    if store and dry_run:
        raise UsageError("--dry-run writes nothing, so it cannot go with --store. Leave one out.")
    given = None if rules is None else read(rules)
    with database.casebook() as book:
        made = book.revise(given, dry_run=dry_run)
        if store:
            book.state["rules"] = given
    if not made:
        summary = "Nothing to change."
    elif dry_run:
        summary = f"Would make {count(len(made), 'change')}. Nothing was written."
    else:
        summary = f"Made {count(len(made), 'change')}. caselore unrevise ID reverses one."
    summary += " The rules are stored." if store else ""
    output.show([each.to_dict() for each in made], lambda: show_changes(made, summary))


def changes(database: Database, output: Output) -> None:
    """List the changes that rules have made, the oldest first."""
    with database.casebook() as book:
        made = book.changes()
    summary = f"{count(len(made), 'change')}, {sum(each.undone for each in made):,} undone."
    output.show([each.to_dict() for each in made], lambda: show_changes(made, summary))


def unrevise(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids of changes, from caselore changes.")],
    database: Database,
    output: Output,
) -> None:
    """Reverse changes that rules have made."""
    with database.casebook() as book:
        made = book.unrevise(ids)
    summary = f"Undid {count(len(made), 'change')}. Rules will not redo one until its case has new evidence."
    output.show([each.to_dict() for each in made], lambda: show_changes(made, summary))
