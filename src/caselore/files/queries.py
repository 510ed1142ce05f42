"""Reading a table for a casebook: with its types, roles and spellings, and as queries to answer row for row."""

import os
import warnings
from collections.abc import Mapping, Sized
from typing import Any, Protocol

from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.parser import Book, Parser, recall_import
from caselore.files.options import ROLES
from caselore.files.read import read


class BookWithResults(Book, Protocol):
    """What a reader asks of a casebook."""

    @property
    def results(self) -> tuple[str, ...]: ...


def known_roles(book: BookWithResults) -> dict[str, str]:
    """The role that each column had in earlier imports."""
    remembered = {column: role for column, role in recall_import(book, "roles").items() if role in ROLES}
    return dict.fromkeys(book.results, "result") | remembered


def known_arguments(book: BookWithResults) -> dict[str, Any]:
    """The arguments of `read` by which a table is read as the casebook's earlier ones were."""
    return {"known": book.schema, "known_roles": known_roles(book), "spellings": Parser(book).spellings()}


def read_queries(table: Any, book: BookWithResults) -> list[Mapping[str, Any]]:
    """A table's rows as queries. A frame or a list gives exactly one for each row, so that the answers line up.

    Raises:
        InputError: No column is the problem or one of the casebook's features.
    """
    arguments = known_arguments(book)
    # With an agent, rows that share an id would be merged as attempts at one case.
    roles = {"agent": "agent", **arguments["known_roles"]}
    arguments["known_roles"] = {column: "ignore" if role == "agent" else role for column, role in roles.items()}
    source = read(table, **arguments)
    is_in_memory = isinstance(table, Sized) and not isinstance(table, str | os.PathLike)
    is_event_log = "plan" in source.columns.values()
    queries: list[Mapping[str, Any]]
    if is_in_memory and source._numbered and not is_event_log:
        # An import passes over a row with no values.
        by_row = dict(source._numbered())
        queries = [by_row.get(row, {}) for row in range(1, len(table) + 1)]
    else:
        queries = [record for record in source if "caselore" not in record]
        for note in source.notes:
            if note.startswith(("Left out", "Skipped")):
                warnings.warn(f"{note} What is left out gets no answer.", stacklevel=2)
    features = arguments["known"].features
    is_usable = (
        query.get("problem") or not features.keys().isdisjoint(query.get("features") or ()) for query in queries
    )
    if source.columns and not any(is_usable):
        first = next(iter(source.columns))
        raise InputError(
            f"No row has a problem or a feature of this casebook. The first column is {quote(first)}. "
            f"{did_you_mean(first, ['problem', *features])}"
        )
    return queries
