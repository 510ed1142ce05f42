"""What tuning needs to know about `route`."""

from collections.abc import Mapping

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse.kernel import Trial, Tuned
from caselore.reuse.route import forecast
from caselore.reuse.route.abilities import Tries
from caselore.reuse.route.decision import checked_costs


class Routes:
    key, defaults = forecast.TUNING_KEY, forecast.DEFAULTS
    sizes: tuple[int, ...] = (50, 200)

    def __init__(self, view: View, costs: Mapping[str, float] | None) -> None:
        self._view, self.eligible = view, forecast.tried(view)
        results = view.session.settings.results
        self._worth: dict[str | None, float] = {
            name: -cost for name, cost in checked_costs(costs, results).items() if name in results
        }
        self.metric = "mean squared error of success" + (" and weighted results" if self._worth else "")
        self._worth[None] = 1.0

    def losses(self, trial: Trial, tuned: Tuned) -> Array:
        losses = np.zeros(len(trial.pool))
        for name, model in forecast.Models.of(
            self._view, trial, tuned.shrinkage, list(self._worth)
        ).by_quantity.items():
            cases, errors = model.tries.cases, (self._worth[name] * (model.predicted - model.tries.values)) ** 2
            losses += np.bincount(cases, errors, len(losses)) / np.maximum(np.bincount(cases, minlength=len(losses)), 1)
        return np.asarray(losses[trial.probes])

    def disagreement(self, trial: Trial) -> Array:
        """Cases agree when their agents did alike on them, or where none tried both, when they were equally hard."""
        apart = np.zeros(trial.near.places.shape)
        for name, worth in self._worth.items():
            tries = Tries.of(self._view, trial.pool, name)
            counts = np.bincount(tries.agents)
            beyond = tries.values - (np.bincount(tries.agents, tries.values) / np.maximum(counts, 1))[tries.agents]
            level = np.bincount(tries.cases, beyond, len(trial.pool)) / np.maximum(
                np.bincount(tries.cases, minlength=len(trial.pool)), 1
            )
            total, shared = 0.2 * (level[trial.probes, None] - level[trial.near.places]) ** 2, np.full(apart.shape, 0.2)
            for agent in np.argsort(-counts)[:30]:
                own = np.full(len(trial.pool), np.nan)
                own[tries.cases[tries.agents == agent]] = beyond[tries.agents == agent]
                gaps = (own[trial.probes, None] - own[trial.near.places]) ** 2
                total, shared = total + np.nan_to_num(gaps), shared + ~np.isnan(gaps)
            apart += worth**2 * total / shared
        return apart
