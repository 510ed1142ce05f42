"""The arguments that every query verb takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import Annotated, Any

import typer

import caselore
from caselore.casebook import Casebook
from caselore.cases.schema import PROBLEM
from caselore.cli import terminal
from caselore.cli.commands import UsageError
from caselore.cli.conditions import Where, parse_where
from caselore.cli.database import FIRST_BOOK, Database
from caselore.cli.reading import Reading, load
from caselore.cli.spellings import SAMPLE, Spellings
from caselore.cli.words import parse_words

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="WORDS", help="The problem text, and features as NAME=VALUE.", show_default=False),
]


@dataclass(frozen=True, kw_only=True)
class Question:
    """A query against an open casebook. `arguments` go to any of its query methods."""

    book: Casebook
    arguments: dict[str, Any]

    def parts(self) -> dict[str, Any]:
        """The values that are compared, those of a `--like` case included."""
        parts: dict[str, Any] = {}
        if (like := self.arguments["like"]) is not None:
            case = self.book.get(like).case
            parts = {PROBLEM: case.problem, **case.features}
        if self.arguments[PROBLEM] is not None:
            parts[PROBLEM] = self.arguments[PROBLEM]
        return {name: value for name, value in (parts | self.arguments["features"]).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Asking:
    """What is asked, and of which casebook or file."""

    words: Words = None
    like: Annotated[
        str | None, typer.Option("--like", metavar="CASE_ID", help="Ask about this case, and leave it out.")
    ] = None
    where: Where = None
    as_of: Annotated[
        str | None, typer.Option("--as-of", metavar="TIME", help="Use only what was known at this time.")
    ] = None
    file: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="Answer straight from this file, storing nothing.")
    ] = None
    database: Database
    reading: Reading

    @contextmanager
    def question(self, *, own_flags: tuple[str, ...] = ()) -> Iterator[Question]:
        """`own_flags` are file flags to which the verb gives a meaning without `--from`."""
        with self._casebook(own_flags) as book:
            known, spellings = book.schema.features, Spellings(book)
            problem, features = parse_words(self.words or (), known, spellings, f'Casebook "{book.name}"')
            where = parse_where(self.where, known, spellings) or None
            arguments = {PROBLEM: problem, "features": features, "where": where, "as_of": self.as_of, "like": self.like}
            if problem and len(book) and not any(each.case.problem for each in islice(book.scan(), SAMPLE)):
                way = "Pass" if self.file else "Import them with"
                terminal.note(f"Note: The cases have no problem text to compare yours with. {way} --problem COLUMN.")
            yield Question(book=book, arguments=arguments)

    @contextmanager
    def _casebook(self, own_flags: tuple[str, ...]) -> Iterator[Casebook]:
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
