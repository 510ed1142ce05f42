"""A routing: what was asked, the answer with each candidate's figures, and its form in the retrieval log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, NamedTuple

from caselore.cases import validation
from caselore.cases.errors import InputError, closest_name, quote
from caselore.cases.records import Value
from caselore.cases.results import Match, Retrieval
from caselore.retrieve.index import Need, Pool
from caselore.reuse.route.forecast import TUNING_KEY

# How often an option's interval should hold the truth.
COVERAGE = 0.8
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
