"""What the last sync saw, kept in the casebook's state."""

import hashlib
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple

from caselore import Casebook

KEY = "garden"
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


def digest(content: bytes) -> str:
    """The same for a checkout with either line ending."""
    return hashlib.sha1(content.replace(b"\r\n", b"\n"), usedforsecurity=False).hexdigest()[:20]


class Ledger:
    def __init__(self, book: Casebook) -> None:
        self._state = book.state
        self._loaded: tuple[str | None, dict[str, Seen]] = None, {}

    def header(self) -> dict[str, Any]:
        found = self._state.get(KEY)
        return found if isinstance(found, dict) else {}

    def note(self, **facts: Any) -> None:
        if (header := self.header()) != header | facts:
            self._state[KEY] = header | facts

    def entries(self) -> Mapping[str, Seen]:
        """By id, in the order in which they were first seen."""
        header = self.header()
        if header.get("version") != self._loaded[0]:
            pages = (self._state.get(f"{KEY}.{page}", {}) for page in range(header.get("pages", 0)))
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
                self._state[f"{KEY}.{page}"] = dict(rows[start : start + _PAGE])
        self.note(version=version)
        self._loaded = version, dict(entries)
