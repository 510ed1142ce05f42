"""Snapshots of one tenant's casebooks, with their logs and old revisions.

Each function takes the `folder` that holds them. By default that is beside the database.
"""

import builtins
import os
from dataclasses import dataclass
from pathlib import Path

from caselore.cases import times, values
from caselore.cases.errors import InputError, shown
from caselore.cases.records import Value
from caselore.lore import Lore
from caselore.retain.snapshots import archive, shelf
from caselore.retain.snapshots.manifest import Snapshot

__all__ = ["Pruned", "Restored", "Snapshot", "create", "list", "prune", "restore", "verify"]

_Folder = str | os.PathLike[str] | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Restored(Value):
    """`safety` holds what the restore replaced, if there was anything."""

    snapshot: Snapshot
    safety: Snapshot | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Pruned(Value):
    """`skipped` maps each directory that is not a snapshot, and so was left alone, to the reason."""

    removed: tuple[Snapshot, ...]
    kept: tuple[Snapshot, ...]
    skipped: dict[str, str]


def create(lore: Lore, *, folder: _Folder = None) -> Snapshot:
    """Take a snapshot of what is committed now. Writers carry on meanwhile."""
    chosen = _folder(lore, folder)
    lore._flush()
    with lore._store.read() as tx:
        return archive.write(tx, lore.tenant, chosen)


def list(lore: Lore, *, folder: _Folder = None) -> builtins.list[Snapshot]:
    """This tenant's snapshots, the newest first."""
    return shelf.survey(_folder(lore, folder), lore.tenant).snapshots


def verify(lore: Lore, name: str, *, folder: _Folder = None) -> Snapshot:
    """Check the snapshot of this name, or "latest", and raise `StoreError` if it could not be restored."""
    snapshot = shelf.find(_folder(lore, folder), lore.tenant, values.name(name, "A snapshot's name"))
    with archive.verified(snapshot):
        return snapshot


def restore(lore: Lore, name: str, *, folder: _Folder = None, force: bool = False) -> Restored:
    """Make this tenant's casebooks those of a snapshot. If it has any, that needs `force`, which saves them first.

    Casebooks that were open before raise `StoreError` from then on. Get them again from `Lore.casebook`.
    """
    snapshot = shelf.find(_folder(lore, folder), lore.tenant, values.name(name, "A snapshot's name"))
    lore._flush()
    safety, replaced = archive.restore(snapshot, lore._store, values.flag(force, "force"))
    lore._forget_indexes(replaced)
    return Restored(snapshot=snapshot, safety=safety)


def prune(lore: Lore, *, folder: _Folder = None, keep: int = 3, max_age: float = 30, dry_run: bool = False) -> Pruned:
    """Keep the newest `keep` snapshots, and of the rest remove those older than `max_age` days."""
    keep, dry_run = values.whole(keep, "keep", 0, 2**31), values.flag(dry_run, "dry_run")
    cutoff = times.now() - values.number(max_age, "max_age", 0) * times.DAY
    snapshots, strays = shelf.survey(_folder(lore, folder), lore.tenant)
    removed = tuple(each for each in snapshots[keep:] if times.micros(each.created_at) < cutoff)
    for snapshot in () if dry_run else removed:
        shelf.remove(snapshot)
    return Pruned(removed=removed, kept=tuple(snapshots[: len(snapshots) - len(removed)]), skipped=strays)


def _folder(lore: Lore, given: _Folder) -> Path:
    if given is None:
        if (beside := lore._store.snapshot_folder) is None:
            raise InputError("This database is not a file, so name the folder for its snapshots (--folder).")
        return beside
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in os.fspath(given):
        raise InputError(f"folder must be a path, not {shown(given)}.")
    return Path(os.path.abspath(os.path.expanduser(given)))
