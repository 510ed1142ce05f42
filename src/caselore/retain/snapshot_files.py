"""Snapshots on disk: their manifests, the folder that holds them, and the data inside."""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from caselore.cases import times
from caselore.cases.errors import Argument, InputError, Message, NotFoundError, StoreError, did_you_mean, quote
from caselore.cases.records import Value, field_names
from caselore.cases.times import to_utc
from caselore.retain import books, copy, migrations
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.store import Store, Transaction

_MANIFEST = "manifest.json"

LATEST = "latest"
_PARTIAL = ".partial"
# Only what `_new_name` gives, since the folder may also hold other programs' unfinished work.
_LEFTOVER = re.compile(r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{6}" + re.escape(_PARTIAL))
_ABANDONED_SECONDS = 86_400

_DATA = "lore.db"


@dataclass(frozen=True, kw_only=True, slots=True)
class Snapshot(Value):
    """One tenant's casebooks at one moment.

    Attributes:
        name: The name of its directory.
        path: That directory's path.
        tenant: Whose casebooks it holds.
        created_at: When it was taken.
        safety: Whether a restore took it, of the casebooks that it replaced.
        format: The stored format of its data.
        casebooks: The names of its casebooks.
        counts: The number of rows in each table.
        size: The size of its data, in bytes.
        sha256: The checksum of its data.
        source: The path or URL of its database, unless that was in memory.
    """

    name: str
    path: str
    tenant: str
    created_at: datetime
    safety: bool
    format: int
    casebooks: tuple[str, ...]
    counts: Mapping[str, int]
    size: int
    sha256: str
    source: str | None = None


def write(origin: Store, source: Transaction, tenant: str, folder: Path, *, safety: bool = False) -> Snapshot:
    """Save a tenant's casebooks, as the transaction `source` sees them, in a new directory of `folder`."""
    created_at = times.from_micros(times.now())
    directory = folder / _new_name(created_at)
    with _file_errors(folder), _draft_directory(directory) as draft:
        with closing(SQLiteStore(str(draft / _DATA), 0)) as store, store.write(None) as target:
            counts = copy.transfer(source, target, tenant)
            casebooks = tuple(sorted(name for (name,) in target.execute("SELECT name FROM books")))
        snapshot = Snapshot(
            name=directory.name,
            path=str(directory),
            tenant=tenant,
            created_at=created_at,
            safety=safety,
            format=migrations.current_format(),
            casebooks=casebooks,
            counts=counts,
            size=(draft / _DATA).stat().st_size,
            sha256=_checksum(draft / _DATA),
            source=origin.place,
        )
        (draft / _MANIFEST).write_bytes(_encode_manifest(snapshot))
    return snapshot


def restore(snapshot: Snapshot, store: Store, force: bool) -> tuple[Snapshot | None, list[books.Identity]]:
    """Replace the tenant's casebooks. Returns the safety snapshot, if one was needed, and those replaced."""
    # One transaction, so that no write can fall between the safety snapshot and the restore.
    with open_verified(snapshot) as source, store.write(None) as target:
        safety, replaced = None, books.identities(target, snapshot.tenant)
        if replaced:
            if not force:
                raise InputError(
                    Message(
                        f"Restoring would replace every casebook of tenant {quote(snapshot.tenant)}. ",
                        "Restore into a new database, or pass ",
                        Argument("force", True),
                        ", which first takes a snapshot of what it replaces.",
                    )
                )
            safety = write(store, target, snapshot.tenant, Path(snapshot.path).parent, safety=True)
            books.delete(target, [book.key for book in replaced])
        copy.transfer(source, target, snapshot.tenant)
    return safety, replaced


@contextmanager
def open_verified(snapshot: Snapshot) -> Iterator[Transaction]:
    """A checked copy of the data. Opening the original could migrate it, and so spoil its checksum."""
    migrations.pending_statements(snapshot.format, f"Snapshot {quote(snapshot.name)}")
    original = Path(snapshot.path, _DATA)
    with _file_errors(original.parent.parent), tempfile.TemporaryDirectory(prefix="caselore-") as scratch:
        if not original.is_file():
            raise _damaged(snapshot, f"{_DATA} is missing")
        data = shutil.copyfile(original, Path(scratch, _DATA))
        if _checksum(data) != snapshot.sha256:
            raise _damaged(snapshot, f"{_DATA} does not match its checksum")
        with closing(SQLiteStore(str(data), 0)) as store, store.read() as tx:
            if list(tx.execute("PRAGMA quick_check")) != [("ok",)]:
                raise _damaged(snapshot, f"{_DATA} fails SQLite's own check")
            # Migrating an older format may rightly add or drop rows.
            if snapshot.format == migrations.current_format() and copy.counts(tx, snapshot.tenant) != snapshot.counts:
                raise _damaged(snapshot, f"{_DATA} does not hold the rows that its manifest counts")
            yield tx


def find_damage(snapshot: Snapshot, *, thorough: bool) -> str | None:
    """Why it could not be restored. Unless `thorough`, only a snapshot of the wrong size is looked into."""
    with suppress(OSError):
        if not thorough and Path(snapshot.path, _DATA).stat().st_size == snapshot.size:
            return None
    try:
        with open_verified(snapshot):
            return None
    except StoreError as error:
        return str(error)


class Survey(NamedTuple):
    """A tenant's snapshots, the newest first, and the directories that are nobody's snapshot, each with why."""

    snapshots: list[Snapshot]
    strays: dict[str, str]


def survey(folder: Path, tenant: str) -> Survey:
    found = Survey([], {})
    with _file_errors(folder), suppress(FileNotFoundError):
        for directory in sorted(filter(os.path.isdir, folder.iterdir())):
            if directory.name.endswith(_PARTIAL):
                found.strays[str(directory)] = "it is still being written or removed, or that was interrupted"
                continue
            try:
                snapshot = read_manifest(directory)
            except FileNotFoundError:
                found.strays[str(directory)] = f"it has no {_MANIFEST}"
            except (OSError, ValueError):
                found.strays[str(directory)] = f"its {_MANIFEST} cannot be read"
            else:
                if snapshot.tenant == tenant:
                    found.snapshots.append(snapshot)
    found.snapshots.sort(key=lambda entry: (entry.created_at, entry.name), reverse=True)
    return found


def find(folder: Path, tenant: str, name: str, source: str | None = None) -> Snapshot:
    """The snapshot of this name or path. "latest" is that of the database `source`, if the folder has any of it."""
    if os.path.dirname(name):
        path = Path(os.path.abspath(os.path.expanduser(name)))
        folder, name = path.parent, path.name
    snapshots, strays = survey(folder, tenant)
    known = {entry.name: entry for entry in snapshots}
    # Never a safety snapshot, or repeating a restore would undo it.
    if taken := [entry for entry in snapshots if not entry.safety]:
        known.setdefault(LATEST, next((entry for entry in taken if source and entry.source == source), taken[0]))
    if name in known:
        return known[name]
    if why := strays.get(str(folder / name)):
        raise StoreError(f"{quote(name)} is not a usable snapshot: {why}. Choose another.")
    raise NotFoundError(
        f"Tenant {quote(tenant)} has no snapshot {quote(name)} in {folder}. {did_you_mean(name, known)}"
    )


def remove(snapshot: Snapshot) -> None:
    directory = Path(snapshot.path)
    # Another prune may have got there first.
    with _file_errors(directory.parent), suppress(FileNotFoundError):
        if directory.is_symlink():
            directory.unlink()
        else:
            shutil.rmtree(directory.rename(_partial(directory)))


def sweep(folder: Path) -> None:
    """Remove what a killed process left, once nothing has written to it for a day."""
    cutoff = time.time() - _ABANDONED_SECONDS
    with _file_errors(folder), suppress(FileNotFoundError):
        for directory in folder.iterdir():
            # One that cannot be removed, such as a link or another user's, is still reported by `survey`.
            with suppress(OSError):
                if _LEFTOVER.fullmatch(directory.name) and _last_written(directory) < cutoff:
                    shutil.rmtree(directory)


def read_manifest(directory: Path) -> Snapshot:
    """Raises OSError or ValueError if the directory has no manifest of ours."""
    try:
        fields = msgspec.json.decode((directory / _MANIFEST).read_bytes(), type=dict)
        fields |= {"name": directory.name, "path": str(directory), "created_at": to_utc(fields.get("created_at"))}
        return msgspec.convert(fields, Snapshot)
    except msgspec.MsgspecError as error:
        raise ValueError(str(error)) from error


def _encode_manifest(snapshot: Snapshot) -> bytes:
    # The name and path are the directory's own, so that it can be moved or renamed.
    fields = {name: getattr(snapshot, name) for name in field_names(Snapshot) if name not in ("name", "path")}
    return msgspec.json.format(msgspec.json.encode(fields)) + b"\n"


@contextmanager
def _draft_directory(directory: Path) -> Iterator[Path]:
    """A private directory, which becomes `directory`, durably, if the block succeeds."""
    draft = _partial(directory)
    directory.parent.mkdir(parents=True, exist_ok=True)
    draft.mkdir(0o700)
    try:
        yield draft
        for entry in (*draft.iterdir(), draft):
            _sync(entry)
        draft.rename(directory)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    _sync(directory.parent)
    _sync(directory.parent.parent)


@contextmanager
def _file_errors(folder: Path) -> Iterator[None]:
    """Turn an `OSError` into a `StoreError` that names the folder."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"The snapshots in {folder} cannot be used: {error}. Check the path, its permissions and the free space."
        ) from error


def _new_name(created_at: datetime) -> str:
    return f"{created_at:%Y%m%dT%H%M%SZ}-{os.urandom(3).hex()}"


def _partial(directory: Path) -> Path:
    return directory.with_name(directory.name + _PARTIAL)


def _last_written(directory: Path) -> float:
    return max(entry.stat().st_mtime for entry in (directory, *directory.iterdir()))


def _sync(path: Path) -> None:
    # Some systems cannot open a directory, and a folder above ours may not be readable.
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(snapshot: Snapshot, why: str) -> StoreError:
    return StoreError(f"Snapshot {quote(snapshot.name)} is damaged: {why}. Use another snapshot.")
