"""Verbs that show how cases are used, and verbs that hide, erase and revise them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any

from caselore import RuleChange, Signal, Usage, admin
from caselore.cases.errors import InputError
from caselore.cases.format import format_value, pluralize
from caselore.cases.records import PASS_MARK
from caselore.cli.calls import Call, presenter
from caselore.cli.commands import Argument, Option, UsageError
from caselore.cli.display import format_day, one_line, print_columns, print_list
from caselore.cli.terminal import Output, confirm, echo, warn

Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]

_ADVICE = {
    "NEVER_RETRIEVED": "Reword them as people would ask, or retire them.",
    "HIGH_RETRIEVAL_LOW_QUALITY": "Rewrite or retire them.",
    "STALE": "Check that they still hold.",
    "NEVER_CITED": "Check that they answer the questions that find them.",
    "NEAR_DUPLICATE": "Merge or supersede them.",
}
# A change names up to two ids, which are needed whole.
_MAX_CHANGE_CHARS = 2000


# How cases are used


@presenter()
def signals(call: Call) -> None:
    found = call.run()
    call.show(found, lambda: show_signals(found))


def show_signals(signals: Sequence[Signal], more_cells: Callable[[str], Sequence[str]] = lambda _: ()) -> None:
    """Print signals by kind, each kind with its advice. `more_cells` gives further columns for a case's id."""
    for kind, group in groupby(signals, attrgetter("kind")):
        rows = [
            (f"  {one_line(signal.case_id)}", _format_evidence(kind, signal.evidence), *more_cells(signal.case_id))
            for signal in group
        ]
        echo(f"{kind}: {pluralize(len(rows), 'case')}. {_ADVICE[kind]}")
        print_columns(rows)
        echo("")
    echo(f"{pluralize(len(signals), 'signal')}." if signals else "No case needs attention.")


def _format_evidence(kind: str, evidence: Mapping[str, Any]) -> str:
    if kind == "NEAR_DUPLICATE":
        return f"overlaps {one_line(evidence['of'])} by {evidence['overlap']:.0%}"
    if kind == "NEVER_RETRIEVED":
        return f"{pluralize(evidence['age_days'], 'day')} old"
    found = f"found {pluralize(evidence['retrievals'], 'time')}"
    if kind == "HIGH_RETRIEVAL_LOW_QUALITY":
        return f"{found}; {evidence['low_ratings']:,} of {pluralize(evidence['ratings'], 'rating')} below {PASS_MARK}"
    return f"{found}, last on {format_day(evidence['last_retrieved'])}"


@presenter()
def usage(call: Call) -> None:
    usages = call.run()
    headers = ("case", "usefulness", "confidence", "cited", "retrieved", "last")
    call.show(usages, lambda: print_list(headers, list(map(_usage_row, usages)), "There are no active cases."))


def _usage_row(usage: Usage) -> tuple[str, ...]:
    return (
        one_line(usage.case_id),
        format_usefulness(usage),
        f"{usage.confidence:.2f} ({usage.outcome_count:,})",
        f"{usage.citations:,}",
        f"{usage.retrievals:,}",
        format_day(usage.last_retrieved),
    )


def format_usefulness(usage: Usage) -> str:
    """A case's usefulness, with the number of ratings behind it."""
    outdated = f", {usage.outdated_count:,} before a rewrite" if usage.outdated_count else ""
    return f"{usage.usefulness:.2f} ({usage.feedback_count:,}{outdated})"


# Hiding and erasing


@presenter(rename={"id": "case_id"})
def retire(call: Call) -> None:
    entry = call.run()
    call.show(entry, f"Case {entry.case.id} is retired. caselore reinstate brings it back.")


@presenter()
def supersede(call: Call) -> None:
    entry = call.run()
    call.show(entry, f"Case {entry.case.id} is superseded by {entry.superseded_by}. caselore reinstate brings it back.")


@presenter(rename={"id": "case_id"})
def reinstate(call: Call) -> None:
    entry = call.run()
    call.show(entry, f"Case {entry.case.id} is active.")


@presenter(rename={"id": "case_ids"})
def erase(call: Call, yes: Yes = False) -> None:
    """On a terminal, it asks first."""
    ids = list(dict.fromkeys(call.arguments["id"]))
    if not yes and sys.stdin.isatty():
        for case_id in ids:
            # A mistyped id is reported before the question.
            call.book.get(case_id)
        confirm(f'Erase {", ".join(ids)} from "{call.book.name}" for good?')
    call.run(id=ids)
    leftovers = admin.leftovers(call.lore, call.book.name)
    show_removal(call.output, {"erased": ids}, f"Erased {pluralize(len(ids), 'case')}.", leftovers)


def show_removal(output: Output, removed: dict[str, Any], summary: str, leftovers: admin.Leftovers) -> None:
    """Print what was removed for good, and where copies of it may remain."""
    if leftovers.warning:
        warn(f"Warning: {leftovers.warning}")
    lines = [summary, *filter(None, [leftovers.traces])]
    if leftovers.snapshots:
        lines += ["Snapshots are not changed, so these may still hold what was removed:", *leftovers.snapshots]
    remains = {"snapshots": leftovers.snapshots, "traces": leftovers.traces}
    output.show(removed | {name: value for name, value in remains.items() if value}, "\n".join(lines))


# Revising by rule


@presenter()
def revise(
    call: Call,
    rules: Annotated[str | None, Argument(help="A YAML or JSON file. Leave out to use the stored rules.")] = None,
    store: Annotated[bool, Option(help="Also keep these rules for later runs.")] = False,
) -> None:
    from caselore.revise.rules.language import read_rules

    dry_run = call.arguments["dry_run"]
    if store and rules is None:
        raise UsageError("--store needs a rules file.")
    if store and dry_run:
        raise UsageError("--dry-run writes nothing, so it cannot go with --store. Leave one out.")
    if rules is None and "rules" not in call.book.state:
        raise InputError("There are no stored rules. Give a file, and keep it with: caselore revise RULES --store")
    parsed_rules = None if rules is None else read_rules(rules)
    made = call.run(rules=parsed_rules)
    if not made:
        summary = "Nothing to change."
    elif dry_run:
        summary = f"Would make {pluralize(len(made), 'change')}. Nothing was written."
    else:
        summary = f"Made {pluralize(len(made), 'change')}. caselore unrevise ID reverses one."
    if store:
        call.book.state["rules"] = parsed_rules
        summary += " The rules are stored."
    call.show(made, lambda: _show_changes(made, summary))


@presenter()
def changes(call: Call) -> None:
    made = call.run()
    summary = f"{pluralize(len(made), 'change')}, {sum(change.undone for change in made):,} undone."
    call.show(made, lambda: _show_changes(made, summary))


@presenter()
def unrevise(call: Call) -> None:
    """caselore changes lists their ids."""
    undone = call.run()
    summary = f"Undid {pluralize(len(undone), 'change')}. Rules will not redo one until its case has new evidence."
    call.show(undone, lambda: _show_changes(undone, summary))


def _show_changes(changes: Sequence[RuleChange], summary: str) -> None:
    for change in changes:
        # The changes of a dry run have no id.
        stamp = f"{change.id}  {format_day(change.at)}  " if change.id else ""
        echo(f"{stamp}{one_line(_format_change(change), _MAX_CHANGE_CHARS)}{' (undone)' if change.undone else ''}")
        echo(f"    {one_line(change.reason)}")
    echo(f"\n{summary}" if changes else summary)


def _format_change(change: RuleChange) -> str:
    if change.action == "retire":
        return f"retire {change.case_id}"
    if change.action == "supersede":
        return f"supersede {change.case_id} by {change.after['superseded_by']}"
    ((name, value),) = change.after.items()
    before = format_value(change.before[name]) or "nothing"
    return f"set {name} of {change.case_id} from {before} to {format_value(value)}"
