"""Verbs that hide, restore and erase cases."""

import sys
from typing import Annotated

import typer

from caselore.cases.errors import StoreError
from caselore.cases.wording import count
from caselore.cli.database import Database
from caselore.cli.terminal import Output, harmless, note
from caselore.cli.verbs.logs import CaseId, CaseIds
from caselore.lore import Lore, store_of
from caselore.retain.snapshots import shelf

Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why.")]


def retire(case_id: CaseId, database: Database, output: Output, reason: Reason = None) -> None:
    """Hide a case from queries, reversibly."""
    with database.casebook() as book:
        entry = book.retire(case_id, reason)
    output.show(entry, f"Case {case_id} is retired. caselore reinstate brings it back.")


def supersede(
    old: Annotated[str, typer.Argument(help="The id of the case to hide.")],
    new: Annotated[str, typer.Argument(help="The id of the case that replaces it.")],
    database: Database,
    output: Output,
    reason: Reason = None,
) -> None:
    """Hide a case in favour of another, reversibly."""
    with database.casebook() as book:
        entry = book.supersede(old, new, reason)
    output.show(entry, f"Case {old} is superseded by {new}. caselore reinstate brings it back.")


def reinstate(case_id: CaseId, database: Database, output: Output) -> None:
    """Bring back a retired or superseded case."""
    with database.casebook() as book:
        entry = book.reinstate(case_id)
    output.show(entry, f"Case {case_id} is active.")


def erase(
    case_ids: CaseIds,
    database: Database,
    output: Output,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Remove cases and their history for good."""
    ids = list(dict.fromkeys(case_ids))
    with database.open() as lore:
        book = lore.casebook(database.chosen(lore.casebooks()))
        if not yes and sys.stdin.isatty():
            for case_id in ids:
                book.get(case_id)
            sys.stderr.write(harmless(f'Erase {", ".join(ids)} from "{book.name}" for good? [y/N] '))
            sys.stderr.flush()
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise typer.Abort
        book.erase(ids)
        lines = [f"Erased {count(len(ids), 'case')}."]
        remaining = _snapshots_of(lore, book.name)
        traces = store_of(lore).scrub_leaves
    if traces:
        lines.append(traces)
    if remaining:
        lines += ["Snapshots are not changed, so these may still hold what was erased:", *remaining]
    found = {"erased": ids, "snapshots": remaining, "traces": traces}
    output.show({name: value for name, value in found.items() if value}, "\n".join(lines))


def _snapshots_of(lore: Lore, casebook: str) -> list[str]:
    """Unfinished ones count too, since they hold data all the same."""
    if (folder := store_of(lore).snapshot_folder) is None:
        return []
    try:
        snapshots, strays = shelf.survey(folder, lore.tenant)
    except StoreError as error:
        note(f"Warning: {error}")
        return []
    return [each.path for each in snapshots if casebook in each.casebooks] + list(strays)
