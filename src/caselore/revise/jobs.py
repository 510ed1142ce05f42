"""What tuning needs to know about each job."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from caselore.cases import values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.retain.settings import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import View
from caselore.reuse import calibrate
from caselore.reuse.estimator import Estimator
from caselore.reuse.fitting import Trial, Tuned
from caselore.reuse.routing import forecast
from caselore.reuse.routing.records import Tries
from caselore.reuse.routing.route import checked_costs
from caselore.reuse.trend import Scale
from caselore.revise.planning import Planning

JOBS = ("route", "calibrate", "adapt")


class Job(Protocol):
    key: str
    metric: str
    defaults: Tuned
    neighbours: tuple[int, ...]
    eligible: Array

    def losses(self, trial: Trial, tuned: Tuned) -> Array:
        """The error on each probe, predicted from the other cases."""

    def disagreement(self, trial: Trial) -> Array:
        """For each probe and each of its neighbours, how misleading a precedent that neighbour would be."""


def target(settings: Settings, job: str, result: str | None) -> str | None:
    """Check a job's name, and give what it estimates. A casebook's only result need not be named."""
    if values.text(job, "job") not in JOBS:
        raise InputError(f"There is no job {shown(job)}. {suggestion(job, JOBS)}")
    if job != "calibrate":
        if result is not None:
            raise InputError(f'result belongs to the job "calibrate", not to {shown(job)}.')
        return None
    if result is None and len(settings.results) == 1:
        return settings.results[0]
    if result is None or values.text(result, "result") not in calibrate.targets(settings):
        problem = "Say which result to estimate." if result is None else f"There is no result {shown(result)}."
        raise InputError(f"{problem} {suggestion(result or '', calibrate.targets(settings))}")
    return result


def tuning_key(settings: Settings, job: str, result: str | None) -> str:
    name = target(settings, job, result)
    return job if name is None else calibrate.tuning_key(name)


def named(view: View, job: str, result: str | None, costs: Mapping[str, float] | None) -> Job:
    name = target(view.session.settings, job, result)
    if costs and job != "route":
        raise InputError(f'costs belong to the job "route", not to {shown(job)}.')
    if name is not None:
        return Estimating(view, name)
    return Planning(view) if job == "adapt" else Routing(view, costs)


class Estimating:
    defaults = calibrate.DEFAULTS
    neighbours: tuple[int, ...] = (10, 40, 100)

    def __init__(self, view: View, result: str) -> None:
        self._view, self._amounts = view, calibrate.amounts_of(view, result)
        self.key, self.eligible = calibrate.tuning_key(result), view.visible & ~np.isnan(self._amounts)
        self.metric = (
            "mean absolute log error" if Scale.suiting(self._amounts[self.eligible]).logged else "mean absolute error"
        )

    def losses(self, trial: Trial, tuned: Tuned) -> Array:
        return np.asarray(np.abs(Estimator(self._view, trial, self._amounts, tuned).errors))

    def disagreement(self, trial: Trial) -> Array:
        estimator = Estimator(self._view, trial, self._amounts, self.defaults)
        left = estimator.scale.forward(self._amounts[trial.pool]) - estimator.adjustment * estimator.trend.at_rows(
            trial.pool
        )
        return np.asarray(np.abs(left[trial.probes, None] - left[trial.near.places]))


class Routing:
    key, defaults = forecast.TUNING_KEY, forecast.DEFAULTS
    neighbours: tuple[int, ...] = (50, 200)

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
