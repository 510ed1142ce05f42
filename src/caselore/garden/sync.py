"""Synchronising a casebook with its folder of notes.

A sync lists the folder, reads the files that changed, decides which entry each one is, and writes the difference.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from posixpath import splitext
from typing import Any, NamedTuple

from caselore import Case, Casebook, Entry, NotFoundError
from caselore.cases.errors import Argument, Message
from caselore.cases.records import Value
from caselore.garden import entries, folders, notes
from caselore.garden.folders import HORTORA_PREFIX, Listing, file_stem
from caselore.garden.manifest import FileRecord, Manifest, content_digest
from caselore.garden.notes import MAX_ID_CHARS, Note

Progress = Callable[[int, int], object] | None
_FILES_PER_PROGRESS_CALL = 100
# A file that was both moved and edited is the same entry if the Jaccard similarity of their words is above this.
_MIN_WORD_OVERLAP = 0.5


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


class HiddenBySync(StrEnum):
    """The reasons that a sync stores with a status, by which it later tells its own from a person's.

    They are part of the stored format, so they are never reworded.
    """

    FILE_GONE = "Its file is no longer in the garden's folder."
    ID_CHANGED = "Its note has another id now."


class _NoteFile(NamedTuple):
    """A file that a sync has read."""

    path: str
    stamp: str
    digest: str
    note: Note


def sync_folder(folder: str, book: Casebook, manifest: Manifest, progress: Progress) -> Synced:
    """Make `book` and its `manifest` match the folder, waiting for any other sync of that folder."""
    with folders.lock_folder(folders.resolve_folder(folder)):
        all_notes = manifest.header().get("all_notes")
        listing = folders.list_notes(folder, all_notes)
        before = manifest.records()
        _check_mounted(folder, manifest, before)

        unchanged, files_read = _read_changed_files(folder, listing, before, progress)
        files = _assign_ids(files_read, before, unchanged, lambda entry_id: _find_case(book, entry_id))
        missing = [id for id in before if id not in unchanged and id not in files]
        removed = [id for id in missing if before[id].present or not before[id].committed]

        after = {**before, **unchanged}
        after |= {id: before[id]._replace(present=False, committed=True) for id in removed}
        after |= {id: _record_of(file) for id, file in files.items()}
        changes = {id: _kind_of_change(before.get(id), after[id]) for id in files}
        to_write = {id: files[id] for id in files if changes[id] != "unchanged" or not before[id].committed}
        if to_write or removed:
            # Written ahead, so that the next sync finishes an interrupted one, whatever the folder then holds.
            manifest.save(after | {id: after[id]._replace(committed=False) for id in (*to_write, *removed)})
            _write_changes(book, to_write, removed, before)
        manifest.save(after)

    if all_notes is None:
        listing.problems.update(_exclusion_warning(listing, {before[id].path for id in removed}))
    counts = Counter(changes.values()) + Counter(unchanged=len(unchanged), removed=len(removed))
    return Synced(**counts, problems=_collect_problems(listing, after))


def _check_mounted(folder: str, manifest: Manifest, records: Mapping[str, FileRecord]) -> None:
    """Refuse an empty mount point, which would otherwise retire every entry."""
    device = str(os.stat(folder).st_dev)
    is_other_device = manifest.header().get("device", device) != device
    if is_other_device and not os.listdir(folder) and any(record.present for record in records.values()):
        raise NotFoundError(
            f"{folders.printable(folder)} is empty and on another drive than at the last sync. "
            "Mount it, or put any file in it to confirm that its notes are gone."
        )
    manifest.update_header(device=device)


def _read_changed_files(
    folder: str, listing: Listing, records: Mapping[str, FileRecord], progress: Progress
) -> tuple[dict[str, FileRecord], list[_NoteFile]]:
    """Split the listing into the records that still hold, by id, and the files that are new or changed.

    An entry whose file or subfolder cannot be read counts as unchanged.
    """
    ids_by_path = {record.path: id for id, record in records.items() if record.present}
    unreadable = tuple(listing.unreadable)
    unchanged = {id: records[id] for path, id in ids_by_path.items() if path.startswith(unreadable)}
    files = []
    for done, (path, stamp) in enumerate(sorted(listing.stamps.items())):
        if progress and not done % _FILES_PER_PROGRESS_CALL:
            progress(done, len(listing.stamps))
        entry_id = ids_by_path.get(path, "")
        record = records.get(entry_id)
        # A file that could not have the id it declares is looked at again, since that id may now be free.
        trusted = record if record and record.committed and record.declared_id in (None, entry_id) else None
        if trusted and stamp and stamp == trusted.stamp:
            unchanged[entry_id] = trusted
            continue
        try:
            content = folders.read_file(folder, path)
        except FileNotFoundError:
            continue
        except OSError as error:
            listing.problems[path] = folders.unreadable_message(error)
            if record:
                unchanged[entry_id] = record
            continue
        digest = content_digest(content)
        if trusted and digest == trusted.digest:
            unchanged[entry_id] = trusted._replace(stamp=stamp)
        else:
            files.append(_NoteFile(path, stamp, digest, notes.read(content)))
    if progress:
        progress(len(listing.stamps), len(listing.stamps))
    return unchanged, files


def _record_of(file: _NoteFile) -> FileRecord:
    return FileRecord(file.path, file.stamp, file.digest, file.note.id, file.note.problems)


def _kind_of_change(before: FileRecord | None, after: FileRecord) -> str:
    """The field of `Synced` that counts an entry whose file was read."""
    if before is None:
        return "added"
    if not before.present:
        return "restored"
    if before.path != after.path:
        return "renamed"
    return "unchanged" if before.digest == after.digest else "changed"


def _write_changes(
    book: Casebook, files: Mapping[str, _NoteFile], removed: list[str], before: Mapping[str, FileRecord]
) -> None:
    """Store the files' cases and hide the removed entries. A status that a person set is never changed."""
    cases = {id: entries.to_case(id, file.path, file.note) for id, file in files.items()}
    book.retain_many(cases.values(), embed=False)

    for id in files:
        may_be_hidden = id in before and not (before[id].present and before[id].committed)
        if may_be_hidden and (entry := _find_entry(book, id)) and entry.reason in set(HiddenBySync):
            book.reinstate(id)

    # An entry that vanishes while another with the same body appears is a note that was given a new id.
    new_ids = [id for id in files if not (id in before and before[id].present)] if removed else []
    new_ids_by_body = {entries.body_of(cases[id]): id for id in new_ids}
    for id in removed:
        if (entry := _find_entry(book, id)) and entry.status == "active":
            body = entries.body_of(entry.case)
            successor = new_ids_by_body.get(body) if body else None
            if successor and book.get(successor).status == "active":
                book.supersede(id, successor, HiddenBySync.ID_CHANGED.value)
            else:
                book.retire(id, HiddenBySync.FILE_GONE.value)


def _find_entry(book: Casebook, entry_id: str) -> Entry | None:
    with suppress(NotFoundError):
        return book.get(entry_id)
    return None


def _find_case(book: Casebook, entry_id: str) -> Case | None:
    return entry.case if (entry := _find_entry(book, entry_id)) else None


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
    without_front_matter = sum(message == notes.NO_FRONT_MATTER for _, message in problems)
    if without_front_matter > len(present) / 2:
        # Where most notes have none, that is the folder's style.
        problems = [(path, message) for path, message in problems if message != notes.NO_FRONT_MATTER]
    return tuple(FileProblem(path=path, message=message) for path, message in sorted(problems))


# Which entry each file is, so that an entry's feedback follows its file through moves and edits


def _assign_ids(
    files: list[_NoteFile],
    records: Mapping[str, FileRecord],
    unchanged_ids: Iterable[str],
    load_case: Callable[[str], Case | None],
) -> dict[str, _NoteFile]:
    """Give each file an entry id. Rules are tried from the surest to the least sure, each on all files that are left.

    Args:
        files: The files that are new or have changed.
        records: What the last sync saw, by entry id.
        unchanged_ids: The ids that unchanged files keep.
        load_case: Gives an entry's stored case, or None.

    Returns:
        The files by id.
    """
    assigned: dict[str, _NoteFile] = {}
    taken = set(unchanged_ids)
    ids_by_path, ids_by_digest = defaultdict(list), defaultdict(list)
    for entry_id, record in sorted(records.items(), key=lambda item: not item[1].present):
        if entry_id not in taken:
            ids_by_path[record.path].append(entry_id)
            ids_by_digest[record.digest].append(entry_id)

    def apply_rule(candidates: Callable[[_NoteFile], Iterable[str | None]]) -> None:
        """Give each remaining file the first of its candidate ids that is free."""
        nonlocal files
        remaining = []
        for file in files:
            if free_id := next((id for id in candidates(file) if id and id not in taken), None):
                taken.add(free_id)
                assigned[free_id] = file
            else:
                remaining.append(file)
        files = remaining

    def ids_at_path(file: _NoteFile) -> list[str]:
        # A file that declares another id than before is another entry, even at the same path.
        declared = file.note.id
        return [id for id in ids_by_path[file.path] if not declared or records[id].declared_id in (None, declared)]

    def hortora_id(file: _NoteFile) -> list[str]:
        # Hortora names a file after its entry's id.
        name = file_stem(file.path)
        return [name] if name in records and name.startswith(HORTORA_PREFIX) else []

    # The id that the file declares. If several files declare it, the one with its old path or content comes first.
    apply_rule(lambda file: [file.note.id] if file.note.id in ids_by_path[file.path] else [])
    apply_rule(lambda file: [file.note.id] if file.note.id in ids_by_digest[file.digest] else [])
    apply_rule(lambda file: [file.note.id])
    # The same path and content; then an edit in place; then a move; then a new file where a deleted one was.
    apply_rule(lambda file: [id for id in ids_at_path(file) if records[id].digest == file.digest])
    apply_rule(lambda file: [id for id in ids_at_path(file) if records[id].present])
    apply_rule(lambda file: ids_by_digest[file.digest] if file.note.body else [])
    apply_rule(ids_at_path)
    apply_rule(hortora_id)
    if files:
        unclaimed = {id: record for id, record in records.items() if id not in taken}
        apply_rule(_similar_text_rule(unclaimed, load_case))
    apply_rule(lambda file: (id for id in _new_ids(file.path) if id not in records))
    return assigned


def _similar_text_rule(
    unclaimed: Mapping[str, FileRecord], load_case: Callable[[str], Case | None]
) -> Callable[[_NoteFile], Iterator[str]]:
    """The rule for a file that was moved and edited at once: the same file name or title, and mostly the same words."""
    by_name: dict[str | None, list[tuple[str, set[str]]]] = defaultdict(list)
    for entry_id, record in unclaimed.items():
        if record.present and not record.declared_id and (case := load_case(entry_id)):
            for name in {entries.title_of(case), file_stem(record.path)}:
                by_name[name].append((entry_id, set(entries.body_of(case).split())))

    def candidates(file: _NoteFile) -> Iterator[str]:
        new_words = set(file.note.body.split())
        for entry_id, old_words in (*by_name[file_stem(file.path)], *by_name[file.note.title]):
            if len(new_words & old_words) > _MIN_WORD_OVERLAP * len(new_words | old_words):
                yield entry_id

    return candidates


def _new_ids(path: str) -> Iterator[str]:
    """Ids for a new entry, the plainest first: its file's name, its path, then its path with a number."""
    # Lists of ids are separated by "|".
    path = path.replace("|", "-")
    full_path = splitext(path)[0][-MAX_ID_CHARS:]
    yield from (name for name in (file_stem(path), full_path) if name.strip())
    yield from (f"{full_path}-{number}" for number in count(2))
