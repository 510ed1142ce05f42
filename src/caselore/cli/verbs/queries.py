"""Verbs that ask about a new problem."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from caselore import Calibration, Explanation, Lesson, Match, Option, Plan, Retrieval, Routing, Schema, Suggestion
from caselore.cases.errors import quote
from caselore.cases.format import (
    escape_controls,
    estimates_to_show,
    format_number,
    format_value,
    pluralize,
    round_to_interval,
)
from caselore.cases.records import PASS_MARK
from caselore.cases.schema import PROBLEM
from caselore.cli.calls import Call, presenter
from caselore.cli.commands import UsageError
from caselore.cli.display import clipped, draw, format_pairs, interval_bar, note_lines, one_line, table, text
from caselore.cli.precedents import AllParts, Show, precedent_blocks
from caselore.cli.terminal import progress_bar, warn
from caselore.cli.verbs.suggestions import show_questions, show_suggestion

if TYPE_CHECKING:
    from rich.console import RenderableType

# How many precedents are shown, or named in a table's cell.
_FEW = 3
_NO_FIGURE = "-"


@presenter()
def retrieve(call: Call, all_parts: AllParts = False) -> None:
    retrieval = call.run()
    call.show(retrieval, lambda: _show_retrieval(retrieval, call.query_parts(), all_parts, call.is_logged))


def _show_retrieval(retrieval: Retrieval, query: Mapping[str, Any], all_parts: bool, is_logged: bool) -> None:
    blocks = list(precedent_blocks(retrieval.matches, query, all_parts=all_parts))[1:] or [text("No case matches.")]
    blocks += note_lines(retrieval.notes)
    if is_logged:
        blocks += ["", text(f"Retrieval {retrieval.id} at {format_value(retrieval.at)}", "dim")]
    draw(*blocks)


@presenter()
def brief(call: Call) -> None:
    prompt_text = call.run()
    if not call.query_parts():
        warn("Note: There is nothing to compare cases with. Give a problem, NAME=VALUE or --like ID.")
    call.show(prompt_text, prompt_text)


@presenter()
def lessons(call: Call) -> None:
    found = call.run()
    call.show(found, lambda: _show_lessons(found))
    if len(found) == call.arguments["k"]:
        warn(f"Note: There may be more lessons than these {len(found)}. Ask for more with -k.")


def _show_lessons(found: Sequence[Lesson]) -> None:
    blocks: list[RenderableType] = []
    for number, lesson in enumerate(found, 1):
        first_line, *other_lines = lesson.text.splitlines()
        case_ids = one_line([match.case.id for match in lesson.precedents])
        blocks += ["", text(f"{number}. {first_line}", "bold"), *(text(f"   {line}") for line in other_lines)]
        blocks.append(text(" ".join([f"   See {case_ids}.", *lesson.notes]), "dim"))
    draw(*(blocks[1:] or [text("No past step met such an error.")]))


@presenter()
def examples(call: Call) -> None:
    messages = call.run()
    turns = "\n\n".join(f"{message['role']}: {message['content']}" for message in messages)
    call.show(messages, turns or "No similar case has a solution that worked.")


# --agent names a file's column, so the agent to count goes by another name.
@presenter(rename={"agent": "by"}, file_flags=["--result"])
def calibrate(call: Call, show: Show = _FEW, all_parts: AllParts = False) -> None:
    """--result names what to estimate: a result, or a numeric feature, which is then left out of a --like query."""
    query_features, schema = call.arguments["features"], call.book.schema
    wanted = list(dict.fromkeys(map(call.reader.quantity_name, call.file_options.results or ())))
    for name in wanted:
        if query_features.get(name) is not None:
            raise UsageError(f"{quote(name)} is both given and asked for with --result. Drop one.")
        if name in schema.features:
            # In the query, it would give the answer away.
            query_features[name] = None
    calibration = call.run()
    query = call.query_parts()
    names = wanted or estimates_to_show(calibration.stats, query, schema.features)
    interval = f"{call.arguments['coverage'] * 100:g}% interval"
    call.show(calibration, lambda: _show_calibration(calibration, query, names, interval, show, all_parts))


def _show_calibration(
    calibration: Calibration,
    query: Mapping[str, Any],
    names: Sequence[str],
    interval: str,
    cases: int | None,
    all_parts: bool,
) -> None:
    if not calibration.count and not any(name in calibration.stats for name in names):
        notes = () if calibration.stats else calibration.notes
        draw(text("No case matches, so there is nothing to estimate from."), *note_lines(notes))
        return

    summary = "From the whole casebook"
    if calibration.count:
        summary = f"From {pluralize(calibration.count, 'similar case')}"
        summary += f" (mean similarity {calibration.mean_similarity:.2f})"
    if calibration.success_rate is not None:
        summary += f", with {calibration.success_rate:.0%} success"
    blocks: list[RenderableType] = [text(f"{summary}:"), ""]
    if names:
        headers = ["", ">estimate", f">{interval}", ">median", ">range seen", ">cases"]
        blocks.append(table(headers, [_estimate_row(name, calibration) for name in names]))
    else:
        blocks.append(text("No number is left to estimate. Name one with --result NAME."))
    blocks += note_lines(calibration.notes)
    if nearest := calibration.precedents[:cases]:
        blocks += ["", text(f"The most similar ({len(nearest)} of {calibration.count:,}):")]
        blocks += precedent_blocks(nearest, query, all_parts=all_parts, estimated=names)
    draw(*blocks)


def _estimate_row(name: str, calibration: Calibration) -> list[Any]:
    if (stat := calibration.stats.get(name)) is None:
        return [name, "unknown", "", "", "", 0]
    interval = "unknown" if stat.low is None else f"{format_number(stat.low)} to {format_number(stat.high)}"
    seen = f"{format_number(stat.min)} to {format_number(stat.max)}"
    estimate = format_number(round_to_interval(stat.estimate, stat.low, stat.high))
    return [name, text(estimate, "bold"), interval, format_number(stat.median), seen, stat.count]


@presenter(positional=["job", "rows"])
def batch(call: Call) -> None:
    """ROWS is a file, such as a CSV. The answers are printed as CSV, or with --json as JSON."""
    from caselore.files.queries import read_queries

    cases = [case for path in call.typed["rows"] for case in read_queries(path, call.book)]
    call.typed["rows"] = None
    with progress_bar("Answering") as report:
        answers = call.run(rows=cases, progress=report)
    call.show(answers, lambda: _print_csv(answers))


def _print_csv(rows: Sequence[Mapping[str, Any]]) -> None:
    import csv

    from caselore.files.formats.delimited import format_cell

    columns, writer = list(dict.fromkeys(name for row in rows for name in row)), csv.writer(sys.stdout)
    lines: list[Sequence[Any]] = [columns, *([_plain_cell(name, row.get(name)) for name in columns] for row in rows)]
    for cells in lines:
        writer.writerow("" if cell is None else escape_controls(format_cell("solution", cell)) for cell in cells)


def _plain_cell(column: str, value: Any) -> Any:
    """Part of an answer as a spreadsheet shows it well: a list as plain text, and a figure without its noise."""
    if column == "options":
        return (
            "; ".join(f"{_plain_cell('value', option['value'])} ({option['probability']:.0%})" for option in value)
            or None
        )
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {_plain_cell('value', item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return (" " if column == "notes" else "; ").join(str(_plain_cell("value", item)) for item in value) or None
    if isinstance(value, float) and column != "value":
        return round(value, 2) if abs(value) >= 1000 else float(f"{value:.6g}")
    return value


@presenter()
def route(call: Call, show: Show = _FEW, all_parts: AllParts = False) -> None:
    if call.typed["seed"] is not None and not call.typed["explore"]:
        raise UsageError("--seed is for sampling, so it needs --explore.")
    routing = call.run()
    call.show(routing, lambda: _show_routing(routing, call.query_parts(), show, all_parts, call.is_logged))


def _show_routing(
    routing: Routing, query: Mapping[str, Any], cases: int | None, all_parts: bool, is_logged: bool
) -> None:
    is_sampled = routing.probability < 1
    fallbacks = "".join(f" If that fails, try {one_line(agent)}." for agent in routing.order[1:])
    chance = f", sampled with a {routing.probability:.0%} chance" if is_sampled else ""
    headers = ["agent", "expected success", "80% interval", ">similar (n)", ">overall (n)"]
    blocks: list[RenderableType] = [
        text(f"Route to {one_line(routing.agent)}{chance}.{fallbacks}", "bold"),
        "",
        table(headers, [_success_row(option, routing.agent) for option in routing.options]),
        *_results_table(routing, is_sampled),
    ]
    if routing.costs:
        terms = (f" {'+' if cost < 0 else '-'} {abs(cost):g} * {name}" for name, cost in routing.costs.items())
        blocks += ["", text(f"Ranked by utility: success{''.join(terms)}")]
    blocks += note_lines(routing.notes)
    if nearest := routing.precedents[:cases]:
        blocks += ["", text("The most similar:"), *precedent_blocks(nearest, query, all_parts=all_parts)]
    if is_logged:
        blocks += ["", text(f"Routing {routing.id} at {format_value(routing.at)}", "dim")]
    draw(*blocks)


def _success_row(option: Option, chosen: str) -> list[Any]:
    return [
        text(one_line(option.agent), "bold" if option.agent == chosen else ""),
        interval_bar(option.low, option.success, option.high).append(f" {option.success:.2f}"),
        f"{option.low:.2f} to {option.high:.2f}",
        _NO_FIGURE if option.similar is None else f"{option.similar:.2f} ({format_number(option.support)})",
        _NO_FIGURE if option.overall is None else f"{option.overall:.2f} ({option.count:,})",
    ]


def _results_table(routing: Routing, is_sampled: bool) -> list["RenderableType"]:
    """Each agent's expected results, utility, chance and precedents. One table of everything would pass 80 columns."""
    options = routing.options
    names = dict.fromkeys(name for option in options for name in option.results)
    columns = [(f">expected {name}", [format_number(option.results.get(name)) for option in options]) for name in names]
    if routing.costs:
        columns.append((">utility", [f"{option.utility:.3f}" for option in options]))
    if is_sampled:
        columns.append((">chance", [f"{option.probability:.0%}" for option in options]))
    if any(option.precedents for option in options):
        columns.append(("precedents", [one_line(option.precedents[:_FEW] or _NO_FIGURE) for option in options]))
    rows = zip([one_line(option.agent) for option in options], *(cells for _, cells in columns), strict=True)
    return ["", table(["agent", *(header for header, _ in columns)], rows)] if columns else []


@presenter()
def adapt(call: Call) -> None:
    plan = call.run()
    call.show(plan, lambda: show_plan(plan))


def show_plan(plan: Plan) -> None:
    """Print a plan's steps, what was changed and why, and the cases behind it."""
    blocks: list[RenderableType] = [text("There are no steps to propose.")]
    if plan.steps:
        rows = [
            [number, text(one_line(step.action), "bold"), one_line(step.agent), one_line(format_pairs(step.params))]
            for number, step in enumerate(plan.steps, 1)
        ]
        agent_header = "agent" if any(step.agent for step in plan.steps) else ""
        params_header = "params" if any(step.params for step in plan.steps) else ""
        steps = table([">", "action", agent_header, params_header], rows)
        blocks = [text(f"A plan of {pluralize(len(rows), 'step')}:"), "", steps]
    if plan.next:
        options = (f"{one_line(step.action or 'finished')} {step.probability:.0%}" for step in plan.next[:_FEW])
        blocks += ["", text(f"Next: {', '.join(options)}")]
    if plan.success is not None:
        blocks.append(text(f"Expected success: {plan.success:.0%}"))
    if plan.changes:
        reasons = [
            [change.kind, change.reason + (f" See {one_line(change.precedents[:_FEW])}." if change.precedents else "")]
            for change in plan.changes
        ]
        blocks += ["", text("Changes from the typical plan:"), table(["", ""], reasons, indent=2)]
    blocks += note_lines(plan.notes)
    if nearest := plan.precedents[:_FEW]:
        blocks += ["", text("The most similar cases with a plan:")]
        blocks.append(table(["case", ">similarity", "latest outcome", "plan"], map(_plan_row, nearest), indent=2))
    draw(*blocks)


def _plan_row(match: Match) -> list[object]:
    verdicts = [outcome.success for outcome in match.outcomes if outcome.success is not None]
    verdict = "not judged" if not verdicts else "succeeded" if verdicts[-1] >= PASS_MARK else "failed"
    actions = clipped([step.action for step in match.case.plan], width=80)
    return [clipped(match.case.id, width=30), f"{match.similarity:.2f}", verdict, actions]


@presenter()
def suggest(call: Call, show: Show = 1, all_parts: AllParts = False) -> None:
    suggestion = call.run()
    call.show(suggestion, lambda: show_suggestion(suggestion, call.query_parts(), show, all_parts))


@presenter()
def questions(call: Call) -> None:
    found = call.run()
    call.show(found, lambda: show_questions(found))


@presenter()
def explain(call: Call, all_parts: AllParts = False) -> None:
    answer = call.run()
    query = {PROBLEM: answer.query.get(PROBLEM), **answer.query.get("features", {})}
    if isinstance(answer, Routing):
        call.show(answer, lambda: _show_routing(answer, query, None, all_parts, is_logged=True))
    elif isinstance(answer, Explanation) and answer.answer is not None:
        call.show(answer, lambda: _show_explanation(answer, query, call.book.schema, all_parts))
    else:
        call.show(answer, lambda: _show_retrieval(answer, query, all_parts, is_logged=True))


def _show_explanation(explanation: Explanation, query: Mapping[str, Any], schema: Schema, all_parts: bool) -> None:
    match answer := explanation.answer:
        case Suggestion():
            show_suggestion(answer, query, None, all_parts)
        case Plan():
            show_plan(answer)
        case Calibration():
            names = estimates_to_show(answer.stats, query, schema.features)
            _show_calibration(answer, query, names, "interval", None, all_parts)
    draw("", text(f"{type(answer).__name__} {explanation.id} at {format_value(explanation.at)}", "dim"))
