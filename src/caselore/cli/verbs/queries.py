"""Verbs that ask about a new problem."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any

import typer

from caselore.casebook import Casebook
from caselore.cases.errors import quote
from caselore.cases.format import pluralize
from caselore.cases.schema import PROBLEM
from caselore.cli import arguments, presenters, progress, terminal
from caselore.cli.arguments import ACTION, AGENT, SAMPLE, Spellings, Where, estimable, parse_where, parse_words
from caselore.cli.commands import UsageError
from caselore.cli.database import Database
from caselore.cli.presenters import show_calibration, show_retrieval, show_routing
from caselore.cli.sources import Origin
from caselore.cli.terminal import Output
from caselore.reuse.route.decision import Routing

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="WORDS", help="The problem text, and features as NAME=VALUE.", show_default=False),
]


@dataclass(frozen=True, kw_only=True)
class Question:
    """A query against an open casebook. `arguments` go to any of its query methods."""

    book: Casebook
    arguments: dict[str, Any]
    spellings: Spellings

    def parts(self) -> dict[str, Any]:
        """The values that are compared, those of a `--like` case included."""
        parts: dict[str, Any] = {}
        if (like := self.arguments["like"]) is not None:
            case = self.book.get(like).case
            parts = {PROBLEM: case.problem, **case.features}
        if self.arguments[PROBLEM] is not None:
            parts[PROBLEM] = self.arguments[PROBLEM]
        return {name: value for name, value in (parts | self.arguments["features"]).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Asking:
    """What is asked, and of which casebook or file."""

    words: Words = None
    like: Annotated[
        str | None, typer.Option("--like", metavar="CASE_ID", help="Ask about this case, and leave it out.")
    ] = None
    where: Where = None
    as_of: Annotated[
        str | None, typer.Option("--as-of", metavar="TIME", help="Use only what was known at this time.")
    ] = None
    origin: Origin

    @contextmanager
    def question(self, *, own_flags: tuple[str, ...] = ()) -> Iterator[Question]:
        with self.origin.casebook(own_flags=own_flags) as book:
            known, spellings = book.schema.features, Spellings(book)
            problem, features = parse_words(self.words or (), known, spellings, f'Casebook "{book.name}"')
            where = parse_where(self.where, known, spellings) or None
            arguments = {PROBLEM: problem, "features": features, "where": where, "as_of": self.as_of, "like": self.like}
            if problem and len(book) and not any(each.case.problem for each in islice(book.scan(), SAMPLE)):
                way = "Pass" if self.origin.file else "Import them with"
                terminal.note(f"Note: The cases have no problem text to compare yours with. {way} --problem COLUMN.")
            yield Question(book=book, arguments=arguments, spellings=spellings)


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
            raise UsageError(f"{quote(name)} is both given and asked for with --result. Drop one.")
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
    output.show({"count": made}, f"Embedded {pluralize(made, 'text')}." if is_wanted else unwanted)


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


Costs = Annotated[
    list[str] | None,
    typer.Option("--cost", metavar="NAME=WEIGHT", help="The success that one unit of a result is worth. Repeatable."),
]


def route(
    asking: Asking,
    output: Output,
    candidate: Annotated[
        list[str] | None, typer.Option(metavar="AGENT", help="Who may take it, if not everyone. Repeatable.")
    ] = None,
    cost: Costs = None,
    explore: Annotated[bool, typer.Option("--explore", help="Sample, so that newcomers get work too.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes --explore repeatable.")] = None,
    show: Show = 3,
    all_parts: AllParts = False,
) -> None:
    """Choose who should take a problem, by how each agent did on similar cases."""
    if seed is not None and not explore:
        raise UsageError("--seed is for sampling, so it needs --explore.")
    with asking.question() as question:
        book, is_kept = question.book, asking.origin.file is None
        routing = book.route(
            **question.arguments,
            candidates=question.spellings.names(AGENT, candidate) or None,
            costs=arguments.costs(cost, book),
            explore=explore,
            seed=seed,
        )
        output.show(
            routing, lambda: show_routing(routing, question.parts(), cases=show, all_parts=all_parts, is_kept=is_kept)
        )


def adapt(
    asking: Asking,
    output: Output,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Who is available, if not everyone. Repeatable.")
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="ACTION", help="A step to omit. Repeatable.")] = None,
) -> None:
    """Compose a plan from the plans of similar cases."""
    with asking.question() as question:
        agents, actions = question.spellings.names(AGENT, agent), question.spellings.names(ACTION, without)
        plan = question.book.adapt(**question.arguments, agents=agents or None, without=actions)
    output.show(plan, lambda: presenters.show_plan(plan))
