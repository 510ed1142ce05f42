"""Choosing among the candidates."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.records import Value
from caselore.cases.results import Match, Retrieval
from caselore.cases.times import from_micros
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse import notes
from caselore.reuse.route import caveats
from caselore.reuse.route.forecast import Forecast, Forecaster

_SHOWN = 5
_DRAWS = 2000
# Drawing from half the true spread loses less work to poor agents, and still tries any with little evidence.
_SURER = 4
_SLIGHT = 0.05
# How many outcomes on such cases an agent's record on other work is worth, at most.
_ELSEWHERE = 3
_Z_80 = 1.2816


@dataclass(frozen=True, kw_only=True, slots=True)
class Option(Value):
    """One candidate. `success` is expected, within `low` to `high` at 80%, and `utility` is that less the costs.

    `overall` is its plain rate over `count` outcomes, and `similar` its rate on similar cases, worth `support`
    outcomes; each is None if there are none. `probability` is its chance of having been chosen.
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
    """`options` are best first. `agent` is the first of them, unless exploring chose another, with `probability`."""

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


def checked_costs(costs: Any, known: Sequence[str]) -> dict[str, float]:
    """A name that no outcome has yet is allowed, as a young casebook needs, unless it looks like a slip."""
    checked = {}
    for name, cost in validation.mapping(costs, "costs").items():
        if validation.name(name, "A cost's name") not in known and (hint := did_you_mean(name, known)).startswith(
            "Did"
        ):
            raise InputError(f"No outcome has the result {quote(name)}. {hint}")
        checked[name] = validation.number(cost, f"The cost of {quote(name)}")
    return checked


def route(
    view: View, candidates: Sequence[str] | None, costs: Any, explore: bool, seed: int | None
) -> tuple[Routing, Array]:
    """The decision, and the rows of its precedents."""
    costs = checked_costs(costs, view.session.settings.results)
    forecaster = Forecaster(view)
    forecasts = forecaster.forecasts()
    names = _candidates(view, forecasts) if candidates is None else list(candidates)
    if not names:
        cause = notes.narrowed(view) if candidates is None and view.index.outcomes.agent_names.tokens else ""
        way_out = cause or " Name some, or record outcomes with an agent."
        raise InputError(f"{view.session.label} has no candidates to route to.{way_out}")
    known = view.index.outcomes.agent_names
    codes = np.array([-1 if (code := known.code(name)) is None else code + 1 for name in names])
    judged, results = forecasts.get(None), {name: each for name, each in forecasts.items() if name is not None}
    expected = judged.expected[codes] if judged else np.full(len(names), view.schema.prior)
    spent = sum(
        (cost * results[name].expected[codes] for name, cost in costs.items() if name in results), np.zeros(len(names))
    )
    # However well it has gone, the next case may be the exception.
    margin = 0.5 / (2 + (judged.record.counts.sum() if judged else 1e9))
    success = expected.clip(max(margin, 0.005), 1 - max(margin, 0.005))
    evidence = judged.evidence[codes] if judged else np.zeros(len(names))
    order = np.lexsort((spent - expected.round(12), spent - success.round(12)))
    chosen, chances = (
        _sampled(success, evidence, spent, _stirred(seed, view, forecasts))
        if explore
        else (order[0], np.arange(len(names)) == order[0])
    )

    basis = judged or next(iter(results.values()), None)
    if judged and view.query.parts:
        capped = np.minimum(evidence, judged.support[codes] + _ELSEWHERE)
        evidence = np.where(caveats.strangers(judged)[codes], capped, evidence)
    low, high = _interval(success, evidence)
    ids = view.ids(forecaster.found.rows)
    options = [
        Option(
            agent=names[place],
            success=float(success[place]),
            low=float(low[place]),
            high=float(high[place]),
            **_history(judged, basis, int(codes[place]), ids, bool(view.query.parts)),
            results={name: float(each.expected[codes[place]]) for name, each in results.items()},
            utility=float(success[place] - spent[place]),
            probability=float(chances[place]),
        )
        for place in order.tolist()
    ]
    nearest = forecaster.found.part(slice(_SHOWN))
    said = notes.query_notes(view, nearest.rows, forecaster.tuned.weights)
    said += caveats.about(view, forecasts, costs, {names[place]: int(codes[place]) for place in order.tolist()})
    routing = Routing(
        id=view.id,
        agent=names[chosen],
        explore=explore,
        probability=float(chances[chosen]),
        options=tuple(options),
        precedents=view.matches(nearest, forecaster.tuned.weights),
        costs=costs,
        notes=tuple(said),
        query=view.query.asked,
        at=from_micros(view.at),
    )
    return routing, nearest.rows


def _candidates(view: View, forecasts: Mapping[str | None, Forecast]) -> list[str]:
    """Every agent with a visible outcome; failing any with a verdict or result, those that merely took work."""
    known = view.index.outcomes.agent_names.tokens
    codes = {code for each in forecasts.values() for code in each.record.counts[1:].nonzero()[0].tolist()}
    return sorted(known[code] for code in codes) or sorted(name for name in known if view.tried_by(name).any())


def _history(
    judged: Forecast | None, basis: Forecast | None, code: int, ids: list[str], has_parts: bool
) -> dict[str, Any]:
    if basis is None:
        return {"overall": None, "count": 0, "similar": None, "support": 0.0, "precedents": ()}
    count = int(basis.record.counts[code])
    support = round(float(basis.support[code]), 3) if has_parts else float(count)
    places = sorted(set(basis.tries.cases[basis.tries.agents == code].tolist()))[:_SHOWN]
    return {
        "overall": float(judged.record.means[code]) if judged and count else None,
        "count": count,
        "similar": float(judged.similar[code]) if judged and support >= _SLIGHT and has_parts else None,
        "support": support,
        "precedents": tuple(ids[place] for place in places),
    }


def _interval(success: Array, evidence: Array) -> tuple[Array, Array]:
    """Wilson's score interval."""
    pull = _Z_80**2 / (evidence + 1)
    centre, half = (success + pull / 2) / (1 + pull), np.sqrt(pull * success * (1 - success) + pull**2 / 4) / (1 + pull)
    return np.minimum(centre - half, success).clip(0), np.maximum(centre + half, success).clip(max=1)


def _stirred(seed: int | None, view: View, forecasts: Mapping[str | None, Forecast]) -> list[int] | None:
    """The seed with the query and the history, or one seed would make the same draw on every call."""
    if seed is None:
        return None
    outcomes = sum(int(each.record.counts.sum()) for each in forecasts.values())
    return [
        seed,
        int(np.count_nonzero(view.visible)),
        outcomes,
        zlib.crc32(validation.encode_json(dict(view.query.parts))),
    ]


def _sampled(success: Array, evidence: Array, spent: Array, seed: list[int] | None) -> tuple[int, Array]:
    """Thompson sampling. The choice is one of many draws, so that its chance is known exactly."""
    rng = np.random.default_rng(seed)
    worth = _SURER * evidence + 1
    draws = rng.beta(success * worth + 0.5, (1 - success) * worth + 0.5, (_DRAWS, len(success)))
    winners = (draws - spent).argmax(axis=1)
    return int(winners[0]), np.bincount(winners, minlength=len(success)) / _DRAWS


def to_log(routing: Routing) -> dict[str, Any]:
    """The decision itself. The log keeps its query and precedents apart, where erasing can reach them."""
    options = [option.to_dict() for option in routing.options]
    return {
        "agent": routing.agent,
        "explore": routing.explore,
        "probability": routing.probability,
        "options": options,
        "costs": dict(routing.costs),
    }


def from_log(decided: Mapping[str, Any], retrieval: Retrieval) -> Routing:
    """Only the keys that this release knows are read, so that a later one may log more."""
    known = ({field.name: each[field.name] for field in fields(Option)} for each in decided["options"])
    options = tuple(replace(Option(**each), precedents=tuple(each["precedents"])) for each in known)
    return Routing(
        id=retrieval.id,
        agent=decided["agent"],
        explore=decided.get("explore", False),
        probability=decided["probability"],
        options=options,
        precedents=retrieval.matches,
        costs=decided["costs"],
        notes=(),
        query=retrieval.query,
        at=retrieval.at,
    )
