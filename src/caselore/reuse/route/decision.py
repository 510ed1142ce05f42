"""Choosing among the candidates, with notes on where their figures rest on little."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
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
from caselore.retrieve.columns import NumberColumn
from caselore.retrieve.index import Need, Pool
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.neighbours import SUCCESS, Quantity
from caselore.reuse.route.assignment import Shares, overall_shares, work_shares
from caselore.reuse.route.escalation import follow_ups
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
# Each further try multiplies the work of ordering, and nobody passes a problem on so often.
_MAX_TRIES = 20
# An agent does such work if its share of it is at least this much of its overall share, and of the usual agent's.
_MIN_SHARE_LIFT, _MIN_SHARE_OF_USUAL = 0.2, 0.02
# This share of such work is ample evidence, however much else the agent does.
_AMPLE_SHARE = 0.05
# One agent is the usual one beside another if it takes this many times as much of such work.
_USUAL_RATIO = 2
# A lead of fewer standard errors may be chance, since it is the best of several.
_CHANCE_STANDARD_ERRORS = 2
# With fewer judged outcomes than this an agent is a newcomer, and exploring gives it any kind of work.
_NEWCOMER_OUTCOMES = 5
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
        order: Whom to try, in turn, until one succeeds: `agent`, and with `tries` those worth passing the work on to.
        explore: Whether the choice was sampled.
        probability: The chance that this agent had of being chosen.
        options: Every candidate, the best first choice first. Those passed over for lack of such work come last.
        precedents: The nearest cases that someone has tried, the most similar first.
        costs: The cost of one unit of each result, in units of success.
        notes: Where the evidence is thin.
        query: The query as it was asked.
        at: When it was asked.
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
            validation.integer(tries, "tries", 1, _MAX_TRIES),
            validation.names(tried, "An agent that has tried"),
        )

    @property
    def need(self) -> Need:
        """What a routing reads from an index: the nearest cases that were tried, and each candidate's record."""
        return Need(pools=lambda settings: [Pool("outcome", tuning_key=TUNING_KEY)], agents=self.candidates or ())


class _Prospects(NamedTuple):
    """What each agent of a routing can be expected to do. The arrays go by position among those agents."""

    success: Array
    evidence: Array
    results: Mapping[str, Array]
    spent: Array


def route(view: View, request: Request) -> tuple[Routing, Array]:
    """The decision, and the rows of its precedents.

    Raises:
        InputError: If there are no candidates, or the costs are wrong.
    """
    costs, forecaster = check_costs(request.costs, view.settings.results), Forecaster(view)
    forecasts = forecaster.forecasts()
    # Those who have tried come after the candidates.
    candidates = _candidates(view, request, forecaster)
    names, is_candidate = (
        [*candidates, *request.tried],
        np.arange(len(candidates) + len(request.tried)) < len(candidates),
    )
    known, failed = view.index.outcomes.agent_names, (~is_candidate).nonzero()[0].tolist()
    codes = np.array([_UNKNOWN_AGENT if (code := known.code(name)) is None else code + 1 for name in names])

    judged, after = forecasts.get(SUCCESS), None
    unclipped = judged.expected[codes] if judged else np.full(len(names), view.schema.prior)
    evidence = judged.evidence[codes] if judged else np.zeros(len(names))
    results = {name: forecast.expected[codes] for name, forecast in forecasts.items() if name is not None}
    if failed or request.tries > 1:
        after = forecaster.after_failure(codes, unclipped.clip(0, 1), results)
        if failed:
            unclipped, evidence, results = after.given(failed)
    # Half an outcome of doubt, which fades as outcomes arrive.
    doubt = max(0.5 / (2 + judged.records.counts.sum()), _MIN_DOUBT) if judged else _MIN_DOUBT
    success, results = _rounded(unclipped.clip(doubt, 1 - doubt)), {name: _rounded(results[name]) for name in results}
    prospects = _Prospects(success, evidence, results, _spent(costs, results, success.shape))

    shares = None
    if request.candidates is None or _may_yield_to_usual(prospects, judged, codes, is_candidate, request.explore):
        shares = work_shares(view, forecaster.tuned, forecaster.n_agents)
    eligible = is_candidate
    if shares and request.candidates is None:
        eligible = _with_experience(shares, codes, is_candidate)

    # What each agent would bring besides its own try: the tries of those who follow if it fails.
    later_spent = after and _spent(costs, after.results, after.success.shape)
    follow_up_worth = np.zeros(len(names))
    for first in eligible.nonzero()[0].tolist() if after and request.tries > 1 else ():
        _, follow_up_worth[first] = follow_ups(
            after.success, later_spent, [*failed, first], eligible, request.tries - 1
        )
    bonus = _bonus_for_usual(shares, codes, prospects, eligible, request.tries) if shares else np.zeros(len(names))
    worth = success - prospects.spent + (1 - success) * follow_up_worth + bonus
    habit = shares.on_such_cases[codes].round(6) if shares else np.zeros(len(names))
    # Ties go to whoever usually takes such work, and then to the forecast before it was clipped.
    ranking = np.lexsort((-unclipped.round(12), -habit, -worth, ~eligible, ~is_candidate))[: len(candidates)].tolist()

    chosen, chances, rng = ranking[0], np.arange(len(names)) == ranking[0], None
    if request.explore:
        rng = np.random.default_rng(_mix_seed(request.seed, view, forecasts))
        is_newcomer = is_candidate & (judged.records.counts[codes] < _NEWCOMER_OUTCOMES if judged else False)
        offsets = np.where(eligible | is_newcomer, bonus - prospects.spent, -np.inf)
        chosen, chances = _thompson_sample(rng, success, evidence, follow_up_worth, offsets)
    order = [chosen]
    if after and request.tries > 1:
        later = (
            after.success if rng is None else _posterior_draws(rng, after.success, after.evidence, after.success.shape)
        )
        order += follow_ups(later, later_spent, [*failed, chosen], eligible, request.tries - 1)[0]

    neighbours = forecaster.neighbours if len(forecaster.neighbours.rows) or not shares else shares.neighbours
    precedents, weights = neighbours.part(slice(_MAX_PRECEDENTS)), forecaster.tuned.weights
    ranked = {names[candidate]: int(codes[candidate]) for candidate in ranking if eligible[candidate]}
    routing = Routing(
        id=view.id,
        agent=names[chosen],
        order=tuple(names[agent] for agent in order),
        explore=request.explore,
        probability=float(chances[chosen]),
        options=_options(view, forecaster, forecasts, names, codes, prospects, chances, ranking),
        precedents=view.matches(precedents, weights),
        costs=costs,
        notes=(
            *notes.query_notes(view, precedents.rows, weights),
            *_choice_notes(names, ranking, eligible, worth, bonus, habit),
            *_escalation_notes(request, len(order), int(eligible.sum())),
            *_cost_notes(view, forecasts, costs, ranked),
            *_success_notes(view, judged, ranked),
            *_spelling_notes(view, names, codes),
        ),
        query=view.query.asked,
        at=from_micros(view.at),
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


def _spent(costs: Mapping[str, float], results: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
    return sum((cost * results[name] for name, cost in costs.items() if name in results), np.zeros(shape))


def _may_yield_to_usual(
    prospects: _Prospects, judged: Forecast | None, codes: Array, is_candidate: Array, explore: bool
) -> bool:
    """Whether it can matter who usually takes such work: the best candidate is tied, or has done far less of it."""
    if explore or np.count_nonzero(is_candidate) < 2:
        return False
    utility = (prospects.success - prospects.spent)[is_candidate]
    if judged is None or np.count_nonzero(utility == utility.max()) > 1:
        return True
    support = judged.support[codes][is_candidate]
    return bool(_USUAL_RATIO * support[utility.argmax()] < support.max())


def _with_experience(shares: Shares, codes: Array, is_candidate: Array) -> Array:
    """The candidates with evidence on similar cases; or all of them, if none has any."""
    has_evidence = is_candidate & shares.has_similar[codes]
    if shares.is_predictable:
        on_such_cases = shares.on_such_cases[codes]
        is_typical = on_such_cases >= np.minimum(_MIN_SHARE_LIFT * shares.overall[codes], _AMPLE_SHARE)
        has_evidence &= is_typical & (on_such_cases >= _MIN_SHARE_OF_USUAL * on_such_cases[is_candidate].max())
    return has_evidence if has_evidence.any() else is_candidate


def _bonus_for_usual(shares: Shares, codes: Array, prospects: _Prospects, eligible: Array, tries: int) -> Array:
    """A head start for whoever usually takes such work, as large as the lead that chance could give another agent."""
    bonus, habit = np.zeros(len(codes)), np.where(eligible, shares.on_such_cases[codes], -1)
    usual, best = habit.argmax(), np.where(eligible, prospects.success - prospects.spent, -np.inf).argmax()
    if shares.is_predictable and tries == 1 and habit[usual] > _USUAL_RATIO * habit[best]:
        variances = prospects.success * (1 - prospects.success) / (prospects.evidence + 1)
        by_chance = _CHANCE_STANDARD_ERRORS * np.sqrt(variances[usual] + variances[best])
        # Only a lead in success may be chance. A lower cost still counts in full.
        lead = prospects.success[best] - prospects.success[usual]
        bonus[usual] = lead + _MIN_DOUBT if 0 < lead < by_chance else 0
    return bonus


def _options(
    view: View,
    forecaster: Forecaster,
    forecasts: Forecasts,
    names: Sequence[str],
    codes: Array,
    prospects: _Prospects,
    chances: Array,
    ranking: Sequence[int],
) -> tuple[Option, ...]:
    success, evidence, results, spent = prospects
    if (judged := forecasts.get(SUCCESS)) and view.query.parts:
        capped = np.minimum(evidence, judged.support[codes] + _OTHER_WORK_EVIDENCE)
        evidence = np.where(_is_new_to_such_cases(judged)[codes], capped, evidence)
    low, high = map(_rounded, _wilson_interval(success, evidence))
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


def _round(figure: float) -> float:
    return float(f"{figure:.{_DIGITS}g}")


def _rounded(figures: Array) -> Array:
    return np.array(list(map(_round, figures.tolist())))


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


def _posterior_draws(rng: np.random.Generator, success: Array, evidence: Array, shape: tuple[int, ...]) -> Array:
    size = _THOMPSON_SHARPENING * evidence + 1
    # The halves are Jeffreys' prior.
    return np.asarray(rng.beta(success * size + 0.5, (1 - success) * size + 0.5, shape))


def _thompson_sample(
    rng: np.random.Generator, success: Array, evidence: Array, follow_up_worth: Array, offsets: Array
) -> tuple[int, Array]:
    """The choice, and each agent's chance. The choice is one of many draws, so that its chance is known exactly."""
    draws = _posterior_draws(rng, success, evidence, (_THOMPSON_DRAWS, len(success)))
    winners = (draws + (1 - draws) * follow_up_worth + offsets).argmax(axis=1)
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


def _choice_notes(
    names: Sequence[str], ranking: Sequence[int], eligible: Array, worth: Array, bonus: Array, habit: Array
) -> Iterator[str]:
    best, others = ranking[0], list(ranking[1:])
    if any(
        eligible[other] and worth[other] >= worth[best] - bonus[best] and habit[other] < habit[best] for other in others
    ):
        yield f"Success does not tell the agents apart, and {quote(names[best])} takes {habit[best]:.0%} of such work."
    if passed_over := [quote(names[other]) for other in others if not eligible[other] and worth[other] > worth[best]]:
        yield f"Passed over, having done little or none of such work: {notes.list_names(passed_over)}."


def _escalation_notes(request: Request, n_ordered: int, n_eligible: int) -> Iterator[str]:
    if request.tried:
        yield f"The figures allow for the failure of {notes.list_names([quote(name) for name in request.tried])}."
    if n_ordered < min(request.tries, n_eligible):
        yield "A further try is not expected to be worth its cost."


def _spelling_notes(view: View, names: Sequence[str], codes: Array) -> Iterator[str]:
    unknown = [name for name, code in zip(names, codes.tolist(), strict=True) if code == _UNKNOWN_AGENT]
    if unknown:
        known = view.index.outcomes.agent_names.tokens
        visible = overall_shares(view, len(known) + 2)[1:].nonzero()[0].tolist()[: notes.MAX_SPELLINGS]
        others = [known[place] for place in visible if known[place] not in names]
        for name in unknown[: notes.MAX_LISTED]:
            if hint := notes.spelling_hint(name, others):
                yield f"No outcome names {quote(name)}.{hint}"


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
        "order": routing.order,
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
        order=tuple(logged.get("order", [logged["agent"]])),
        explore=logged.get("explore", False),
        probability=logged["probability"],
        options=tuple(replace(Option(**option), precedents=tuple(option["precedents"])) for option in known),
        precedents=retrieval.matches,
        costs=logged["costs"],
        notes=(),
        query=retrieval.query,
        at=retrieval.at,
    )
