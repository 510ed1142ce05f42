"""Which entry each file is, so that a note's ratings follow it through moves, edits and a new id."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from posixpath import splitext
from typing import NamedTuple

from caselore import Case
from caselore.garden import entries
from caselore.garden.folders import HORTORA_PREFIX, file_stem
from caselore.garden.manifest import FileRecord
from caselore.garden.notes import MAX_ID_CHARS, Note

# Two texts are the same note, edited, if the Jaccard similarity of their words is above this.
_MIN_WORD_OVERLAP = 0.5


class NoteFile(NamedTuple):
    """A file that a sync has read."""

    path: str
    stamp: str
    digest: str
    note: Note


def assign_ids(
    files: list[NoteFile],
    records: Mapping[str, FileRecord],
    unchanged_ids: Iterable[str],
    load_case: Callable[[str], Case | None],
) -> dict[str, NoteFile]:
    """Give each file an entry id. Rules are tried from the surest to the least sure, each on all files that are left.

    Args:
        files: The files that are new or have changed.
        records: What the last sync saw, by entry id.
        unchanged_ids: The ids that unchanged files keep.
        load_case: Gives an entry's stored case, or None.

    Returns:
        The files by id.
    """
    assigned: dict[str, NoteFile] = {}
    taken = set(unchanged_ids)
    ids_by_path, ids_by_digest = defaultdict(list), defaultdict(list)
    for entry_id, record in sorted(records.items(), key=lambda item: not item[1].present):
        if entry_id not in taken:
            ids_by_path[record.path].append(entry_id)
            ids_by_digest[record.digest].append(entry_id)

    def apply_rule(candidates: Callable[[NoteFile], Iterable[str | None]]) -> None:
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

    def ids_at_path(file: NoteFile) -> list[str]:
        # A file that declares another id than before is another entry, even at the same path.
        declared = file.note.id
        return [id for id in ids_by_path[file.path] if not declared or records[id].declared_id in (None, declared)]

    def hortora_id(file: NoteFile) -> list[str]:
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
) -> Callable[[NoteFile], Iterator[str]]:
    """The rule for a file that was moved and edited at once: the same file name or title, and mostly the same words."""
    by_name: dict[str | None, list[tuple[str, set[str]]]] = defaultdict(list)
    for entry_id, record in unclaimed.items():
        if record.present and not record.declared_id and (case := load_case(entry_id)):
            for name in {entries.title_of(case), file_stem(record.path)}:
                by_name[name].append((entry_id, set(entries.body_of(case).split())))

    def candidates(file: NoteFile) -> Iterator[str]:
        new_words = set(file.note.body.split())
        for entry_id, old_words in (*by_name[file_stem(file.path)], *by_name[file.note.title]):
            if _are_alike(new_words, old_words):
                yield entry_id

    return candidates


def _new_ids(path: str) -> Iterator[str]:
    """Ids for a new entry, the plainest first: its file's name, its path, then its path with a number."""
    # Lists of ids are separated by "|".
    path = path.replace("|", "-")
    full_path = splitext(path)[0][-MAX_ID_CHARS:]
    # A file such as pods/index.md is its folder's page.
    stem = file_stem(path)
    plainest = path.split("/")[-2] if "/" in path and stem.lower() in entries.INDEX_STEMS else stem
    yield from (name for name in (plainest, full_path) if name.strip())
    yield from (f"{full_path}-{number}" for number in count(2))


def find_successors(
    cases: Mapping[str, Case],
    removed: list[str],
    before: Mapping[str, FileRecord],
    after: Mapping[str, FileRecord],
    load_case: Callable[[str], Case | None],
) -> dict[str, str]:
    """Find the notes that were given a new id: an entry went, and one came that is recognisably the same note.

    It has the same body, or the same path and title, or one of those two and mostly the same words.

    Args:
        cases: The cases that a sync is about to store, by id.
        removed: The entries whose files have just gone.
        before: The records from before this sync.
        after: The records from after it.
        load_case: Gives an entry's stored case, or None.

    Returns:
        The new id by the old.
    """
    arrived = [id for id in cases if id not in before or not (before[id].present and before[id].committed)]
    by_path = {after[id].path: id for id in arrived}
    # A sync may have run between the file's removal and its return.
    gone = [
        id for id, record in after.items() if not record.present and not record.successor and record.path in by_path
    ]
    if not arrived or not (removed or gone):
        return {}
    by_body = {entries.body_of(cases[id]): id for id in arrived}
    by_title = {entries.title_of(cases[id]): id for id in arrived}

    def candidates(old: Case, path: str) -> Iterator[str | None]:
        body, at_path, with_title = entries.body_of(old), by_path.get(path), by_title.get(entries.title_of(old))
        if at_path and entries.title_of(cases[at_path]) == entries.title_of(old):
            yield at_path
        for new in (at_path, by_body.get(body), with_title):
            if new and _are_alike(set(body.split()), set(entries.body_of(cases[new]).split())):
                yield new

    successors: dict[str, str] = {}
    free = set(arrived)
    for old_id in dict.fromkeys([*removed, *gone]):
        old = load_case(old_id)
        if old and (new_id := next((id for id in candidates(old, after[old_id].path) if id in free), None)):
            successors[old_id] = new_id
            free.remove(new_id)
    return successors


def current_id(entry_id: str, records: Mapping[str, FileRecord]) -> str:
    """The id that an entry's note has now."""
    visited = set()
    while (record := records.get(entry_id)) and record.successor and entry_id not in visited:
        visited.add(entry_id)
        entry_id = record.successor
    return entry_id


def _are_alike(first: set[str], second: set[str]) -> bool:
    return len(first & second) > _MIN_WORD_OVERLAP * len(first | second)
