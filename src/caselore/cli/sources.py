"""Where a verb's cases come from: a stored casebook, or a file and the options for reading it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

import typer

import caselore
from caselore.casebook import Casebook
from caselore.cases.parser import name_key
from caselore.cli import arguments, progress
from caselore.cli.arguments import Spellings, numbers, pairs
from caselore.cli.commands import UsageError
from caselore.cli.database import FIRST_BOOK, Database
from caselore.lore import book_of
from caselore.retain import cases, schemas
from caselore.retain.books import Settings
from caselore.retain.intake import Intake

if TYPE_CHECKING:
    from caselore.files import Source


def _option(flag: str, help: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(flag, metavar=metavar, help=help)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The flags for the arguments of `caselore.files.read`."""

    id: Annotated[str | None, _option("--id", "The file's column of case ids.")] = None
    problem: Annotated[str | None, _option("--problem", "Its column of problem text.")] = None
    solution: Annotated[str | None, _option("--solution", "Its column of what was done.")] = None
    date: Annotated[str | None, _option("--date", "Its column of when each case arose.")] = None
    agent: Annotated[str | None, _option("--agent", "Its column of who did the work.")] = None
    success: Annotated[str | None, _option("--success", "Its column of whether that worked.")] = None
    result: Annotated[list[str] | None, _option("--result", "A number to estimate, such as cost. Repeatable.")] = None
    meta: Annotated[list[str] | None, _option("--meta", "A column to filter on but not score. Repeatable.")] = None
    ignore: Annotated[list[str] | None, _option("--ignore", "A column to drop. Repeatable.")] = None
    type: Annotated[
        list[str] | None, _option("--type", "category, number, date, set, text or vector.", "COLUMN=TYPE")
    ] = None
    weight: Annotated[list[str] | None, _option("--weight", "How much a feature counts.", "COLUMN=N")] = None
    schema: Annotated[str | None, _option("--schema", "A schema in JSON or YAML.", "FILE")] = None
    decimal: Annotated[str | None, _option("--decimal", "The decimal mark: . or ,", "MARK")] = None
    date_order: Annotated[str | None, _option("--date-order", "dmy, mdy or ymd.", "ORDER")] = None
    encoding: Annotated[str | None, _option("--encoding", "The file's encoding, such as cp1252.", "NAME")] = None
    delimiter: Annotated[str | None, _option("--delimiter", 'What parts the cells, or "tab".', "MARK")] = None
    sheet: Annotated[str | None, _option("--sheet", "A workbook's sheet, by name or position.", "SHEET")] = None
    format: Annotated[str | None, _option("--format", "csv, tsv, jsonl, xlsx, xls or ods.", "FORMAT")] = None

    @property
    def flags(self) -> list[str]:
        """The flags that were given."""
        return [f"--{each.name.replace('_', '-')}" for each in fields(self) if getattr(self, each.name)]

    @property
    def roles(self) -> dict[str, str]:
        """The role that the flags give to each column."""
        from caselore.files.options import ROLES

        given = {role: getattr(self, role) or [] for role in ROLES}
        return {name: role for role, names in given.items() for name in ([names] if isinstance(names, str) else names)}

    def read(self, path: str, into: Casebook | None = None) -> "Source":
        from caselore.files import read

        options = {each.name: getattr(self, each.name) for each in fields(self)}
        with progress.bar("Examining") as report:
            return read(
                path,
                results=options.pop("result"),
                types=pairs(options.pop("type"), "--type"),
                weights=numbers(options.pop("weight"), "--weight"),
                known=None if into is None else into.schema,
                known_roles=None if into is None else known_roles(into),
                spellings=None if into is None else Spellings(into).by_feature(),
                progress=report,
                **options,
            )


def known_roles(book: Casebook) -> dict[str, str]:
    from caselore.files.options import ROLES

    kept = {name: role for name, role in arguments.recall(book, "roles").items() if role in ROLES}
    return dict.fromkeys(book.results, "result") | kept


@contextmanager
def checked(source: "Source") -> Iterator[Intake]:
    """The cases ready to store, which takes no casebook, so that a bad row leaves none behind."""
    from caselore.files.source import feed

    with closing(Intake(Settings(source.schema, declared=True), "The schema")) as intake:
        with progress.bar("Importing") as report:
            feed(source, lambda records: intake.take(progress.counted(records, source.count, report)))
        yield intake


def load(source: "Source", book: Casebook, reading: Reading) -> None:
    with checked(source) as intake:
        store(intake, source, book, reading)


def store(intake: Intake, source: "Source", book: Casebook, reading: Reading) -> None:
    with book_of(book).writing() as session:
        # In one transaction, so that an import that is stopped fixes no type.
        schemas.declare(session, source.schema)
        cases.write_intake(session, intake)
    book.embed()
    roles = {name_key(name): role for name, role in reading.roles.items()}
    arguments.remember(book, roles=roles, units=source.units)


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
