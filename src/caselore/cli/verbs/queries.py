"""Verbs that ask about a new problem."""

from typing import Annotated

import typer

from caselore.cases.errors import shown
from caselore.cases.schema import PROBLEM
from caselore.cases.wording import count
from caselore.cli import progress
from caselore.cli.asking import Asking, Question
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.terminal import Output
from caselore.cli.views.estimates import show_calibration
from caselore.cli.views.matches import show_retrieval
from caselore.cli.views.routings import show_routing
from caselore.cli.words import estimable
from caselore.reuse.routing.route import Routing

AllParts = Annotated[bool, typer.Option("--all-parts", help="Show every part of a wide breakdown.")]
Show = Annotated[int, typer.Option(min=0, metavar="N", help="How many of the cases to show.")]


def retrieve(
    asking: Asking,
    output: Output,
    k: Annotated[int, typer.Option("-k", min=1, metavar="N", help="How many cases.")] = 5,
    min_similarity: Annotated[float, typer.Option(min=0, max=1, metavar="X", help="Leave out cases less alike.")] = 0,
    rank: Annotated[
        str, typer.Option("--rank", metavar="BY", help="similarity, or usefulness to let feedback and age count.")
    ] = "similarity",
    all_parts: AllParts = False,
) -> None:
    """Find the most similar past cases, and why they match."""
    with asking.question() as question:
        found = question.book.retrieve(**question.arguments, k=k, min_similarity=min_similarity, rank=rank)
        is_kept = asking.origin.file is None
        output.show(found, lambda: show_retrieval(found, question.parts(), all_parts=all_parts, is_kept=is_kept))


def calibrate(
    asking: Asking,
    output: Output,
    k: Annotated[int | None, typer.Option("-k", min=1, metavar="N", help="How many cases to estimate from.")] = None,
    by: Annotated[str | None, typer.Option(metavar="AGENT", help="Count only this agent's outcomes.")] = None,
    coverage: Annotated[float, typer.Option(metavar="X", help="How often the interval should hold.")] = 0.8,
    show: Show = 3,
    all_parts: AllParts = False,
) -> None:
    """Estimate cost, time or success from similar cases.

    --result names what to estimate: a result, or a numeric feature, which is then left out of a --like query.
    """
    with asking.question(own_flags=("--result",)) as question:
        wanted = [_estimable(name, question) for name in asking.origin.reading.result or ()]
        answer = question.book.calibrate(**question.arguments, k=k, agent=by, coverage=coverage)
        weightless = [name for name, feature in question.book.schema.features.items() if not feature.weight]
        output.show(
            answer,
            lambda: show_calibration(
                answer, question.parts(), wanted, coverage, weightless=weightless, cases=show, all_parts=all_parts
            ),
        )


def _estimable(typed: str, question: Question) -> str:
    """The stored name of what is to be estimated. A feature is taken out of the query, which it would give away."""
    book, given = question.book, question.arguments["features"]
    if (name := estimable(typed, book)) in book.schema.features:
        if given.get(name) is not None:
            raise UsageError(f"{shown(name)} is both given and asked for with --result. Drop one.")
        given[name] = None
    return name


def brief(
    asking: Asking,
    output: Output,
    max_chars: Annotated[int, typer.Option(min=1, metavar="N", help="The longest that the text may be.")] = 4000,
) -> None:
    """Write the most useful precedents as text for a prompt."""
    with asking.question() as question:
        text = question.book.brief(**question.arguments, max_chars=max_chars)
    output.show({"brief": text}, text)


def embed(database: Database, output: Output) -> None:
    """Compute the embeddings that are missing. An interrupted run keeps what it has done."""
    with database.casebook() as book, progress.bar("Embedding") as report:
        made = book.embed(report)
        is_wanted = any(getattr(part, "embedder", None) for part in book.schema.parts.values())
    unwanted = 'No text in the schema has an embedder. Set "embedder": "default" on one with caselore schema.'
    output.show({"count": made}, f"Embedded {count(made, 'text')}." if is_wanted else unwanted)


def explain(
    id: Annotated[str, typer.Argument(help="The id that retrieve or route printed.")],
    database: Database,
    output: Output,
    all_parts: AllParts = False,
) -> None:
    """Show a past retrieval or routing as it was decided."""
    with database.casebook() as book:
        found = book.explain(id)
    parts = {PROBLEM: found.query.get(PROBLEM), **found.query.get("features", {})}
    if isinstance(found, Routing):
        output.show(found, lambda: show_routing(found, parts, cases=None, all_parts=all_parts, is_kept=True))
    else:
        output.show(found, lambda: show_retrieval(found, parts, all_parts=all_parts, is_kept=True))
