"""Verbs that move cases between a casebook and a file."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from caselore.casebook import Casebook
from caselore.cases.errors import shown
from caselore.cases.wording import count
from caselore.cli import imported, progress, terminal
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.origin import book_name
from caselore.cli.reading import Reading, checked, known_roles, store
from caselore.cli.terminal import Output
from caselore.cli.views.schemas import show_import
from caselore.files.cells import name_key
from caselore.lore import Lore, book_of
from caselore.retain import upsert
from caselore.retain.intake import Intake

if TYPE_CHECKING:
    from caselore.files import Source

# Telling changed from unchanged reads the casebook twice.
_MOST_COMPARED = 20_000


def import_file(
    file: Annotated[str, typer.Argument(help="CSV, TSV, a workbook or JSON Lines; - is standard input.")],
    reading: Reading,
    database: Database,
    output: Output,
) -> None:
    """Import a file of cases, inferring the schema.

    The casebook is --book, else the one named like the file, else the only one whose features fit, else a new one.
    """
    name, source = _examined(file, reading, database)
    # A bad row must not leave a casebook or a stored type behind, since neither can be taken back.
    with checked(source) as intake, database.open(create=True) as lore:
        book = lore.casebook(name)
        guessed = database.book is None and name != book_name(file)
        if guessed:
            _keep_problems(book, intake)
        before = len(book)
        marks = _marks(book, before) if before <= _MOST_COMPARED else None
        store(intake, source, book, reading)
        total, schema = len(book), book.schema
        again = source.count - (total - before)
        changed = 0 if not again else None if marks is None else len(marks - _marks(book, before))
    notes = list(source.notes)
    if guessed:
        notes.append(f"The file fits casebook {shown(name)}, so it went there. --book NAME chooses another.")
    summary = {"casebook": name, "count": source.count, "added": total - before, "total": total}
    summary |= {"changed": changed, "unchanged": None if changed is None else again - changed}
    summary |= {"columns": source.columns, "schema": schema.to_dict(), "notes": notes}
    output.show(summary, lambda: show_import(summary, schema))


def _keep_problems(book: Casebook, intake: Intake) -> None:
    """Unrelated sheets often share a template and ids, so a guess is not enough to overwrite a problem."""
    with book_of(book).reading() as session:
        case_id = upsert.first_restated(session, intake)
    if case_id is not None:
        raise UsageError(
            f"These cases fit casebook {shown(book.name)}, but would replace the problem of its case {shown(case_id)}. "
            "Say where they go with --book NAME."
        )


def _marks(book: Casebook, first: int) -> set[int]:
    """A fingerprint of each of the first cases, which changes with the case or its logs."""
    return {hash(repr(entry)) for entry in islice(book.scan(), first)}


def _examined(file: str, reading: Reading, database: Database) -> tuple[str, "Source"]:
    """The casebook's name, and the file as read for it."""
    name = book_name(file) if database.book is None else database.book
    if not database.exists:
        return name, reading.read(file)
    with database.open() as lore:
        names = lore.casebooks()
        if name not in names:
            source = reading.read(file)
            fitting = _fitting(source, lore) if database.book is None else []
            if len(fitting) != 1:
                return name, source
            (name,) = fitting
            if not os.path.isfile(file):
                raise UsageError(f"These cases fit casebook {shown(name)}. Say where they go with --book NAME.")
        book = lore.casebook(name)
        with book_of(book).reading() as session:
            # As a stopped import leaves it. Its default settings must not win over those of an export.
            is_blank = not session.slots and not session.settings.has_schema
        source = reading.read(file, None if is_blank else book)
        imported.check_units(book, source.units)
        return name, source


def _fitting(source: "Source", lore: Lore) -> list[str]:
    """The casebooks that have all of the file's features, and few others."""
    given = set(map(name_key, source.schema.features))
    fitting = []
    for book in map(lore.casebook, lore.casebooks()):
        stored = set(map(name_key, book.schema.features))
        features = given - (set(map(name_key, known_roles(book))) - stored)
        if features <= stored and 2 * len(features) > len(stored):
            fitting.append(book.name)
    return fitting


def export(
    database: Database,
    output: Output,
    file: Annotated[str, typer.Argument(help="Where to write: .jsonl, .csv or .tsv, with or without .gz.")] = "-",
    format: Annotated[str | None, typer.Option("--format", metavar="FORMAT", help="jsonl, csv or tsv.")] = None,
) -> None:
    """Write a casebook to a file or to standard output."""
    from caselore.files import write

    with database.casebook() as book:
        if file == "-" and sys.stdout.isatty():
            _to_terminal(book.export(), format)
            return
        if os.path.realpath(file) == os.path.realpath(database.location):
            raise UsageError(f"{file} is the database itself. Export to another file.")
        with progress.bar("Exporting") as report:
            written = write(progress.counted(book.export(), len(book), report), file, format=format)
    if file != "-":
        output.show({"file": file, "count": written}, f"Exported {count(written, 'case')} to {file}.")


def _to_terminal(records: Iterable[Mapping[str, Any]], format: str | None) -> None:
    """An export keeps control characters, which only a terminal must not be given."""
    from caselore.files import write

    with tempfile.TemporaryDirectory() as folder:
        write(records, draft := Path(folder, "export"), format=format)
        with draft.open(encoding="utf-8-sig") as lines:
            for line in lines:
                terminal.say(line.removesuffix("\n"))
