"""What a casebook's state keeps of one repository between syncs."""

import hashlib
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from caselore import Casebook

T = TypeVar("T")
# A table is spread over this many values, so that one new change rewrites little.
_PAGES = 16
# Raise this when the readers find something new in a commit, so that everything is read again.
VERSION = 2


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


class Ledger:
    def __init__(self, book: Casebook, repo: str) -> None:
        self._state, self._prefix = book.state, f"history {digest(repo)}"

    def get(self, name: str) -> Any:
        return self._state.get(f"{self._prefix} {name}")

    def put(self, name: str, value: Any) -> None:
        if self.get(name) != value:
            self._state[f"{self._prefix} {name}"] = value

    def table(self, name: str, kind: type[T]) -> dict[str, T]:
        pages = (msgspec.json.decode(text) for page in range(_PAGES) for text in self.get(f"{name} {page}") or ())
        return {key: msgspec.convert(value, kind) for key, value in pages}

    def put_table(self, name: str, rows: Mapping[str, Any]) -> None:
        pages: list[list[str]] = [[] for _ in range(_PAGES)]
        for key in sorted(rows):
            pages[zlib.crc32(key.encode()) % _PAGES].append(msgspec.json.encode([key, rows[key]]).decode())
        for number, page in enumerate(pages):
            self.put(f"{name} {number}", page or None)
