"""Verbs about a casebook as a whole: import, export, schema and state."""

import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from caselore.casebook import Casebook
from caselore.cases.errors import quote
from caselore.cases.features import Feature
from caselore.cases.format import as_text, format_number, pluralize
from caselore.cases.parser import name_key
from caselore.cases.schema import Schema
from caselore.cli import arguments, progress, terminal
from caselore.cli.arguments import json_or_text, stored_name
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import draw, one_line, table, text
from caselore.cli.sources import Reading, book_name, checked, known_roles, store
from caselore.cli.terminal import Output
from caselore.lore import Lore, book_of
from caselore.retain import cases
from caselore.retain.intake import Intake


def show_schema(schema: Schema) -> None:
    rows = [[name, part.to_dict()["type"], *_details(part)] for name, part in schema.parts.items()]
    footer = text(f"Prior {schema.prior:g}, learning rate {schema.learning_rate:g}.")
    draw(table(["part", "type", ">weight", "settings"], rows), "", footer)


def show_import(summary: Mapping[str, Any], schema: Schema) -> None:
    rows = []
    for column, role in summary["columns"].items():
        feature = schema.features.get(stored_name(column.removeprefix("feature."), schema.features) or "")
        rows.append([column, role, *(_details(feature) if feature and feature.kind == role else ("", ""))])
    is_known = summary["changed"] or summary["unchanged"]
    again = f"{summary['changed']:,} changed, {summary['unchanged']:,} unchanged, " if is_known else ""
    heading = (
        f'Imported {pluralize(summary["count"], "case")} into "{summary["casebook"]}": '
        f"{summary['added']:,} new, {again}{summary['total']:,} in all."
    )
    notes = [text(f"Note: {note}") for note in summary["notes"]]
    draw(text(heading, "bold"), "", table(["column", "read as", ">weight", "settings"], rows))
    if notes:
        draw("", *notes)


def _details(feature: Feature) -> tuple[str, str]:
    settings = [
        _setting(name, value) for name, value in feature.to_dict().items() if value and name not in ("type", "weight")
    ]
    return format_number(feature.weight), ", ".join(settings)


def _setting(name: str, value: Any) -> str:
    if value is True:
        return name
    if isinstance(value, list | dict):
        return f"{name} ({len(value)})"
    return f"{name} {format_number(value) if isinstance(value, float) else one_line(value, 40)}"


def casebooks(database: Database, output: Output) -> None:
    """List the casebooks."""
    with database.open() as lore:
        books = [lore.casebook(name) for name in lore.casebooks()]
        found = [{"name": book.name, "cases": len(book), "features": len(book.schema.features)} for book in books]
    rows = [list(each.values()) for each in found]
    output.show(found, (lambda: draw(table(["casebook", ">cases", ">features"], rows))) if rows else "No casebooks.")


def schema(
    database: Database,
    output: Output,
    file: Annotated[str | None, typer.Argument(help="JSON or YAML to set it from, shaped like --json.")] = None,
) -> None:
    """Show the schema, or set it from a file."""
    if file is None:
        with database.casebook() as book:
            stored = book.schema
    else:
        from caselore.files.options import load_schema

        given = load_schema(file)
        with database.open(create=True) as lore:
            stored = lore.casebook(database.chosen(lore.casebooks(), create=True), given).schema
    output.show(stored.to_dict(), lambda: show_schema(stored))


def state(
    database: Database,
    output: Output,
    key: Annotated[str | None, typer.Argument(help="Leave out to list every key.")] = None,
    value: Annotated[str | None, typer.Argument(help="JSON or text to store.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Remove the key.")] = False,
) -> None:
    """Show or change the values that applications keep here."""
    if delete and (key is None or value is not None):
        raise UsageError("--delete takes a key and no value.")
    with database.casebook() as book:
        if key is None:
            stored = dict(book.state)
            output.show(stored, "\n".join(f"{name} = {as_text(each)}" for name, each in stored.items()) or "No state.")
        elif delete:
            del book.state[key]
            output.show({"deleted": key}, f"Deleted {key}.")
        else:
            if value is not None:
                book.state[key] = json_or_text(value)
            output.show(found := book.state[key], as_text(found))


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
        notes.append(f"The file fits casebook {quote(name)}, so it went there. --book NAME chooses another.")
    summary = {"casebook": name, "count": source.count, "added": total - before, "total": total}
    summary |= {"changed": changed, "unchanged": None if changed is None else again - changed}
    summary |= {"columns": source.columns, "schema": schema.to_dict(), "notes": notes}
    output.show(summary, lambda: show_import(summary, schema))


def _keep_problems(book: Casebook, intake: Intake) -> None:
    """Unrelated sheets often share a template and ids, so a guess is not enough to overwrite a problem."""
    with book_of(book).reading() as session:
        case_id = cases.first_replaced_problem(session, intake)
    if case_id is not None:
        raise UsageError(
            f"These cases fit casebook {quote(book.name)}, but would replace the problem of its case {quote(case_id)}. "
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
                raise UsageError(f"These cases fit casebook {quote(name)}. Say where they go with --book NAME.")
        book = lore.casebook(name)
        with book_of(book).reading() as session:
            # As a stopped import leaves it. Its default settings must not win over those of an export.
            is_blank = not session.slots and not session.settings.has_schema
        source = reading.read(file, None if is_blank else book)
        arguments.check_units(book, source.units)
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
        output.show({"file": file, "count": written}, f"Exported {pluralize(written, 'case')} to {file}.")


def _to_terminal(records: Iterable[Mapping[str, Any]], format: str | None) -> None:
    """An export keeps control characters, which only a terminal must not be given."""
    from caselore.files import write

    with tempfile.TemporaryDirectory() as folder:
        write(records, draft := Path(folder, "export"), format=format)
        with draft.open(encoding="utf-8-sig") as lines:
            for line in lines:
                terminal.say(line.removesuffix("\n"))
