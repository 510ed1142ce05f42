"""`Garden`: the public interface to a folder of markdown notes."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from caselore import Entry, InputError, Lesson, Lore, NotFoundError, Retrieval
from caselore.cases.errors import quote
from caselore.garden import entries, folders, identity, index, ratings
from caselore.garden.editor import Editor, Written
from caselore.garden.entries import GardenEntry
from caselore.garden.index import GardenLookup, GardenNote
from caselore.garden.locks import lock_folder
from caselore.garden.manifest import Manifest, open_casebook
from caselore.garden.search import find_named, search_entries
from caselore.garden.sync import Mirror, Synced


class Garden:
    """A folder of markdown notes, mirrored in a casebook. Only `write`, `amend` and `promote` change the folder.

    Args:
        folder: The folder that holds the notes, at any depth.
        lore: The database that keeps the mirror, from `caselore.open`.
        embedder: An embedding model's name or function, as in `Text`. None keeps the one in use, and False turns
            embeddings off.
        name: The casebook to use. By default it is the one that already mirrors this folder, or a new one.
        all_notes: Whether other markdown files are entries too, in a folder that has `GE-*` files. The choice is
            stored, and None keeps it.
        replica: Whether to share the casebook of any garden that has mostly the same notes, as the replicas of a
            server should. Otherwise a second copy on one machine is a garden of its own, unless `name` is given.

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
        replica: bool = False,
    ) -> None:
        if not isinstance(lore, Lore):
            raise InputError(f"lore must be what caselore.open gives, not {quote(lore)}.")
        if all_notes is not None and not isinstance(all_notes, bool):
            raise InputError(f"all_notes must be True, False or None, not {quote(all_notes)}.")
        self.folder = Path(folders.resolve_folder(folder))
        with lock_folder(str(self.folder)):
            book = open_casebook(lore, str(self.folder), name, replica)
            if embedder is None:
                embedder = book.schema.problem.embedder
            self.book = lore.casebook(book.name, entries.schema(None if embedder is False else embedder))
            self._manifest = Manifest(self.book)
            if all_notes is not None:
                self._manifest.update_header(all_notes=all_notes)
        self._mirror = Mirror(str(self.folder), self.book, self._manifest)

    def sync(self, *, embed: bool = True, progress: Callable[[int, int], object] | None = None) -> Synced:
        """Bring the casebook up to date with the folder.

        An entry keeps its feedback when its file is edited, moved or given a new id. One whose file is gone is retired.

        Args:
            embed: Whether to embed new and changed entries now, if the garden has an embedder.
            progress: Called with `(done, total)`, first for files and then for embeddings.

        Returns:
            How many entries changed in each way, and what is wrong with any file.

        Raises:
            NotFoundError: The folder is gone, or its drive seems to be unmounted.
        """
        with lock_folder(folders.resolve_folder(self.folder)):
            synced = self._mirror.sync(progress)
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
        found = search_entries(self.book, text, limit=limit, where=where, stack=stack, track=track)
        deleted = self._deleted(str(match.case.id) for match in found.matches)
        return replace(found, matches=tuple(match for match in found.matches if match.case.id not in deleted))

    def lookup(
        self,
        text: str,
        *,
        limit: int = 5,
        where: Mapping[str, Any] | None = None,
        stack: Mapping[str, Any] | str | None = None,
        track: bool = True,
    ) -> GardenLookup:
        """Give a short index of the notes that bear on a question, or none if it is off the garden's topics.

        It ranks as `search` does. Five hits come to about 1,000 tokens, and `read` gives a whole note.

        Args:
            text: A question, a symptom or an error message.
            limit: The most hits to return.
            where: A filter, as in `search`.
            stack: The caller's versions, as in `search`.
            track: Whether to log the search, so that the hits count as found and ratings can refer to it.

        Returns:
            Each note's id, title, best passage and warnings, the best first.

        Raises:
            InputError: The text is empty, or `limit`, `where` or `stack` is invalid.
        """
        found = index.look_up(self.book, text, limit=limit, where=where, stack=stack, track=track)
        deleted = self._deleted(hit.id for hit in found.hits)
        return replace(found, hits=tuple(hit for hit in found.hits if hit.id not in deleted))

    def read(self, id: str) -> GardenNote:
        """Read one note with its track record: its recent failures with their reasons, and any warnings.

        Args:
            id: The entry's id, now or earlier; its file's path; or a file name, title or alias that no other note has.

        Returns:
            The note as it was last synced, with the `version` that `amend` needs.

        Raises:
            NotFoundError: The garden has no such entry.
        """
        return index.to_note(self.book, self.entry(self._current_id(id)))

    def rate(
        self,
        id: str,
        helped: bool | float,
        *,
        work_item: str | None = None,
        context: str | None = None,
        reason: str | None = None,
        retrieval: str | None = None,
    ) -> Entry:
        """Record whether a note helped, which moves it up or down for similar questions.

        A note has one rating for each work item, or else for each retrieval or context, so a repeat counts once.

        Args:
            id: The entry, as in `read`.
            helped: True, false or a score from 0 to 1.
            work_item: What it was used for, such as "ENG-12" or "acme/api#12". The note is also cited for it.
            context: The problem that it was tried on.
            reason: Why it did or did not help. Later readers see the reasons for its failures.
            retrieval: The id of the search that found it, whose text is the default `context`.

        Returns:
            The note's case, with its new usefulness.

        Raises:
            NotFoundError: The garden has no such entry.
        """
        entry_id = self._current_id(id)
        name = None if work_item is None else ratings.work_item_name(work_item)
        entry = ratings.rate(
            self.book, entry_id, helped, work_item=name, context=context, reason=reason, retrieval=retrieval
        )
        if name:
            self.book.cite(entry_id, name)
        return entry

    def write(
        self,
        title: str,
        body: str,
        *,
        tags: Iterable[str] | str | None = None,
        domain: str | None = None,
        type: str | None = None,
        path: str | None = None,
        front_matter: Mapping[str, Any] | None = None,
    ) -> Written:
        """Write a new note, as a markdown file with front matter. No file is ever replaced, and credentials are masked.

        Args:
            title: What the note is about, in one line.
            body: Its markdown.
            tags: Its tags.
            domain: Its domain. If the garden has a subfolder of that name, the note goes there.
            type: Its type, such as "gotcha".
            path: Its path within the folder. By default it is named after its title, or `GE-…` among such files.
            front_matter: Other keys, such as `verified_on`. Each value is text, a number, a date or a list of those.

        Returns:
            The new note, with any near-duplicates. If a note has this title and body already, it is that note.

        Raises:
            EditConflictError: Another file is at `path`.
            InputError: A value is not acceptable, or the path is outside the folder or is one that it leaves out.
            StoreError: The file could not be written.
        """
        values = _front_matter(front_matter, title=title or "", type=type, domain=domain, tags=tags)
        with self._editing() as editor:
            return editor.write(body, values, path)

    def amend(
        self,
        id: str,
        *,
        version: str | None = None,
        body: str | None = None,
        append: str | None = None,
        title: str | None = None,
        tags: Iterable[str] | str | None = None,
        front_matter: Mapping[str, Any] | None = None,
    ) -> Written:
        """Change a note's file, keeping all that is not given. Its ratings stay.

        Args:
            id: The entry, as in `read`.
            version: The `version` of the note that the change is based on. Only `append` can do without.
            body: Markdown to replace the body with.
            append: Markdown to add at the end, unless the note ends with it already.
            title: A new title.
            tags: Tags to replace those in its front matter.
            front_matter: Other keys to set. None as a value removes the key.

        Returns:
            The note with its new version, and any near-duplicates.

        Raises:
            EditConflictError: The file has changed since `version`, or is gone.
            NotFoundError: The garden has no such entry.
            StoreError: The file could not be written.
        """
        values = _front_matter(front_matter, title=title, tags=tags)
        with self._editing() as editor:
            return editor.amend(self._current_id(id), version, body, append, values)

    def promote(
        self,
        lesson: Lesson,
        *,
        title: str | None = None,
        tags: Iterable[str] | str | None = None,
        domain: str | None = None,
    ) -> Written:
        """Turn a lesson that keeps recurring into a note, with its error, the call that failed and the fix.

        Args:
            lesson: One of those that `Casebook.lessons` gives.
            title: The note's title. By default it names the action and the error.
            tags: Its tags.
            domain: Its domain, as in `write`.

        Returns:
            The new note, or the one that this lesson has already.

        Raises:
            InputError: The lesson's error has come up only once.
            StoreError: The file could not be written.
        """
        with self._editing() as editor:
            return editor.promote(lesson, _front_matter(None, title=title, domain=domain, tags=tags))

    def entry(self, id: str) -> GardenEntry:
        """Read one entry, as it was last synced. Retired entries can be read too.

        Args:
            id: The entry's id, its file's path, or a file name, title or alias that no other note has.

        Returns:
            The entry, with its whole body and front matter.

        Raises:
            NotFoundError: The garden has no such entry.
        """
        if not isinstance(id, str) or not id.strip():
            raise InputError(f"An entry's id must be text, not {quote(id)}.")
        records = self._manifest.records()
        entry_id = id if id in records else self._find_id(id.strip().replace("\\", "/"))
        return entries.to_entry(self.book.get(entry_id), records.get(entry_id))

    @contextmanager
    def _editing(self) -> Iterator[Editor]:
        with lock_folder(folders.resolve_folder(self.folder)):
            self._mirror.sync()
            yield Editor(self._mirror)

    def _deleted(self, ids: Iterable[str]) -> set[str]:
        """Those of the entries that have no file. One that a person reinstates is active until the next sync."""
        records = self._manifest.records()
        return {entry_id for entry_id in ids if entry_id in records and not records[entry_id].present}

    def _current_id(self, reference: str) -> str:
        """The id that an entry's note has now, which may be a new one."""
        return identity.current_id(self.entry(reference).id, self._manifest.records())

    def _find_id(self, reference: str) -> str:
        """The id of the entry that a path or a name refers to. A file's extension may be left out."""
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
        if len(named := find_named(self.book, reference)) == 1:
            return str(named[0].case.id)
        raise NotFoundError(f"The garden has no entry {reference!r:.100}. Use an id that a search gave, or sync first.")


def _front_matter(others: Mapping[str, Any] | None, **arguments: Any) -> dict[str, Any]:
    """The keys to write: the arguments that were given, and then the others."""
    if others is not None and not isinstance(others, Mapping):
        raise InputError(f"front_matter must be a mapping of keys to values, not {quote(others)}.")
    given = {key: list(value) if isinstance(value, Iterator) else value for key, value in arguments.items()}
    given = {key: value for key, value in given.items() if value is not None}
    return given | {key: value for key, value in (others or {}).items() if key not in given}
