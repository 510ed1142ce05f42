"""An evaluation: the verdict, then the figures behind it."""

from typing import TYPE_CHECKING

from caselore.cases.wording import count, rounded
from caselore.cli.views.drawing import draw, noted, table, text

if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore.revise.evaluation import Evaluation


def show(evaluation: "Evaluation") -> None:
    metric = f">{'estimated ' if evaluation.estimated else ''}{evaluation.metric}"
    scores: list[list[object]] = [
        ["caselore", text(rounded(evaluation.score), "bold")],
        [evaluation.baseline, rounded(evaluation.baseline_score)],
    ]
    blocks: list[RenderableType] = [
        text(evaluation.verdict, "bold"),
        "",
        table(["", metric], scores),
        "",
        text(
            f"Gain {rounded(evaluation.gain)} (95% interval {rounded(evaluation.low)} to {rounded(evaluation.high)})."
        ),
        text(f"Scored on {count(evaluation.cases, 'held-out case')}, by {evaluation.method}."),
    ]
    if evaluation.coverage is not None:
        blocks.append(text(f"The 80% intervals held the truth {evaluation.coverage:.0%} of the time."))
    draw(*blocks, *noted(evaluation.notes))
