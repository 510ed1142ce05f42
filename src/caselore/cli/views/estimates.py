"""A calibration: the estimates, then the cases behind them."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from caselore.cases.wording import count, rounded, within
from caselore.cli.views.drawing import draw, noted, table, text
from caselore.cli.views.matches import precedents

if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore import Calibration


def show_calibration(
    answer: "Calibration",
    asked: Mapping[str, Any],
    wanted: Sequence[str],
    coverage: float,
    *,
    weightless: Collection[str],
    cases: int,
    all_parts: bool,
) -> None:
    # The estimate of a feature that the query gives is only that value again.
    names = list(dict.fromkeys(wanted)) or [name for name in answer.stats if name not in {*asked, *weightless}]
    if not answer.count and not any(name in answer.stats for name in names):
        draw(
            text("No case matches, so there is nothing to estimate from."),
            *(() if answer.stats else noted(answer.notes)),
        )
        return
    summary = f"From {count(answer.count, 'similar case')}" if answer.count else "From the whole casebook"
    if answer.count:
        summary += f" (mean similarity {answer.mean_similarity:.2f})"
    if answer.success_rate is not None:
        summary += f", with {answer.success_rate:.0%} success"
    blocks: list[RenderableType] = [text(f"{summary}:"), ""]
    if names:
        headers = ["", ">estimate", f">{coverage * 100:g}% interval", ">median", ">range seen", ">cases"]
        blocks.append(table(headers, [_row(name, answer) for name in names]))
    else:
        blocks.append(text("No number is left to estimate. Name one with --result NAME."))
    blocks += noted(answer.notes)
    if shown := answer.precedents[:cases]:
        blocks += ["", text(f"The most similar ({len(shown)} of {answer.count:,}):")]
        blocks += precedents(shown, asked, all_parts=all_parts, featured=names)
    draw(*blocks)


def _row(name: str, answer: "Calibration") -> list[Any]:
    if (stat := answer.stats.get(name)) is None:
        return [name, "unknown", "", "", "", 0]
    interval = "unknown" if stat.low is None else f"{rounded(stat.low)} to {rounded(stat.high)}"
    seen = f"{rounded(stat.min)} to {rounded(stat.max)}"
    estimate = rounded(within(stat.estimate, stat.low, stat.high))
    return [name, text(estimate, "bold"), interval, rounded(stat.median), seen, stat.count]
