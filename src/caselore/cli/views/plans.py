"""A plan: its steps, what was changed and why, then the cases behind it."""

from typing import TYPE_CHECKING

from caselore.cases.wording import count
from caselore.cli.views.drawing import clipped, draw, noted, table, text
from caselore.cli.views.phrases import assignments, one_line

if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore import Match, Plan

_CASES, _IDS = 3, 3


def show(plan: "Plan") -> None:
    blocks: list[RenderableType] = [text("There are no steps to propose.")]
    if plan.steps:
        rows = [
            [place, text(one_line(step.action), "bold"), one_line(step.agent), one_line(assignments(step.params))]
            for place, step in enumerate(plan.steps, 1)
        ]
        headers = [">", "action", *(name * any(row[at] for row in rows) for at, name in ((2, "agent"), (3, "params")))]
        blocks = [text(f"A plan of {count(len(rows), 'step')}:"), "", table(headers, rows)]
    if plan.changes:
        reasons = [
            [each.kind, each.reason + (f" See {one_line(each.precedents[:_IDS])}." if each.precedents else "")]
            for each in plan.changes
        ]
        blocks += ["", text("Changes from the typical plan:"), table(["", ""], reasons, indent=2)]
    blocks += noted(plan.notes)
    if shown := plan.precedents[:_CASES]:
        blocks += ["", text("The most similar cases with a plan:")]
        blocks.append(table(["case", ">similarity", "latest outcome", "plan"], map(_row, shown), indent=2))
    draw(*blocks)


def _row(match: "Match") -> list[object]:
    verdicts = [outcome.success for outcome in match.outcomes if outcome.success is not None]
    verdict = "not judged" if not verdicts else "succeeded" if verdicts[-1] >= 0.5 else "failed"
    actions = clipped([step.action for step in match.case.plan], 80)
    return [clipped(match.case.id, 30), f"{match.similarity:.2f}", verdict, actions]
