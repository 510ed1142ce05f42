"""Search and curate a folder of markdown notes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, cast

import typer

from caselore.cases.format import format_value, pluralize
from caselore.cases.results import Retrieval
from caselore.cli import progress, terminal
from caselore.cli.arguments import Spellings, Where, parse_where
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import one_line
from caselore.cli.terminal import Output, say
from caselore.cli.verbs.curation import listed, show_signals, usefulness
from caselore.garden import Garden, GardenMatch, Synced, folders
from caselore.garden.hortora import Profiles
from caselore.revise.signals import Usage

_MOST_PROBLEMS = 50


def show_synced(synced: Synced, book: str) -> None:
    for problem in synced.problems[:_MOST_PROBLEMS]:
        say(f"{one_line(problem.path)}: {one_line(problem.message)}")
    if len(synced.problems) > _MOST_PROBLEMS:
        say(f"… and {len(synced.problems) - _MOST_PROBLEMS:,} more, which --json lists.")
    counts = [f"{amount:,} {kind}" for kind, amount in synced.to_dict().items() if amount and kind != "problems"]
    say(f'Casebook "{book}": {", ".join(counts) or "the folder has no markdown files"}.')


def show_search(found: Retrieval, garden: Garden) -> None:
    is_edited = any(match.feedback_count and match.revision > 1 for match in found.matches)
    outdated = {each.case_id: each.outdated_count for each in garden.book.usage()} if is_edited else {}
    for rank, match in enumerate(cast(tuple[GardenMatch, ...], found.matches), 1):
        entry = garden.entry(str(match.case.id))
        facts = [entry.path or "", f"score {match.score:.2f}"]
        if match.feedback_count:
            facts.append(f"usefulness {match.usefulness:.2f} from {pluralize(match.feedback_count, 'rating')}")
        if outdated.get(entry.id):
            facts[-1] += f", {outdated[entry.id]:,} before a rewrite"
        say(f"{rank}. {one_line(entry.id)}: {one_line(entry.title)}")
        say(f"   {one_line(' · '.join(facts))}")
        say("".join(f"   | {line}".rstrip() + "\n" for line in match.passage.splitlines()))
    for note in found.notes:
        say(f"Note: {one_line(note)}")
    say(f"Retrieval {found.id}" if found.matches else "No entry matches.")


def about(garden: Garden, entry_id: str) -> dict[str, str | None]:
    entry = garden.entry(entry_id)
    return {"path": entry.path, "title": entry.title}


def columns(garden: Garden, entry_id: str) -> list[str]:
    return [one_line(each) for each in about(garden, entry_id).values()]


def show_report(usages: Sequence[Usage], garden: Garden) -> None:
    rows = [
        (
            one_line(each.case_id),
            usefulness(each),
            f"{each.citations:,}",
            f"{each.retrievals:,}",
            format_value(each.last_retrieved)[:10],
            *columns(garden, each.case_id),
        )
        for each in usages
    ]
    listed(("entry", "usefulness", "cited", "retrieved", "last", "path", "title"), rows, "The garden has no entries.")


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
    folders.resolve_folder(folder)
    with database.open(create=True) as lore:
        garden = Garden(folder, lore, name=database.book, **options)
        with progress.bar("Reading") as step:
            synced = garden.sync(embed=False, progress=step)
        yield garden, synced


def _warn(synced: Synced) -> None:
    if synced.problems and (synced.added or synced.changed or synced.removed):
        terminal.note(f"Note: the files have {pluralize(len(synced.problems), 'problem')}. See caselore garden sync.")


GARDEN = {"sync": sync, "search": search, "signals": signals, "report": report}


def profile(
    folder: Folder,
    database: Database,
    output: Output,
    name: Annotated[str | None, typer.Argument(help="The profile. Without it, all are listed.")] = None,
    stack: Annotated[str | None, typer.Argument(help="The versions to store, such as 'quarkus:3.36|jdk:26'.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the profile.")] = False,
) -> None:
    """List, show, store or delete the stacks that gardenSearch's profile can name."""
    if delete and (name is None or stack is not None):
        raise UsageError("--delete takes a profile's name, and no stack.")
    # First, so that a mistyped folder creates no database.
    folders.resolve_folder(folder)
    with database.open(create=stack is not None) as lore:
        profiles = Profiles(Garden(folder, lore, name=database.book))
        if name is not None and stack is not None:
            profiles.put(name, stack)
        found = {each: profiles.get(each) for each in (profiles.names() if name is None else [name])}
        if name is not None and delete:
            profiles.delete(name)
    lines = [f"{'Deleted ' * delete}{one_line(each)}: {one_line(versions)}" for each, versions in found.items()]
    output.show(found, "\n".join(lines) or "The garden has no profile.")
