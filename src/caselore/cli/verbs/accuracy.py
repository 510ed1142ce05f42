"""Verbs that measure a job on the casebook's own history, and tune it."""

from typing import TYPE_CHECKING

from caselore import Evaluation, Schema, Tuning
from caselore.cases.format import format_number, pluralize
from caselore.cli.calls import Call, presenter
from caselore.cli.commands import UsageError
from caselore.cli.display import bar, draw, note_lines, table, text
from caselore.cli.terminal import spinner

if TYPE_CHECKING:
    from rich.console import RenderableType


@presenter(file_flags=["--result"])
def evaluate(call: Call) -> None:
    """For calibrate, --result names what is estimated. For suggest, it names a category."""
    with spinner("Evaluating"):
        evaluation = call.run(result=_estimated_result(call))
    call.show(evaluation, lambda: show_evaluation(evaluation))


def show_evaluation(evaluation: Evaluation) -> None:
    """Print the verdict, and then the figures behind it."""
    metric = f">{'estimated ' if evaluation.estimated else ''}{evaluation.metric}"
    scores: list[list[object]] = [
        ["caselore", text(format_number(evaluation.score), "bold")],
        [evaluation.baseline, format_number(evaluation.baseline_score)],
    ]
    gain, low, high = map(format_number, (evaluation.gain, evaluation.low, evaluation.high))
    blocks: list[RenderableType] = [
        text(evaluation.verdict, "bold"),
        "",
        table(["", metric], scores),
        "",
        text(f"Gain {gain} (95% interval {low} to {high})."),
        text(f"Scored on {pluralize(evaluation.cases, 'held-out case')}, by {evaluation.method}."),
    ]
    if evaluation.coverage is not None:
        blocks.append(text(f"The 80% intervals held the truth {evaluation.coverage:.0%} of the time."))
    draw(*blocks, *note_lines(evaluation.notes))


@presenter(file_flags=["--result"])
def tune(call: Call) -> None:
    """For calibrate, --result names what is estimated. For suggest, it names a category."""
    with spinner("Tuning"):
        tuning = call.run(result=_estimated_result(call))
    call.show(tuning, lambda: _show_tuning(tuning, call.book.schema, is_stored=call.file is None))


def _show_tuning(tuning: Tuning, schema: Schema, *, is_stored: bool) -> None:
    if tuning.before is None or tuning.after is None:
        draw(text(f"Not tuned, with {pluralize(tuning.cases, 'case')}. {tuning.note}"))
        return
    settings, job = tuning.settings, f"{tuning.job} for {tuning.result}" if tuning.result else tuning.job
    change = f"{tuning.after / tuning.before - 1:+.0%}" if tuning.before and tuning.kept else ""
    errors = [tuning.metric, f"{tuning.before:.4g}", f"{tuning.after:.4g}", change]
    blocks: list[RenderableType] = [
        text(f"Tuned {job} on {pluralize(tuning.cases, 'case')}. {tuning.note}", "bold"),
        "",
        table(["held out, lower is better", ">before", ">after", ""], [errors]),
        "",
    ]
    if settings.weights:
        declared = {name: part.weight for name, part in schema.parts.items() if part.weight}
        learned = {name: settings.weights.get(name, weight) for name, weight in declared.items()}
        declared_total, learned_total = sum(declared.values()), sum(learned.values()) or 1
        rows = [
            [name, f"{declared[name] / declared_total:.2f}", bar(learned[name] / learned_total, "cyan")]
            for name in sorted(learned, key=lambda name: -learned[name])
        ]
        blocks += [table(["share of weight", ">schema", "learned"], rows), ""]
    weights = "" if settings.weights else "The schema's weights, "
    blocks.append(text(f"{weights}{pluralize(settings.k, 'neighbour')}, shrinkage {settings.shrinkage:g}."))
    if tuning.kept and not is_stored:
        blocks += note_lines(["--from stores nothing. To use these settings, import the file and tune again."])
    draw(*blocks)


@presenter()
def untune(call: Call) -> None:
    was_tuned, job = call.run(), call.arguments["job"]
    summary = f"{job} has its default settings again." if was_tuned else f"{job} was not tuned, so nothing changed."
    call.show(was_tuned, summary)


def _estimated_result(call: Call) -> str | None:
    """What `--result` names. With `--from` it also names the file's columns, so it may repeat, for any job."""
    names = call.file_options.results
    if names and call.file is None and call.arguments["job"] == "suggest":
        return call.reader.feature_name(names[-1])
    if not names or (call.file is not None and call.arguments["job"] != "calibrate"):
        return None
    if call.file is None and len(names) > 1:
        raise UsageError("Give one --result at a time.")
    return call.reader.quantity_name(names[0])
