"""Writing a snapshot's data, checking it, and putting it back."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from caselore.cases import times
from caselore.cases.errors import InputError, StoreError, shown
from caselore.retain import copying, layout
from caselore.retain.snapshots import manifest, shelf
from caselore.retain.snapshots.manifest import Snapshot
from caselore.retain.sqlite import SQLiteStore
from caselore.retain.store import Store, Transaction

_DATA = "lore.db"


def write(origin: Store, source: Transaction, tenant: str, folder: Path, *, safety: bool = False) -> Snapshot:
    created_at = times.from_micros(times.now())
    directory = folder / shelf.named(created_at)
    with shelf.using(folder), shelf.drafting(directory) as draft:
        with closing(SQLiteStore(str(draft / _DATA), 0)) as store, store.write(None) as target:
            counts = copying.transfer(source, target, tenant)
            casebooks = tuple(sorted(name for (name,) in target.execute("SELECT name FROM books")))
        snapshot = Snapshot(
            name=directory.name,
            path=str(directory),
            tenant=tenant,
            created_at=created_at,
            safety=safety,
            format=layout.current(),
            casebooks=casebooks,
            counts=counts,
            size=(draft / _DATA).stat().st_size,
            sha256=_checksum(draft / _DATA),
            source=origin.place,
        )
        (draft / manifest.FILE).write_bytes(manifest.encoded(snapshot))
    return snapshot


def fault(snapshot: Snapshot, *, thorough: bool) -> str | None:
    """Why it could not be restored. Unless `thorough`, only a snapshot of the wrong size is looked into."""
    with suppress(OSError):
        if not thorough and Path(snapshot.path, _DATA).stat().st_size == snapshot.size:
            return None
    try:
        with verified(snapshot):
            return None
    except StoreError as error:
        return str(error)


@contextmanager
def verified(snapshot: Snapshot) -> Iterator[Transaction]:
    """A checked copy of the data. Opening the original could migrate it, and so spoil its checksum."""
    layout.pending(snapshot.format, f"Snapshot {shown(snapshot.name)}")
    original = Path(snapshot.path, _DATA)
    with shelf.using(original.parent.parent), tempfile.TemporaryDirectory(prefix="caselore-") as scratch:
        if not original.is_file():
            raise _damaged(snapshot, f"{_DATA} is missing")
        data = shutil.copyfile(original, Path(scratch, _DATA))
        if _checksum(data) != snapshot.sha256:
            raise _damaged(snapshot, f"{_DATA} does not match its checksum")
        with closing(SQLiteStore(str(data), 0)) as store, store.read() as tx:
            if list(tx.execute("PRAGMA quick_check")) != [("ok",)]:
                raise _damaged(snapshot, f"{_DATA} fails SQLite's own check")
            # Migrating an older format may rightly add or drop rows.
            if snapshot.format == layout.current() and copying.counts(tx, snapshot.tenant) != snapshot.counts:
                raise _damaged(snapshot, f"{_DATA} does not hold the rows that its manifest counts")
            yield tx


def restore(snapshot: Snapshot, store: Store, force: bool) -> tuple[Snapshot | None, list[int]]:
    """Give the safety snapshot, if one was needed, and the keys of the casebooks that were replaced."""
    # One transaction, so that no write can fall between the safety snapshot and the restore.
    with verified(snapshot) as source, store.write(None) as target:
        safety, replaced = None, copying.keys(target, snapshot.tenant)
        if replaced:
            if not force:
                raise InputError(
                    f"Restoring would replace every casebook of tenant {shown(snapshot.tenant)}. Restore into a new "
                    "database, or pass --force (force=True), which first takes a snapshot of what it replaces."
                )
            safety = write(store, target, snapshot.tenant, Path(snapshot.path).parent, safety=True)
            copying.remove(target, replaced)
        copying.transfer(source, target, snapshot.tenant)
    return safety, replaced


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(snapshot: Snapshot, why: str) -> StoreError:
    return StoreError(f"Snapshot {shown(snapshot.name)} is damaged: {why}. Use another snapshot.")
