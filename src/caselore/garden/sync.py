"""Synchronising a casebook with its folder of notes.

A sync lists the folder, reads the files that changed, decides which entry each one is, and writes the difference.
"""

import os
import platform
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from caselore import Case, Casebook, Entry, NotFoundError
from caselore.cases.errors import Argument, Message
from caselore.cases.records import Value
from caselore.garden import entries, folders, identity, notes, ratings
from caselore.garden.folders import Listing
from caselore.garden.identity import NoteFile
from caselore.garden.manifest import FileRecord, Manifest, content_digest, reason_digest

Progress = Callable[[int, int], object] | None
_FILES_PER_PROGRESS_CALL = 100
# Raise this when the same file would make another case, so that every note is read again.
_READER_VERSION = 2
_FILE_GONE = "Its file is no longer in the garden's folder."
_ID_CHANGED = "Its note has another id now."


@dataclass(frozen=True, kw_only=True, slots=True)
class FileProblem(Value):
    """Something wrong with one file. Every sync reports it until it is put right.

    Attributes:
        path: The file's path within the folder.
        message: What is wrong, and what was done about it.
    """

    path: str
    message: str

    def to_dict(self) -> dict[str, Any]:
        """This problem as JSON types."""
        return {"path": self.path, "message": str(self.message)}


@dataclass(frozen=True, kw_only=True, slots=True)
class Synced(Value):
    """What a sync found. Each entry is counted once.

    Attributes:
        added: Entries that are new.
        changed: Entries whose file was edited in place.
        renamed: Entries whose file was moved, with or without an edit.
        removed: Entries whose file is gone.
        restored: Entries whose file has come back.
        unchanged: All the other entries that have a file.
        problems: What is wrong with any of the files, in order of path.
    """

    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    restored: int = 0
    unchanged: int = 0
    problems: tuple[FileProblem, ...] = ()


class _SeenFile(NamedTuple):
    """A file as this process last saw it, whatever another replica has stored since."""

    entry_id: str
    path: str
    stamp: str
    digest: str


class Mirror:
    """Keeps a casebook in step with one copy of its folder.

    Several replicas may sync their own copies into one casebook, and those copies get a change at different times. So
    after its first sync, a mirror leaves alone what another has stored until its own file changes.
    """

    def __init__(self, folder: str, book: Casebook, manifest: Manifest) -> None:
        self.folder, self.book, self.manifest = folder, book, manifest
        self._replica = content_digest(os.fsencode(f"{platform.node()} {folder}"))[:8]
        self._seen: dict[str, _SeenFile] | None = None
        self._device: str | None = None

    def sync(self, progress: Progress = None) -> Synced:
        """Make the casebook and its manifest match the folder. The caller holds the folder's lock."""
        header = self.manifest.header()
        listing = folders.list_notes(self.folder, header.get("all_notes"))
        before = self.manifest.records()
        self._check_mounted(header, before)
        reader = [_READER_VERSION, listing.tool]
        is_outdated = header.get("reader") != reader

        unchanged, files_read, seen = self._read_changed_files(listing, before, is_outdated, progress)
        unchanged |= self._added_elsewhere(listing, before)
        files = identity.assign_ids(files_read, before, unchanged, self._find_case)
        missing = [id for id in before if id not in unchanged and id not in files]
        removed = [id for id in missing if before[id].present or not before[id].committed]
        reinstated = [id for id in missing if id not in removed and self._is_active(id)]

        after = {**before, **unchanged}
        after |= {id: before[id]._replace(present=False, committed=True) for id in removed}
        after |= {id: self._record_of(id, file, before.get(id), listing) for id, file in files.items()}
        changes = {id: _kind_of_change(before.get(id), after[id]) for id in files}
        to_write = {
            id: file
            for id, file in files.items()
            if is_outdated or changes[id] != "unchanged" or not before[id].committed
        }
        if to_write or removed or reinstated:
            cases = {id: entries.to_case(id, file.path, file.note, listing.tool) for id, file in to_write.items()}
            self._write_changes(cases, [*removed, *reinstated], before, after)
        self.manifest.save(after, rewrite=is_outdated)
        if is_outdated:
            self.manifest.update_header(reader=reader)
        self._seen = seen | {file.path: _SeenFile(id, file.path, file.stamp, file.digest) for id, file in files.items()}

        for id in reinstated:
            listing.problems[before[id].path] = "The entry was reinstated without its file, so it is retired again."
        if header.get("all_notes") is None:
            listing.problems.update(_exclusion_warning(listing, {before[id].path for id in removed}))
        counts = Counter(changes.values()) + Counter(unchanged=len(unchanged), removed=len(removed))
        return Synced(**counts, problems=_collect_problems(listing, after))

    def _check_mounted(self, header: Mapping[str, Any], records: Mapping[str, FileRecord]) -> None:
        """Refuse an empty mount point, which would otherwise retire every entry."""
        device = str(os.stat(self.folder).st_dev)
        is_other_device = header.get("device", device) != device
        if is_other_device and not os.listdir(self.folder) and any(record.present for record in records.values()):
            raise NotFoundError(
                f"{folders.printable(self.folder)} is empty and on another drive than at the last sync. "
                "Mount it, or put any file in it to confirm that its notes are gone."
            )
        # Only when it is news, or replicas on different drives would write it by turns.
        if device != self._device:
            self.manifest.update_header(device=device)
            self._device = device

    def _read_changed_files(
        self, listing: Listing, records: Mapping[str, FileRecord], read_all: bool, progress: Progress
    ) -> tuple[dict[str, FileRecord], list[NoteFile], dict[str, _SeenFile]]:
        """Go through the listing, reading only the files that may have changed.

        Returns:
            The records that still hold, by id; the files that are new or changed; and what was seen of the other
            files, by path. An entry whose file or subfolder cannot be read counts as unchanged.
        """
        ids_by_path = {record.path: id for id, record in records.items() if record.present}
        unreadable = tuple(listing.unreadable)
        unchanged = {id: records[id] for path, id in ids_by_path.items() if path.startswith(unreadable)}
        files, seen = [], {}
        for done, (path, stamp) in enumerate(sorted(listing.stamps.items())):
            if progress and not done % _FILES_PER_PROGRESS_CALL:
                progress(done, len(listing.stamps))
            entry_id = ids_by_path.get(path, "")
            record, last_seen = records.get(entry_id), (self._seen or {}).get(path)
            content = None
            digest = next((old.digest for old in (last_seen, record) if old and stamp and old.stamp == stamp), None)
            try:
                digest = digest or content_digest(content := folders.read_file(self.folder, path))
                # A file that could not have the id it declares is looked at again, since that id may now be free.
                is_trusted = record and record.committed and record.declared_id in (None, entry_id) and not read_all
                if record and is_trusted and digest == record.digest:
                    # Each copy has its own stamps, so a running replica keeps its own in memory.
                    keeps_stamp = last_seen and record.replica != self._replica
                    unchanged[entry_id] = record if keeps_stamp else record._replace(stamp=stamp)
                    seen[path] = _SeenFile(entry_id, path, stamp, digest)
                elif (
                    last_seen and last_seen.digest == digest and (newer := self._changed_elsewhere(last_seen, records))
                ):
                    unchanged[newer] = records[newer]
                    seen[path] = last_seen._replace(stamp=stamp)
                    listing.problems[path] = (
                        "Another replica has changed this note, and its version is served. Pull it."
                    )
                else:
                    content = folders.read_file(self.folder, path) if content is None else content
                    files.append(NoteFile(path, stamp, content_digest(content), notes.read(content)))
            except FileNotFoundError:
                continue
            except OSError as error:
                listing.problems[path] = folders.unreadable_message(error)
                if record:
                    unchanged[entry_id] = record
        if progress:
            progress(len(listing.stamps), len(listing.stamps))
        return unchanged, files, seen

    def _changed_elsewhere(self, file: _SeenFile, records: Mapping[str, FileRecord]) -> str | None:
        """The id of the entry that holds another replica's version of this file, if there is one."""
        entry_id = identity.current_id(file.entry_id, records)
        record = records.get(entry_id)
        is_newer = record and record.present and record.committed and record.replica != self._replica
        return entry_id if record and is_newer and (record.digest, record.path) != (file.digest, file.path) else None

    def _added_elsewhere(self, listing: Listing, records: Mapping[str, FileRecord]) -> dict[str, FileRecord]:
        """The records of files that another replica has, and that this copy has yet to get."""
        if self._seen is None:
            return {}
        return {
            id: record
            for id, record in records.items()
            if record.replica != self._replica and record.present and record.committed
            if record.path not in listing.stamps and record.path not in self._seen
        }

    def _record_of(self, entry_id: str, file: NoteFile, before: FileRecord | None, listing: Listing) -> FileRecord:
        # In Docusaurus an id need only be unique within its subfolder, so to share one is no fault.
        declared_id = None if listing.tool == "docusaurus" and file.note.id != entry_id else file.note.id
        return FileRecord(
            *(file.path, file.stamp, file.digest, declared_id, file.note.problems),
            is_bare=file.note.is_bare,
            hidden=before.hidden if before else None,
            replica=self._replica,
        )

    def _write_changes(
        self,
        cases: Mapping[str, Case],
        removed: list[str],
        before: Mapping[str, FileRecord],
        after: dict[str, FileRecord],
    ) -> None:
        """Store the cases and hide the removed entries, noting in `after` what was done to each.

        An entry that a person hid stays hidden, also under a new id.
        """
        successors = identity.find_successors(cases, removed, before, after, self._find_case)
        reasons = {id: _ID_CHANGED if id in successors else _FILE_GONE for id in removed if self._is_active(id)}
        hidden_by_person = {old: entry for old in successors if (entry := self._hidden_by_person(old, before[old]))}
        after |= {id: after[id]._replace(hidden=reason_digest(reason)) for id, reason in reasons.items()}
        # Written ahead, so that the next sync finishes an interrupted one, whatever the folder then holds.
        self.manifest.save(after | {id: after[id]._replace(committed=False) for id in (*cases, *removed)})

        for old, new in successors.items():
            ratings.copy_ratings(self.book, old, new)
            after[old] = after[old]._replace(successor=new)
        known = before.keys() | successors.values()
        marked = [ratings.mark_rewrite(self.book, case) if id in known else case for id, case in cases.items()]
        self.book.retain_many(marked, embed=False)
        for id in cases:
            if after[id].hidden and id in self.book and not self._hidden_by_person(id, after[id]):
                self.book.reinstate(id)
            after[id] = after[id]._replace(hidden=None)
        for old, entry in hidden_by_person.items():
            self.book.retire(successors[old], entry.reason)
        for id, reason in reasons.items():
            if id in successors and self._is_active(successors[id]):
                self.book.supersede(id, successors[id], reason)
            else:
                self.book.retire(id, reason)

    def _hidden_by_person(self, entry_id: str, record: FileRecord) -> Entry | None:
        """The entry, if it is hidden and not by a sync."""
        entry = self._find_entry(entry_id)
        return entry if entry and entry.status != "active" and reason_digest(entry.reason) != record.hidden else None

    def _is_active(self, entry_id: str) -> bool:
        return (entry := self._find_entry(entry_id)) is not None and entry.status == "active"

    def _find_entry(self, entry_id: str) -> Entry | None:
        with suppress(NotFoundError):
            return self.book.get(entry_id)
        return None

    def _find_case(self, entry_id: str) -> Case | None:
        return entry.case if (entry := self._find_entry(entry_id)) else None


def _kind_of_change(before: FileRecord | None, after: FileRecord) -> str:
    """The field of `Synced` that counts an entry whose file was read."""
    if before is None:
        return "added"
    if not before.present:
        return "restored"
    if before.path != after.path:
        return "renamed"
    return "unchanged" if before.digest == after.digest else "changed"


def _exclusion_warning(listing: Listing, removed_paths: set[str]) -> dict[str, str]:
    """A problem, by path, if a `GE-*` file seems to shut out the other notes by accident.

    Hortora's layout has other markdown files too, so they are mentioned only if they were entries or are the majority.
    """
    seems_accidental = len(listing.excluded) > len(listing.stamps) or listing.excluded & removed_paths
    if not listing.stamps or not seems_accidental:
        return {}
    message = Message(
        f"With a file named like this, only GE-* files are entries, which leaves out {len(listing.excluded):,} of the "
        "notes. Rename it, or sync once with ",
        Argument("all_notes", True),
        " or ",
        Argument("all_notes", False),
        ".",
    )
    return {min(listing.stamps): message}


def _collect_problems(listing: Listing, records: Mapping[str, FileRecord]) -> tuple[FileProblem, ...]:
    problems = [(folders.printable(path), message) for path, message in listing.problems.items()]
    present = {id: record for id, record in records.items() if record.present}
    for id, record in present.items():
        if record.problems:
            problems += [(record.path, message) for message in record.problems]
        if (declared := record.declared_id) and declared != id:
            message = f'{records[declared].path} has the id "{declared}" too, so this file is indexed as "{id}".'
            problems.append((record.path, message))
    bare = [record.path for record in present.values() if record.is_bare]
    # Where most notes have none, or the tool that keeps them needs none, that is the folder's style.
    if len(bare) <= len(present) / 2 and listing.tool is None:
        problems += [(path, "The file has no front matter. Its text is indexed.") for path in bare]
    return tuple(FileProblem(path=path, message=message) for path, message in sorted(problems))
