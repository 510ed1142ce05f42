"""Verbs that learn from a casebook's own history, and measure against it."""

from typing import Annotated

import typer

from caselore.casebook import Casebook
from caselore.cli import progress, words
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.origin import Origin
from caselore.cli.terminal import Output
from caselore.cli.verbs.deciding import Costs
from caselore.cli.views import evaluations
from caselore.cli.views.tunings import show_tuning

Job = Annotated[str, typer.Argument(help="route, calibrate or adapt.")]


def tune(job: Job, origin: Origin, output: Output, cost: Costs = None) -> None:
    """Learn a job's weights from the outcomes, and keep them if they win.

    For calibrate, --result names what is estimated.
    """
    with origin.casebook(own_flags=("--result",)) as book:
        with progress.spinner("Tuning"):
            tuning = book.tune(job, _estimated(job, origin, book), words.costs(cost, book))
        output.show(tuning, lambda: show_tuning(tuning, book.schema, is_stored=origin.file is None))


def untune(
    job: Job,
    database: Database,
    output: Output,
    result: Annotated[str | None, typer.Option(metavar="NAME", help="For calibrate, what is estimated.")] = None,
) -> None:
    """Go back to a job's default settings."""
    with database.casebook() as book:
        was_tuned = book.untune(job, None if result is None else words.estimable(result, book))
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
        evaluation = book.evaluate(job, _estimated(job, origin, book), words.costs(cost, book), method=method)
    output.show(evaluation, lambda: evaluations.show(evaluation))


def _estimated(job: str, origin: Origin, book: Casebook) -> str | None:
    """With `--from`, `--result` also names the file's columns, so any job may have several."""
    named = origin.reading.result
    if not named or (origin.file is not None and job != "calibrate"):
        return None
    if origin.file is None and len(named) > 1:
        raise UsageError("Give one --result at a time.")
    return words.estimable(named[0], book)
