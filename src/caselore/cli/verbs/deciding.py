"""Verbs that decide who takes a problem, and by which steps."""

from typing import Annotated

import typer

from caselore.cli import words
from caselore.cli.asking import Asking
from caselore.cli.commands import UsageError
from caselore.cli.spellings import ACTION, AGENT
from caselore.cli.terminal import Output
from caselore.cli.verbs.queries import AllParts, Show
from caselore.cli.views import plans
from caselore.cli.views.routings import show_routing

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
            costs=words.costs(cost, book),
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
    output.show(plan, lambda: plans.show(plan))
