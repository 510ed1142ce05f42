"""Synchronising a casebook with its folder of notes."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from posixpath import basename, splitext
from typing import NamedTuple

from caselore import Case, Casebook, Entry, NotFoundError
from caselore.garden import entries, folders, limits, manifest, notes
from caselore.garden.entries import FileProblem, Synced
from caselore.garden.folders import Listing
from caselore.garden.manifest import Manifest, Seen
from caselore.garden.notes import Note

_MOSTLY = 0.5


class File(NamedTuple):
    path: str
    stamp: str
    digest: str
    note: Note


def file_stem(path: str) -> str:
    return splitext(basename(path))[0]


def identify(
    files: list[File], known: Mapping[str, Seen], held: Iterable[str], stored: Callable[[str], Case | None]
) -> dict[str, File]:
    """The files by id. `held` are the ids of the files that have not changed. The surest evidence is used first."""
    found: dict[str, File] = {}
    taken = set(held)
    at, alike = defaultdict(list), defaultdict(list)
    called: dict[str | None, list[tuple[str, set[str]]]] = defaultdict(list)
    for key, seen in sorted(known.items(), key=lambda each: not each[1].present):
        if key not in taken:
            at[seen.path].append(key)
            alike[seen.digest].append(key)

    def settle(candidates: Callable[[File], Iterable[str | None]]) -> None:
        nonlocal files
        left = []
        for file in files:
            if key := next((each for each in candidates(file) if each and each not in taken), None):
                taken.add(key)
                found[key] = file
            else:
                left.append(file)
        files = left

    def same_place(file: File) -> list[str]:
        # Another declared id at the same path is another entry.
        return [key for key in at[file.path] if known[key].declared in (None, file.note.id) or not file.note.id]

    def reworded(file: File) -> Iterator[str]:
        ours = set(file.note.body.split())
        for key, theirs in (*called[file_stem(file.path)], *called[file.note.title]):
            if len(ours & theirs) > _MOSTLY * len(ours | theirs):
                yield key

    settle(lambda file: [file.note.id] if file.note.id in at[file.path] else [])
    settle(lambda file: [file.note.id] if file.note.id in alike[file.digest] else [])
    settle(lambda file: [file.note.id])
    settle(lambda file: [key for key in same_place(file) if known[key].digest == file.digest])
    settle(lambda file: [key for key in same_place(file) if known[key].present])
    settle(lambda file: alike[file.digest] if file.note.body else [])
    settle(same_place)
    settle(lambda file: [name] if (name := file_stem(file.path)) in known and name.startswith("GE-") else [])
    for key, seen in known.items() if files else ():
        if seen.present and not seen.declared and key not in taken and (case := stored(key)):
            for name in {entries.title_of(case), file_stem(seen.path)}:
                called[name].append((key, set(entries.body_of(case).split())))
    settle(reworded)
    settle(lambda file: (name for name in _names(file.path) if name not in known))
    return found


def _names(path: str) -> Iterator[str]:
    # Lists of ids are separated by "|".
    path = path.replace("|", "-")
    whole = splitext(path)[0][-limits.ID_CHARS :]
    yield from (name for name in (file_stem(path), whole) if name.strip())
    yield from (f"{whole}-{number}" for number in count(2))


GONE = "Its file is no longer in the garden's folder."
NEW_ID = "Its note has another id now."
Progress = Callable[[int, int], object] | None


def sync_folder(folder: str, book: Casebook, record: Manifest, progress: Progress) -> Synced:
    with folders.lock_folder(folders.resolve_folder(folder)):
        all_notes = record.header().get("all_notes")
        listing, known = folders.list_notes(folder, all_notes), record.entries()
        _check_mounted(folder, record, known)
        held, files = _read(folder, listing, known, progress)
        found = identify(files, known, held, lambda key: _case(book, key))
        gone = [key for key, seen in known.items() if key not in held and key not in found and _was_there(seen)]
        now = {**known, **held, **{key: known[key]._replace(present=False, settled=True) for key in gone}}
        now |= {key: Seen(*file[:3], file.note.id, file.note.problems) for key, file in found.items()}
        kinds = {key: _kind(known.get(key), now[key]) for key in found}
        due = {key: found[key] for key in found if kinds[key] != "unchanged" or not known[key].settled}
        if due or gone:
            # Written ahead, so that the next sync finishes one that is cut short, whatever the folder then holds.
            record.store(now | {key: now[key]._replace(settled=False) for key in (*due, *gone)})
            _write(book, due, gone, known)
        record.store(now)
    if all_notes is None:
        listing.problems.update(_passed_over(listing, {known[key].path for key in gone}))
    counts = Counter(kinds.values()) + Counter(unchanged=len(held), removed=len(gone))
    return Synced(**counts, problems=_problems(listing, now))


def _passed_over(listing: Listing, gone: set[str]) -> dict[str, str]:
    """Hortora's layout has other files too, so they are mentioned only if they were entries or are the most."""
    if not listing.stamps or (len(listing.passed_over) <= len(listing.stamps) and not listing.passed_over & gone):
        return {}
    return {
        min(listing.stamps): f"With a file named like this, only GE-* files are entries, which leaves out "
        f"{len(listing.passed_over):,} of the notes. Rename it, or sync once with --all-notes or --ge-only."
    }


def _was_there(seen: Seen) -> bool:
    return seen.present or not seen.settled


def _check_mounted(folder: str, record: Manifest, known: Mapping[str, Seen]) -> None:
    device = str(os.stat(folder).st_dev)
    has_moved = record.header().get("device", device) != device
    if has_moved and not os.listdir(folder) and any(seen.present for seen in known.values()):
        raise NotFoundError(
            f"{folders.printable(folder)} is empty and on another drive than at the last sync. "
            "Mount it, or put any file in it to confirm that its notes are gone."
        )
    record.note(device=device)


def _read(
    folder: str, listing: Listing, known: Mapping[str, Seen], progress: Progress
) -> tuple[dict[str, Seen], list[File]]:
    """The entries that stay as they are, and the files that must be looked at."""
    ids = {seen.path: key for key, seen in known.items() if seen.present}
    dark = tuple(listing.unreadable)
    held = {key: known[key] for path, key in ids.items() if path.startswith(dark)} if dark else {}
    files = []
    for done, (path, stamp) in enumerate(sorted(listing.stamps.items())):
        if progress and not done % 100:
            progress(done, len(listing.stamps))
        seen = known.get(key := ids.get(path, ""))
        # A file that could not have the id it declares asks again, since that may now be free.
        trusted = seen if seen and seen.settled and seen.declared in (None, key) else None
        if trusted and stamp and stamp == trusted.stamp:
            held[key] = trusted
            continue
        try:
            content = folders.read_file(folder, path)
        except FileNotFoundError:
            continue
        except OSError as error:
            listing.problems[path] = folders.cannot_read(error)
            held |= {key: seen} if seen else {}
            continue
        digest = manifest.content_digest(content)
        if trusted and digest == trusted.digest:
            held[key] = trusted._replace(stamp=stamp)
        else:
            files.append(File(path, stamp, digest, notes.read(content)))
    if progress:
        progress(len(listing.stamps), len(listing.stamps))
    return held, files


def _kind(was: Seen | None, now: Seen) -> str:
    if was is None:
        return "added"
    if not was.present:
        return "restored"
    if was.path != now.path:
        return "renamed"
    return "unchanged" if was.digest == now.digest else "changed"


def _write(book: Casebook, due: Mapping[str, File], gone: list[str], known: Mapping[str, Seen]) -> None:
    written = {key: entries.to_case(key, file.path, file.note) for key, file in due.items()}
    book.retain_many(written.values(), embed=False)
    # A status that a person set is theirs, so only the garden's own is ever set over or undone.
    for key in due:
        may_be_hidden = key in known and not (known[key].present and known[key].settled)
        if may_be_hidden and (entry := _entry(book, key)) and entry.reason in (GONE, NEW_ID):
            book.reinstate(key)
    arrived = {entries.body_of(written[key]): key for key in due if gone and not (key in known and known[key].present)}
    for key in gone:
        if (entry := _entry(book, key)) and entry.status == "active":
            heir = arrived.get(body) if (body := entries.body_of(entry.case)) else None
            if heir and book.get(heir).status == "active":
                book.supersede(key, heir, NEW_ID)
            else:
                book.retire(key, GONE)


def _entry(book: Casebook, key: str) -> Entry | None:
    with suppress(NotFoundError):
        return book.get(key)
    return None


def _case(book: Casebook, key: str) -> Case | None:
    return entry.case if (entry := _entry(book, key)) else None


def _problems(listing: Listing, entries: Mapping[str, Seen]) -> tuple[FileProblem, ...]:
    found = [(folders.printable(path), message) for path, message in listing.problems.items()]
    for key, seen in entries.items():
        if seen.problems and seen.present:
            found += [(seen.path, message) for message in seen.problems]
        if seen.declared and seen.declared != key and seen.present:
            owner = entries[seen.declared].path
            found.append((seen.path, f'{owner} has the id "{seen.declared}" too, so this file is indexed as "{key}".'))
    bare = sum(message == notes.NO_FRONT_MATTER for _, message in found)
    if 2 * bare > sum(seen.present for seen in entries.values()):
        # Where most notes have none, that is the folder's style.
        found = [each for each in found if each[1] != notes.NO_FRONT_MATTER]
    return tuple(FileProblem(path=path, message=message) for path, message in sorted(found))
