"""The verbs of `caselore snapshot`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import caselore
from caselore import snapshots
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output, note, say
from caselore.cli.views.phrases import count, one_line, phrase
from caselore.lore import Lore
from caselore.retain import sqlite
from caselore.retain.snapshots import shelf
from caselore.snapshots import Snapshot

Name = Annotated[str, typer.Argument(help='A name from caselore snapshot list, or "latest".')]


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
        if self.folder is not None:
            if not self.folder.strip():
                raise UsageError("--folder is empty. Give a path, or leave it out.")
            return Path(os.path.abspath(os.path.expanduser(self.folder)))
        if self.database.location == sqlite.MEMORY or "://" in self.database.location:
            raise UsageError("This database is not a file, so give --folder.")
        return sqlite.snapshot_folder(Path(os.path.realpath(self.database.location)))

    def stand_in(self) -> Lore:
        """The tenant without its database, since snapshots matter most when that is lost or damaged."""
        return caselore.open(sqlite.MEMORY, tenant=self.database.tenant)


def create(place: Place, output: Output) -> None:
    """Take a snapshot of the tenant's casebooks. Writers carry on meanwhile."""
    folder = place.path
    with place.database.open() as lore:
        snapshot = snapshots.create(lore, folder=folder)
    output.show(snapshot, f"Saved {_contents(snapshot)} in {snapshot.path}")


def list_snapshots(place: Place, output: Output) -> None:
    """List the snapshots, the newest first."""
    found, strays = shelf.survey(place.path, place.database.tenant)
    _warn(strays)
    summary = f"{count(len(found), 'snapshot')} in {place.path}"
    output.show([each.to_dict() for each in found], lambda: _show(found, summary))


def verify(name: Name, place: Place, output: Output) -> None:
    """Check that a snapshot is whole."""
    with place.stand_in() as lore:
        snapshot = snapshots.verify(lore, name, folder=place.path)
    output.show(snapshot, f"Snapshot {snapshot.name} is whole: {_contents(snapshot)}.")


def restore(
    name: Name,
    place: Place,
    output: Output,
    force: Annotated[bool, typer.Option("--force", help="Replace live casebooks, saving them first.")] = False,
) -> None:
    """Make the tenant's casebooks those of a snapshot."""
    # Found first, so that a mistyped name leaves no empty database behind.
    name = shelf.find(place.path, place.database.tenant, name).name
    with place.database.open(create=True) as lore:
        done = snapshots.restore(lore, name, folder=place.path, force=force)
    summary = f"Restored {_contents(done.snapshot)} from {name}."
    if done.safety:
        summary += f" What it replaced is in snapshot {done.safety.name}. Restart programs that use this database."
    output.show(done, summary)


def prune(
    place: Place,
    output: Output,
    keep: Annotated[int, typer.Option(metavar="N", help="Always keep this many of the newest.")] = 3,
    max_age: Annotated[float, typer.Option(metavar="DAYS", help="Of the rest, remove those older than this.")] = 30,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove old snapshots."""
    with place.stand_in() as lore:
        done = snapshots.prune(lore, folder=place.path, keep=keep, max_age=max_age, dry_run=dry_run)
    _warn(done.skipped)
    removed, kept = count(len(done.removed), "snapshot"), f"{len(done.kept):,}"
    summary = f"Would remove {removed} and keep {kept}." if dry_run else f"Removed {removed} and kept {kept}."
    output.show(done, lambda: _show(done.removed, summary))


def _warn(strays: Mapping[str, str]) -> None:
    for path, why in strays.items():
        note(f"Warning: {path} is not a snapshot and was left alone: {why}.")


def _contents(snapshot: Snapshot) -> str:
    return f"{count(len(snapshot.casebooks), 'casebook')} with {count(snapshot.counts.get('cases', 0), 'case')}"


def _show(listed: Sequence[Snapshot], summary: str) -> None:
    for each in listed:
        line = f"{one_line(each.name)}  {phrase(each.created_at)}  {each.size / 1e6:,.1f} MB  {_contents(each)}"
        say(f"{line}, replaced by a restore" if each.safety else line)
    say(summary)


SNAPSHOT: dict[str, Callable[..., None]] = {
    "create": create,
    "list": list_snapshots,
    "verify": verify,
    "restore": restore,
    "prune": prune,
}
