"""The verb that moves a whole database to another store."""

from typing import Annotated

import typer

from caselore.cases.errors import NotFoundError
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output
from caselore.cli.views.phrases import count
from caselore.retain import copying, sqlite, tokens
from caselore.retain.store import first


def copy(
    source: Annotated[str, typer.Argument(help="The database to read: a path or a postgresql:// URL.")],
    target: Annotated[str, typer.Argument(help="A new or empty database.")],
    output: Output,
) -> None:
    """Copy a whole database to another store: every tenant, with logs and tokens."""
    if any(not each.strip() or each == sqlite.MEMORY for each in (source, target)):
        raise UsageError("Give a path or a postgresql:// URL for both the source and the target.")
    if not Database(db=source).exists:
        raise NotFoundError(f"There is no database at {source} to copy. Check the path.")
    with Database(db=source).open() as old:
        with old._store.read() as tx:
            has_casebooks = first(tx.execute("SELECT 1 FROM books LIMIT 1"))
        # A mistyped URL opens a new, empty schema, and copying that must not pass for success.
        if not has_casebooks and not tokens.ever_made(old._store):
            raise NotFoundError(f"The database {old._store.place} holds nothing to copy. The source comes first.")
        with Database(db=target).open(create=True) as new:
            counts, place = copying.copy(old._store, new._store), new._store.place
    copied = f"{count(counts['books'], 'casebook')} with {count(counts['cases'], 'case')}"
    summary = f"Copied {copied} and {count(counts['tokens'], 'token')} to {place}. Every table's row count matches."
    output.show({"target": place, "counts": counts}, summary)
