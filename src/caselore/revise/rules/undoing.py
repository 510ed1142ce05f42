"""Reversing changes."""

from typing import Any

from caselore.retain.books import Book
from caselore.revise.rules.log import Change


def undo(book: Any, stored: Book, change_ids: Any) -> list[Change]:
    raise NotImplementedError
