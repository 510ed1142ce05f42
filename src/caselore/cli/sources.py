"""Where a verb's cases come from: a casebook in a database, or a file. Each is a group of options."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import caselore
from caselore import admin
from caselore.casebook import Casebook
from caselore.cases.errors import InputError, NotFoundError, did_you_mean, quote
from caselore.cases.features import built_in_kinds
from caselore.cases.parser import name_key, remember_import
from caselore.cli.commands import Option, UsageError, Verb
from caselore.cli.syntax import parse_numbers, parse_pairs
from caselore.cli.terminal import progress_bar, with_progress
from caselore.lore import Lore

if TYPE_CHECKING:
    from caselore.files import Source

DEFAULT_BOOK = "cases"
_HOW_TO_START = "Start one with: caselore import FILE"


def default_location() -> str:
    """The database that is used when none is named: a file in the user's data folder."""
    from platformdirs import user_data_dir

    return os.path.join(user_data_dir("caselore", appauthor=False), "lore.db")


def book_name_for(path: str) -> str:
    """The name that a file gives to a new casebook.

    >>> book_name_for("data/jobs.2026.csv.gz")
    'jobs.2026'
    """
    return DEFAULT_BOOK if path == "-" else PurePath(path.removesuffix(".gz")).stem.strip() or DEFAULT_BOOK


@dataclass(frozen=True, kw_only=True)
class Database:
    """The options that choose a database and a casebook in it."""

    HEADING: ClassVar = "Choosing the casebook"

    book: Annotated[str | None, Option("--book", "-b", metavar="NAME", help="The casebook, if there are several.")] = (
        None
    )
    db: Annotated[
        str | None,
        Option(metavar="PATH", help="The database, or a server's URL. Else CASELORE_DB, else the default."),
    ] = None
    tenant: Annotated[str, Option(metavar="NAME", help="Whose casebooks to use.")] = "default"
    index: Annotated[
        str | None, Option(metavar="URL", help="A Qdrant to search through. Else CASELORE_INDEX, else none.")
    ] = None

    @property
    def location(self) -> str:
        """The database's path or URL."""
        if self.db is not None and not self.db.strip():
            # Most likely an unset shell variable, and falling back would write to the wrong database.
            raise UsageError("--db is empty. Give a path, or leave it out.")
        return os.path.expanduser(self.db or os.environ.get("CASELORE_DB") or default_location())

    @property
    def index_url(self) -> str | None:
        """The URL of the Qdrant to search through, if any."""
        if self.index is not None and not self.index.strip():
            raise UsageError("--index is empty. Give a URL, or leave it out.")
        return self.index or os.environ.get("CASELORE_INDEX") or None

    @property
    def exists(self) -> bool:
        """Whether there is a database at `location`."""
        return admin.exists(self.location)

    @property
    def whereabouts(self) -> str:
        """The location for a message, such as "at lore.db". It is never a URL, which may hold a password."""
        schema = admin.postgres_schema(self.location)
        return f"at {self.location}" if schema is None else f"in the PostgreSQL schema {quote(schema)}"

    def open(self, *, create: bool = False, **options: Any) -> Lore:
        """Open the database. A missing one is an error, unless it may be created. See `caselore.open` for `options`."""
        if not create and not self.exists:
            raise NotFoundError(f"There is no database {self.whereabouts}. Check --db. {_HOW_TO_START}")
        if "://" not in self.location and not self.exists:
            os.makedirs(os.path.dirname(os.path.abspath(self.location)), exist_ok=True)
        return caselore.open(self.location, tenant=self.tenant, index=self.index_url, **options)

    @contextmanager
    def open_casebook(self, *, create: bool = False) -> Iterator[Casebook]:
        """Open the database and give the chosen casebook."""
        with self.open(create=create) as lore:
            yield lore.casebook(self.book_name(lore, create=create))

    def book_name(self, lore: Lore, *, create: bool = False) -> str:
        """The name of the chosen casebook: `--book`, or else the only one. It must exist, unless it may be created."""
        names = lore.casebooks()
        if self.book is not None and (create or self.book in names):
            return self.book
        if not names:
            if create:
                return DEFAULT_BOOK
            raise NotFoundError(f"The database has no casebook for tenant {quote(self.tenant)}. {_HOW_TO_START}")
        if self.book is not None:
            raise NotFoundError(f"There is no casebook {quote(self.book)}. {did_you_mean(self.book, names)}")
        if len(names) > 1:
            raise InputError(f"There are several casebooks: {', '.join(map(quote, names))}. Choose one with --book.")
        return names[0]


def _column(help: str, *flags: str) -> Option:
    return Option(*flags, metavar="COLUMN", help=help)


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """The options that say how to read a file. Each is the argument of `caselore.files.read` that has its name."""

    HEADING: ClassVar = "Reading a file"

    id: Annotated[str | None, _column("The file's column of case ids.")] = None
    problem: Annotated[str | None, _column("Its column of problem text.")] = None
    solution: Annotated[str | None, _column("Its column of what was done.")] = None
    date: Annotated[str | None, _column("Its column of when each case arose.")] = None
    agent: Annotated[str | None, _column("Its column of who did the work.")] = None
    success: Annotated[str | None, _column("Its column of whether that worked.")] = None
    activity: Annotated[str | None, _column("In an event log, its column of activities.")] = None
    results: Annotated[list[str] | None, _column("A number to estimate, such as cost. Repeatable.", "--result")] = None
    meta: Annotated[list[str] | None, _column("A column to filter on but not score. Repeatable.")] = None
    ignore: Annotated[list[str] | None, _column("A column to drop. Repeatable.")] = None
    types: Annotated[
        list[str] | None, Option("--type", metavar="COLUMN=TYPE", help=f"One of: {', '.join(built_in_kinds())}.")
    ] = None
    weights: Annotated[list[str] | None, Option("--weight", metavar="COLUMN=N", help="How much a feature counts.")] = (
        None
    )
    schema: Annotated[str | None, Option(metavar="FILE", help="A schema in JSON or YAML.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")] = None
    date_order: Annotated[str | None, Option(metavar="ORDER", help="dmy, mdy or ymd.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The file's encoding, such as cp1252.")] = None
    delimiter: Annotated[str | None, Option(metavar="MARK", help='What separates the cells, or "tab".')] = None
    sheet: Annotated[str | None, Option(metavar="SHEET", help="A workbook's sheet, by name or position.")] = None
    format: Annotated[str | None, Option(metavar="FORMAT", help="Such as csv, xlsx, jsonl, parquet, xes or runs.")] = (
        None
    )
    no_redact: Annotated[bool, Option(help="In agents' runs, keep what looks like a credential.")] = False
    no_capture: Annotated[bool, Option(help="In agents' runs, drop the arguments and results of steps.")] = False

    def given_flags(self) -> list[str]:
        """The flags that were used."""
        return [file_flags()[field.name] for field in fields(self) if getattr(self, field.name)]

    def read(self, path: str, into: Casebook | None = None) -> "Source":
        """Examine a file. If it is to go `into` a casebook, it takes that one's types, roles and spellings."""
        from caselore.files import read
        from caselore.files.queries import known_arguments

        arguments: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        arguments |= {"redact": not arguments.pop("no_redact"), "capture": not arguments.pop("no_capture")}
        arguments["types"] = parse_pairs(self.types, "--type")
        arguments["weights"] = parse_numbers(self.weights, "--weight")
        if into is not None:
            arguments |= known_arguments(into)
        with progress_bar("Examining") as report:
            source = read(path, progress=report, **arguments)
            return source if into is None else source._for_casebook(into)

    def store(self, checked: admin.Import, source: "Source", book: Casebook) -> None:
        """Store a file's checked cases. The roles and units of its columns are kept for later imports."""
        admin.store_import(book, checked)
        remember_import(book, roles=self._roles(), units=source.units)

    def _roles(self) -> dict[str, str]:
        """The role that these options give to each column."""
        from caselore.files.options import ROLES

        roles: dict[str, str] = {}
        for role in ROLES:
            columns = (self.results if role == "result" else getattr(self, role)) or []
            roles |= {name_key(column): role for column in ([columns] if isinstance(columns, str) else columns)}
        return roles


@cache
def file_flags() -> dict[str, str]:
    """The flag for each argument of `caselore.files.read`."""
    return Verb(FileOptions).flags


@contextmanager
def check_cases(source: "Source") -> Iterator[admin.Import]:
    """Read and check every case of a file. This needs no casebook, so a bad row leaves none behind."""
    from caselore.files.source import feed

    with admin.prepare_import(source.schema, source) as checked:
        with progress_bar("Importing") as report:
            feed(source, lambda records: checked.take(with_progress(records, source.count, report)))
        yield checked


@dataclass(frozen=True, kw_only=True)
class DatabaseOrFile:
    """The options of a verb that can also answer straight from a file. It is opened as a `Database` is."""

    HEADING: ClassVar = FileOptions.HEADING

    file: Annotated[
        str | None, Option("--from", metavar="FILE", help="Answer straight from this file, storing nothing.")
    ] = None
    database: Database
    file_options: FileOptions

    @contextmanager
    def open(self) -> Iterator[Lore]:
        """Open the database, or else one in memory that holds the file's cases."""
        if self.file is None:
            with self.database.open() as lore:
                yield lore
            return
        source = self.file_options.read(self.file)
        with caselore.open(":memory:") as lore:
            with check_cases(source) as checked:
                self.file_options.store(checked, source, lore.casebook(book_name_for(self.file), source.schema))
            yield lore

    def book_name(self, lore: Lore) -> str:
        """The name of the chosen casebook."""
        return self.database.book_name(lore) if self.file is None else book_name_for(self.file)
