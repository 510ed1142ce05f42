"""The changes that rules make, each with its reason. Plain lines, since a run may make many thousands."""

from collections.abc import Sequence

from caselore.cases.wording import phrase
from caselore.cli import terminal
from caselore.cli.views.phrases import one_line
from caselore.revise.rules import RuleChange


def show_changes(changes: Sequence[RuleChange], summary: str) -> None:
    for change in changes:
        logged = f"{change.id}  {phrase(change.at)[:10]}  " if change.id else ""
        terminal.say(f"{logged}{one_line(_done(change), 2000)}{' (undone)' if change.undone else ''}")
        terminal.say(f"    {one_line(change.reason)}")
    terminal.say(f"\n{summary}" if changes else summary)


def _done(change: RuleChange) -> str:
    if change.action == "retire":
        return f"retire {change.case_id}"
    if change.action == "supersede":
        return f"supersede {change.case_id} by {change.after['superseded_by']}"
    ((name, value),) = change.after.items()
    return f"set {name} of {change.case_id} from {phrase(change.before[name]) or 'nothing'} to {phrase(value)}"
