"""A routing: what was asked, the answer with each candidate's figures, and its form in the retrieval log."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, closest_name, quote
from caselore.cases.records import Value
from caselore.cases.results import Match, Retrieval
from caselore.cases.times import from_micros
from caselore.retrieve.arrays import Array
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.neighbours import SUCCESS
from caselore.reuse.route import caveats
from caselore.reuse.route.assignment import overall_shares
from caselore.reuse.route.forecast import TUNING_KEY, UNKNOWN_AGENT, Forecaster, Forecasts
from caselore.reuse.route.policy import Policy, Prospects, round_figure, round_figures

# As many precedents as a person will read, for the routing and for each option.
_MAX_PRECEDENTS = 5
# How often an option's interval should hold the truth, and the normal quantile for that.
COVERAGE, _Z_80 = 0.8, 1.2816
# With less support, a rate on similar cases would be that of barely related ones.
_MIN_SUPPORT_FOR_RATE = 0.05
# How many outcomes on such cases that agent's record on other work is then worth.
_OTHER_WORK_EVIDENCE = 3
# Each further try multiplies the work of ordering, and nobody passes a problem on so often.
MAX_TRIES = 20
# A cost's name is taken for a slip within this many edits of a result's. Beyond, it is just a related name.
_MAX_TYPO_EDITS = 2


@dataclass(frozen=True, kw_only=True, slots=True)
class Option(Value):
    """One candidate of a routing.

    Attributes:
        agent: Its name.
        success: Its expected success on this problem, from 0 to 1.
        low: The lower end of an 80% interval for `success`.
        high: The upper end of that interval.
        overall: Its plain success rate on all cases, or None if it has no judged outcomes.
        count: How many outcomes that rate covers.
        similar: Its success rate on similar cases, or None if it has tried none.
        support: How many outcomes that rate is worth, counting less similar cases for less.
        results: Its expected results, such as cost, by name.
        utility: `success`, less each cost times its expected result.
        probability: Its chance of being chosen.
        precedents: The ids of the nearest cases that it tried.
    """

    agent: str
    success: float
    low: float
    high: float
    overall: float | None
    count: int
    similar: float | None
    support: float
    results: Mapping[str, float]
    utility: float
    probability: float
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Routing(Value):
    """Who should take a problem.

    Attributes:
        id: Pass this to `explain`.
        agent: The choice: the first of `options`, unless exploring chose another.
        order: Whom to try, in turn, until one succeeds: `agent`, and with `tries` those worth passing the work on to.
        explore: Whether the choice was sampled.
        probability: The chance that this agent had of being chosen.
        options: Every candidate, the best first choice first. Those passed over for lack of such work come last.
        precedents: The nearest cases that someone has tried, the most similar first.
        costs: The cost of one unit of each result, in units of success.
        notes: Where the evidence is thin.
        query: The query as it was asked.
        at: When it was asked.
        candidates: The candidates that the caller named, or None.
        tries: How many agents the caller allowed to try.
        tried: The agents who had just failed at the work.
    """

    id: str
    agent: str
    order: tuple[str, ...] = ()
    explore: bool
    probability: float
    options: tuple[Option, ...]
    precedents: tuple[Match, ...]
    costs: Mapping[str, float]
    notes: tuple[str, ...]
    query: Mapping[str, Any]
    at: datetime
    candidates: tuple[str, ...] | None = None
    tries: int = 1
    tried: tuple[str, ...] = ()


def check_costs(costs: Any, results: Sequence[str]) -> dict[str, float]:
    """The costs by result. A result that no outcome has yet is allowed, as a young casebook needs.

    Raises:
        InputError: If a cost is no number, or its name looks like a slip for a result that has no cost of its own.
    """
    checked = {
        validation.name(name, "A cost's name"): validation.number(cost, f"The cost of {quote(name)}")
        for name, cost in validation.mapping(costs, "costs").items()
    }
    without_cost = [name for name in results if name not in checked]
    for name in checked:
        if name not in results and (meant := closest_name(name, without_cost)) and _is_typo(name, meant):
            raise InputError(f"No outcome has the result {quote(name)}. Did you mean {quote(meant)}?")
    return checked


def _is_typo(name: str, meant: str) -> bool:
    from rapidfuzz.distance import OSA

    return OSA.distance(name.casefold(), meant.casefold()) <= _MAX_TYPO_EDITS


class Request(NamedTuple):
    """What a caller asked of `route`, besides the query. `Casebook.route` explains each field."""

    candidates: Sequence[str] | None
    costs: Any
    explore: bool
    seed: int | None
    tries: int
    tried: Sequence[str]

    @classmethod
    def checked(cls, candidates: Any, costs: Any, explore: Any, seed: Any, tries: Any, tried: Any) -> "Request":
        """The costs are checked later, against the casebook's results."""
        return cls(
            None if candidates is None else validation.names(candidates, "A candidate"),
            costs,
            validation.boolean(explore, "explore"),
            None if seed is None else validation.integer(seed, "seed", 0, 2**63),
            validation.integer(tries, "tries", 1, MAX_TRIES),
            validation.names(tried, "An agent that has tried"),
        )

    @property
    def need(self) -> Need:
        """What a routing reads from an index: the nearest cases that were tried, and each candidate's record."""
        return Need(pools=lambda settings: [Pool("outcome", tuning_key=TUNING_KEY)], agents=self.candidates or ())


def route(view: View, request: Request) -> tuple[Routing, Array]:
    """The decision, and the rows of its precedents.

    Raises:
        InputError: If there are no candidates, or the costs are wrong.
    """
    costs, forecaster = check_costs(request.costs, view.settings.results), Forecaster(view)
    forecasts = forecaster.forecasts()
    names = [*_candidates(view, request, forecaster), *request.tried]
    known = view.index.outcomes.agent_names
    codes = np.array([UNKNOWN_AGENT if (code := known.code(name)) is None else code + 1 for name in names])
    policy = Policy(view, forecaster, forecasts, codes, len(request.tried), costs, request.tries)
    policy.rank(is_open=request.candidates is None, explore=request.explore)
    rng = np.random.default_rng(_mix_seed(request.seed, view, forecasts)) if request.explore else None
    order, chances = policy.choose(rng)

    # With nothing judged, the precedents are the cases that agents merely took.
    neighbours = forecaster.neighbours
    if policy.shares and not len(neighbours.rows):
        neighbours = policy.shares.neighbours
    precedents, weights = neighbours.part(slice(_MAX_PRECEDENTS)), forecaster.tuned.weights
    ranked = {names[agent]: int(codes[agent]) for agent in policy.ranking if policy.eligible[agent]}
    routing = Routing(
        id=view.id,
        agent=names[order[0]],
        order=tuple(names[agent] for agent in order),
        explore=request.explore,
        probability=float(chances[order[0]]),
        options=_options(view, forecaster, forecasts, names, codes, policy.prospects, chances, policy.ranking),
        precedents=view.matches(precedents, weights),
        costs=costs,
        notes=(
            *notes.query_notes(view, precedents.rows, weights),
            *caveats.no_precedent_notes(view, precedents.rows, forecasts),
            *caveats.choice_notes(names, policy, order),
            *caveats.cost_notes(view, forecasts, costs, ranked),
            *caveats.success_notes(view, forecasts.get(SUCCESS), ranked),
            *caveats.spelling_notes(view, names, codes),
        ),
        query=view.query.asked,
        at=from_micros(view.at),
        candidates=None if request.candidates is None else tuple(request.candidates),
        tries=request.tries,
        tried=tuple(request.tried),
    )
    return routing, precedents.rows


def _candidates(view: View, request: Request, forecaster: Forecaster) -> list[str]:
    if request.candidates is None:
        shares = overall_shares(view, forecaster.n_agents)[1:]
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


def _options(
    view: View,
    forecaster: Forecaster,
    forecasts: Forecasts,
    names: Sequence[str],
    codes: Array,
    prospects: Prospects,
    chances: Array,
    ranking: Sequence[int],
) -> tuple[Option, ...]:
    success, evidence, results, spent = prospects
    if (judged := forecasts.get(SUCCESS)) and view.query.parts:
        capped = np.minimum(evidence, judged.support[codes] + _OTHER_WORK_EVIDENCE)
        evidence = np.where(caveats.is_new_to_such_cases(judged)[codes], capped, evidence)
    low, high = map(round_figures, _wilson_interval(success, evidence))
    ids = view.ids(forecaster.neighbours.rows)
    return tuple(
        Option(
            agent=names[candidate],
            success=float(success[candidate]),
            low=float(low[candidate]),
            high=float(high[candidate]),
            **_track_record(forecasts, int(codes[candidate]), ids, bool(view.query.parts)),
            results={name: float(expected[candidate]) for name, expected in results.items()},
            utility=float(success[candidate] - spent[candidate]),
            probability=float(chances[candidate]),
        )
        for candidate in ranking
    )


def _track_record(forecasts: Forecasts, code: int, neighbour_ids: list[str], has_parts: bool) -> dict[str, Any]:
    """The fields of an `Option` that describe the past. With no verdicts, its counts are those of the first result."""
    judged, basis = forecasts.get(SUCCESS), next(iter(forecasts.values()), None)
    if basis is None:
        return {"overall": None, "count": 0, "similar": None, "support": 0.0, "precedents": ()}
    count = int(basis.records.counts[code])
    support = round(float(basis.support[code]), 3) if has_parts else float(count)
    has_similar = has_parts and support >= _MIN_SUPPORT_FOR_RATE
    tried = sorted(set(basis.observed.cases[basis.observed.agents == code].tolist()))
    return {
        "overall": round_figure(judged.records.means[code]) if judged and count else None,
        "count": count,
        "similar": round_figure(judged.similar_mean[code]) if judged and has_similar else None,
        "support": support,
        "precedents": tuple(neighbour_ids[case] for case in tried[:_MAX_PRECEDENTS]),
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


# The retrieval log.


def to_log(routing: Routing) -> dict[str, Any]:
    """The decision itself. The log keeps its query and precedents apart, where erasing can reach them."""
    return {
        "agent": routing.agent,
        "order": routing.order,
        "explore": routing.explore,
        "probability": routing.probability,
        "options": [option.to_dict() for option in routing.options],
        "costs": dict(routing.costs),
        "candidates": routing.candidates,
        "tries": routing.tries,
        "tried": routing.tried,
    }


def from_log(logged: Mapping[str, Any], retrieval: Retrieval) -> Routing:
    """The routing as it was made. Only the keys that this release knows are read, so that a later one may log more."""
    known = ({field.name: option[field.name] for field in fields(Option)} for option in logged["options"])
    return Routing(
        id=retrieval.id,
        agent=logged["agent"],
        order=tuple(logged.get("order", [logged["agent"]])),
        explore=logged.get("explore", False),
        probability=logged["probability"],
        options=tuple(replace(Option(**option), precedents=tuple(option["precedents"])) for option in known),
        precedents=retrieval.matches,
        costs=logged["costs"],
        notes=retrieval.notes,
        query=retrieval.query,
        at=retrieval.at,
        candidates=None if logged.get("candidates") is None else tuple(logged["candidates"]),
        tries=logged.get("tries", 1),
        tried=tuple(logged.get("tried", ())),
    )
