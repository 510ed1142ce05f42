"""Verbs for a garden, which is a folder of markdown notes."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, cast

from caselore import Usage
from caselore.cases.errors import render
from caselore.cases.format import pluralize
from caselore.cases.results import Retrieval
from caselore.cli.commands import Argument, Option, SubVerbs, UsageError
from caselore.cli.display import format_day, one_line, print_list
from caselore.cli.sources import Database
from caselore.cli.syntax import Where, WordReader
from caselore.cli.terminal import Output, echo, progress_bar, warn
from caselore.cli.verbs.curation import format_usefulness, show_signals
from caselore.garden import Garden, GardenMatch, Synced, folders
from caselore.garden.hortora import Profiles

Folder = Annotated[str, Argument(help="The folder of notes. It is never written to.")]


_MAX_LISTED_PROBLEMS = 50


def sync(
    folder: Folder,
    database: Database,
    output: Output,
    embeddings: Annotated[bool, Option(help="From now on, search by meaning too.")] = False,
    no_embeddings: Annotated[bool, Option(help="Go back to keywords alone.")] = False,
    all_notes: Annotated[bool, Option(help="From now on, take notes beside GE-* ones.")] = False,
    ge_only: Annotated[bool, Option(help="Take only GE-* files, if there are any.")] = False,
) -> None:
    """Take in new, edited, renamed and deleted notes, and list the files that have problems."""
    if embeddings and no_embeddings:
        raise UsageError("Give --embeddings or --no-embeddings, not both.")
    if all_notes and ge_only:
        raise UsageError("Give --all-notes or --ge-only, not both.")
    embedder = "default" if embeddings else False if no_embeddings else None
    takes_all_notes = all_notes if all_notes or ge_only else None
    with _open_synced(folder, database, embedder=embedder, all_notes=takes_all_notes) as (garden, synced):
        with progress_bar("Embedding") as report:
            garden.book.embed(report)
        output.show(synced.to_dict() | {"book": garden.book.name}, lambda: _show_synced(synced, garden.book.name))


def _show_synced(synced: Synced, book: str) -> None:
    for problem in synced.problems[:_MAX_LISTED_PROBLEMS]:
        message = render(problem.message, lambda argument: "--all-notes" if argument.value else "--ge-only")
        echo(f"{one_line(problem.path)}: {one_line(message)}")
    if len(synced.problems) > _MAX_LISTED_PROBLEMS:
        echo(f"… and {len(synced.problems) - _MAX_LISTED_PROBLEMS:,} more, which --json lists.")
    counts = [f"{amount:,} {kind}" for kind, amount in synced.to_dict().items() if amount and kind != "problems"]
    echo(f'Casebook "{book}": {", ".join(counts) or "the folder has no markdown files"}.')


def search(
    folder: Folder,
    words: Annotated[list[str], Argument(metavar="TEXT...", help="The search. Put -- before a leading dash.")],
    database: Database,
    output: Output,
    limit: Annotated[int, Option("--limit", "-k", min=1, metavar="N", help="How many entries.")] = 5,
    domain: Annotated[list[str] | None, Option(metavar="NAME", help="Only these domains.")] = None,
    kind: Annotated[list[str] | None, Option("--type", metavar="NAME", help="Only these types.")] = None,
    tag: Annotated[list[str] | None, Option(metavar="NAME", help="Only with one of these tags.")] = None,
    stack: Annotated[
        str | None, Option(metavar="VERSIONS", help="What you run, such as 'quarkus:3.36|jdk:26'.")
    ] = None,
    where: Where = None,
) -> None:
    """Find the best entries, each with its best passage."""
    options = (("domain", "in", domain), ("type", "in", kind), ("tags", "any", tag))
    tests = [*(where or ()), *(json.dumps({name: {test: values}}) for name, test, values in options if values)]
    with _open_synced(folder, database) as (garden, synced):
        if synced.problems and (synced.added or synced.changed or synced.removed):
            warn(f"Note: the files have {pluralize(len(synced.problems), 'problem')}. See caselore garden sync.")
        found = garden.search(" ".join(words), limit=limit, where=WordReader(garden.book).where(tests), stack=stack)
        output.show(found, lambda: _show_search(found, garden))


def _show_search(found: Retrieval, garden: Garden) -> None:
    is_edited = any(match.feedback_count and match.revision > 1 for match in found.matches)
    outdated = {usage.case_id: usage.outdated_count for usage in garden.book.usage()} if is_edited else {}
    for rank, match in enumerate(cast(tuple[GardenMatch, ...], found.matches), 1):
        entry = garden.entry(str(match.case.id))
        facts = [entry.path or "", f"score {match.score:.2f}"]
        if match.feedback_count:
            facts.append(f"usefulness {match.usefulness:.2f} from {pluralize(match.feedback_count, 'rating')}")
        if outdated.get(entry.id):
            facts[-1] += f", {outdated[entry.id]:,} before a rewrite"
        echo(f"{rank}. {one_line(entry.id)}: {one_line(entry.title)}")
        echo(f"   {one_line(' · '.join(facts))}")
        echo("".join(f"   | {line}".rstrip() + "\n" for line in match.passage.splitlines()))
    for note in found.notes:
        echo(f"Note: {one_line(note)}")
    echo(f"Retrieval {found.id}" if found.matches else "No entry matches.")


def signals(
    folder: Folder,
    database: Database,
    output: Output,
    min_days: Annotated[float, Option(metavar="DAYS", help="A younger entry is not reported as unused.")] = 30,
    stale_days: Annotated[float, Option(metavar="DAYS", help="An entry not found for this long is stale.")] = 90,
) -> None:
    """List the entries that need attention, with the evidence."""
    with _open_synced(folder, database) as (garden, _):
        found = garden.book.signals(min_days=min_days, stale_days=stale_days)
        rows = [signal.to_dict() | _path_and_title(garden, signal.case_id) for signal in found]
        output.show(rows, lambda: show_signals(found, partial(_path_and_title_cells, garden)))


def report(folder: Folder, database: Database, output: Output) -> None:
    """Show how often usage entry was found, cited and rated, the most useful first."""
    with _open_synced(folder, database) as (garden, _):
        found = garden.book.usage()
        rows = [usage.to_dict() | _path_and_title(garden, usage.case_id) for usage in found]
        output.show(rows, lambda: _show_report(found, garden))


def _show_report(usages: Sequence[Usage], garden: Garden) -> None:
    rows = [
        (
            one_line(usage.case_id),
            format_usefulness(usage),
            f"{usage.citations:,}",
            f"{usage.retrievals:,}",
            format_day(usage.last_retrieved),
            *_path_and_title_cells(garden, usage.case_id),
        )
        for usage in usages
    ]
    print_list(
        ("entry", "usefulness", "cited", "retrieved", "last", "path", "title"), rows, "The garden has no entries."
    )


def _path_and_title(garden: Garden, entry_id: str) -> dict[str, str | None]:
    entry = garden.entry(entry_id)
    return {"path": entry.path, "title": entry.title}


def _path_and_title_cells(garden: Garden, entry_id: str) -> list[str]:
    return [one_line(cell) for cell in _path_and_title(garden, entry_id).values()]


@contextmanager
def _open_synced(folder: str, database: Database, **options: Any) -> Iterator[tuple[Garden, Synced]]:
    """Open a garden and take in the changes to its folder, leaving new notes unembedded."""
    # First, so that a mistyped folder creates no database.
    folders.resolve_folder(folder)
    with database.open(create=True) as lore:
        garden = Garden(folder, lore, name=database.book, **options)
        with progress_bar("Reading") as step:
            synced = garden.sync(embed=False, progress=step)
        yield garden, synced


garden = SubVerbs(
    "Search and curate a folder of markdown notes.", sync=sync, search=search, signals=signals, report=report
)


def profile(
    folder: Folder,
    database: Database,
    output: Output,
    name: Annotated[str | None, Argument(help="The profile. Without it, all are listed.")] = None,
    stack: Annotated[str | None, Argument(help="The versions to store, such as 'quarkus:3.36|jdk:26'.")] = None,
    delete: Annotated[bool, Option(help="Remove the profile.")] = False,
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
        found = {key: profiles.get(key) for key in (profiles.names() if name is None else [name])}
        if name is not None and delete:
            profiles.delete(name)
    lines = [f"{'Deleted ' * delete}{one_line(key)}: {one_line(versions)}" for key, versions in found.items()]
    output.show(found, "\n".join(lines) or "The garden has no profile.")
