"""Verbs about a casebook as a whole: import and export, its schema and state, its upkeep and its removal."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from caselore import Casebook, Feature, Lore, Schema, admin
from caselore.cases.errors import quote
from caselore.cases.format import as_text, format_number, pluralize
from caselore.cases.parser import check_units, name_key, stored_name
from caselore.cli.calls import Call, presenter
from caselore.cli.commands import Argument, Option, UsageError, with_flags
from caselore.cli.display import draw, note_lines, one_line, table, text
from caselore.cli.sources import Database, FileOptions, book_name_for, check_cases, file_flags
from caselore.cli.syntax import json_or_text
from caselore.cli.terminal import Output, confirm, progress_bar, with_progress
from caselore.cli.verbs.curation import Yes, show_removal

if TYPE_CHECKING:
    from caselore.files import Source

# Telling changed cases from unchanged ones reads the casebook twice, so a larger one is not compared.
_MAX_COMPARED_CASES = 20_000


# Import and export


def import_file(
    file: Annotated[
        str, Argument(help="A table, an event log, or agents' runs in a file or folder; - is standard input.")
    ],
    output: Output,
    file_options: FileOptions,
    database: Database,
) -> None:
    """Import a file of cases, inferring the schema.

    The casebook is --book, else the one named like the file, else the only one whose features fit, else a new one.
    """
    from caselore.files.source import render_notes

    name, source = _choose_casebook(file, file_options, database)
    is_chosen_by_fit = database.book is None and name != book_name_for(file)
    # Checked first, since a bad row must not leave a casebook or a stored type behind.
    with check_cases(source) as checked, database.open(create=True) as lore:
        book = lore.casebook(name)
        if is_chosen_by_fit:
            _refuse_replaced_problems(checked, book)
        count_before = len(book)
        before = _fingerprints(book, count_before) if count_before <= _MAX_COMPARED_CASES else None
        file_options.store(checked, source, book)
        total, schema = len(book), book.schema
        added = total - count_before
        repeated = source.count - added
        changed = 0 if not repeated else None if before is None else len(before - _fingerprints(book, count_before))

    notes = render_notes(source, with_flags(file_flags()))
    if is_chosen_by_fit:
        notes.append(f"The file fits casebook {quote(name)}, so it went there. --book NAME chooses another.")
    summary = {
        "casebook": name,
        "count": source.count,
        "added": added,
        "total": total,
        "changed": changed,
        "unchanged": None if changed is None else repeated - changed,
        "columns": source.columns,
        "schema": schema.to_dict(),
        "notes": notes,
    }
    output.show(summary, lambda: _show_import(summary, schema))


def _choose_casebook(file: str, file_options: FileOptions, database: Database) -> tuple[str, "Source"]:
    """The name of the casebook to import into, and the file as it is read for that casebook."""
    name = book_name_for(file) if database.book is None else database.book
    if not database.exists:
        return name, file_options.read(file)
    with database.open() as lore:
        if name not in lore.casebooks():
            source = file_options.read(file)
            fitting = _fitting_casebooks(source, lore) if database.book is None else []
            if len(fitting) != 1:
                return name, source
            (name,) = fitting
            if not os.path.isfile(file):
                # A pipe cannot be read a second time.
                raise UsageError(f"These cases fit casebook {quote(name)}. Say where they go with --book NAME.")
        book = lore.casebook(name)
        # A stopped import leaves a blank casebook, whose default settings must not win over those of an export.
        source = file_options.read(file, into=None if admin.is_blank(book) else book)
        check_units(book, source.units)
        return name, source


def _fitting_casebooks(source: "Source", lore: Lore) -> list[str]:
    """The casebooks that have all of the file's features, if those are more than half of their own."""
    from caselore.files.queries import known_roles

    in_file = set(map(name_key, source.schema.features))
    fitting = []
    for book in map(lore.casebook, lore.casebooks()):
        stored = set(map(name_key, book.schema.features))
        other_roles = set(map(name_key, known_roles(book))) - stored
        features = in_file - other_roles
        if features <= stored and 2 * len(features) > len(stored):
            fitting.append(book.name)
    return fitting


def _refuse_replaced_problems(checked: admin.Import, book: Casebook) -> None:
    """Unrelated sheets often share a template and ids, so a fit is not enough reason to overwrite a problem."""
    if (case_id := admin.first_replaced_problem(book, checked)) is not None:
        raise UsageError(
            f"These cases fit casebook {quote(book.name)}, but would replace the problem of its case {quote(case_id)}. "
            "Say where they go with --book NAME."
        )


def _fingerprints(book: Casebook, count: int) -> set[int]:
    """A hash of each of the first `count` cases, which changes with the case or its logs."""
    return {hash(repr(entry)) for entry in islice(book.scan(), count)}


def _show_import(summary: Mapping[str, Any], schema: Schema) -> None:
    rows = []
    for column, role in summary["columns"].items():
        feature = schema.features.get(stored_name(column.removeprefix("feature."), schema.features) or "")
        rows.append([column, role, *(_feature_cells(feature) if feature and feature.kind == role else ("", ""))])
    was_compared = summary["changed"] or summary["unchanged"]
    repeated = f"{summary['changed']:,} changed, {summary['unchanged']:,} unchanged, " if was_compared else ""
    heading = (
        f'Imported {pluralize(summary["count"], "case")} into "{summary["casebook"]}": '
        f"{summary['added']:,} new, {repeated}{summary['total']:,} in all."
    )
    columns = table(["column", "read as", ">weight", "settings"], rows)
    draw(text(heading, "bold"), *(["", columns] if rows else []), *note_lines(summary["notes"]))


def export(
    output: Output,
    database: Database,
    file: Annotated[str, Argument(help="Where to write: .jsonl, .csv or .tsv, with or without .gz.")] = "-",
    format: Annotated[str | None, Option(metavar="FORMAT", help="jsonl, csv or tsv.")] = None,
) -> None:
    """Write a casebook to a file or to standard output."""
    from caselore.files import write

    with database.open_casebook() as book:
        if os.path.realpath(file) == os.path.realpath(database.location):
            raise UsageError(f"{file} is the database itself. Export to another file.")
        with progress_bar("Exporting") as report:
            written = write(with_progress(book.export(), len(book), report), file, format=format)
    if file != "-":
        output.show({"file": file, "count": written}, f"Exported {pluralize(written, 'case')} to {file}.")


# Listing, schema and state


def casebooks(output: Output, database: Database) -> None:
    """List the casebooks."""
    with database.open() as lore:
        books = [lore.casebook(name) for name in lore.casebooks()]
        found = [{"name": book.name, "cases": len(book), "features": len(book.schema.features)} for book in books]
    rows = [list(summary.values()) for summary in found]
    output.show(found, (lambda: draw(table(["casebook", ">cases", ">features"], rows))) if rows else "No casebooks.")


def schema(
    output: Output,
    database: Database,
    file: Annotated[str | None, Argument(help="JSON or YAML to set it from, shaped like --json.")] = None,
) -> None:
    """Show the schema, or set it from a file."""
    if file is None:
        with database.open_casebook() as book:
            stored = book.schema
    else:
        from caselore.files.options import load_schema

        declared = load_schema(file)
        with database.open(create=True) as lore:
            stored = lore.casebook(database.book_name(lore, create=True), declared).schema
    output.show(stored.to_dict(), lambda: _show_schema(stored))


def _show_schema(schema: Schema) -> None:
    rows = [[name, part.to_dict()["type"], *_feature_cells(part)] for name, part in schema.parts.items()]
    footer = text(f"Prior {schema.prior:g}, learning rate {schema.learning_rate:g}.")
    draw(table(["part", "type", ">weight", "settings"], rows), "", footer)


def _feature_cells(feature: Feature) -> tuple[str, str]:
    """A feature's weight, and its other settings."""
    settings = {name: value for name, value in feature.to_dict().items() if value and name not in ("type", "weight")}
    return format_number(feature.weight), ", ".join(map(_format_setting, settings, settings.values()))


def _format_setting(name: str, value: Any) -> str:
    if value is True:
        return name
    if isinstance(value, list | dict):
        return f"{name} ({len(value)})"
    return f"{name} {format_number(value) if isinstance(value, float) else one_line(value, max_chars=40)}"


def state(
    output: Output,
    database: Database,
    key: Annotated[str | None, Argument(help="Leave out to list every key.")] = None,
    value: Annotated[str | None, Argument(help="JSON or text to store.")] = None,
    delete: Annotated[bool, Option(help="Remove the key.")] = False,
) -> None:
    """Show or change the values that applications keep here."""
    if delete and (key is None or value is not None):
        raise UsageError("--delete takes a key and no value.")
    with database.open_casebook() as book:
        if key is None:
            stored = dict(book.state)
            output.show(stored, "\n".join(f"{name} = {as_text(stored[name])}" for name in stored) or "No state.")
        elif delete:
            del book.state[key]
            output.show({"deleted": key}, f"Deleted {key}.")
        else:
            if value is not None:
                book.state[key] = json_or_text(value)
            output.show(found := book.state[key], as_text(found))


# Upkeep and removal


@presenter()
def embed(call: Call) -> None:
    """An interrupted run keeps what it has done."""
    with progress_bar("Embedding") as report:
        count = call.run(progress=report)
    if any(getattr(part, "embedder", None) for part in call.book.schema.parts.values()):
        call.show(count, f"Embedded {pluralize(count, 'text')}.")
    else:
        call.show(
            count, 'No text in the schema has an embedder. Set "embedder": "default" on one with caselore schema.'
        )


@presenter()
def compact(call: Call) -> None:
    dropped = call.run()
    call.show(dropped, f"Dropped {pluralize(dropped, 'logged retrieval')}.")


def drop(
    output: Output,
    database: Database,
    name: Annotated[str | None, Argument(help="The casebook. --book may name it instead.")] = None,
    yes: Yes = False,
) -> None:
    """Remove a casebook for good, with its logs and its index.

    It asks first. Snapshots are not changed.
    """
    # Unlike other verbs, this one never falls back on the only casebook: the name may be an unset shell variable.
    if len(names := {name, database.book} - {None}) != 1:
        raise UsageError("Name one casebook to drop, as in: caselore drop jobs")
    database = replace(database, book=names.pop())
    with database.open() as lore:
        name = database.book_name(lore)
        cases = pluralize(len(lore.casebook(name)), "case")
        if not yes:
            confirm(f"Drop the casebook {quote(name)} and its {cases} for good?")
        lore.drop(name)
        leftovers = admin.leftovers(lore, name)
    show_removal(output, {"dropped": name}, f"Dropped the casebook {quote(name)} and its {cases}.", leftovers)
