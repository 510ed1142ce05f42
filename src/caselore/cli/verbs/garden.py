"""Verbs for a garden, which is a folder of markdown notes."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, cast

from caselore import NotFoundError, Usage
from caselore.cases.errors import quote, render
from caselore.cases.format import pluralize
from caselore.cases.literals import parse_verdict
from caselore.cases.results import Retrieval
from caselore.cli.commands import Argument, Option, SubVerbs, UsageError
from caselore.cli.display import format_day, one_line, print_list
from caselore.cli.sources import Database
from caselore.cli.syntax import Where, WordReader
from caselore.cli.terminal import Output, echo, progress_bar, warn
from caselore.cli.verbs.curation import format_usefulness, show_signals
from caselore.garden import Garden, GardenLookup, GardenMatch, GardenNote, Synced, Written, folders, frontmatter
from caselore.garden.hortora import Profiles

Folder = Annotated[str, Argument(help="The folder of notes.")]
Note = Annotated[str, Argument(metavar="NOTE", help="A note's id, path, title or alias.")]
Words = Annotated[list[str], Argument(metavar="TEXT...", help="The search. Put -- before a leading dash.")]
Limit = Annotated[int, Option("--limit", "-k", min=1, metavar="N", help="How many entries.")]
Tags = Annotated[list[str] | None, Option(metavar="NAME", help="A tag for the note. Repeat it for more.")]
Domain = Annotated[str | None, Option(metavar="NAME", help="The note's domain.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Other front matter.")]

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


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The options that narrow a search."""

    HEADING: ClassVar = "Narrowing the search"

    domain: Annotated[list[str] | None, Option(metavar="NAME", help="Only these domains.")] = None
    kind: Annotated[list[str] | None, Option("--type", metavar="NAME", help="Only these types.")] = None
    tag: Annotated[list[str] | None, Option(metavar="NAME", help="Only with one of these tags.")] = None
    stack: Annotated[str | None, Option(metavar="VERSIONS", help="What you run, such as 'quarkus:3.36|jdk:26'.")] = None
    where: Where = None

    def arguments(self, garden: Garden) -> dict[str, Any]:
        """These options as arguments of `Garden.search`."""
        options = (("domain", "in", self.domain), ("type", "in", self.kind), ("tags", "any", self.tag))
        tests = [*(self.where or ()), *(json.dumps({name: {test: values}}) for name, test, values in options if values)]
        return {"where": WordReader(garden.book).where(tests), "stack": self.stack}


def search(folder: Folder, words: Words, scope: Scope, database: Database, output: Output, limit: Limit = 5) -> None:
    """Find the best entries, each with its best passage."""
    with _open_synced(folder, database) as (garden, synced):
        _mention_problems(synced)
        found = garden.search(" ".join(words), limit=limit, **scope.arguments(garden))
        output.show(found, lambda: _show_search(found, garden))


def _mention_problems(synced: Synced) -> None:
    if synced.problems and (synced.added or synced.changed or synced.removed):
        warn(f"Note: the files have {pluralize(len(synced.problems), 'problem')}. See caselore garden sync.")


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
        _show_passage(match.passage)
    for note in found.notes:
        echo(f"Note: {one_line(note)}")
    echo(f"Retrieval {found.id}" if found.matches else "No entry matches.")


def _show_passage(passage: str) -> None:
    echo("".join(f"   | {line}".rstrip() + "\n" for line in passage.splitlines()))


def lookup(folder: Folder, words: Words, scope: Scope, database: Database, output: Output, limit: Limit = 5) -> None:
    """Give a short index of the notes on a subject, with their warnings, or nothing if there are none."""
    with _open_synced(folder, database) as (garden, synced):
        _mention_problems(synced)
        found = garden.lookup(" ".join(words), limit=limit, **scope.arguments(garden))
        output.show(found, lambda: _show_index(found))


def _show_index(index: GardenLookup) -> None:
    for rank, hit in enumerate(index.hits, 1):
        echo(f"{rank}. {one_line(hit.id)}: {one_line(hit.title)}")
        for warning in hit.warnings:
            echo(f"   Warning: {one_line(warning)}")
        _show_passage(hit.passage)
    for note in index.notes:
        echo(f"Note: {one_line(note)}")
    echo(f"Retrieval {index.id}" if index.hits else "The garden has nothing on this.")


def read(folder: Folder, note: Note, database: Database, output: Output) -> None:
    """Show one note, with its version and its recent failures."""
    with _open_synced(folder, database) as (garden, _):
        found = garden.read(note)
        output.show(found, lambda: _show_note(found))


def _show_note(note: GardenNote) -> None:
    rated = f"usefulness {note.usefulness:.2f} from {pluralize(note.feedback_count, 'rating')}"
    facts = [note.path, note.version and f"version {note.version}", ", ".join(note.tags), note.feedback_count and rated]
    echo(f"{one_line(note.id)}: {one_line(note.title)}")
    echo(" · ".join(one_line(fact) for fact in facts if fact))
    for warning in note.warnings:
        echo(f"Warning: {one_line(warning)}")
    for failure in note.failures:
        occasion = [format_day(failure.at), failure.work_item, "before a rewrite" if failure.outdated else None]
        echo(f"Failed ({one_line(', '.join(filter(None, occasion)))}): {one_line(failure.reason or 'no reason given')}")
    echo(f"\n{note.body}")


def rate(
    folder: Folder,
    note: Note,
    helped: Annotated[str, Argument(help="Yes, no or a score from 0 to 1.")],
    database: Database,
    output: Output,
    work_item: Annotated[str | None, Option(metavar="NAME", help="What it was used for, such as ENG-12.")] = None,
    context: Annotated[str | None, Option(help="The problem that it was tried on.")] = None,
    reason: Annotated[str | None, Option(help="Why it did or did not help.")] = None,
    retrieval: Annotated[str | None, Option(metavar="ID", help="The search that found it.")] = None,
) -> None:
    """Record whether a note helped."""
    verdict = parse_verdict(helped)
    with _open_synced(folder, database) as (garden, _):
        entry = garden.rate(note, verdict, work_item=work_item, context=context, reason=reason, retrieval=retrieval)
        ratings = pluralize(entry.feedback_count, "rating")
        output.show(entry, f"Recorded. {one_line(entry.case.id)} has usefulness {entry.usefulness:.2f} from {ratings}.")


def write(
    folder: Folder,
    title: Annotated[str, Argument(help="What the note is about.")],
    body: Annotated[str, Argument(help="Its markdown, or - to read that from standard input.")],
    database: Database,
    output: Output,
    tag: Tags = None,
    domain: Domain = None,
    kind: Annotated[str | None, Option("--type", metavar="NAME", help="Its type, such as gotcha.")] = None,
    path: Annotated[str | None, Option(metavar="PATH", help="Its file. Else one is named after the title.")] = None,
    settings: Settings = None,
) -> None:
    """Write a new note, and list any near-duplicates."""
    text, others = _text_or_input(body) or "", _parse_settings(settings)
    with _open_synced(folder, database) as (garden, _):
        written = garden.write(title, text, tags=tag or None, domain=domain, type=kind, path=path, front_matter=others)
        output.show(written, lambda: _show_written(written))


def amend(
    folder: Folder,
    note: Note,
    database: Database,
    output: Output,
    version: Annotated[str | None, Option(help="The version that you read. Only --append can do without.")] = None,
    body: Annotated[str | None, Option(help="A new body, or - for standard input.")] = None,
    append: Annotated[str | None, Option(help="Text to add at the end, or - for standard input.")] = None,
    title: Annotated[str | None, Option(help="A new title.")] = None,
    tag: Tags = None,
    settings: Settings = None,
) -> None:
    """Change a note, unless someone has edited it since you read it."""
    body, append, others = _text_or_input(body), _text_or_input(append), _parse_settings(settings)
    with _open_synced(folder, database) as (garden, _):
        written = garden.amend(
            note, version=version, body=body, append=append, title=title, tags=tag or None, front_matter=others
        )
        output.show(written, lambda: _show_written(written))


def promote(
    folder: Folder,
    casebook: Annotated[str, Argument(help="The casebook of runs.")],
    error: Annotated[str, Argument(help="The lesson's error, as caselore lessons shows it.")],
    database: Database,
    output: Output,
    title: Annotated[str | None, Option(help="The note's title.")] = None,
    tag: Tags = None,
    domain: Domain = None,
) -> None:
    """Turn a lesson that keeps recurring into a note."""
    with replace(database, book=casebook).open_casebook() as runs:
        lessons = runs.lessons(error=error, k=1, track=False)
    if not lessons:
        raise NotFoundError(f"No run in {quote(casebook)} has met that error. caselore lessons lists those that have.")
    with _open_synced(folder, database) as (garden, _):
        written = garden.promote(lessons[0], title=title, tags=tag or None, domain=domain)
        output.show(written, lambda: _show_written(written))


def _text_or_input(text: str | None) -> str | None:
    return sys.stdin.read() if text == "-" else text


def _parse_settings(settings: Sequence[str] | None) -> dict[str, Any]:
    """Each KEY=VALUE as its line of front matter would be read. An empty value removes the key."""
    if not all("=" in setting for setting in settings or ()):
        raise UsageError("--set takes KEY=VALUE, as in: --set last_reviewed=2026-03-04")
    pairs = (setting.partition("=") for setting in settings or ())
    return {key: (frontmatter.parse_simple(f"value: {text}") or {"value": text})["value"] for key, _, text in pairs}


def _show_written(written: Written) -> None:
    done = "Wrote" if written.changed else "Nothing to change in"
    echo(f"{done} {one_line(written.path)} (id {one_line(written.id)}, version {written.version}).")
    for duplicate in written.duplicates:
        echo(f"Nearly the same: {one_line(duplicate.id)}: {one_line(duplicate.title)}")
    for note in written.notes:
        echo(f"Note: {one_line(note)}")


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
    """Show how often each entry was found, cited and rated, the most useful first."""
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
    "Search, write and curate a folder of markdown notes.",
    sync=sync,
    search=search,
    lookup=lookup,
    read=read,
    rate=rate,
    write=write,
    amend=amend,
    promote=promote,
    signals=signals,
    report=report,
)


def profile(
    folder: Folder,
    database: Database,
    output: Output,
    name: Annotated[str | None, Argument(help="The profile. Without it, all are listed.")] = None,
    stack: Annotated[str | None, Argument(help="The versions to store, such as 'quarkus:3.36|jdk:26'.")] = None,
    delete: Annotated[bool, Option(help="Remove the profile.")] = False,
) -> None:
    """Save the software versions that you use under a name, for searches of your notes.

    An agent passes the name as gardenSearch's profile, and notes that were verified on other versions rank lower.
    """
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
