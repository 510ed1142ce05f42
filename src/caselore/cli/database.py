"""Which database and casebook a command is about."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Annotated

import typer

import caselore
from caselore.casebook import Casebook
from caselore.cases.errors import InputError, NotFoundError, did_you_mean, quote
from caselore.cli.commands import UsageError
from caselore.lore import Lore
from caselore.retain import postgres_url

FIRST_BOOK = "cases"
_HOW_TO_START = "Start one with: caselore import FILE"


def default_location() -> str:
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("caselore", appauthor=False), "lore.db")


@dataclass(frozen=True, kw_only=True)
class Database:
    """The options that choose a casebook."""

    book: Annotated[
        str | None, typer.Option("--book", "-b", metavar="NAME", help="The casebook, if there are several.")
    ] = None
    db: Annotated[
        str | None,
        typer.Option("--db", metavar="PATH", help="The database. Else CASELORE_DB, else the one in caselore --help."),
    ] = None
    tenant: Annotated[str, typer.Option("--tenant", metavar="NAME", help="Whose casebooks to use.")] = "default"
    index: Annotated[
        str | None,
        typer.Option("--index", metavar="URL", help="A Qdrant to search through. Else CASELORE_INDEX, else none."),
    ] = None

    @property
    def location(self) -> str:
        if self.db is not None and not self.db.strip():
            # Most likely an unset shell variable, and falling back would write to the wrong database.
            raise UsageError("--db is empty. Give a path, or leave it out.")
        return os.path.expanduser(self.db or os.environ.get("CASELORE_DB") or default_location())

    @property
    def index_url(self) -> str | None:
        if self.index is not None and not self.index.strip():
            raise UsageError("--index is empty. Give a URL, or leave it out.")
        return self.index or os.environ.get("CASELORE_INDEX") or None

    @property
    def exists(self) -> bool:
        if self.location.startswith(postgres_url.SCHEMES):
            return _has_tables(postgres_url.parse(self.location))
        return self.location == ":memory:" or "://" in self.location or os.path.exists(self.location)

    @property
    def whereabouts(self) -> str:
        """For a message, so never a URL, which may hold a password."""
        if self.location.startswith(postgres_url.SCHEMES):
            return f"in the PostgreSQL schema {quote(postgres_url.parse(self.location).schema)}"
        return f"at {self.location}"

    def open(self, *, create: bool = False) -> Lore:
        if not create and not self.exists:
            raise NotFoundError(f"There is no database {self.whereabouts}. Check --db. {_HOW_TO_START}")
        if "://" not in self.location and not self.exists:
            os.makedirs(os.path.dirname(os.path.abspath(self.location)), exist_ok=True)
        return caselore.open(self.location, tenant=self.tenant, index=self.index_url)

    @contextmanager
    def casebook(self, *, create: bool = False) -> Iterator[Casebook]:
        with self.open(create=create) as lore:
            yield lore.casebook(self.chosen(lore.casebooks(), create=create))

    def chosen(self, names: list[str], *, create: bool = False) -> str:
        """The casebook meant, among the `names` that exist unless it may be created."""
        if self.book is not None and (create or self.book in names):
            return self.book
        if not names:
            if create:
                return FIRST_BOOK
            raise NotFoundError(f"The database has no casebook for tenant {quote(self.tenant)}. {_HOW_TO_START}")
        if self.book is not None:
            raise NotFoundError(f"There is no casebook {quote(self.book)}. {did_you_mean(self.book, names)}")
        if len(names) > 1:
            raise InputError(f"There are several casebooks: {', '.join(map(quote, names))}. Choose one with --book.")
        return names[0]


def _has_tables(where: postgres_url.Address) -> bool:
    # Without the extra, opening is what says how to install it.
    with suppress(ImportError):
        from caselore.retain.postgres import PostgresStore

        try:
            PostgresStore(where, 120, create=False).close()
        except NotFoundError:
            return False
    return True
