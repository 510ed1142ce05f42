"""The garden's public operations."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

from caselore import InputError, Lore, Match, NotFoundError, Retrieval, Text
from caselore.cases.errors import quote
from caselore.garden import entries, folders, freshness, manifest, notes, search, sync
from caselore.garden.entries import GardenEntry, GardenMatch, Synced
from caselore.garden.manifest import Manifest
from caselore.garden.sync import file_stem

_MATCH = [each.name for each in fields(Match)]
_MOST = 10_000
# With embeddings every entry is a little like every search.
_NOISE = 0.1


class Garden:
    """A folder of markdown notes, mirrored in the casebook `book`. The folder is never written to.

    `embedder` is as in `Text`. None keeps the one in use, and False turns embeddings off.
    `name` chooses the casebook, which is otherwise found by the folder.
    `all_notes` says whether other files are entries beside `GE-*` ones, and is remembered.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        lore: Lore,
        *,
        embedder: str | Callable[[list[str]], Any] | Literal[False] | None = None,
        name: str | None = None,
        all_notes: bool | None = None,
    ) -> None:
        if not isinstance(lore, Lore):
            raise InputError(f"lore must be what caselore.open gives, not {quote(lore)}.")
        if all_notes is not None and not isinstance(all_notes, bool):
            raise InputError(f"all_notes must be True, False or None, not {quote(all_notes)}.")
        self.folder = Path(folders.resolve_folder(folder))
        with folders.lock_folder(str(self.folder)):
            book = manifest.open_casebook(lore, str(self.folder), name)
            if embedder is None:
                embedder = book.schema.problem.embedder
            self.book = lore.casebook(book.name, entries.schema(None if embedder is False else embedder))
            self._ledger = Manifest(self.book)
            if all_notes is not None:
                self._ledger.note(all_notes=all_notes)

    def sync(self, *, embed: bool = True, progress: Callable[[int, int], object] | None = None) -> Synced:
        """Take in what changed in the folder. `progress` gets (done, total), for files and then for embeddings."""
        synced = sync.sync_folder(str(self.folder), self.book, self._ledger, progress)
        if embed:
            self.book.embed(progress)
        return synced

    def search(
        self,
        text: str,
        *,
        limit: int = 16,
        where: Mapping[str, Any] | None = None,
        stack: Mapping[str, Any] | str | None = None,
        track: bool = True,
    ) -> Retrieval:
        """The best entries for `text`, as `GardenMatch`es, ranked with feedback, age and the caller's `stack`."""
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"Give some text to search for, not {quote(text)}.")
        if type(limit) is not int or not 1 <= limit <= _MOST:
            raise InputError(f"limit must be a whole number from 1 to {_MOST:,}, not {quote(limit)}.")
        parts, where = entries.asked(text), search.plain(where)
        found = self.book.retrieve(
            text,
            parts,
            where=where,
            track=track,
            k=limit,
            min_similarity=_NOISE if self.book.schema.problem.embedder else 1e-9,
            rank="usefulness",
            discount=freshness.discount(stack),
        )
        terms = Text.terms(text)
        matches = (
            GardenMatch(
                **{name: getattr(match, name) for name in _MATCH},
                title=entries.title_of(match.case),
                passage=search.best_passage(entries.body_of(match.case), terms) or entries.title_of(match.case),
            )
            for match in found.matches
        )
        # Notes on the parts that the garden added to the query would mean nothing to its caller.
        said = [note for note in found.notes if parts.keys().isdisjoint(note.split())]
        for match in found.matches:
            if notes.has_conflict(entries.body_of(match.case)):
                said.append(f"{match.case.id} has an unresolved merge conflict, so its advice may be wrong.")
        if not found.matches:
            said += search.slips(self.book, where)
        return replace(found, matches=tuple(matches), notes=tuple(said))

    def entry(self, id: str) -> GardenEntry:
        """The entry with this id, path or file name, also if it is retired."""
        if not isinstance(id, str) or not id.strip():
            raise InputError(f"An entry's id must be text, not {quote(id)}.")
        known = self._ledger.entries()
        key = id if id in known else self._resolved(id.strip().replace("\\", "/"))
        return entries.to_entry(self.book.get(key), known[key].path if key in known else None)

    def _resolved(self, given: str) -> str:
        known = self._ledger.entries()
        bare = os.path.splitext(given)[0] if given.lower().endswith(folders.SUFFIXES) else given
        name = bare.rpartition("/")[2]
        paths = {os.path.splitext(seen.path)[0]: key for key, seen in known.items() if seen.present}
        for key in (paths.get(bare), bare, name):
            if key is not None and key in known:
                return key
        named = [key for key, seen in known.items() if seen.present and file_stem(seen.path) == name]
        if len(named) == 1:
            return named[0]
        if given in self.book:
            return given
        raise NotFoundError(f"The garden has no entry {given!r:.100}. Use an id that a search gave, or sync first.")
