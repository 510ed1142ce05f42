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
# How many of the other paths that have held a garden are remembered.
_MAX_COPIES = 50

# Format 1 had no flags, and said these in words: that a file has no front matter, and that a sync hid an entry.
_FORMAT_1_FIELDS = 7
_FORMAT_1_BARE = "The file has no front matter. Its text is indexed."
_FORMAT_1_REASONS = ("Its file is no longer in the garden's folder.", "Its note has another id now.")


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
        is_bare: Whether it had no front matter.
        hidden: Whether a sync hid the entry, and so may bring it back. It holds the digest of the reason that the sync
            gave, because a person who hides the entry again takes the decision over.
        successor: The entry that its note became, by being given a new id.
        replica: Stands for the machine and path where this content was read.
    """

    path: str
    stamp: str
    digest: str
    declared_id: str | None
    problems: list[str]
    present: bool = True
    committed: bool = True
    is_bare: bool = False
    hidden: str | None = None
    successor: str | None = None
    replica: str | None = None


def content_digest(content: bytes) -> str:
    """A short hash that is the same for either line ending."""
    return hashlib.sha1(content.replace(b"\r\n", b"\n"), usedforsecurity=False).hexdigest()[:20]


def reason_digest(reason: str | None) -> str:
    """What `FileRecord.hidden` holds for a status with this reason."""
    return content_digest((reason or "").encode())[:8]


def is_garden(book: Casebook) -> bool:
    """Whether a casebook mirrors a folder of notes, so that only a sync should put cases in it."""
    return bool(Manifest(book).header())


class Manifest:
    """A garden's header and file records, kept in its casebook's state.

    The header has the `folder` that was opened last, the other `copies` of it, the folder's `device`, the `all_notes`
    choice, the `reader` that made the cases, and the number of `pages` and `version` of the records.
    """

    def __init__(self, book: Casebook) -> None:
        self._book = book
        self._state = book.state
        self._cache: tuple[str | None, dict[str, FileRecord]] = None, {}

    def header(self) -> dict[str, Any]:
        """The header, which is empty if the casebook is not a garden's."""
        header = self._state.get(STATE_KEY)
        return header if isinstance(header, dict) else {}

    def update_header(self, **changes: Any) -> None:
        if (header := self.header()) != header | changes:
            self._state[STATE_KEY] = header | changes

    def folders(self) -> list[str]:
        """The paths at which the garden has been opened, the latest first."""
        header = self.header()
        return [path for path in (header.get("folder"), *header.get("copies", ())) if path]

    def set_folders(self, paths: list[str]) -> None:
        self.update_header(folder=paths[0] if paths else None, copies=paths[1 : _MAX_COPIES + 1])

    def records(self) -> Mapping[str, FileRecord]:
        """The file records by entry id, in the order in which they were first seen."""
        header = self.header()
        cached_version, records = self._cache
        if header.get("version") != cached_version:
            pages = (self._state.get(f"{STATE_KEY}.{page}", {}) for page in range(header.get("pages", 0)))
            records = {entry_id: self._to_record(entry_id, row) for page in pages for entry_id, row in page.items()}
            self._cache = header.get("version"), records
        return records

    def _to_record(self, entry_id: str, row: list[Any]) -> FileRecord:
        """A stored row as a record. One of format 1 gets its flags from the sentences that stood for them."""
        record = FileRecord(*row)
        if len(row) > _FORMAT_1_FIELDS:
            return record
        may_be_hidden = not (record.present and record.committed) and entry_id in self._book
        reason = self._book.get(entry_id).reason if may_be_hidden else None
        return record._replace(
            problems=[problem for problem in record.problems if problem != _FORMAT_1_BARE],
            is_bare=_FORMAT_1_BARE in record.problems,
            hidden=reason_digest(reason) if reason in _FORMAT_1_REASONS else None,
        )

    def save(self, records: Mapping[str, FileRecord], *, rewrite: bool = False) -> None:
        """Replace the file records. Without `rewrite`, only the pages that differ are written."""
        new_rows, old_rows = list(records.items()), [] if rewrite else list(self.records().items())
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


def open_casebook(lore: Lore, folder: str, name: str | None, is_replica: bool) -> Casebook:
    """Open the casebook that mirrors a folder, and record the folder in its manifest.

    Args:
        lore: The database to look in.
        folder: The folder's resolved path.
        name: The casebook to use. If None, it is the one that has this path, else that of a vanished folder with
            mostly the same notes, else a new one.
        is_replica: Whether a folder that still exists may be the one with mostly the same notes.

    Raises:
        InputError: The named casebook is another folder's garden, or no garden at all.
    """
    path = folders.printable(folder)
    manifests = {other: Manifest(lore.casebook(other)) for other in lore.casebooks()}
    paths = {other: manifest.folders() for other, manifest in manifests.items()}
    existing = {other: next(filter(os.path.isdir, paths[other]), None) for other in paths}

    if name is None:
        joinable = {other: manifests[other] for other in paths if paths[other] and (is_replica or not existing[other])}
        name = next((other for other in paths if path in paths[other]), None) or _best_overlap(folder, joinable)
        if name is None:
            name = _new_name(path, taken=set(paths))
            _warn_of_new_casebook(path, name, manifests)
    elif (old_path := existing.get(name)) and path not in paths[name]:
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
    manifest.set_folders(list(dict.fromkeys([path, *paths.get(name, ())])))
    for other in paths:
        if path in paths[other] and other != book.name:
            manifests[other].set_folders([kept for kept in paths[other] if kept != path])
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
    """Warn if the folder lies inside another garden, or handed one over in format 1: its history may be expected."""
    for other, manifest in manifests.items():
        paths = manifest.folders()
        if paths and (manifest.header().get("left") == path or any(map(PurePath(path).is_relative_to, paths))):
            _log.warning('%s starts afresh as "%s". The history is in "%s", for %s.', path, name, other, paths[0])
