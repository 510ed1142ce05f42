"""Snapshots of one tenant's casebooks, with their logs and old revisions.

`list`, `verify` and `prune` take only their folder, since snapshots matter most when the database is lost.
"""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from caselore.cases import times, validation
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.records import Value
from caselore.lore import Lore
from caselore.retain import postgres_url, snapshot_files, sqlite
from caselore.retain.snapshot_files import Snapshot

__all__ = [
    "Listing",
    "Pruned",
    "Restored",
    "Snapshot",
    "create",
    "default_folder",
    "list",
    "prune",
    "restore",
    "verify",
]

_Path = str | os.PathLike[str]
_NOT_A_FILE = Message(
    "This database is not a file, so name the folder for its snapshots with ", Argument("folder"), "."
)


@dataclass(frozen=True, kw_only=True, slots=True)
class Listing(Value):
    """`damaged` says by name what is wrong with a snapshot, and `skipped` by path why a directory is not one."""

    snapshots: tuple[Snapshot, ...]
    damaged: dict[str, str]
    skipped: dict[str, str]


@dataclass(frozen=True, kw_only=True, slots=True)
class Restored(Value):
    """`safety` holds what the restore replaced, if there was anything. `notes` warns of another database's snapshot."""

    snapshot: Snapshot
    safety: Snapshot | None
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Pruned(Value):
    """`damaged` and `skipped` are as in `Listing`, and were left alone."""

    removed: tuple[Snapshot, ...]
    kept: tuple[Snapshot, ...]
    damaged: dict[str, str]
    skipped: dict[str, str]


def default_folder(database: _Path) -> Path:
    """Where the snapshots of the database at this path or URL go, unless `create` is given a folder."""
    path = _path(database, "database")
    if os.fspath(database).startswith(postgres_url.SCHEMES) and (
        named := postgres_url.parse(str(database)).snapshot_folder
    ):
        return named
    if os.fspath(database) == sqlite.MEMORY or "://" in os.fspath(database):
        raise InputError(_NOT_A_FILE)
    return sqlite.snapshot_folder(Path(os.path.realpath(path)))


def create(lore: Lore, *, folder: _Path | None = None) -> Snapshot:
    """Take a snapshot of what is committed now. Writers carry on meanwhile."""
    chosen = _folder(lore, folder)
    lore._flush()
    with lore._store.read() as tx:
        return snapshot_files.write(lore._store, tx, lore.tenant, chosen)


def list(folder: _Path, *, tenant: str = "default") -> Listing:
    """A tenant's snapshots, the newest first. It finds only damage that changes the size; `verify` finds the rest."""
    snapshots, strays = snapshot_files.survey(_path(folder), validation.name(tenant, "tenant"))
    damaged = {each.name: fault for each in snapshots if (fault := snapshot_files.find_damage(each, thorough=False))}
    return Listing(snapshots=tuple(snapshots), damaged=damaged, skipped=strays)


def verify(folder: _Path, name: str, *, tenant: str = "default") -> Snapshot:
    """Check the snapshot of this name or path, or "latest", and raise `StoreError` if it could not be restored."""
    snapshot = snapshot_files.find(_path(folder), validation.name(tenant, "tenant"), _name(name))
    with snapshot_files.open_verified(snapshot):
        return snapshot


def restore(lore: Lore, name: str, *, folder: _Path | None = None, force: bool = False) -> Restored:
    """Make this tenant's casebooks those of a snapshot. If it has any, that needs `force`, which saves them first.

    Casebooks that were open before raise `StoreError` from then on. Get them again from `Lore.casebook`.
    """
    source = lore._store.place
    snapshot = snapshot_files.find(_folder(lore, folder), lore.tenant, _name(name), source)
    lore._flush()
    safety, replaced = snapshot_files.restore(snapshot, lore._store, validation.boolean(force, "force"))
    lore._drop_indexes(replaced)
    is_foreign = snapshot.source not in (None, source)
    notes = (f"This snapshot was taken of another database, {snapshot.source}.",) if is_foreign else ()
    return Restored(snapshot=snapshot, safety=safety, notes=notes)


def prune(
    folder: _Path, *, tenant: str = "default", keep: int = 3, max_age: float = 30, dry_run: bool = False
) -> Pruned:
    """Remove snapshots older than `max_age` days, if their database has `keep` newer ones that verify.

    Safety snapshots do not count towards `keep`. What an interrupted `create` left over a day ago goes too.
    """
    keep, dry_run = validation.integer(keep, "keep", 0, 2**31), validation.boolean(dry_run, "dry_run")
    cutoff = times.now() - validation.number(max_age, "max_age", 0) * times.DAY
    path, tenant = _path(folder), validation.name(tenant, "tenant")
    if not dry_run:
        snapshot_files.sweep(path)
    snapshots, strays = snapshot_files.survey(path, tenant)
    sound, removed, damaged = Counter[str | None](), [], {}
    for each in snapshots:
        if sound[each.source] >= keep:
            if times.to_micros(each.created_at) < cutoff:
                removed.append(each)
        elif each.safety:
            continue
        # Kept all the same: the cause may be a full temporary folder, or a newer format.
        elif fault := snapshot_files.find_damage(each, thorough=True):
            damaged[each.name] = fault
        else:
            sound[each.source] += 1
    for snapshot in () if dry_run else removed:
        snapshot_files.remove(snapshot)
    kept = tuple(each for each in snapshots if each not in removed)
    return Pruned(removed=tuple(removed), kept=kept, damaged=damaged, skipped=strays)


def _folder(lore: Lore, given: _Path | None) -> Path:
    if given is not None:
        return _path(given)
    if (beside := lore._store.snapshot_folder) is None:
        raise InputError(_NOT_A_FILE)
    return beside


def _name(given: str) -> str:
    if "\0" in validation.name(given, "A snapshot's name"):
        raise InputError(f"A snapshot's name cannot be {quote(given)}. Use one that list gives.")
    return given


def _path(given: _Path, what: str = "folder") -> Path:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given) or "\0" in os.fspath(given):
        raise InputError(f"{what} must be a path, not {quote(given)}.")
    return Path(os.path.abspath(os.path.expanduser(given)))
