"""Verbs that measure and tune a job on the casebook's own history."""

from typing import TYPE_CHECKING, Annotated

import typer

from caselore.casebook import Casebook
from caselore.cases.format import format_number, pluralize
from caselore.cases.schema import Schema
from caselore.cli import arguments, progress
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.display import bar, draw, noted, table, text
from caselore.cli.sources import Origin
from caselore.cli.terminal import Output
from caselore.cli.verbs.queries import Costs

if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore.revise.tuning import Tuning


def show_tuning(tuning: "Tuning", schema: Schema, *, is_stored: bool) -> None:
    if tuning.before is None or tuning.after is None:
        draw(text(f"Not tuned, with {pluralize(tuning.cases, 'case')}. {tuning.note}"))
        return
    settings, job = tuning.settings, f"{tuning.job} for {tuning.result}" if tuning.result else tuning.job
    change = f"{tuning.after / tuning.before - 1:+.0%}" if tuning.before and tuning.kept else ""
    blocks: list[RenderableType] = [
        text(f"Tuned {job} on {pluralize(tuning.cases, 'case')}. {tuning.note}", "bold"),
        "",
        table(
            ["held out, lower is better", ">before", ">after", ""],
            [[tuning.metric, f"{tuning.before:.4g}", f"{tuning.after:.4g}", change]],
        ),
        "",
    ]
    if settings.weights:
        declared = {name: part.weight for name, part in schema.parts.items() if part.weight}
        learned = {name: settings.weights.get(name, weight) for name, weight in declared.items()}
        before, after = sum(declared.values()), sum(learned.values()) or 1
        rows = [
            [name, f"{declared[name] / before:.2f}", bar(learned[name] / after, "cyan")]
            for name in sorted(learned, key=lambda name: -learned[name])
        ]
        blocks += [table(["share of weight", ">schema", "learned"], rows), ""]
    weights = "" if settings.weights else "The schema's weights, "
    blocks.append(text(f"{weights}{pluralize(settings.k, 'neighbour')}, shrinkage {settings.shrinkage:g}."))
    if tuning.kept and not is_stored:
        blocks += noted(["--from stores nothing. To use these settings, import the file and tune again."])
    draw(*blocks)


if TYPE_CHECKING:
    from rich.console import RenderableType

    from caselore.revise.evaluation import Evaluation


def show_evaluation(evaluation: "Evaluation") -> None:
    metric = f">{'estimated ' if evaluation.estimated else ''}{evaluation.metric}"
    scores: list[list[object]] = [
        ["caselore", text(format_number(evaluation.score), "bold")],
        [evaluation.baseline, format_number(evaluation.baseline_score)],
    ]
    blocks: list[RenderableType] = [
        text(evaluation.verdict, "bold"),
        "",
        table(["", metric], scores),
        "",
        text(
            f"Gain {format_number(evaluation.gain)} "
            f"(95% interval {format_number(evaluation.low)} to {format_number(evaluation.high)})."
        ),
        text(f"Scored on {pluralize(evaluation.cases, 'held-out case')}, by {evaluation.method}."),
    ]
    if evaluation.coverage is not None:
        blocks.append(text(f"The 80% intervals held the truth {evaluation.coverage:.0%} of the time."))
    draw(*blocks, *noted(evaluation.notes))


Job = Annotated[str, typer.Argument(help="route, calibrate or adapt.")]


def tune(job: Job, origin: Origin, output: Output, cost: Costs = None) -> None:
    """Learn a job's weights from the outcomes, and keep them if they win.

    For calibrate, --result names what is estimated.
    """
    with origin.casebook(own_flags=("--result",)) as book:
        with progress.spinner("Tuning"):
            tuning = book.tune(job, _estimated(job, origin, book), arguments.costs(cost, book))
        output.show(tuning, lambda: show_tuning(tuning, book.schema, is_stored=origin.file is None))


def untune(
    job: Job,
    database: Database,
    output: Output,
    result: Annotated[str | None, typer.Option(metavar="NAME", help="For calibrate, what is estimated.")] = None,
) -> None:
    """Go back to a job's default settings."""
    with database.casebook() as book:
        was_tuned = book.untune(job, None if result is None else arguments.estimable(result, book))
    told = f"{job} has its default settings again." if was_tuned else f"{job} was not tuned, so nothing changed."
    output.show({"untuned": was_tuned}, told)


def evaluate(
    job: Job,
    origin: Origin,
    output: Output,
    cost: Costs = None,
    method: Annotated[str | None, typer.Option("--method", metavar="METHOD", help="replay or folds.")] = None,
) -> None:
    """Measure a job on the casebook's own history, beside the obvious baseline.

    For calibrate, --result names what is estimated.
    """
    with origin.casebook(own_flags=("--result",)) as book, progress.spinner("Evaluating"):
        evaluation = book.evaluate(job, _estimated(job, origin, book), arguments.costs(cost, book), method=method)
    output.show(evaluation, lambda: show_evaluation(evaluation))


def _estimated(job: str, origin: Origin, book: Casebook) -> str | None:
    """With `--from`, `--result` also names the file's columns, so any job may have several."""
    named = origin.reading.result
    if not named or (origin.file is not None and job != "calibrate"):
        return None
    if origin.file is None and len(named) > 1:
        raise UsageError("Give one --result at a time.")
    return arguments.estimable(named[0], book)
