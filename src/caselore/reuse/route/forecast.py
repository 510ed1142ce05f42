"""What each agent can be expected to do on one query."""

from functools import partial
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse import fit_cache
from caselore.reuse.kernel import ENOUGH, Trial, Tuned, fitted, votes
from caselore.reuse.route.abilities import Record, Tries, currency
from caselore.reuse.route.model import POWERS, UNFITTED, Model, hints

TUNING_KEY = "route"
DEFAULTS = Tuned(k=200)
# Up to this many outcomes, the overall record is worked out afresh after each write.
_SHORT = 5000


class Models(NamedTuple):
    by_quantity: dict[str | None, Model]
    hints: dict[str, float]

    @classmethod
    def of(cls, view: View, trial: Trial, shrinkage: float, names: list[str | None]) -> "Models":
        enough = [
            name for name in names if len(np.unique(Tries.of(view, trial.pool[trial.probes], name).cases)) >= ENOUGH
        ]
        models = {name: Model(view, trial, name, shrinkage) for name in enough}
        results = {name: model for name, model in models.items() if name is not None}
        return cls(models, hints(models[None], results) if None in models else {})


class Forecast(NamedTuple):
    """One quantity, by agent. `evidence` is how many outcomes the expectation is worth."""

    record: Record
    expected: Array
    departure: Array
    support: Array
    similar: Array
    evidence: Array
    changed: Array
    tries: Tries


def quantities(view: View) -> list[str | None]:
    """Success, as None, and the results."""
    return [None, *view.session.settings.results]


def tried(view: View) -> Array:
    """The visible rows that have a verdict or a result."""

    def masked() -> Array:
        has = np.any([~np.isnan(view.observed(name)) for name in quantities(view)], axis=0)
        return view.visible if np.array_equal(has, view.visible) else np.asarray(has)

    return view.cached("tried", masked)


class Forecaster:
    def __init__(self, view: View) -> None:
        self._view, self.tuned = view, DEFAULTS.stored(view, TUNING_KEY)
        # One more than there are agents, for one with no history.
        self._agents = len(view.index.outcomes.agent_names.tokens) + 2
        self._eligible = tried(view)
        found = view.nearest(self.tuned.k, self._eligible, self.tuned.weights)
        self.found: Found = found.part(found.similarities > 0)
        self._weights = votes(self.found.similarities, POWERS).astype(np.float64)
        self._key = ("router", tuple(view.query.parts), self.tuned.key)
        self._models = self._fit() if view.query.parts and self._eligible.any() else Models({}, {})

    def _settled(self) -> tuple[fit_cache.Settled, Array]:
        return fit_cache.outcomes(self._view, self._eligible, fit_cache.Basis(tuple(quantities(self._view))))

    def _fit(self) -> Models:
        view, tuned = self._view, self.tuned

        def fit(view: View, pool: Array) -> Models:
            if len(pool) < ENOUGH:
                return Models({}, {})
            return Models.of(
                view, Trial.of(view, tuple(view.query.parts), tuned, pool), tuned.shrinkage, quantities(view)
            )

        return fitted(view, (self._key, *quantities(view)), tuple(view.query.parts), self._settled()[0], fit)

    def forecasts(self) -> dict[str | None, Forecast]:
        """For each quantity that some visible outcome has."""
        found = {name: each for name in quantities(self._view) if (each := self._forecast(name)) is not None}
        for name, slope in self._models.hints.items():
            found[None].expected[:] += slope * found[name].departure
        return found

    def _record(self, result: str | None) -> Record | None:
        """The overall record. In a long log it is that of the settled outcomes, with the later ones added on."""
        view, log, parts = self._view, self._view.index.outcomes, tuple(self._view.query.parts)
        if view.query.as_of is None and len(log.slots.data) > _SHORT:
            settled, later = self._settled()
            values = log.amounts(result)[later]
            given = ~np.isnan(values)
            record = fitted(
                view, (self._key, result, "record", *quantities(view)), parts, settled, partial(self._summed, result)
            )
            if record is not None and record.counts.sum() > _SHORT:
                return record.plus(log.agents.data[later[given]] + 1, values[given], self._typical(result))
            if record is None and not given.any():
                return None
        return self._summed(result, view, (~np.isnan(view.observed(result))).nonzero()[0])

    def _typical(self, result: str | None) -> Array:
        model = self._models.by_quantity.get(result)
        return model.typical(self._agents) if model else np.zeros(self._agents)

    def _expected(self, result: str | None, rows: Array) -> Array:
        model = self._models.by_quantity.get(result)
        return model.expected(rows) if model else np.full(len(rows), np.nan)

    def _summed(self, result: str | None, view: View, rows: Array) -> Record | None:
        tries = Tries.of(view, rows, result)
        if not len(tries.values):
            return None
        expected = self._expected(result, rows)[tries.cases]
        alone = np.where(np.isnan(expected), self._typical(result)[tries.agents], expected)
        record = Record.of(tries, self._agents, alone, watch=False)
        # Agents that tried the same case can be compared on it directly.
        for _ in range(2):
            _, beyond, shared = tries.by_case(len(rows), record.ability, record.mean)
            record = Record.of(
                tries, self._agents, np.where(shared[tries.cases], beyond[tries.cases], alone), result is None
            )
        return record

    def _forecast(self, result: str | None) -> Forecast | None:
        record = self._view.cached((self._key, "record", result), lambda: self._record(result))
        if record is None:
            return None
        rows, expected = self.found.rows, self._expected(result, self.found.rows)
        model = self._models.by_quantity.get(result)
        hard, own = (model.difficulty, model.departure) if model else (UNFITTED, UNFITTED)
        tries = Tries.of(self._view, rows, result)
        count, beyond, shared = tries.by_case(len(rows), record.ability, record.mean)
        difficulty = float(hard.mean((self._weights @ (count * beyond))[:, None], (self._weights @ count)[:, None])[0])
        theirs = np.where(shared, beyond, np.where(np.isnan(expected), difficulty, expected))
        usual = record.mean + record.ability
        residuals = tries.values - usual[tries.agents] - theirs[tries.cases]

        weights = self._weights[:, tries.cases]
        blended = (own.shares.sum(axis=0) + hard.shares.sum(axis=0)) / 2 @ weights
        current = currency(tries.agents, tries.at, tries.values, blended) if result is None else np.ones(len(blended))
        weights, blended = weights * current, blended * current
        sums, totals = (
            np.array([self._by_agent(tries, each) for each in amounts]) for amounts in (weights * residuals, weights)
        )
        departure, support = own.mean(sums, totals), self._by_agent(tries, blended)
        achieved, forecast = self._by_agent(tries, blended * tries.values), usual + difficulty + departure
        # The past says how far to trust similar cases only while an agent stays as it was.
        changed = self._by_agent(tries, current < 1) > 0
        forecast[changed] = ((achieved + forecast) / (support + 1))[changed]
        if result is not None and record.never_negative and record.mean:
            # Adding differences can take a cheap agent below zero on an easy case; in proportion, it cannot.
            forecast = np.maximum(forecast, np.maximum(usual, 0) * max(0.1, 1 + difficulty / record.mean) / 2)
        trust = np.clip(own.mean(totals, totals), 0, 1)
        evidence = 1 / (trust**2 / (support + 1e-9) + (1 - trust**2) * (1 / (record.evidence + 1e-9) + 1 / 50))
        evidence = np.where(changed, support, np.minimum(evidence, record.evidence))
        return Forecast(
            record, forecast, departure, support, achieved / np.maximum(support, 1e-30), evidence, changed, tries
        )

    def _by_agent(self, tries: Tries, amounts: Array) -> Array:
        return np.bincount(tries.agents, amounts, self._agents).astype(np.float64)
