"""Choosing among the candidates, with notes on where their figures rest on little."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, closest_name, quote
from caselore.cases.records import Value
from caselore.cases.results import Match, Retrieval
from caselore.cases.times import from_micros
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import NumberColumn
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.neighbours import SUCCESS, Quantity
from caselore.reuse.route.forecast import TUNING_KEY, Forecast, Forecaster

Forecasts = Mapping[Quantity, Forecast]

# As many precedents as a person will read, for the routing and for each option.
_MAX_PRECEDENTS = 5
# The code of a candidate with no history: the last element of every array that goes by agent.
_UNKNOWN_AGENT = -1
# However well it has gone, the next case may be the exception, so success stays this far from 0 and 1.
_MIN_DOUBT = 0.005
# Enough draws to give each candidate's chance within about a point.
_THOMPSON_DRAWS = 2000
# Drawing from half the true spread loses less work to poor agents, and still tries any with little evidence.
_THOMPSON_SHARPENING = 4
# The normal quantile for a two-sided 80% interval.
_Z_80 = 1.2816
# With less support, a rate on similar cases would be that of barely related ones.
_MIN_SUPPORT_FOR_RATE = 0.05
# An agent is new to such cases with less support than this, and this many times less than its share of all work.
_FAMILIAR_SUPPORT, _UNFAMILIAR_RATIO = 5, 3
# How many outcomes on such cases that agent's record on other work is then worth.
_OTHER_WORK_EVIDENCE = 3
# With less than half a close case behind it, an agent has not done such work.
_MIN_SUPPORT_FOR_EXPERIENCE = 0.5
# A cost's name is taken for a slip within this many edits of a result's. Beyond, it is just a related name.
_MAX_TYPO_EDITS = 2
# Figures are rounded to this many significant digits. More are noise, which the log would have to keep for good.
_DIGITS = 7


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
        explore: Whether the choice was sampled.
        probability: The chance that this agent had of being chosen.
        options: Every candidate, the highest utility first.
        precedents: The nearest cases that someone has tried, the most similar first.
        costs: The cost of one unit of each result, in units of success.
        notes: Where the evidence is thin.
        query: The query as it was asked.
        at: When it was asked.
    """

    id: str
    agent: str
    explore: bool
    probability: float
    options: tuple[Option, ...]
    precedents: tuple[Match, ...]
    costs: Mapping[str, float]
    notes: tuple[str, ...]
    query: Mapping[str, Any]
    at: datetime


def routing_need(candidates: Sequence[str] | None) -> Need:
    """What a routing reads from an index: the nearest cases that were tried, and each candidate's record."""
    return Need(pools=lambda settings: [Pool("outcome", tuning_key=TUNING_KEY)], agents=candidates or ())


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


def route(
    view: View, candidates: Sequence[str] | None, costs: Any, explore: bool, seed: int | None
) -> tuple[Routing, Array]:
    """The decision, and the rows of its precedents.

    Args:
        view: The query's view.
        candidates: The agents to choose among, or None for all that have a visible outcome.
        costs: The cost of one unit of each result, not yet checked.
        explore: Whether to choose by Thompson sampling.
        seed: Makes that sampling repeatable.

    Raises:
        InputError: If there are no candidates, or the costs are wrong.
    """
    costs = check_costs(costs, view.settings.results)
    forecaster = Forecaster(view)
    forecasts = forecaster.forecasts()
    names = _known_agents(view, forecasts) if candidates is None else list(candidates)
    if not names:
        has_agents = candidates is None and view.index.outcomes.agent_names.tokens
        way_out = (notes.filter_hint(view) if has_agents else "") or " Name some, or record outcomes with an agent."
        raise InputError(f"{view.session.label} has no candidates to route to.{way_out}")
    known = view.index.outcomes.agent_names
    codes = np.array([_UNKNOWN_AGENT if (code := known.code(name)) is None else code + 1 for name in names])

    judged = forecasts.get(SUCCESS)
    results = {name: _rounded(forecast.expected[codes]) for name, forecast in forecasts.items() if name is not None}
    spent = sum((cost * results[name] for name, cost in costs.items() if name in results), np.zeros(len(names)))
    unclipped = judged.expected[codes] if judged else np.full(len(names), view.schema.prior)
    # Half an outcome of doubt, which fades as outcomes arrive.
    doubt = max(0.5 / (2 + judged.records.counts.sum()), _MIN_DOUBT) if judged else _MIN_DOUBT
    success = _rounded(unclipped.clip(doubt, 1 - doubt))
    evidence = judged.evidence[codes] if judged else np.zeros(len(names))

    # Where clipping makes a tie, the unclipped forecast breaks it.
    order = np.lexsort((spent - unclipped.round(12), spent - success)).tolist()
    if explore:
        chosen, chances = _thompson_sample(success, evidence, spent, _mix_seed(seed, view, forecasts))
    else:
        chosen, chances = order[0], np.arange(len(names)) == order[0]

    if judged and view.query.parts:
        capped = np.minimum(evidence, judged.support[codes] + _OTHER_WORK_EVIDENCE)
        evidence = np.where(_is_new_to_such_cases(judged)[codes], capped, evidence)
    low, high = map(_rounded, _wilson_interval(success, evidence))
    ids = view.ids(forecaster.neighbours.rows)
    options = [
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
        for candidate in order
    ]

    precedents, weights = forecaster.neighbours.part(slice(_MAX_PRECEDENTS)), forecaster.tuned.weights
    ranked = {names[candidate]: int(codes[candidate]) for candidate in order}
    routing = Routing(
        id=view.id,
        agent=names[chosen],
        explore=explore,
        probability=float(chances[chosen]),
        options=tuple(options),
        precedents=view.matches(precedents, weights),
        costs=costs,
        notes=(
            *notes.query_notes(view, precedents.rows, weights),
            *_cost_notes(view, forecasts, costs, ranked),
            *_success_notes(view, judged, ranked),
        ),
        query=view.query.asked,
        at=from_micros(view.at),
    )
    return routing, precedents.rows


def _round(figure: float) -> float:
    return float(f"{figure:.{_DIGITS}g}")


def _rounded(figures: Array) -> Array:
    return np.array(list(map(_round, figures.tolist())))


def _known_agents(view: View, forecasts: Forecasts) -> list[str]:
    """Every agent with a visible verdict or result; failing any, those that merely took work."""
    names = view.index.outcomes.agent_names.tokens
    places = {place for forecast in forecasts.values() for place in forecast.records.counts[1:].nonzero()[0].tolist()}
    return sorted(names[place] for place in places) or sorted(name for name in names if view.tried_by(name).any())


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
        "overall": _round(judged.records.means[code]) if judged and count else None,
        "count": count,
        "similar": _round(judged.similar_mean[code]) if judged and has_similar else None,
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


def _thompson_sample(success: Array, evidence: Array, spent: Array, seed: list[int] | None) -> tuple[int, Array]:
    """The choice, and each candidate's chance. The choice is one of many draws, so that its chance is known exactly."""
    size = _THOMPSON_SHARPENING * evidence + 1
    # The halves are Jeffreys' prior.
    alpha, beta = success * size + 0.5, (1 - success) * size + 0.5
    draws = np.random.default_rng(seed).beta(alpha, beta, (_THOMPSON_DRAWS, len(success)))
    winners = (draws - spent).argmax(axis=1)
    return int(winners[0]), np.bincount(winners, minlength=len(success)) / _THOMPSON_DRAWS


def _mix_seed(seed: int | None, view: View, forecasts: Forecasts) -> list[int] | None:
    """The seed with the query and the history, or one seed would make the same draw on every call."""
    if seed is None:
        return None
    n_outcomes = sum(int(forecast.records.counts.sum()) for forecast in forecasts.values())
    query_hash = zlib.crc32(validation.encode_json(dict(view.query.parts)))
    return [seed, int(np.count_nonzero(view.visible)), n_outcomes, query_hash]


# Notes. `ranked` has the candidates' codes by name, the best first.


def unreported_cost_note(result: str, agents: Sequence[str]) -> str:
    return (
        f"With no {quote(result)} reported, {notes.list_names([quote(agent) for agent in agents])} got the figure of "
        "all agents pooled. Record 0 for work that is free."
    )


def _cost_notes(
    view: View, forecasts: Forecasts, costs: Mapping[str, float], ranked: Mapping[str, int]
) -> Iterator[str]:
    active = [name for name, code in ranked.items() if any(each.records.counts[code] for each in forecasts.values())]
    for result in costs:
        if result not in forecasts:
            yield f"No outcome has the result {quote(result)} yet, so its cost was ignored."
        elif silent := [name for name in active if not forecasts[result].records.counts[ranked[name]]]:
            yield unreported_cost_note(result, silent)
    if costs.keys() & forecasts.keys() and (outside := [name for name in view.query.parts if _is_outside(view, name)]):
        yield (
            f"Expected results are those of the nearest cases, and do not follow {notes.list_names(outside)} beyond "
            "them. calibrate does, for one agent at a time."
        )


def _is_outside(view: View, name: str) -> bool:
    """Whether this part of the query is a number beyond all those stored."""
    column = view.index.columns[name]
    if not isinstance(column, NumberColumn) or not column.feature.traits.numeric or not column.feature.weight:
        return False
    low, high = column.extent()
    return bool(view.query.parts[name] < low or view.query.parts[name] > high)


def _success_notes(view: View, judged: Forecast | None, ranked: Mapping[str, int]) -> Iterator[str]:
    if judged is None:
        yield "No outcome has been judged yet, so success is the same for all."
        return
    for name, code in ranked.items():
        if judged.has_changed[code]:
            yield f"{quote(name)} has changed lately on such cases, so its older outcomes count little."
    if unjudged := [quote(name) for name, code in ranked.items() if not judged.records.counts[code]]:
        yield f"With no judged outcomes, {notes.list_names(unjudged)} got the figures of all agents pooled."
    if not view.query.parts:
        return
    best, best_code = next(iter(ranked.items()))
    is_new = _is_new_to_such_cases(judged)
    new_agents = [name for name, code in ranked.items() if is_new[code]]
    someone_has_experience = judged.support[list(ranked.values())].max() >= 1
    lacks_experience = judged.support[best_code] < _MIN_SUPPORT_FOR_EXPERIENCE
    if judged.records.counts[best_code] and lacks_experience and someone_has_experience:
        yield f"{quote(best)} leads on its record elsewhere. If it cannot do this work, name the candidates."
        new_agents = [name for name in new_agents if name != best]
    if new_agents:
        names = notes.list_names([quote(name) for name in new_agents])
        yield f"With few outcomes on such cases, the figures of {names} rest on other work."


def _is_new_to_such_cases(judged: Forecast) -> Array:
    """By agent, whether it has had far less of such cases than of the work overall."""
    fair_share = judged.support.sum() * judged.records.counts / judged.records.counts.sum()
    return np.asarray((judged.support < _FAMILIAR_SUPPORT) & (fair_share > _UNFAMILIAR_RATIO * (judged.support + 1)))


# The retrieval log.


def to_log(routing: Routing) -> dict[str, Any]:
    """The decision itself. The log keeps its query and precedents apart, where erasing can reach them."""
    return {
        "agent": routing.agent,
        "explore": routing.explore,
        "probability": routing.probability,
        "options": [option.to_dict() for option in routing.options],
        "costs": dict(routing.costs),
    }


def from_log(logged: Mapping[str, Any], retrieval: Retrieval) -> Routing:
    """The routing as it was made. Only the keys that this release knows are read, so that a later one may log more."""
    known = ({field.name: option[field.name] for field in fields(Option)} for option in logged["options"])
    return Routing(
        id=retrieval.id,
        agent=logged["agent"],
        explore=logged.get("explore", False),
        probability=logged["probability"],
        options=tuple(replace(Option(**option), precedents=tuple(option["precedents"])) for option in known),
        precedents=retrieval.matches,
        costs=logged["costs"],
        notes=(),
        query=retrieval.query,
        at=retrieval.at,
    )
