"""Which entry each file is, so that an entry's history follows it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from posixpath import basename, splitext
from typing import NamedTuple

from caselore import Case
from caselore.garden import cases, limits
from caselore.garden.ledger import Seen
from caselore.garden.notes import Note

_MOSTLY = 0.5


class File(NamedTuple):
    path: str
    stamp: str
    digest: str
    note: Note


def stem(path: str) -> str:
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
        for key, theirs in (*called[stem(file.path)], *called[file.note.title]):
            if len(ours & theirs) > _MOSTLY * len(ours | theirs):
                yield key

    settle(lambda file: [file.note.id] if file.note.id in at[file.path] else [])
    settle(lambda file: [file.note.id] if file.note.id in alike[file.digest] else [])
    settle(lambda file: [file.note.id])
    settle(lambda file: [key for key in same_place(file) if known[key].digest == file.digest])
    settle(lambda file: [key for key in same_place(file) if known[key].present])
    settle(lambda file: alike[file.digest] if file.note.body else [])
    settle(same_place)
    settle(lambda file: [name] if (name := stem(file.path)) in known and name.startswith("GE-") else [])
    for key, seen in known.items() if files else ():
        if seen.present and not seen.declared and key not in taken and (case := stored(key)):
            for name in {cases.title(case), stem(seen.path)}:
                called[name].append((key, set(cases.body(case).split())))
    settle(reworded)
    settle(lambda file: (name for name in _names(file.path) if name not in known))
    return found


def _names(path: str) -> Iterator[str]:
    # Lists of ids are separated by "|".
    path = path.replace("|", "-")
    whole = splitext(path)[0][-limits.ID_CHARS :]
    yield from (name for name in (stem(path), whole) if name.strip())
    yield from (f"{whole}-{number}" for number in count(2))
