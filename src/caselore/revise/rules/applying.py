"""Applying rules."""

from typing import Any

from caselore.retain.books import Book
from caselore.revise.rules.log import Change


def revise(book: Any, stored: Book, rules: Any, dry_run: bool) -> list[Change]:
    raise NotImplementedError
