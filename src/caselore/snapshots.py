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
    """The snapshots in a folder.

    Attributes:
        snapshots: The tenant's snapshots, the newest first.
        damaged: By name, what is wrong with those that could not be restored.
        skipped: By path, why a directory in the folder is not a snapshot.
    """

    snapshots: tuple[Snapshot, ...]
    damaged: dict[str, str]
    skipped: dict[str, str]


@dataclass(frozen=True, kw_only=True, slots=True)
class Restored(Value):
    """What a restore did.

    Attributes:
        snapshot: The snapshot that was restored.
        safety: A snapshot of the casebooks that it replaced, if there were any.
        notes: A warning, if the snapshot was taken of another database.
    """

    snapshot: Snapshot
    safety: Snapshot | None
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Pruned(Value):
    """What pruning did, or in a dry run would do.

    Attributes:
        removed: The snapshots that were removed.
        kept: Those that remain.
        damaged: By name, what is wrong with those that failed to verify. They were left alone.
        skipped: By path, why a directory is not a snapshot. These were left alone too.
    """

    removed: tuple[Snapshot, ...]
    kept: tuple[Snapshot, ...]
    damaged: dict[str, str]
    skipped: dict[str, str]


def default_folder(database: _Path) -> Path:
    """Find where a database's snapshots go when no folder is named.

    Args:
        database: The path of a SQLite file, or a PostgreSQL URL with a `snapshot_folder` option.

    Returns:
        For a file, the folder beside it whose name ends in "-snapshots". It need not exist.

    Raises:
        InputError: The database has no such folder.
    """
    path = _path(database, "database")
    if os.fspath(database).startswith(postgres_url.SCHEMES) and (
        named := postgres_url.parse(str(database)).snapshot_folder
    ):
        return named
    if os.fspath(database) == sqlite.MEMORY or "://" in os.fspath(database):
        raise InputError(_NOT_A_FILE)
    return sqlite.snapshot_folder(Path(os.path.realpath(path)))


def create(lore: Lore, *, folder: _Path | None = None) -> Snapshot:
    """Take a snapshot of what is committed now. Writers carry on meanwhile.

    Args:
        lore: The database, and the tenant whose casebooks to save.
        folder: Where to put it. The default is `default_folder`.

    Returns:
        The new snapshot.

    Raises:
        StoreError: The folder cannot be written. No partial snapshot is left.
    """
    chosen = _folder(lore, folder)
    lore._flush()
    with lore._store.read() as tx:
        return snapshot_files.write(lore._store, tx, lore.tenant, chosen)


def list(folder: _Path, *, tenant: str = "default") -> Listing:
    """List a tenant's snapshots. This notices only damage that changes a size; `verify` finds the rest.

    Args:
        folder: The folder of snapshots.
        tenant: Whose snapshots to list.

    Returns:
        The snapshots, the newest first, and what else the folder holds.
    """
    snapshots, strays = snapshot_files.survey(_path(folder), validation.name(tenant, "tenant"))
    damaged = {
        snapshot.name: fault
        for snapshot in snapshots
        if (fault := snapshot_files.find_damage(snapshot, thorough=False))
    }
    return Listing(snapshots=tuple(snapshots), damaged=damaged, skipped=strays)


def verify(folder: _Path, name: str, *, tenant: str = "default") -> Snapshot:
    """Check that a snapshot could be restored.

    Args:
        folder: The folder of snapshots.
        name: The snapshot's name or path, or "latest".
        tenant: Whose snapshot it is.

    Returns:
        The snapshot.

    Raises:
        NotFoundError: The tenant has no such snapshot.
        StoreError: It is damaged, or was written by a newer caselore.
    """
    snapshot = snapshot_files.find(_path(folder), validation.name(tenant, "tenant"), _name(name))
    with snapshot_files.open_verified(snapshot):
        return snapshot


def restore(lore: Lore, name: str, *, folder: _Path | None = None, force: bool = False) -> Restored:
    """Replace all of a tenant's casebooks by those of a snapshot, in one transaction.

    Casebooks that were open before raise `StoreError` from then on. Get them again from `Lore.casebook`.

    Args:
        lore: The database and tenant to restore into.
        name: The snapshot's name or path, or "latest", which is never a safety snapshot.
        folder: The folder of snapshots. The default is `default_folder`.
        force: Replace casebooks that the tenant already has, after taking a safety snapshot of them.

    Returns:
        The snapshot that was restored, and the safety snapshot.

    Raises:
        InputError: The tenant has casebooks, and `force` is not set.
        NotFoundError: The tenant has no such snapshot.
        StoreError: The snapshot is damaged.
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
    """Remove old snapshots, and what an interrupted `create` left more than a day ago.

    Args:
        folder: The folder of snapshots.
        tenant: Whose snapshots to prune.
        keep: A snapshot stays unless its database has this many newer ones that verify. Safety snapshots do not count.
        max_age: A snapshot stays unless it is older than this many days.
        dry_run: Only report what would be removed.

    Returns:
        The snapshots that were removed, and those that were kept.
    """
    keep, dry_run = validation.integer(keep, "keep", 0, 2**31), validation.boolean(dry_run, "dry_run")
    cutoff = times.now() - validation.number(max_age, "max_age", 0) * times.DAY
    path, tenant = _path(folder), validation.name(tenant, "tenant")
    if not dry_run:
        snapshot_files.sweep(path)
    snapshots, strays = snapshot_files.survey(path, tenant)
    sound, removed, damaged = Counter[str | None](), [], {}
    for snapshot in snapshots:
        if sound[snapshot.source] >= keep:
            if times.to_micros(snapshot.created_at) < cutoff:
                removed.append(snapshot)
        elif snapshot.safety:
            continue
        # Kept all the same: the cause may be a full temporary folder, or a newer format.
        elif fault := snapshot_files.find_damage(snapshot, thorough=True):
            damaged[snapshot.name] = fault
        else:
            sound[snapshot.source] += 1
    for snapshot in () if dry_run else removed:
        snapshot_files.remove(snapshot)
    kept = tuple(snapshot for snapshot in snapshots if snapshot not in removed)
    return Pruned(removed=tuple(removed), kept=kept, damaged=damaged, skipped=strays)


def _folder(lore: Lore, folder: _Path | None) -> Path:
    if folder is not None:
        return _path(folder)
    if (beside := lore._store.snapshot_folder) is None:
        raise InputError(_NOT_A_FILE)
    return beside


def _name(name: str) -> str:
    if "\0" in validation.name(name, "A snapshot's name"):
        raise InputError(f"A snapshot's name cannot be {quote(name)}. Use one that list gives.")
    return name


def _path(path: _Path, what: str = "folder") -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"{what} must be a path, not {quote(path)}.")
    return Path(os.path.abspath(os.path.expanduser(path)))
