"""Where a verb's cases come from: a stored casebook, or a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated

import typer

import caselore
from caselore.casebook import Casebook
from caselore.cli.commands import UsageError
from caselore.cli.database import FIRST_BOOK, Database
from caselore.cli.reading import Reading, load


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The options that choose a casebook or a file."""

    file: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="Answer straight from this file, storing nothing.")
    ] = None
    database: Database
    reading: Reading

    @contextmanager
    def casebook(self, *, own_flags: tuple[str, ...] = ()) -> Iterator[Casebook]:
        """`own_flags` are file flags to which the verb gives a meaning without `--from`."""
        if self.file is None:
            if stray := [flag for flag in self.reading.flags if flag not in own_flags]:
                raise UsageError(f"{stray[0]} says how to read a file, so it needs --from FILE.")
            with self.database.casebook() as book:
                yield book
            return
        source = self.reading.read(self.file)
        with caselore.open(":memory:") as lore:
            book = lore.casebook(book_name(self.file), source.schema)
            load(source, book, self.reading)
            yield book


def book_name(path: str) -> str:
    """The casebook that a file is named for.

    >>> book_name("data/jobs.2026.csv.gz")
    'jobs.2026'
    """
    return FIRST_BOOK if path == "-" else PurePath(path.removesuffix(".gz")).stem.strip() or FIRST_BOOK
