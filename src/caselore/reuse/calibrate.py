"""What a new problem will cost, from what its precedents cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from caselore.cases.errors import shown, suggestion
from caselore.cases.features import Number
from caselore.cases.records import Value
from caselore.cases.results import Match
from caselore.retrieve import peers
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import Numbers
from caselore.retrieve.view import Found, View, Weights
from caselore.reuse.estimator import ENOUGH, NEIGHBOURS, Estimator

_SHOWN = 10


@dataclass(frozen=True, kw_only=True, slots=True)
class Stat(Value):
    """One number over the nearest cases that have it, whose ids are `precedents`, and its prediction for the query."""

    count: int
    min: float
    p25: float
    median: float
    p75: float
    max: float
    estimate: float
    low: float | None
    high: float | None
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Calibration(Value):
    """`stats` has the results first, then the numeric features. `notes` says where the evidence is thin."""

    stats: Mapping[str, Stat]
    success_rate: float | None
    count: int
    mean_similarity: float
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


def calibrate(
    view: View, k: int | None, agent: str | None, coverage: float, *, features: bool = True
) -> tuple[Calibration, Array]:
    """The calibration, and the rows of its precedents."""
    neighbours = _Neighbours(view, k)
    among = view.visible if agent is None else _tried_by(view, agent)
    found = neighbours.evidence(among)
    stats, thin = {}, []
    for name, amounts in _amounts(view, agent, features).items():
        eligible = view.remembered(("has", name, agent), lambda amounts=amounts: _known(amounts, among))  # type: ignore[misc]
        if not eligible.any():
            continue
        used = neighbours.evidence(eligible)
        used = used if len(used.rows) else view.nearest(peers.ALL, eligible)
        low: float | None = None
        high: float | None = None
        enough = np.count_nonzero(eligible) >= ENOUGH
        if name in view.query.parts:
            estimate = view.query.parts[name]
            low = high = estimate if enough else None
        elif enough:
            near = neighbours.nearest(eligible).part(slice(k or NEIGHBOURS))
            estimator = _estimator(view, name, agent, eligible, amounts, k or NEIGHBOURS)
            estimate, low, high = estimator.estimate(view.query.parts, near, amounts[near.rows], coverage)
        else:
            votes = used.similarities**4 + 1e-300
            estimate = float(np.average(amounts[used.rows], weights=votes))
            thin.append(name)
        stats[name] = Stat(
            **_summary(amounts[used.rows]), estimate=estimate, low=low, high=high, precedents=neighbours.ids(used)
        )
    successes = view.observed(None, agent)
    judged = neighbours.evidence(view.remembered(("judged", agent), lambda: _known(successes, among)))
    calibration = Calibration(
        stats=stats,
        success_rate=float(successes[judged.rows].mean()) if len(judged.rows) else None,
        count=len(found.rows),
        mean_similarity=float(found.similarities.mean()) if len(found.rows) else 0.0,
        precedents=view.matches(found),
        notes=_notes(view, found, thin, among, agent),
    )
    return calibration, found.rows


class _Neighbours:
    """Searches once for each distinct set of eligible cases."""

    def __init__(self, view: View, k: int | None) -> None:
        self._view, self._k = view, k
        self._found: dict[int, tuple[Array, Found]] = {}

    def nearest(self, eligible: Array, weights: Weights = None) -> Found:
        if id(eligible) not in self._found:
            most = self._k or (NEIGHBOURS if self._view.query.parts else peers.ALL)
            self._found[id(eligible)] = eligible, self._view.nearest(most, eligible, weights)
        return self._found[id(eligible)][1]

    def evidence(self, eligible: Array) -> Found:
        """The neighbours to describe: never an unrelated case, and with no `k`, none far behind the best."""
        if not eligible.any():
            return Found(np.empty(0, np.int64), np.empty(0))
        found = self.nearest(eligible)
        if not self._view.query.parts:
            return found
        floor = 0 if self._k else found.similarities[0] / 2
        return found.part(slice(min(self._k or _SHOWN, np.count_nonzero(found.similarities > floor))))

    def ids(self, found: Found) -> tuple[str, ...]:
        return tuple(self._view.ids(found.rows))


def _known(amounts: Array, among: Array) -> Array:
    """Which of `among` have an amount. It is `among` itself if all do, so that one search serves both."""
    known = among & ~np.isnan(amounts)
    return among if np.array_equal(known, among) else known


def _tried_by(view: View, agent: str) -> Array:
    outcomes = view.index.outcomes

    def tried() -> Array:
        own = outcomes.in_force(view.query.as_of) & (outcomes.agents.data == outcomes.agent_names.code(agent))
        return np.asarray(view.visible & np.isin(view.index.slots.data, outcomes.slots.data[own]))

    return view.remembered(("tried", agent), tried)


def _amounts(view: View, agent: str | None, features: bool) -> dict[str, Array]:
    amounts = {name: view.observed(name, agent) for name in view.session.settings.results}
    for name, column in view.index.columns.items():
        if features and isinstance(column, Numbers) and isinstance(column.feature, Number):
            amounts[name] = column.numbers.data
    return amounts


def _estimator(view: View, name: str, agent: str | None, eligible: Array, amounts: Array, k: int) -> Estimator:
    names = tuple(view.query.parts)

    def fitted() -> Estimator:
        pool = peers.settled(view, eligible)
        data = blake2b(pool.tobytes() + amounts[pool].tobytes()).digest()
        return view.index.fits.made(
            ("estimator", names, k, data), lambda: Estimator(view, names, None, pool, amounts[pool], k)
        )

    return view.remembered(("estimator", name, agent, names, k), fitted)


def _summary(amounts: Array) -> dict[str, Any]:
    ordered = np.sort(amounts)
    marks = np.interp(np.linspace(0, len(ordered) - 1, 5), np.arange(len(ordered)), ordered).tolist()
    return {"count": len(ordered)} | dict(zip(("min", "p25", "median", "p75", "max"), marks, strict=True))


def _notes(view: View, found: Found, thin: list[str], among: Array, agent: str | None) -> tuple[str, ...]:
    notes = []
    if not among.any():
        known = view.index.outcomes.agent_names.tokens
        hint = "" if agent is None or agent in known else f" {suggestion(agent, known)}"
        notes.append(
            "There are no cases to go by." if agent is None else f"{shown(agent)} has no outcomes to go by.{hint}"
        )
    elif not len(found.rows):
        notes.append("No case resembles the query, so the figures describe the casebook as a whole.")
    if thin:
        notes.append(f"Fewer than {ENOUGH} cases have {', '.join(thin)}, which is too few for an interval.")
    return tuple(notes)
