"""`Garden`: the public interface to a folder of markdown notes."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from caselore import InputError, Lore, NotFoundError, Retrieval
from caselore.cases.errors import quote
from caselore.garden import entries, folders
from caselore.garden.entries import GardenEntry
from caselore.garden.manifest import Manifest, open_casebook
from caselore.garden.search import search_entries
from caselore.garden.sync import Synced, sync_folder


class Garden:
    """A folder of markdown notes, mirrored in a casebook. The folder is never written to.

    Args:
        folder: The folder that holds the notes, at any depth.
        lore: The database that keeps the mirror, from `caselore.open`.
        embedder: An embedding model's name or function, as in `Text`. None keeps the one in use, and False turns
            embeddings off.
        name: The casebook to use. By default it is the one that already mirrors this folder, or a new one.
        all_notes: Whether other markdown files are entries too, in a folder that has `GE-*` files. The choice is
            stored, and None keeps it.

    Attributes:
        folder: The folder's absolute path, with links resolved.
        book: The casebook that mirrors the folder. Feedback and citations are recorded on it.

    Raises:
        NotFoundError: The folder does not exist.
        InputError: An argument is invalid, or the casebook `name` holds something other than this garden.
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
            book = open_casebook(lore, str(self.folder), name)
            if embedder is None:
                embedder = book.schema.problem.embedder
            self.book = lore.casebook(book.name, entries.schema(None if embedder is False else embedder))
            self._manifest = Manifest(self.book)
            if all_notes is not None:
                self._manifest.update_header(all_notes=all_notes)

    def sync(self, *, embed: bool = True, progress: Callable[[int, int], object] | None = None) -> Synced:
        """Bring the casebook up to date with the folder.

        An entry keeps its feedback when its file is edited or moved. One whose file is gone is retired.

        Args:
            embed: Whether to embed new and changed entries now, if the garden has an embedder.
            progress: Called with `(done, total)`, first for files and then for embeddings.

        Returns:
            How many entries changed in each way, and what is wrong with any file.

        Raises:
            NotFoundError: The folder is gone, or its drive seems to be unmounted.
        """
        synced = sync_folder(str(self.folder), self.book, self._manifest, progress)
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
        """Find the entries that best fit a text, ranked by similarity, feedback, age and versions.

        Args:
            text: What to search for, such as a question or an error message.
            limit: The most entries to return, from 1 to 10,000.
            where: A filter, as in `Casebook.retrieve`. `domain`, `type` and `tags` match in any letter case, and a
                list of them means any of its members.
            stack: The caller's versions, such as `{"jdk": 26}` or `"quarkus:3.36.1|jdk:26"`. Entries that were
                verified on other versions rank lower.
            track: Whether to log the search, so that it counts towards usage and can be explained later.

        Returns:
            A retrieval whose matches are `GardenMatch` objects, the best first.

        Raises:
            InputError: The text is empty, or `limit`, `where` or `stack` is invalid.
        """
        return search_entries(self.book, text, limit=limit, where=where, stack=stack, track=track)

    def entry(self, id: str) -> GardenEntry:
        """Read one entry, as it was last synced. Retired entries can be read too.

        Args:
            id: The entry's id, its file's path within the folder, or its file's name if no other file has it.

        Returns:
            The entry, with its whole body and front matter.

        Raises:
            NotFoundError: The garden has no such entry.
        """
        if not isinstance(id, str) or not id.strip():
            raise InputError(f"An entry's id must be text, not {quote(id)}.")
        records = self._manifest.records()
        entry_id = id if id in records else self._find_id(id.strip().replace("\\", "/"))
        path = records[entry_id].path if entry_id in records else None
        return entries.to_entry(self.book.get(entry_id), path)

    def _find_id(self, reference: str) -> str:
        """The id of the entry that a path or file name refers to, with or without its extension."""
        records = self._manifest.records()
        present = {entry_id: record.path for entry_id, record in records.items() if record.present}
        has_suffix = reference.lower().endswith(folders.SUFFIXES)
        path = os.path.splitext(reference)[0] if has_suffix else reference
        name = path.rpartition("/")[2]

        ids_by_path = {os.path.splitext(file)[0]: entry_id for entry_id, file in present.items()}
        for candidate in (ids_by_path.get(path), path, name):
            if candidate is not None and candidate in records:
                return candidate
        same_name = [entry_id for entry_id, file in present.items() if folders.file_stem(file) == name]
        if len(same_name) == 1:
            return same_name[0]
        if reference in self.book:
            return reference
        raise NotFoundError(f"The garden has no entry {reference!r:.100}. Use an id that a search gave, or sync first.")
