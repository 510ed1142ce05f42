"""The manifest that ties a casebook to its folder and files."""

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

STATE_KEY = "garden"
# A value of the state has a size limit.
_PAGE = 1_000


class Seen(NamedTuple):
    """An entry's file. It is not `settled` while the casebook may lag behind it, as after a sync that was cut short."""

    path: str
    stamp: str
    digest: str
    declared: str | None
    problems: list[str]
    present: bool = True
    settled: bool = True


def content_digest(content: bytes) -> str:
    """The same for a checkout with either line ending."""
    return hashlib.sha1(content.replace(b"\r\n", b"\n"), usedforsecurity=False).hexdigest()[:20]


class Manifest:
    def __init__(self, book: Casebook) -> None:
        self._state = book.state
        self._loaded: tuple[str | None, dict[str, Seen]] = None, {}

    def header(self) -> dict[str, Any]:
        found = self._state.get(STATE_KEY)
        return found if isinstance(found, dict) else {}

    def note(self, **facts: Any) -> None:
        if (header := self.header()) != header | facts:
            self._state[STATE_KEY] = header | facts

    def entries(self) -> Mapping[str, Seen]:
        """By id, in the order in which they were first seen."""
        header = self.header()
        if header.get("version") != self._loaded[0]:
            pages = (self._state.get(f"{STATE_KEY}.{page}", {}) for page in range(header.get("pages", 0)))
            self._loaded = header.get("version"), {key: Seen(*row) for page in pages for key, row in page.items()}
        return self._loaded[1]

    def store(self, entries: Mapping[str, Seen]) -> None:
        rows, old = list(entries.items()), list(self.entries().items())
        if rows == old:
            return
        starts, version = range(0, len(rows), _PAGE), uuid.uuid4().hex
        # Until the last page is written no version is valid, so that nobody trusts a copy made meanwhile.
        self.note(pages=len(starts), version=uuid.uuid4().hex)
        for page, start in enumerate(starts):
            if rows[start : start + _PAGE] != old[start : start + _PAGE]:
                self._state[f"{STATE_KEY}.{page}"] = dict(rows[start : start + _PAGE])
        self.note(version=version)
        self._loaded = version, dict(entries)


_log = logging.getLogger("caselore")


def open_casebook(lore: Lore, folder: str, name: str | None) -> Casebook:
    """The named one, else this path's, else that of a vanished folder with mostly the same notes, else a new one."""
    place = folders.printable(folder)
    ledgers = {each: Manifest(lore.casebook(each)) for each in lore.casebooks()}
    places = {each: found.header().get("folder") for each, found in ledgers.items()}
    if name is None:
        name = next((each for each in places if places[each] == place), None)
        vanished = {each: ledgers[each] for each, was in places.items() if was and not os.path.isdir(was)}
        if (name := name or _most_alike(folder, vanished)) is None:
            name = _unused(place, set(places))
            _warn_of_new(place, name, ledgers)
    elif (home := places.get(name)) not in (None, place) and os.path.isdir(str(home)):
        has_notes = any(seen.present for seen in ledgers[name].entries().values())
        if has_notes and not _most_alike(folder, {name: ledgers[name]}):
            raise InputError(
                f'Casebook "{name}" is the garden of {home}, and {place} lacks most of its notes. '
                "Give that folder, or leave the casebook's name out."
            )
    book = lore.casebook(name)
    if not Manifest(book).header() and (len(book) or book.schema.features):
        raise InputError(f'Casebook "{name}" holds other cases than a garden\'s. Choose another name.')
    if places.get(name) not in (None, place):
        Manifest(book).note(left=places[name])
    Manifest(book).note(folder=place)
    for other in places:
        if places[other] == place and other != book.name:
            ledgers[other].note(folder=None)
    return book


def _warn_of_new(place: str, name: str, ledgers: dict[str, Manifest]) -> None:
    """Only where someone may well expect the history of another casebook."""
    for other, each in ledgers.items():
        header = each.header()
        if (home := header.get("folder")) and (header.get("left") == place or PurePath(place).is_relative_to(home)):
            _log.warning('%s starts afresh as "%s". The history is in "%s", for %s.', place, name, other, home)


def _most_alike(folder: str, gardens: dict[str, Manifest]) -> str | None:
    """The garden of whose notes the folder has the largest share, if that is at least half."""
    if not gardens:
        return None
    paths, digests = folders.list_notes(folder, all_notes=True).stamps, set()
    for path in paths:
        with suppress(OSError):
            digests.add(content_digest(folders.read_file(folder, path)))
    shares = {}
    for name, each in gardens.items():
        was = [seen for seen in each.entries().values() if seen.present]
        kept = sum(seen.digest in digests or (seen.path in paths and seen.declared is not None) for seen in was)
        # Short ids such as "1" recur in unrelated folders, so some content must be the same too.
        if any(seen.digest in digests for seen in was):
            shares[name] = kept / len(was)
    return max((name for name in shares if shares[name] >= 0.5), key=shares.__getitem__, default=None)


def _unused(place: str, taken: set[str]) -> str:
    """Made from the whole path, so that two processes that start at once on two folders cannot pick one name."""
    name = f"{os.path.basename(place).strip() or 'garden'}-{hashlib.sha256(place.encode()).hexdigest()[:6]}"
    while name in taken:
        name += "+"
    return name
