"""The verb that moves a whole database to another store."""

from typing import Annotated

import typer

from caselore.cases.errors import NotFoundError
from caselore.cases.wording import count
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output, note
from caselore.lore import store_of
from caselore.retain import copying, sqlite


def copy(
    source: Annotated[str, typer.Argument(help="The database to read: a path or a postgresql:// URL.")],
    target: Annotated[str, typer.Argument(help="A new or empty database.")],
    output: Output,
) -> None:
    """Copy a whole database to another store: every tenant, with logs and tokens."""
    if any(not each.strip() or each == sqlite.MEMORY for each in (source, target)):
        raise UsageError("Give a path or a postgresql:// URL for both the source and the target.")
    if not (origin := Database(db=source)).exists:
        raise NotFoundError(f"There is no database {origin.whereabouts} to copy. Check the source.")
    with origin.open() as old:
        copying.require_contents(store_of(old))
        with Database(db=target).open(create=True) as new:
            counts, place = copying.copy(store_of(old), store_of(new)), store_of(new).place
        left = [f"caselore-{uid}" for uid in copying.uids(store_of(old))] if origin.index_url else []
    copied = f"{count(counts['books'], 'casebook')} with {count(counts['cases'], 'case')}"
    summary = f"Copied {copied} and {count(counts['tokens'], 'token')} to {place}. Every table's row count matches."
    output.show({"target": place, "counts": counts}, summary)
    if left:
        note(f"Erasing in the copy misses the source's Qdrant collections. Once moved, delete: {' '.join(left)}")
