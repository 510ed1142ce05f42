"""Verbs about a casebook as a whole."""

from typing import Annotated

import typer

from caselore.cases.wording import as_text
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output
from caselore.cli.views.drawing import draw, table
from caselore.cli.views.schemas import show_schema
from caselore.cli.words import json_or_text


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
