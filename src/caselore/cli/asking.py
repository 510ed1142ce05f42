"""The arguments that every query verb takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

import typer

from caselore.casebook import Casebook
from caselore.cases.schema import PROBLEM
from caselore.cli import terminal
from caselore.cli.conditions import Where, parse_where
from caselore.cli.origin import Origin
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
    spellings: Spellings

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
    origin: Origin

    @contextmanager
    def question(self, *, own_flags: tuple[str, ...] = ()) -> Iterator[Question]:
        with self.origin.casebook(own_flags=own_flags) as book:
            known, spellings = book.schema.features, Spellings(book)
            problem, features = parse_words(self.words or (), known, spellings, f'Casebook "{book.name}"')
            where = parse_where(self.where, known, spellings) or None
            arguments = {PROBLEM: problem, "features": features, "where": where, "as_of": self.as_of, "like": self.like}
            if problem and len(book) and not any(each.case.problem for each in islice(book.scan(), SAMPLE)):
                way = "Pass" if self.origin.file else "Import them with"
                terminal.note(f"Note: The cases have no problem text to compare yours with. {way} --problem COLUMN.")
            yield Question(book=book, arguments=arguments, spellings=spellings)
