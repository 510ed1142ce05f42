"""A routing: the choice, each candidate's figures, then the cases behind them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from caselore.cases.wording import phrase, rounded
from caselore.cli.views.drawing import draw, noted, span, table, text
from caselore.cli.views.matches import precedents
from caselore.cli.views.phrases import one_line

if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore.reuse.routing.route import Option, Routing

_NONE = "-"


def show_routing(
    routing: "Routing", asked: Mapping[str, Any], *, cases: int | None, all_parts: bool, is_kept: bool
) -> None:
    is_sampled = routing.probability < 1
    how = f", sampled with a {routing.probability:.0%} chance" if is_sampled else ""
    headers = ["agent", "expected success", "80% interval", ">similar (n)", ">overall (n)"]
    blocks: list[RenderableType] = [
        text(f"Route to {one_line(routing.agent)}{how}.", "bold"),
        "",
        table(headers, [_success(each, routing.agent) for each in routing.options]),
        *_consequences(routing, is_sampled),
    ]
    if routing.costs:
        spent = "".join(f" {'+' if each < 0 else '-'} {abs(each):g} * {name}" for name, each in routing.costs.items())
        blocks += ["", text(f"Ranked by utility: success{spent}")]
    blocks += noted(routing.notes)
    if shown := routing.precedents[:cases]:
        blocks += ["", text("The most similar:"), *precedents(shown, asked, all_parts=all_parts)]
    if is_kept:
        blocks += ["", text(f"Routing {routing.id} at {phrase(routing.at)}", "dim")]
    draw(*blocks)


def _success(option: "Option", chosen: str) -> list[Any]:
    return [
        text(one_line(option.agent), "bold" if option.agent == chosen else ""),
        span(option.low, option.success, option.high).append(f" {option.success:.2f}"),
        f"{option.low:.2f} to {option.high:.2f}",
        _NONE if option.similar is None else f"{option.similar:.2f} ({rounded(option.support)})",
        _NONE if option.overall is None else f"{option.overall:.2f} ({option.count:,})",
    ]


def _consequences(routing: "Routing", is_sampled: bool) -> list["RenderableType"]:
    """A second table, since one of everything would not fit 80 columns."""
    options = routing.options
    names = dict.fromkeys(name for option in options for name in option.results)
    columns = [(f">expected {name}", [rounded(each.results.get(name)) for each in options]) for name in names]
    if routing.costs:
        columns.append((">utility", [f"{each.utility:.3f}" for each in options]))
    if is_sampled:
        columns.append((">chance", [f"{each.probability:.0%}" for each in options]))
    if any(each.precedents for each in options):
        columns.append(("precedents", [one_line(each.precedents[:3] or _NONE) for each in options]))
    rows = zip([one_line(each.agent) for each in options], *(cells for _, cells in columns), strict=True)
    return ["", table(["agent", *(header for header, _ in columns)], rows)] if columns else []
