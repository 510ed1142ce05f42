"""Making a routing: the forecasts and the policy put together, with each candidate's figures and the notes."""

import zlib
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError
from caselore.cases.times import from_micros
from caselore.retrieve.arrays import Array
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.view import Found, View
from caselore.reuse import notes
from caselore.reuse.neighbours import SUCCESS
from caselore.reuse.route import caveats
from caselore.reuse.route.assignment import Shares, overall_shares, work_shares
from caselore.reuse.route.decision import Option, Request, Routing, check_costs
from caselore.reuse.route.forecast import MAX_PRECEDENTS, UNKNOWN_AGENT, Forecaster, Forecasts
from caselore.reuse.route.policy import Policy, Prospects, round_figure

# The normal quantile for a two-sided interval of the options' `COVERAGE`.
_Z_80 = 1.2816
# With less support, a rate on similar cases would be that of barely related ones.
_MIN_SUPPORT_FOR_RATE = 0.05
# How many outcomes on such cases that agent's record on other work is then worth.
_OTHER_WORK_EVIDENCE = 3


def route(view: View, request: Request) -> tuple[Routing, Array]:
    """The decision for one query, and the rows of its precedents.

    Raises:
        InputError: If there are no candidates, or the costs are wrong.
    """
    router = Router(QueryBlock([view]), request)
    return router.routing(router.choose(0))


class AgentChoice(NamedTuple):
    """The choice for one query of a block. Agents go by their place in `Router.names`.

    Attributes:
        place: The query's place in the block.
        policy: The candidates' figures and their ranking.
        order: Whom to try, in turn.
        chances: Each agent's chance of being the first.
        intervals: The lower and the upper ends of the agents' intervals for success.
        precedents: The nearest cases that someone has tried.
        notes: Where the evidence is thin.
    """

    place: int
    policy: Policy
    order: list[int]
    chances: Array
    intervals: tuple[Array, Array]
    precedents: Found
    notes: list[str]


class Router:
    """The decisions for a block of queries.

    Attributes:
        names: The candidates, and then the agents who have failed.
    """

    def __init__(self, block: QueryBlock, request: Request) -> None:
        self._block, self._request, view = block, request, block.view
        self._costs, self._forecaster = check_costs(request.costs, view.settings.results), Forecaster(block)
        self._forecasts = self._forecaster.forecasts()
        self.names = [*_candidates(view, request, self._forecaster.n_agents), *request.tried]
        codes = map(view.index.outcomes.agent_names.code, self.names)
        self._codes = np.array([UNKNOWN_AGENT if code is None else code + 1 for code in codes])
        self._spelling_notes = list(caveats.spelling_notes(view, self.names, self._codes))

    @cached_property
    def _shares(self) -> list[Shares]:
        return work_shares(self._block, self._forecaster.tuned, self._forecaster.n_agents)

    def choose(self, place: int) -> AgentChoice:
        view, forecasts, request, codes = self._block.views[place], self._forecasts[place], self._request, self._codes
        after_failure = partial(self._forecaster.after_failure, place)
        policy = Policy(
            forecasts, after_failure, view.schema.prior, codes, len(request.tried), self._costs, request.tries
        )
        policy.rank(lambda: self._shares[place], is_open=request.candidates is None, explore=request.explore)
        rng = np.random.default_rng(_mix_seed(request.seed, view, forecasts)) if request.explore else None
        order, chances = policy.choose(rng)

        # With nothing judged, the precedents are the cases that agents merely took.
        neighbours = self._forecaster.neighbours.of(place)
        if policy.shares and not len(neighbours.rows):
            neighbours = policy.shares.neighbours
        precedents = neighbours.part(slice(MAX_PRECEDENTS))
        ranked = {self.names[agent]: int(codes[agent]) for agent in policy.ranking if policy.eligible[agent]}
        sentences = [
            *notes.query_notes(view, precedents.rows, self._forecaster.tuned.weights),
            *caveats.no_precedent_notes(view, precedents.rows, forecasts),
            *caveats.choice_notes(self.names, policy, order),
            *caveats.cost_notes(view, forecasts, self._costs, ranked),
            *caveats.success_notes(view, forecasts.get(SUCCESS), ranked),
            *self._spelling_notes,
        ]
        return AgentChoice(
            place, policy, order, chances, self._intervals(forecasts, policy.prospects), precedents, sentences
        )

    def routing(self, choice: AgentChoice) -> tuple[Routing, Array]:
        """The choice with every candidate's figures, and the rows of its precedents."""
        view, request, first = self._block.views[choice.place], self._request, choice.order[0]
        routing = Routing(
            id=view.id,
            agent=self.names[first],
            order=tuple(self.names[agent] for agent in choice.order),
            explore=request.explore,
            probability=float(choice.chances[first]),
            options=tuple(self.option(choice, agent) for agent in choice.policy.ranking),
            precedents=view.matches(choice.precedents, self._forecaster.tuned.weights),
            costs=self._costs,
            notes=tuple(choice.notes),
            query=view.query.asked,
            at=from_micros(view.at),
            candidates=None if request.candidates is None else tuple(request.candidates),
            tries=request.tries,
            tried=tuple(request.tried),
        )
        return routing, choice.precedents.rows

    def option(self, choice: AgentChoice, agent: int) -> Option:
        """One candidate's figures."""
        (success, _, results, spent), (low, high) = choice.policy.prospects, choice.intervals
        return Option(
            agent=self.names[agent],
            success=float(success[agent]),
            low=round_figure(low[agent]),
            high=round_figure(high[agent]),
            **_track_record(self._block.view, self._forecasts[choice.place], int(self._codes[agent])),
            results={name: float(expected[agent]) for name, expected in results.items()},
            utility=float(success[agent] - spent[agent]),
            probability=float(choice.chances[agent]),
        )

    def _intervals(self, forecasts: Forecasts, prospects: Prospects) -> tuple[Array, Array]:
        evidence = prospects.evidence
        if (judged := forecasts.get(SUCCESS)) and self._block.parts:
            capped = np.minimum(evidence, judged.support[self._codes] + _OTHER_WORK_EVIDENCE)
            evidence = np.where(judged.is_new_to_such_cases[self._codes], capped, evidence)
        return _wilson_interval(prospects.success, evidence)


def _candidates(view: View, request: Request, n_agents: int) -> list[str]:
    if request.candidates is None:
        shares = overall_shares(view, n_agents)[1:]
        names = sorted(view.index.outcomes.agent_names.tokens[place] for place in shares.nonzero()[0].tolist())
    else:
        names = list(request.candidates)
    if not names:
        has_agents = request.candidates is None and view.index.outcomes.agent_names.tokens
        way_out = (notes.filter_hint(view) if has_agents else "") or " Name some, or record outcomes with an agent."
        raise InputError(f"{view.session.label} has no candidates to route to.{way_out}")
    if not (untried := [name for name in names if name not in request.tried]):
        raise InputError("Every candidate has already tried. Name another, or leave one out of those tried.")
    return untried


def _track_record(view: View, forecasts: Forecasts, code: int) -> dict[str, Any]:
    """The fields of an `Option` that describe the past. With no verdicts, its counts are those of the first result."""
    judged, basis = forecasts.get(SUCCESS), next(iter(forecasts.values()), None)
    if basis is None:
        return {"overall": None, "count": 0, "similar": None, "support": 0.0, "precedents": ()}
    count, has_parts = int(basis.records.counts[code]), bool(view.query.parts)
    support = round(float(basis.support[code]), 3) if has_parts else float(count)
    has_similar, rows = has_parts and support >= _MIN_SUPPORT_FOR_RATE, basis.precedents[code]
    return {
        "overall": round_figure(judged.records.means[code]) if judged and count else None,
        "count": count,
        "similar": round_figure(judged.similar_mean[code]) if judged and has_similar else None,
        "support": support,
        "precedents": tuple(view.ids(rows[rows >= 0])),
    }


def _wilson_interval(success: Array, evidence: Array) -> tuple[Array, Array]:
    """Wilson's score interval, with the prior counted as one more outcome."""
    z_squared_per_outcome = _Z_80**2 / (evidence + 1)
    centre = (success + z_squared_per_outcome / 2) / (1 + z_squared_per_outcome)
    radicand = z_squared_per_outcome * success * (1 - success) + z_squared_per_outcome**2 / 4
    half_width = np.sqrt(radicand) / (1 + z_squared_per_outcome)
    return np.minimum(centre - half_width, success).clip(0), np.maximum(centre + half_width, success).clip(max=1)


def _mix_seed(seed: int | None, view: View, forecasts: Forecasts) -> list[int] | None:
    """The seed with the query and the history, or one seed would make the same draw on every call."""
    if seed is None:
        return None
    n_outcomes = sum(int(forecast.records.counts.sum()) for forecast in forecasts.values())
    query_hash = zlib.crc32(validation.encode_json(dict(view.query.parts)))
    return [seed, int(np.count_nonzero(view.visible)), n_outcomes, query_hash]
