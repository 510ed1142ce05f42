"""Verbs that record cases, outcomes, feedback and citations, and verbs that look them up."""

import sys
from collections.abc import Iterable
from itertools import chain, islice
from typing import Annotated, Any

from caselore import Case, Entry, Outcome, Step
from caselore.cases.format import format_value, pluralize
from caselore.cases.parser import parse_verdict
from caselore.cases.times import to_utc
from caselore.cli.calls import Call, presenter
from caselore.cli.commands import Option, UsageError
from caselore.cli.display import (
    console,
    draw,
    format_day,
    format_outcome,
    format_pairs,
    format_track_record,
    one_line,
    print_list,
    table,
    text,
)
from caselore.cli.sources import Database
from caselore.cli.syntax import WordReader, Words, guess_value, json_or_text, parse_pairs
from caselore.cli.terminal import Output, echo, print_json, warn

Limit = Annotated[int | None, Option("--limit", "-n", min=0, metavar="N", help="Stop after N.")]

# `scan` sets the width of its id column from this many cases, and then prints each as it comes.
_MEASURED_CASES = 200
# An id is needed whole, to be copied into another command.
_MAX_ID_CHARS = 2000


# Recording


def retain(
    output: Output,
    database: Database,
    words: Words = None,
    id: Annotated[str | None, Option(metavar="ID", help="Replaces the case that has this id.")] = None,
    solution: Annotated[str | None, Option(metavar="TEXT", help="What was done, as text or JSON.")] = None,
    step: Annotated[list[str] | None, Option(metavar="ACTION", help="A step of the plan. Repeatable.")] = None,
    meta: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="To filter on. Repeatable.")] = None,
    date: Annotated[str | None, Option(metavar="TIME", help="When the case arose.")] = None,
    success: Annotated[str | None, Option(metavar="VERDICT", help="yes, no, or 0 to 1.")] = None,
    agent: Annotated[str | None, Option(metavar="AGENT", help="Who did the work.")] = None,
    results: Annotated[
        list[str] | None, Option("--result", "--results", metavar="NAME=N", help="Such as cost=380. Repeatable.")
    ] = None,
) -> None:
    """Store one case, with its outcome if that is known."""
    # The method takes whole records, so this verb has options of its own for their fields.
    if not words:
        raise UsageError("Give the problem text, features as NAME=VALUE, or both.")
    verdict = None if success is None else parse_verdict(success.strip())
    created_at = None if date is None else to_utc(date, "--date")
    meta_values = {key: guess_value(value) for key, value in parse_pairs(meta, "--meta").items()}
    with database.open_casebook(create=True) as book:
        reader = WordReader(book)
        problem, features = reader.problem_and_features(words, allow_new=True)
        case = Case(
            id=id,
            problem=problem,
            features=features,
            solution=json_or_text(solution) if solution and solution[0] in "[{" else solution,
            plan=tuple(Step(action=reader.parser.action(action)) for action in step or ()),
            meta=meta_values,
            created_at=created_at,
        )
        agent = None if agent is None else reader.parser.agent(agent)
        outcome = Outcome(success=verdict, agent=agent, results=reader.results(results))
        old = book.get(id) if id is not None and id in book else None
        case_id = book.retain(case, [] if outcome == Outcome() else [outcome])
        if old is not None and book.get(case_id).revision != old.revision:
            dropped = ", ".join(part for part in _part_names(old.case) if part not in _part_names(case))
            warn(f"Replaced case {case_id}" + (f", dropping its {dropped}." if dropped else "."))
    output.show({"id": case_id}, case_id)


def _part_names(case: Case) -> list[str]:
    fields = {"problem": case.problem, "solution": case.solution, "plan": case.plan}
    filled = [name for name, value in fields.items() if value not in (None, "", ())]
    return [*filled, *case.features, *(f"meta.{key}" for key in case.meta)]


@presenter(positional=["case_id", "success"])
def record_outcome(call: Call) -> None:
    if call.typed["success"] is None and not any(call.typed[name] for name in ("agent", "results", "note")):
        raise UsageError("There is nothing to record. Give yes or no, --result, --agent or --note.")
    _show_track_record(call, "Recorded")


@presenter()
def record_feedback(call: Call) -> None:
    _show_track_record(call, "Recorded")


@presenter()
def retract(call: Call) -> None:
    _show_track_record(call, "Retracted")


def _show_track_record(call: Call, done: str) -> None:
    entry = call.run()
    call.show(entry, f"{done}. Case {entry.case.id} has {format_track_record(entry)}.")


@presenter(positional=["case_ids"])
def cite(call: Call) -> None:
    added = call.run()
    call.show(added, f"Recorded {pluralize(added, 'new citation')}.")


# Looking up


@presenter(rename={"id": "case_id"})
def get(call: Call) -> None:
    entry = call.run()
    call.show(entry, lambda: _show_entry(entry))


def _show_entry(entry: Entry) -> None:
    case = entry.case
    status = entry.status + (f" by {entry.superseded_by}" if entry.superseded_by else "")
    rows: list[tuple[str, Any]] = [
        ("id", case.id),
        ("status", f"{status}: {entry.reason}" if entry.reason else status),
        ("created", f"{format_value(case.created_at)} (revision {entry.revision})"),
        ("problem", case.problem),
        *case.features.items(),
        *((f"meta.{key}", value) for key, value in case.meta.items()),
        ("solution", case.solution),
        *(
            (f"step {number}", step.action + (f" ({step.agent})" if step.agent else ""))
            for number, step in enumerate(case.plan, 1)
        ),
        ("standing", format_track_record(entry)),
    ]
    draw(table(["", ""], [[text(label, "dim"), value] for label, value in rows if value is not None]))
    if entry.outcomes:
        outcomes = [[outcome.key, outcome.at, format_outcome(outcome)] for outcome in entry.outcomes]
        draw("", table(["key", "at", "outcome"], outcomes))


@presenter()
def scan(call: Call, limit: Limit = None) -> None:
    """With --json, each case is one line."""
    if order_by := call.arguments.get("order_by"):
        direction = "-" if order_by.startswith("-") else ""
        call.arguments["order_by"] = direction + call.reader.feature_name(order_by.removeprefix("-"))
    entries = islice(call.run(), limit)
    if call.output.as_json:
        for entry in entries:
            print_json(entry)
    else:
        _show_entries(entries)


def _show_entries(entries: Iterable[Entry]) -> None:
    """Print each case as it comes, since a casebook may not fit in memory. Lines are cut short only on a terminal."""
    from rich.cells import cell_len, set_cell_size

    rest = iter(entries)
    if not (first := list(islice(rest, _MEASURED_CASES))):
        echo("No cases.")
        return
    width = console().width if sys.stdout.isatty() else None
    id_width = max(len("id"), *(cell_len(one_line(entry.case.id)) for entry in first))
    echo(f"{'id':<{id_width}}  created     case")
    for entry in chain(first, rest):
        case = entry.case
        case_id = one_line(case.id, _MAX_ID_CHARS)
        status = "" if entry.status == "active" else f"({entry.status}) "
        summary = [case.problem, format_pairs(case.features), *map(format_outcome, entry.outcomes[-1:])]
        line = f"{case_id}{' ' * (id_width - cell_len(case_id))}  {format_day(case.created_at)}  {status}"
        line += one_line(" · ".join(filter(None, summary)))
        echo(set_cell_size(line, width - 1) + "…" if width and cell_len(line) > width else line)


@presenter()
def values(call: Call, limit: Limit = None) -> None:
    counts = list(islice(call.run().items(), limit))
    rows = [(f"{count:,}".rjust(len("cases")), one_line(value)) for value, count in counts]
    call.output.show(
        [{"value": value, "count": count} for value, count in counts],
        lambda: print_list(("cases", "value"), rows, "No active case has a value for it."),
    )


@presenter()
def feedback(call: Call) -> None:
    ratings = call.run()
    rows = [
        (
            format_day(rating.at),
            *map(one_line, (rating.helped, rating.revision, rating.key, rating.source)),
            " · ".join(one_line(remark) for remark in (rating.context, rating.note) if remark),
        )
        for rating in ratings
    ]
    headers = ("date", "helped", "revision", "key", "source", "context")
    call.show(ratings, lambda: print_list(headers, rows, "The case has no feedback."))


@presenter(positional=["case_id"])
def citations(call: Call) -> None:
    found = call.run()
    rows = [(format_day(cited.at), *map(one_line, (cited.case_id, cited.source, cited.by))) for cited in found]
    call.show(found, lambda: print_list(("date", "case", "source", "by"), rows, "There are no such citations."))
