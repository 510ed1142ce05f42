"""Verbs for a whole database: take and restore snapshots, check it, and copy it to another store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import click

from caselore import admin, snapshots
from caselore.cases.errors import NotFoundError, StoreError, quote
from caselore.cases.format import format_value, pluralize
from caselore.cli.commands import Argument, Option, SubVerbs, UsageError
from caselore.cli.display import one_line
from caselore.cli.sources import Database
from caselore.cli.terminal import Output, echo, warn
from caselore.snapshots import Listing, Pruned, Snapshot

_DAMAGED_EXIT_CODE = 3
_INDEX_VERDICTS = {
    "none": "no saved index",
    "sound": "its index agrees",
    "rebuilt": "its index was damaged or out of date, and has been rebuilt",
    "unchecked": "its index was left as it is",
}

Name = Annotated[str, Argument(help='A name from caselore snapshot list, a path, or "latest".')]


@dataclass(frozen=True, kw_only=True)
class SnapshotFolder:
    """The options that say whose snapshots, and where."""

    database: Database
    folder: Annotated[str | None, Option(metavar="PATH", help="Where the snapshots are. Else beside the database.")] = (
        None
    )

    @property
    def path(self) -> Path:
        if self.database.book is not None:
            raise UsageError("A snapshot holds all of a tenant's casebooks. Leave out --book.")
        if self.folder is None:
            return snapshots.default_folder(self.database.location)
        if not self.folder.strip():
            raise UsageError("--folder is empty. Give a path, or leave it out.")
        return Path(self.folder)


def create_snapshot(place: SnapshotFolder, output: Output) -> None:
    """Take a snapshot of the tenant's casebooks. Writers carry on meanwhile."""
    folder = place.path
    with place.database.open() as lore:
        snapshot = snapshots.create(lore, folder=folder)
    output.show(snapshot, f"Saved {_format_contents(snapshot)} in {snapshot.path}")


def list_snapshots(place: SnapshotFolder, output: Output) -> None:
    """List the snapshots, the newest first."""
    found = snapshots.list(place.path, tenant=place.database.tenant)
    _warn_of_damage(found)
    output.show(
        found,
        lambda: _show_snapshots(found.snapshots, f"{pluralize(len(found.snapshots), 'snapshot')} in {place.path}"),
    )


def verify_snapshot(name: Name, place: SnapshotFolder, output: Output) -> None:
    """Check that a snapshot is whole."""
    snapshot = snapshots.verify(place.path, name, tenant=place.database.tenant)
    output.show(
        snapshot, f"Snapshot {snapshot.name} is whole: {_format_contents(snapshot)}, of {snapshot.source or 'no file'}."
    )


def restore_snapshot(
    name: Name,
    place: SnapshotFolder,
    output: Output,
    force: Annotated[bool, Option(help="Replace live casebooks, saving them first.")] = False,
) -> None:
    """Make the tenant's casebooks those of a snapshot."""
    folder = place.path
    if not place.database.exists:
        # First, so that a mistyped name leaves no empty database behind.
        snapshots.verify(folder, name, tenant=place.database.tenant)
    with place.database.open(create=True) as lore:
        done = snapshots.restore(lore, name, folder=folder, force=force)
    for warning in done.notes:
        warn(f"Warning: {warning}")
    summary = f"Restored {_format_contents(done.snapshot)} from {done.snapshot.name}."
    if done.safety:
        summary += f" What it replaced is in snapshot {done.safety.name}."
    output.show(done, summary)


def prune_snapshots(
    place: SnapshotFolder,
    output: Output,
    keep: Annotated[int, Option(metavar="N", help="Always keep this many of the newest that verify.")] = 3,
    max_age: Annotated[float, Option(metavar="DAYS", help="Of the rest, remove those older than this.")] = 30,
    dry_run: Annotated[bool, Option(help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove old snapshots."""
    done = snapshots.prune(place.path, tenant=place.database.tenant, keep=keep, max_age=max_age, dry_run=dry_run)
    _warn_of_damage(done)
    removed, kept = pluralize(len(done.removed), "snapshot"), f"{len(done.kept):,}"
    summary = f"Would remove {removed} and keep {kept}." if dry_run else f"Removed {removed} and kept {kept}."
    output.show(done, lambda: _show_snapshots(done.removed, summary))


def _warn_of_damage(found: Listing | Pruned) -> None:
    for fault in found.damaged.values():
        warn(f"Warning: {fault}")
    for path, why in found.skipped.items():
        warn(f"Warning: {path} is not a snapshot and was left alone: {why}.")


def _format_contents(snapshot: Snapshot) -> str:
    return f"{pluralize(len(snapshot.casebooks), 'casebook')} with {pluralize(snapshot.counts.get('cases', 0), 'case')}"


def _show_snapshots(listed: Sequence[Snapshot], summary: str) -> None:
    for snapshot in listed:
        size = f"{snapshot.size / 1e6:,.1f} MB"
        line = "  ".join([one_line(snapshot.name), format_value(snapshot.created_at), size, _format_contents(snapshot)])
        echo(f"{line}, replaced by a restore" if snapshot.safety else line)
        echo(f"  {one_line(snapshot.source or 'Not a file')}: {one_line(', '.join(snapshot.casebooks))}")
    echo(summary)


snapshot = SubVerbs(
    "Take, verify, restore and prune backups of a tenant's casebooks.",
    create=create_snapshot,
    list=list_snapshots,
    verify=verify_snapshot,
    restore=restore_snapshot,
    prune=prune_snapshots,
)


def check(output: Output, database: Database) -> None:
    """Verify the database, and rebuild a saved index that is wrong. No record is changed."""
    if database.book is not None:
        raise UsageError("check covers every casebook of every tenant. Leave out --book.")
    # Opening an empty file would make a new database of it.
    if os.path.isfile(database.location) and not os.path.getsize(database.location):
        raise StoreError(f"The file {database.whereabouts} is empty. Check --db, or restore a snapshot.")
    with database.open() as lore:
        checked = admin.check(lore)
    if database.index_url:
        warn("Qdrant's collections were not compared with the database.")
    output.show(checked, lambda: _show_check(checked))
    if not checked.ok:
        raise click.exceptions.Exit(_DAMAGED_EXIT_CODE)


def _show_check(checked: admin.Checked) -> None:
    for problem in checked.problems:
        echo(problem)
    for book in checked.casebooks:
        cases = pluralize(book.cases, "case")
        echo(f"{quote(book.name)} of tenant {quote(book.tenant)}: {cases}; {_INDEX_VERDICTS[book.index]}.")
        for problem in book.problems:
            echo(f"  {problem}")
    if checked.ok:
        echo(f"The database is sound, with {pluralize(len(checked.casebooks), 'casebook')}.")
    else:
        echo("Problems remain, and no record was changed. If records are damaged, restore a snapshot to a new --db.")


def copy(
    source: Annotated[str, Argument(help="The database to read: a path or a postgresql:// URL.")],
    target: Annotated[str, Argument(help="A new or empty database.")],
    output: Output,
) -> None:
    """Copy a whole database to another store: every tenant, with logs and tokens."""
    if any(not location.strip() or location == ":memory:" for location in (source, target)):
        raise UsageError("Give a path or a postgresql:// URL for both the source and the target.")
    if not (original := Database(db=source)).exists:
        raise NotFoundError(f"There is no database {original.whereabouts} to copy. Check the source.")
    with original.open() as lore:
        copied = admin.copy(lore, lambda: Database(db=target).open(create=True))
    counts = copied.counts
    contents = f"{pluralize(counts['books'], 'casebook')} with {pluralize(counts['cases'], 'case')}"
    contents += f" and {pluralize(counts['tokens'], 'token')}"
    summary = f"Copied {contents} to {copied.target}. Every table's row count matches."
    output.show({"target": copied.target, "counts": counts}, summary)
    if collections := " ".join(copied.collections):
        warn(f"Erasing in the copy misses the source's Qdrant collections. Once moved, delete: {collections}")
