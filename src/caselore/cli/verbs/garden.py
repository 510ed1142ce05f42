"""Search and curate a folder of markdown notes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any

import typer

from caselore.cases.wording import count
from caselore.cli import progress, terminal
from caselore.cli.commands import UsageError
from caselore.cli.conditions import Where, parse_where
from caselore.cli.database import Database
from caselore.cli.spellings import Spellings
from caselore.cli.terminal import Output
from caselore.cli.views.curation import show_signals
from caselore.cli.views.gardens import about, columns, show_report, show_search, show_synced
from caselore.garden import Garden, Synced, folders

Folder = Annotated[str, typer.Argument(metavar="FOLDER", help="The folder of notes. It is never written to.")]


def sync(
    folder: Folder,
    database: Database,
    output: Output,
    embeddings: Annotated[bool, typer.Option("--embeddings", help="From now on, search by meaning too.")] = False,
    no_embeddings: Annotated[bool, typer.Option("--no-embeddings", help="Go back to keywords alone.")] = False,
    all_notes: Annotated[bool, typer.Option("--all-notes", help="From now on, take notes beside GE-* ones.")] = False,
    ge_only: Annotated[bool, typer.Option("--ge-only", help="Take only GE-* files, if there are any.")] = False,
) -> None:
    """Take in new, edited, renamed and deleted notes, and list the files that have problems."""
    if embeddings and no_embeddings:
        raise UsageError("Give --embeddings or --no-embeddings, not both.")
    if all_notes and ge_only:
        raise UsageError("Give --all-notes or --ge-only, not both.")
    embedder = "default" if embeddings else False if no_embeddings else None
    chosen = all_notes if all_notes or ge_only else None
    with _synced(folder, database, embedder=embedder, all_notes=chosen) as (
        garden,
        synced,
    ):
        with progress.bar("Embedding") as report:
            garden.book.embed(report)
        output.show(synced.to_dict() | {"book": garden.book.name}, lambda: show_synced(synced, garden.book.name))


def search(
    folder: Folder,
    words: Annotated[list[str], typer.Argument(metavar="TEXT...", help="The search. Put -- before a leading dash.")],
    database: Database,
    output: Output,
    limit: Annotated[int, typer.Option("--limit", "-k", min=1, metavar="N", help="How many entries.")] = 5,
    domain: Annotated[list[str] | None, typer.Option("--domain", metavar="NAME", help="Only these domains.")] = None,
    kind: Annotated[list[str] | None, typer.Option("--type", metavar="NAME", help="Only these types.")] = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="NAME", help="Only with one of these tags.")] = None,
    stack: Annotated[
        str | None, typer.Option("--stack", metavar="VERSIONS", help="What you run, such as 'quarkus:3.36|jdk:26'.")
    ] = None,
    where: Where = None,
) -> None:
    """Find the best entries, each with its best passage."""
    options = (("domain", "in", domain), ("type", "in", kind), ("tags", "any", tag))
    tests = [*(where or ()), *(json.dumps({name: {test: values}}) for name, test, values in options if values)]
    with _synced(folder, database) as (garden, synced):
        _warn(synced)
        wanted = parse_where(tests, garden.book.schema.features, Spellings(garden.book))
        found = garden.search(" ".join(words), limit=limit, where=wanted, stack=stack)
        output.show(found, lambda: show_search(found, garden))


def signals(
    folder: Folder,
    database: Database,
    output: Output,
    min_days: Annotated[float, typer.Option(metavar="DAYS", help="A younger entry is not reported as unused.")] = 30,
    stale_days: Annotated[float, typer.Option(metavar="DAYS", help="An entry not found for this long is stale.")] = 90,
) -> None:
    """List the entries that need attention, with the evidence."""
    with _synced(folder, database) as (garden, _):
        found = garden.book.signals(min_days=min_days, stale_days=stale_days)
        rows = [each.to_dict() | about(garden, each.case_id) for each in found]
        output.show(rows, lambda: show_signals(found, partial(columns, garden)))


def report(folder: Folder, database: Database, output: Output) -> None:
    """Show how often each entry was found, cited and rated, the most useful first."""
    with _synced(folder, database) as (garden, _):
        found = garden.book.usage()
        rows = [each.to_dict() | about(garden, each.case_id) for each in found]
        output.show(rows, lambda: show_report(found, garden))


@contextmanager
def _synced(folder: str, database: Database, **options: Any) -> Iterator[tuple[Garden, Synced]]:
    # First, so that a mistyped folder creates no database.
    folders.checked(folder)
    with database.open(create=True) as lore:
        garden = Garden(folder, lore, name=database.book, **options)
        with progress.bar("Reading") as step:
            synced = garden.sync(embed=False, progress=step)
        yield garden, synced


def _warn(synced: Synced) -> None:
    if synced.problems and (synced.added or synced.changed or synced.removed):
        terminal.note(f"Note: the files have {count(len(synced.problems), 'problem')}. See caselore garden sync.")


GARDEN = {"sync": sync, "search": search, "signals": signals, "report": report}
