"""The manifest that ties a casebook to its folder and files, and finding a folder's casebook by it."""

import hashlib
import logging
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NamedTuple

from caselore import Casebook, InputError, Lore
from caselore.garden import folders

_log = logging.getLogger("caselore")

STATE_KEY = "garden"
# Records are stored in pages, because a value in a casebook's state has a size limit.
_PAGE_SIZE = 1_000
# The share of a garden's notes that a folder must hold to count as that garden, moved or copied.
_MIN_OVERLAP = 0.5


class FileRecord(NamedTuple):
    """What the last sync saw of an entry's file. It is stored as a list, so the order of the fields is fixed.

    Attributes:
        path: The file's path within the folder.
        stamp: Its size and times, by which an unchanged file need not be read.
        digest: The hash of its content.
        declared_id: The id in its front matter, if any.
        problems: What was wrong with it.
        present: Whether the file was there.
        committed: False while the casebook may lag behind this record, as after an interrupted sync.
    """

    path: str
    stamp: str
    digest: str
    declared_id: str | None
    problems: list[str]
    present: bool = True
    committed: bool = True


def content_digest(content: bytes) -> str:
    """A short hash that is the same for either line ending."""
    return hashlib.sha1(content.replace(b"\r\n", b"\n"), usedforsecurity=False).hexdigest()[:20]


class Manifest:
    """A garden's header and file records, kept in its casebook's state.

    The header has the `folder`, the one that the garden `left` for it, the folder's `device`, the `all_notes` choice,
    and the number of `pages` and `version` of the records.
    """

    def __init__(self, book: Casebook) -> None:
        self._state = book.state
        self._cache: tuple[str | None, dict[str, FileRecord]] = None, {}

    def header(self) -> dict[str, Any]:
        """The header, which is empty if the casebook is not a garden's."""
        header = self._state.get(STATE_KEY)
        return header if isinstance(header, dict) else {}

    def update_header(self, **changes: Any) -> None:
        if (header := self.header()) != header | changes:
            self._state[STATE_KEY] = header | changes

    def records(self) -> Mapping[str, FileRecord]:
        """The file records by entry id, in the order in which they were first seen."""
        header = self.header()
        cached_version, records = self._cache
        if header.get("version") != cached_version:
            pages = (self._state.get(f"{STATE_KEY}.{page}", {}) for page in range(header.get("pages", 0)))
            records = {entry_id: FileRecord(*row) for page in pages for entry_id, row in page.items()}
            self._cache = header.get("version"), records
        return records

    def save(self, records: Mapping[str, FileRecord]) -> None:
        """Replace the file records, writing only the pages that differ."""
        new_rows, old_rows = list(records.items()), list(self.records().items())
        if new_rows == old_rows:
            return
        starts = range(0, len(new_rows), _PAGE_SIZE)
        # A throwaway version stands until the last page is written, so that nobody keeps a copy made meanwhile.
        self.update_header(pages=len(starts), version=uuid.uuid4().hex)
        for page, start in enumerate(starts):
            rows = slice(start, start + _PAGE_SIZE)
            if new_rows[rows] != old_rows[rows]:
                self._state[f"{STATE_KEY}.{page}"] = dict(new_rows[rows])
        version = uuid.uuid4().hex
        self.update_header(version=version)
        self._cache = version, dict(records)


def open_casebook(lore: Lore, folder: str, name: str | None) -> Casebook:
    """Open the casebook that mirrors a folder, and record the folder in its manifest.

    Args:
        lore: The database to look in.
        folder: The folder's resolved path.
        name: The casebook to use. If None, it is the one that has this path, else that of a vanished folder with
            mostly the same notes, else a new one.

    Raises:
        InputError: The named casebook is another folder's garden, or no garden at all.
    """
    path = folders.printable(folder)
    manifests = {other: Manifest(lore.casebook(other)) for other in lore.casebooks()}
    paths = {other: manifest.header().get("folder") for other, manifest in manifests.items()}

    if name is None:
        vanished = {other: manifests[other] for other, old in paths.items() if old and not os.path.isdir(old)}
        name = next((other for other in paths if paths[other] == path), None) or _best_overlap(folder, vanished)
        if name is None:
            name = _new_name(path, taken=set(paths))
            _warn_of_new_casebook(path, name, manifests)
    elif (old_path := paths.get(name)) not in (None, path) and os.path.isdir(str(old_path)):
        has_notes = any(record.present for record in manifests[name].records().values())
        if has_notes and not _best_overlap(folder, {name: manifests[name]}):
            raise InputError(
                f'Casebook "{name}" is the garden of {old_path}, and {path} lacks most of its notes. '
                "Give that folder, or leave the casebook's name out."
            )

    book = lore.casebook(name)
    manifest = Manifest(book)
    if not manifest.header() and (len(book) or book.schema.features):
        raise InputError(f'Casebook "{name}" holds other cases than a garden\'s. Choose another name.')
    if paths.get(name) not in (None, path):
        manifest.update_header(left=paths[name])
    manifest.update_header(folder=path)
    for other in paths:
        if paths[other] == path and other != book.name:
            manifests[other].update_header(folder=None)
    return book


def _best_overlap(folder: str, manifests: Mapping[str, Manifest]) -> str | None:
    """The casebook of whose notes the folder holds the largest share, if that share is large enough."""
    if not manifests:
        return None
    paths = folders.list_notes(folder, all_notes=True).stamps
    digests = set()
    for path in paths:
        with suppress(OSError):
            digests.add(content_digest(folders.read_file(folder, path)))

    def is_in_folder(record: FileRecord) -> bool:
        return record.digest in digests or (record.path in paths and record.declared_id is not None)

    overlaps = {}
    for name, manifest in manifests.items():
        present = [record for record in manifest.records().values() if record.present]
        # Short ids such as "1" recur in unrelated folders, so some content must be the same too.
        if any(record.digest in digests for record in present):
            overlaps[name] = sum(map(is_in_folder, present)) / len(present)
    return max((name for name in overlaps if overlaps[name] >= _MIN_OVERLAP), key=overlaps.__getitem__, default=None)


def _new_name(path: str, taken: set[str]) -> str:
    """A casebook name made from the whole path, so that processes starting on two folders cannot pick the same."""
    name = f"{os.path.basename(path).strip() or 'garden'}-{hashlib.sha256(path.encode()).hexdigest()[:6]}"
    while name in taken:
        name += "+"
    return name


def _warn_of_new_casebook(path: str, name: str, manifests: Mapping[str, Manifest]) -> None:
    """Warn if the folder lies inside another garden, or once was one, since its history may be expected here."""
    for other, manifest in manifests.items():
        header = manifest.header()
        other_path = header.get("folder")
        if other_path and (header.get("left") == path or PurePath(path).is_relative_to(other_path)):
            _log.warning('%s starts afresh as "%s". The history is in "%s", for %s.', path, name, other, other_path)
