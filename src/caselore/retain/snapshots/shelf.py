"""The folder of snapshots. One appears and disappears by a rename, so it is never seen half made."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from caselore.cases.errors import NotFoundError, StoreError, shown, suggestion
from caselore.retain.snapshots import manifest
from caselore.retain.snapshots.manifest import Snapshot

LATEST = "latest"
_PARTIAL = ".partial"
# Only what `named` gives, since the folder may also hold other programs' unfinished work.
_LEFTOVER = re.compile(r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{6}" + re.escape(_PARTIAL))
_ABANDONED_SECONDS = 86_400


class Survey(NamedTuple):
    """A tenant's snapshots, the newest first, and the directories that are nobody's snapshot, each with why."""

    snapshots: list[Snapshot]
    strays: dict[str, str]


@contextmanager
def using(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"The snapshots in {folder} cannot be used: {error}. Check the path, its permissions and the free space."
        ) from error


def survey(folder: Path, tenant: str) -> Survey:
    found = Survey([], {})
    with using(folder), suppress(FileNotFoundError):
        for directory in sorted(filter(os.path.isdir, folder.iterdir())):
            if directory.name.endswith(_PARTIAL):
                found.strays[str(directory)] = "it is still being written or removed, or that was interrupted"
                continue
            try:
                snapshot = manifest.read(directory)
            except FileNotFoundError:
                found.strays[str(directory)] = f"it has no {manifest.FILE}"
            except (OSError, ValueError):
                found.strays[str(directory)] = f"its {manifest.FILE} cannot be read"
            else:
                if snapshot.tenant == tenant:
                    found.snapshots.append(snapshot)
    found.snapshots.sort(key=lambda each: (each.created_at, each.name), reverse=True)
    return found


def find(folder: Path, tenant: str, name: str, source: str | None = None) -> Snapshot:
    """`name` may be a snapshot's path. The latest is of the database `source`, if the folder has any of that."""
    if os.path.dirname(name):
        path = Path(os.path.abspath(os.path.expanduser(name)))
        folder, name = path.parent, path.name
    snapshots, strays = survey(folder, tenant)
    known = {each.name: each for each in snapshots}
    # Never a safety snapshot, or repeating a restore would undo it.
    if taken := [each for each in snapshots if not each.safety]:
        known.setdefault(LATEST, next((each for each in taken if source and each.source == source), taken[0]))
    if name in known:
        return known[name]
    if why := strays.get(str(folder / name)):
        raise StoreError(f"{shown(name)} is not a usable snapshot: {why}. Choose another.")
    raise NotFoundError(f"Tenant {shown(tenant)} has no snapshot {shown(name)} in {folder}. {suggestion(name, known)}")


def named(created_at: datetime) -> str:
    return f"{created_at:%Y%m%dT%H%M%SZ}-{os.urandom(3).hex()}"


@contextmanager
def drafting(directory: Path) -> Iterator[Path]:
    """A private directory, which becomes `directory`, durably, if the block succeeds."""
    draft = _partial(directory)
    directory.parent.mkdir(parents=True, exist_ok=True)
    draft.mkdir(0o700)
    try:
        yield draft
        for each in (*draft.iterdir(), draft):
            _sync(each)
        draft.rename(directory)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    _sync(directory.parent)
    _sync(directory.parent.parent)


def remove(snapshot: Snapshot) -> None:
    directory = Path(snapshot.path)
    # Another prune may have got there first.
    with using(directory.parent), suppress(FileNotFoundError):
        if directory.is_symlink():
            directory.unlink()
        else:
            shutil.rmtree(directory.rename(_partial(directory)))


def sweep(folder: Path) -> None:
    """Remove what a killed process left, once nothing has written to it for a day."""
    cutoff = time.time() - _ABANDONED_SECONDS
    with using(folder), suppress(FileNotFoundError):
        for directory in folder.iterdir():
            # One that cannot be removed, such as a link or another user's, is still reported by `survey`.
            with suppress(OSError):
                if _LEFTOVER.fullmatch(directory.name) and _last_written(directory) < cutoff:
                    shutil.rmtree(directory)


def _last_written(directory: Path) -> float:
    return max(each.stat().st_mtime for each in (directory, *directory.iterdir()))


def _partial(directory: Path) -> Path:
    return directory.with_name(directory.name + _PARTIAL)


def _sync(path: Path) -> None:
    # Some systems cannot open a directory, and a folder above ours may not be readable.
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
