"""What a new problem will cost, from what its precedents cost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from caselore.cases.errors import did_you_mean, quote
from caselore.cases.features import Number
from caselore.cases.records import Value
from caselore.cases.results import Match
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import NumberColumn
from caselore.retrieve.view import Found, View
from caselore.reuse import doubts, fit_cache, notes
from caselore.reuse.estimator import Estimator
from caselore.reuse.kernel import ENOUGH, Trial, Tuned, fitted

DEFAULTS = Tuned(k=40)
_SHOWN = 10
# As many cases as stand for the whole casebook when none is nearer than another.
_ALL = 200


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

    id: str
    stats: Mapping[str, Stat]
    success_rate: float | None
    count: int
    mean_similarity: float
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


def tuning_key(name: str) -> str:
    return f"calibrate:{name}"


def targets(settings: Settings) -> list[str]:
    """What can be estimated: the results, and then the numeric features."""
    return [*settings.results, *(name for name, each in settings.schema.features.items() if type(each) is Number)]


def amounts_of(view: View, name: str, agent: str | None = None) -> Array:
    column = view.index.columns.get(name)
    return column.numbers.data if isinstance(column, NumberColumn) else view.observed(name, agent)


class Calibrator:
    """One query's estimates. It searches once for each distinct set of eligible cases and weights."""

    def __init__(self, view: View, k: int | None = None, agent: str | None = None, coverage: float = 0.8) -> None:
        self._view, self._k, self._agent, self._coverage = view, k, agent, coverage
        self._among = view.visible if agent is None else view.tried_by(agent)
        self._found: dict[Any, tuple[Array, Found]] = {}
        self._trials: dict[Any, Trial] = {}
        self._doubts: list[str] = []
        self._thin: list[str] = []
        self._held: set[str] = set()

    def calibration(self) -> tuple[Calibration, Array]:
        """The calibration, and the rows of its precedents."""
        view, found = self._view, self._evidence(self._among)
        stats = self.stats(targets(view.session.settings))
        calibration = Calibration(
            id=view.id,
            stats=stats,
            success_rate=self.success_rate(),
            count=len(found.rows),
            mean_similarity=float(found.similarities.mean()) if len(found.rows) else 0.0,
            precedents=view.matches(found),
            notes=tuple(self._notes(found, stats)),
        )
        return calibration, found.rows

    def success_rate(self) -> float | None:
        successes = self._view.observed(None, self._agent)
        rows = self._evidence(self._having(None, successes)[0]).rows
        return float(successes[rows].mean()) if len(rows) else None

    def stats(self, names: list[str]) -> dict[str, Stat]:
        return {name: stat for name in names if (stat := self._stat(name)) is not None}

    def _stat(self, name: str) -> Stat | None:
        view, amounts = self._view, amounts_of(self._view, name, self._agent)
        eligible, count = self._having(name, amounts)
        if not count:
            return None
        tuned = DEFAULTS.stored(view, tuning_key(name))
        tuned = replace(tuned, k=self._k) if self._k else tuned
        used = self._evidence(eligible, tuned)
        used = used if len(used.rows) else view.nearest(_ALL, eligible)
        ends: list[Any]
        if name in view.query.parts:
            ends = [view.query.parts[name]] * 3
        elif count >= ENOUGH:
            ends = self._estimated(name, eligible, amounts, tuned)
        else:
            ends = [float(np.average(amounts[used.rows], weights=used.similarities**4 + 1e-300))]
            self._thin.append(name)
        if self._agent is None and name in view.session.settings.results:
            self._doubts += filter(None, [doubts.averaged(view, name, used.rows)])
        low, high = ends[1:] if count >= ENOUGH else (None, None)
        return Stat(
            **_summary(amounts[used.rows]), estimate=ends[0], low=low, high=high, precedents=tuple(view.ids(used.rows))
        )

    def _estimated(self, name: str, eligible: Array, amounts: Array, tuned: Tuned) -> list[Any]:
        """The estimate and the ends of its interval, widened or withheld where past errors are no guide."""
        view, parts = self._view, self._view.query.parts
        near = self._nearest(eligible, tuned).part(slice(tuned.k))
        estimator, given_away = self._estimator(name, tuple(parts), eligible, tuned)
        estimate, *ends = estimator.estimate(parts, near, amounts, self._coverage)
        if given_away:
            self._doubts.append(
                f"A rule has set {', '.join(given_away)} from {name} in past cases, so they cannot show how far off "
                "this estimate may be. For an interval, leave that out of the query or undo those changes."
            )
            return [estimate, None, None]
        if estimator.adjustment > 0.1 and (held := estimator.trend.stretch(parts).held):
            self._held.add(name)
            self._doubts.append(
                f"The trend is not followed as far as this {', '.join(held[:5])}, so estimates stop short of it, "
                "and intervals are widened."
            )
        if rare := doubts.rare(view, eligible, (name, self._agent)):
            # A value with next to no precedent says no more than leaving it out.
            others = tuple(part for part in parts if part not in rare)
            weights = {part: (tuned.weights or {}).get(part, view.schema.parts[part].weight) for part in others}
            near = view.nearest(tuned.k, eligible, weights | dict.fromkeys(rare, 0.0))
            near = near if others else near._replace(similarities=np.zeros(len(near.rows)))
            ends += self._estimator(name, others, eligible, tuned)[0].estimate(parts, near, amounts, self._coverage)
            for part, rows in rare.items():
                ends += amounts[rows].tolist()
                if len(rows):
                    some = "one case" if len(rows) == 1 else f"{len(rows)} cases"
                    self._doubts.append(
                        f"{part} {quote(parts[part])} has only {some} to go by, so intervals are widened."
                    )
        return [estimate, min(ends), max(ends)]

    def _having(self, name: str | None, amounts: Array) -> tuple[Array, int]:
        def known() -> tuple[Array, int]:
            has = self._among & ~np.isnan(amounts)
            # The very same mask where all have it, so that one search serves both.
            return self._among if np.array_equal(has, self._among) else has, int(np.count_nonzero(has))

        return self._view.cached(("having", name, self._agent), known)

    def _nearest(self, eligible: Array, tuned: Tuned) -> Found:
        most = self._k or (max(tuned.k, _SHOWN) if self._view.query.parts else _ALL)
        key = (id(eligible), most, id(tuned.weights))
        if key not in self._found:
            self._found[key] = eligible, self._view.nearest(most, eligible, tuned.weights)
        return self._found[key][1]

    def _evidence(self, eligible: Array, tuned: Tuned = DEFAULTS) -> Found:
        """The neighbours to describe: never an unrelated case, and with no `k`, none far behind the best."""
        found = self._nearest(eligible, tuned)
        if not self._view.query.parts or not len(found.rows):
            return found
        floor = 0 if self._k else found.similarities[0] / 2
        return found.part(slice(min(self._k or _SHOWN, int(np.count_nonzero(found.similarities > floor)))))

    def _estimator(
        self, name: str, names: tuple[str, ...], eligible: Array, tuned: Tuned
    ) -> tuple[Estimator, list[str]]:
        """The fit for queries with these parts, and those of the parts that give the answer away."""
        view, is_result = self._view, name in self._view.session.settings.results

        def fit(earlier: View, pool: Array) -> tuple[Estimator, list[str]]:
            if (key := (pool.tobytes(), names, tuned.key)) not in self._trials:
                self._trials[key] = Trial.of(earlier, names, tuned, pool)
            given_away = doubts.set_from(earlier, name, pool, names) if is_result else []
            return Estimator(earlier, self._trials[key], amounts_of(earlier, name, self._agent), tuned), given_away

        if is_result:
            settled, _ = fit_cache.outcomes(view, eligible, fit_cache.Basis((name,), self._agent))
        else:
            settled = fit_cache.cases(view, eligible, (name, self._agent))
        return fitted(view, ("estimator", name, self._agent, names, tuned.key), names, settled, fit)

    def _notes(self, found: Found, stats: Mapping[str, Stat]) -> list[str]:
        view, agent = self._view, self._agent
        if not self._among.any():
            if agent is None:
                return [f"There are no cases to go by.{notes.narrowed(view)}"]
            known = view.index.outcomes.agent_names.tokens
            if narrowed := notes.narrowed(view):
                hint = notes.hint(agent, [name for name in known[:200] if view.tried_by(name).any()]) or narrowed
            else:
                hint = "" if agent in known else f" {did_you_mean(agent, known)}"
            return [f"{quote(agent)} has no outcomes to go by.{hint}"]
        said = notes.query_notes(view, found.rows)
        estimated = {name: stat for name, stat in stats.items() if name not in {*view.query.parts, *self._held}}
        if not len(found.rows):
            said.append(
                "No case resembles the query" + (", so the figures are the whole casebook's." if stats else ".")
            )
        if self._thin:
            said.append(
                f"Fewer than {ENOUGH} cases have {', '.join(self._thin[:5])}, which is too few for an interval."
            )
        if apart := [
            name
            for name, stat in estimated.items()
            if abs(stat.estimate - np.clip(stat.estimate, stat.min, stat.max)) > abs(stat.median) / 4
        ]:
            said.append(
                f"The estimate of {', '.join(apart[:5])} is outside these cases' range: it also follows the trend."
            )
        return said + list(dict.fromkeys(self._doubts))[:5]


def _summary(amounts: Array) -> dict[str, Any]:
    ordered = np.sort(amounts)
    marks = np.interp(np.arange(5) * (len(ordered) - 1) / 4, np.arange(len(ordered)), ordered).tolist()
    return {"count": len(ordered)} | dict(zip(("min", "p25", "median", "p75", "max"), marks, strict=True))
