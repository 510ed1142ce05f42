"""The verbs of `caselore snapshot`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from caselore import snapshots
from caselore.cases.format import format_value, pluralize
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import one_line
from caselore.cli.terminal import Output, note, say
from caselore.snapshots import Listing, Pruned, Snapshot

Name = Annotated[str, typer.Argument(help='A name from caselore snapshot list, a path, or "latest".')]


@dataclass(frozen=True, kw_only=True)
class Place:
    """The options that say whose snapshots, and where."""

    database: Database
    folder: Annotated[
        str | None, typer.Option("--folder", metavar="PATH", help="Where the snapshots are. Else beside the database.")
    ] = None

    @property
    def path(self) -> Path:
        if self.database.book is not None:
            raise UsageError("A snapshot holds all of a tenant's casebooks. Leave out --book.")
        if self.folder is None:
            return snapshots.default_folder(self.database.location)
        if not self.folder.strip():
            raise UsageError("--folder is empty. Give a path, or leave it out.")
        return Path(self.folder)


def create(place: Place, output: Output) -> None:
    """Take a snapshot of the tenant's casebooks. Writers carry on meanwhile."""
    folder = place.path
    with place.database.open() as lore:
        snapshot = snapshots.create(lore, folder=folder)
    output.show(snapshot, f"Saved {_contents(snapshot)} in {snapshot.path}")


def list_snapshots(place: Place, output: Output) -> None:
    """List the snapshots, the newest first."""
    found = snapshots.list(place.path, tenant=place.database.tenant)
    _warn(found)
    output.show(found, lambda: _show(found.snapshots, f"{pluralize(len(found.snapshots), 'snapshot')} in {place.path}"))


def verify(name: Name, place: Place, output: Output) -> None:
    """Check that a snapshot is whole."""
    snapshot = snapshots.verify(place.path, name, tenant=place.database.tenant)
    output.show(
        snapshot, f"Snapshot {snapshot.name} is whole: {_contents(snapshot)}, of {snapshot.source or 'no file'}."
    )


def restore(
    name: Name,
    place: Place,
    output: Output,
    force: Annotated[bool, typer.Option("--force", help="Replace live casebooks, saving them first.")] = False,
) -> None:
    """Make the tenant's casebooks those of a snapshot."""
    folder = place.path
    if not place.database.exists:
        # First, so that a mistyped name leaves no empty database behind.
        snapshots.verify(folder, name, tenant=place.database.tenant)
    with place.database.open(create=True) as lore:
        done = snapshots.restore(lore, name, folder=folder, force=force)
    for warning in done.notes:
        note(f"Warning: {warning}")
    summary = f"Restored {_contents(done.snapshot)} from {done.snapshot.name}."
    if done.safety:
        summary += f" What it replaced is in snapshot {done.safety.name}."
    output.show(done, summary)


def prune(
    place: Place,
    output: Output,
    keep: Annotated[int, typer.Option(metavar="N", help="Always keep this many of the newest that verify.")] = 3,
    max_age: Annotated[float, typer.Option(metavar="DAYS", help="Of the rest, remove those older than this.")] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove old snapshots."""
    done = snapshots.prune(place.path, tenant=place.database.tenant, keep=keep, max_age=max_age, dry_run=dry_run)
    _warn(done)
    removed, kept = pluralize(len(done.removed), "snapshot"), f"{len(done.kept):,}"
    summary = f"Would remove {removed} and keep {kept}." if dry_run else f"Removed {removed} and kept {kept}."
    output.show(done, lambda: _show(done.removed, summary))


def _warn(found: Listing | Pruned) -> None:
    for fault in found.damaged.values():
        note(f"Warning: {fault}")
    for path, why in found.skipped.items():
        note(f"Warning: {path} is not a snapshot and was left alone: {why}.")


def _contents(snapshot: Snapshot) -> str:
    return f"{pluralize(len(snapshot.casebooks), 'casebook')} with {pluralize(snapshot.counts.get('cases', 0), 'case')}"


def _show(listed: Sequence[Snapshot], summary: str) -> None:
    for each in listed:
        line = f"{one_line(each.name)}  {format_value(each.created_at)}  {each.size / 1e6:,.1f} MB  {_contents(each)}"
        say(f"{line}, replaced by a restore" if each.safety else line)
        say(f"  {one_line(each.source or 'Not a file')}: {one_line(', '.join(each.casebooks))}")
    say(summary)


SNAPSHOT: dict[str, Callable[..., None]] = {
    "create": create,
    "list": list_snapshots,
    "verify": verify,
    "restore": restore,
    "prune": prune,
}
