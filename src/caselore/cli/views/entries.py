"""One stored case in full, and many at a line each."""

import sys
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

from caselore.cases.results import Entry
from caselore.cases.wording import phrase
from caselore.cli import terminal
from caselore.cli.views.drawing import console, draw, table, text
from caselore.cli.views.phrases import assignments, happened, one_line, standing


def show_entry(entry: Entry) -> None:
    case = entry.case
    status = entry.status + (f" by {entry.superseded_by}" if entry.superseded_by else "")
    rows: list[tuple[str, Any]] = [
        ("id", case.id),
        ("status", f"{status}: {entry.reason}" if entry.reason else status),
        ("created", f"{phrase(case.created_at)} (revision {entry.revision})"),
        ("problem", case.problem),
        *case.features.items(),
        *((f"meta.{key}", value) for key, value in case.meta.items()),
        ("solution", case.solution),
        *(
            (f"step {number}", step.action + (f" ({step.agent})" if step.agent else ""))
            for number, step in enumerate(case.plan, 1)
        ),
        ("standing", standing(entry)),
    ]
    draw(table(["", ""], [[text(label, "dim"), value] for label, value in rows if value is not None]))
    if entry.outcomes:
        draw("", table(["key", "at", "outcome"], [[each.key, each.at, happened(each)] for each in entry.outcomes]))


def show_entries(entries: Iterable[Entry]) -> None:
    """Lines are written as they come, since a casebook may not fit in memory. Only a terminal's are cut short."""
    from rich.cells import cell_len, set_cell_size

    rest = iter(entries)
    if not (first := list(islice(rest, 200))):
        terminal.say("No cases.")
        return
    width = console().width if sys.stdout.isatty() else None
    left = max(2, *(cell_len(one_line(entry.case.id)) for entry in first))
    terminal.say(f"{'id':<{left}}  {'created':<10}  case")
    for entry in chain(first, rest):
        case = entry.case
        told = [case.problem, assignments(case.features), *map(happened, entry.outcomes[-1:])]
        status = "" if entry.status == "active" else f"({entry.status}) "
        name = one_line(case.id, 2000)
        line = f"{name}{' ' * (left - cell_len(name))}  {phrase(case.created_at)[:10]}  {status}"
        line += one_line(" · ".join(filter(None, told)))
        terminal.say(set_cell_size(line, width - 1) + "…" if width and cell_len(line) > width else line)
