"""The readable form of each query's answer."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from caselore.cases.format import format_number, format_value, pluralize, round_to_interval
from caselore.cases.results import Match, Part, Retrieval
from caselore.cases.schema import PROBLEM
from caselore.cli.display import (
    BAR,
    assignments,
    bar,
    clipped,
    console,
    draw,
    happened,
    noted,
    one_line,
    span,
    table,
    text,
)

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_PARTS = 8
_INDENT = 3


def show_retrieval(found: Retrieval, asked: Mapping[str, Any], *, all_parts: bool, is_kept: bool) -> None:
    blocks = list(precedents(found.matches, asked, all_parts=all_parts))[1:] or [text("No case matches.")]
    blocks += noted(found.notes)
    if is_kept:
        blocks += ["", text(f"Retrieval {found.id} at {format_value(found.at)}", "dim")]
    draw(*blocks)


def precedents(
    matches: Iterable[Match], asked: Mapping[str, Any], *, all_parts: bool, featured: Sequence[str] = ()
) -> Iterator["RenderableType"]:
    """Each match after an empty line. `featured` names features to show though they were not compared."""
    width = console().width
    for rank, match in enumerate(matches, 1):
        yield ""
        heading = text(f"{rank}. {one_line(match.case.id)}", "bold")
        yield text("").append(heading).append(f"  similarity {match.similarity:.2f}")
        if match.status == "erased":
            yield table([""], [["This case has been erased."]], indent=_INDENT)
            continue
        if story := _story(match, featured):
            yield table(["", ""], [[text(label, "dim"), one_line(told)] for label, told in story], indent=_INDENT)
        if match.breakdown:
            yield _breakdown(match, asked, width, all_parts)


def _story(match: Match, featured: Sequence[str]) -> list[tuple[str, Any]]:
    case, earlier = match.case, len(match.outcomes) - 2
    lines = [
        ("problem", case.problem),
        ("solution", case.solution),
        ("plan", " > ".join(step.action for step in case.plan)),
        ("actual", assignments({name: case.features[name] for name in featured if name in case.features})),
        ("outcome", f"({pluralize(earlier, 'earlier one')})" if earlier > 0 else None),
        *(("outcome", happened(outcome)) for outcome in match.outcomes[-2:]),
    ]
    return [(label, told) for label, told in lines if told not in (None, "")]


def _breakdown(match: Match, asked: Mapping[str, Any], width: int, all_parts: bool) -> "RenderableType":
    parts = dict(match.breakdown)
    names = list(parts) if all_parts else _telling(parts)
    stored = {PROBLEM: match.case.problem, **match.case.features}
    left = min(max(len(name) for name in parts), width // 4)
    # What remains beside the name, the bar with its number, the weight and the four gaps.
    room = max(width - _INDENT - max(left, 8) - (BAR + 5) - 6 - 8, 12)
    rows: list[list[Any]] = []
    for name in names:
        part = parts.pop(name)
        value = text("missing", "dim") if part.missing else clipped(stored.get(name), room // 2)
        query = clipped(asked.get(name), room // 2)
        rows.append([clipped(name, left), bar(part.similarity), f"{part.weight:.0%}", query, value])
    if weight := sum(part.weight for part in parts.values()):
        mean = sum(part.similarity * part.weight for part in parts.values()) / weight
        rows.append([text(f"{len(parts)} more", "dim"), bar(mean), f"{weight:.0%}", "", ""])
    return table(["part    ", "similarity", ">weight", "query", "case"], rows, indent=_INDENT)


def _telling(parts: Mapping[str, Part]) -> list[str]:
    """Of a wide breakdown, the parts that add most to the similarity and those that cost it most."""
    names = [name for name, part in parts.items() if part.weight]
    if len(names) <= MOST_PARTS + 1:
        return names
    costliest = sorted(names, key=lambda name: parts[name].weight * (parts[name].similarity - 1))
    against = [name for name in costliest[: MOST_PARTS // 2] if parts[name].similarity < 0.995]
    best = sorted(names, key=lambda name: -parts[name].weight * parts[name].similarity)
    return [name for name in best if name not in against][: MOST_PARTS - len(against)] + against[::-1]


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
    summary = f"From {pluralize(answer.count, 'similar case')}" if answer.count else "From the whole casebook"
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
    interval = "unknown" if stat.low is None else f"{format_number(stat.low)} to {format_number(stat.high)}"
    seen = f"{format_number(stat.min)} to {format_number(stat.max)}"
    estimate = format_number(round_to_interval(stat.estimate, stat.low, stat.high))
    return [name, text(estimate, "bold"), interval, format_number(stat.median), seen, stat.count]


if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore.reuse.route.decision import Option, Routing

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
        blocks += ["", text(f"Routing {routing.id} at {format_value(routing.at)}", "dim")]
    draw(*blocks)


def _success(option: "Option", chosen: str) -> list[Any]:
    return [
        text(one_line(option.agent), "bold" if option.agent == chosen else ""),
        span(option.low, option.success, option.high).append(f" {option.success:.2f}"),
        f"{option.low:.2f} to {option.high:.2f}",
        _NONE if option.similar is None else f"{option.similar:.2f} ({format_number(option.support)})",
        _NONE if option.overall is None else f"{option.overall:.2f} ({option.count:,})",
    ]


def _consequences(routing: "Routing", is_sampled: bool) -> list["RenderableType"]:
    """A second table, since one of everything would not fit 80 columns."""
    options = routing.options
    names = dict.fromkeys(name for option in options for name in option.results)
    columns = [(f">expected {name}", [format_number(each.results.get(name)) for each in options]) for name in names]
    if routing.costs:
        columns.append((">utility", [f"{each.utility:.3f}" for each in options]))
    if is_sampled:
        columns.append((">chance", [f"{each.probability:.0%}" for each in options]))
    if any(each.precedents for each in options):
        columns.append(("precedents", [one_line(each.precedents[:3] or _NONE) for each in options]))
    rows = zip([one_line(each.agent) for each in options], *(cells for _, cells in columns), strict=True)
    return ["", table(["agent", *(header for header, _ in columns)], rows)] if columns else []


if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore import Match, Plan

_CASES, _IDS = 3, 3


def show_plan(plan: "Plan") -> None:
    blocks: list[RenderableType] = [text("There are no steps to propose.")]
    if plan.steps:
        rows = [
            [place, text(one_line(step.action), "bold"), one_line(step.agent), one_line(assignments(step.params))]
            for place, step in enumerate(plan.steps, 1)
        ]
        headers = [">", "action", *(name * any(row[at] for row in rows) for at, name in ((2, "agent"), (3, "params")))]
        blocks = [text(f"A plan of {pluralize(len(rows), 'step')}:"), "", table(headers, rows)]
    if plan.changes:
        reasons = [
            [each.kind, each.reason + (f" See {one_line(each.precedents[:_IDS])}." if each.precedents else "")]
            for each in plan.changes
        ]
        blocks += ["", text("Changes from the typical plan:"), table(["", ""], reasons, indent=2)]
    blocks += noted(plan.notes)
    if shown := plan.precedents[:_CASES]:
        blocks += ["", text("The most similar cases with a plan:")]
        blocks.append(table(["case", ">similarity", "latest outcome", "plan"], map(_plan_row, shown), indent=2))
    draw(*blocks)


def _plan_row(match: "Match") -> list[object]:
    verdicts = [outcome.success for outcome in match.outcomes if outcome.success is not None]
    verdict = "not judged" if not verdicts else "succeeded" if verdicts[-1] >= 0.5 else "failed"
    actions = clipped([step.action for step in match.case.plan], 80)
    return [clipped(match.case.id, 30), f"{match.similarity:.2f}", verdict, actions]
