"""How `route` is tuned, and how it is evaluated against the best single agent.

Where not every agent tried every case, what the chosen one would have earned is a doubly robust estimate.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar, TypeVar

import numpy as np

from caselore.cases.errors import InputError, quote
from caselore.cases.records import Outcome, mean_verdict
from caselore.retain.books import Settings
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import LeaveOneOut
from caselore.retrieve.view import View
from caselore.reuse.holdout import NewBook, PastCase, Score, ScratchBook, Split
from caselore.reuse.neighbours import SUCCESS, Observations, Quantity, Tuned, group_means
from caselore.reuse.route.caveats import unreported_cost_note
from caselore.reuse.route.decision import check_costs
from caselore.reuse.route.forecast import DEFAULTS, TUNING_KEY, tried_rows
from caselore.reuse.route.model import outcome_models

K = TypeVar("K")
# By case id, the utility that each agent who tried the case earned on it.
Utilities = Mapping[str | None, Mapping[str, float]]

# When two cases are compared, their difficulty counts as this much of one agent that tried both.
_DIFFICULTY_WEIGHT = 0.2
# The busiest agents are compared on pairs of cases. The others seldom tried both.
_MAX_COMPARED_AGENTS = 30
# The doubly robust estimate looks at a quarter of the cases around, held between these two counts.
_NEIGHBOUR_SHARE, _MIN_NEIGHBOURS, _MAX_NEIGHBOURS = 0.25, 20, 100
# There, an agent's overall mean counts as this many tries on similar cases.
_PRIOR_TRIES = 2


class RouteJob:
    """`jobs.Job` explains each member."""

    name: ClassVar[str] = TUNING_KEY
    options: ClassVar[tuple[str, ...]] = ("costs",)
    defaults: ClassVar[Tuned] = DEFAULTS
    k_candidates: ClassVar[tuple[int, ...]] = (50, 200)
    baseline: ClassVar[str] = "the best single agent"
    higher_is_better: ClassVar[bool] = True

    def __init__(self, settings: Settings, result: str | None, costs: Mapping[str, float] | None) -> None:
        checked = check_costs(costs, settings.results)
        self._costs = {name: cost for name, cost in checked.items() if name in settings.results}
        self._ignored_costs = [name for name in checked if name not in self._costs]
        # What one unit of each quantity adds to the utility.
        self._worth: dict[Quantity, float] = {SUCCESS: 1.0, **{name: -cost for name, cost in self._costs.items()}}
        self.result = result
        self.tuning_key = TUNING_KEY
        self.metric = "mean utility" if self._costs else "success rate"
        self.requirement = "an outcome that names its agent and has a success"
        if self._costs:
            self.requirement += " or a result in costs"

    def eligible_rows(self, view: View) -> Array:
        return tried_rows(view)

    def loss_name(self, view: View) -> str:
        return "mean squared error of success" + (" and weighted results" if self._costs else "")

    def losses(self, view: View, sample: LeaveOneOut, tuned: Tuned) -> Array:
        losses = np.zeros(len(sample.pool))
        for quantity, model in outcome_models(view, sample, tuned.shrinkage, list(self._worth)).items():
            errors = self._worth[quantity] * (model.predictions - model.probed.values)
            losses += group_means(model.probed.cases, errors**2, len(losses))
        return np.asarray(losses[sample.probes])

    def neighbour_losses(self, view: View, sample: LeaveOneOut) -> Array:
        """Two cases agree when the same agents did alike on them, or failing that, when they were equally hard."""

        def squared_gaps(by_case: Array) -> Array:
            return np.asarray((by_case[sample.probes, None] - by_case[sample.neighbours]) ** 2)

        losses = np.zeros(sample.neighbours.shape)
        for quantity, worth in self._worth.items():
            cases, agents, values, _ = Observations.on_rows(view, sample.pool, quantity)
            residuals = values - group_means(agents, values)[agents]
            total = _DIFFICULTY_WEIGHT * squared_gaps(group_means(cases, residuals, len(sample.pool)))
            weight = np.full(losses.shape, _DIFFICULTY_WEIGHT)
            for agent in np.argsort(-np.bincount(agents))[:_MAX_COMPARED_AGENTS]:
                own = np.full(len(sample.pool), np.nan)
                own[cases[agents == agent]] = residuals[agents == agent]
                gaps = squared_gaps(own)
                total += np.nan_to_num(gaps)
                weight += ~np.isnan(gaps)
            losses += worth**2 * total / weight
        return losses

    def is_usable(self, past: PastCase) -> bool:
        return any(map(self._reported, past.outcomes))

    def targets(self, past: PastCase) -> Mapping[str, float | str]:
        return {} if (verdict := mean_verdict(past.outcomes)) is None else {"success": verdict}

    def prepare(self, history: Sequence[PastCase]) -> list[str]:
        tries = self._tries(history)
        agents = {agent for _, agent, _ in tries}
        if len(agents) < 2:
            raise InputError(
                f"Only {quote(agents.pop())} has outcomes, so there is no choice to evaluate. Record another agent's."
            )
        notes = [f"No outcome has the result {quote(name)}, so its cost was ignored." for name in self._ignored_costs]
        for result in self._costs:
            if silent := agents - {agent for _, agent, reported in tries if result in reported}:
                notes.append(unreported_cost_note(result, sorted(silent)))
        return notes

    def score(self, trained: Any, split: Split, new_book: NewBook) -> Iterator[Score]:
        training_means, earned = _means_by_key(self._utilities(split.train).values()), self._utilities(split.context)
        # An agent who had left by then, or had not yet come, was not a choice.
        candidates = sorted(training_means.keys() & {agent for by_agent in earned.values() for agent in by_agent})
        if not candidates:
            return
        best = max(candidates, key=training_means.__getitem__)
        costs = {name: cost for name, cost in self._costs.items() if name in trained.results}
        choices = [
            trained.route(past.case.problem, past.query_features, track=False, candidates=candidates, costs=costs).agent
            for past in split.test
        ]
        if all(agent in earned[past.case.id] for past in split.test for agent in candidates):
            scores = [
                Score(earned[past.case.id][chosen], earned[past.case.id][best])
                for past, chosen in zip(split.test, choices, strict=True)
            ]
        else:
            with new_book() as context:
                context.retain_many(past.to_question() for past in split.context)
                estimator = _DoublyRobust(context, earned)
                scores = [estimator.score(past, chosen, best) for past, chosen in zip(split.test, choices, strict=True)]
        for past, chosen, score in zip(split.test, choices, scores, strict=True):
            yield score._replace(prediction={"id": past.case.id, "predicted": chosen, "baseline": best})

    def score_notes(self, scores: Sequence[Score]) -> list[str]:
        notes = []
        if any(score.estimated for score in scores):
            notes.append(
                "Not every agent tried every case, so both scores are estimates. "
                "They assume that who got a case depended only on what the case records."
            )
        if n_untried := sum(score.uncertainty > 0 for score in scores):
            notes.append(
                f"On {n_untried:,} of the cases, an agent being compared had tried nothing similar, which widens the "
                "interval. Routing with explore=True fills such gaps."
            )
        return notes

    def _reported(self, outcome: Outcome) -> dict[Quantity, float]:
        """The outcome's success, and its results that have a cost. Empty if it names no agent."""
        amounts = {name: outcome.success if name is None else outcome.results.get(name) for name in self._worth}
        return {name: float(amount) for name, amount in amounts.items() if amount is not None and outcome.agent}

    def _tries(self, cases: Sequence[PastCase]) -> list[tuple[str | None, str, dict[Quantity, float]]]:
        """The case id, agent and reported amounts of each usable outcome."""
        return [
            (past.case.id, outcome.agent, reported)
            for past in cases
            for outcome in past.outcomes
            if outcome.agent and (reported := self._reported(outcome))
        ]

    def _utilities(self, cases: Sequence[PastCase]) -> Utilities:
        """An amount that was not reported is imputed: by the agent's own mean, or else by everyone's."""
        tries = self._tries(cases)
        pooled_means = _means_by_key(reported for *_, reported in tries)
        own_means = _means_by_key(
            {(agent, name): amount for name, amount in reported.items()} for _, agent, reported in tries
        )
        by_case: dict[str | None, list[dict[str, float]]] = {}
        for case_id, agent, reported in tries:
            amounts = {
                name: reported.get(name, own_means.get((agent, name), mean)) for name, mean in pooled_means.items()
            }
            utility = sum(self._worth[name] * amount for name, amount in amounts.items())
            by_case.setdefault(case_id, []).append({agent: utility})
        return {case_id: _means_by_key(utilities) for case_id, utilities in by_case.items()}


class _DoublyRobust:
    """What an agent would have earned on a case that it may not have tried.

    The outcome model and the propensity both come from the case's nearest neighbours in `context`. The router's own
    forecasts play no part, since it would be marking itself.
    """

    def __init__(self, context: ScratchBook, earned: Utilities) -> None:
        self._context, self._earned, self._overall_means = context, earned, _means_by_key(earned.values())
        self._k = min(max(int(_NEIGHBOUR_SHARE * len(earned)), _MIN_NEIGHBOURS), _MAX_NEIGHBOURS)
        utilities = [utility for by_agent in earned.values() for utility in by_agent.values()]
        self._utility_range = max(utilities) - min(utilities)

    def score(self, past: PastCase, chosen: str, baseline: str) -> Score:
        case, own = past.case, self._earned[past.case.id]
        matches = self._context.retrieve(case.problem, past.query_features, track=False, k=self._k).matches
        neighbours = [self._earned[match.case.id] for match in matches if match.case.id != case.id]
        if len(neighbours) < self._k // 2:
            neighbours = [by_agent for case_id, by_agent in self._earned.items() if case_id != case.id]
        is_untried = any(all(agent not in by_agent for by_agent in [own, *neighbours]) for agent in (chosen, baseline))
        return Score(
            self._utility(chosen, own, neighbours),
            self._utility(baseline, own, neighbours),
            estimated=True,
            uncertainty=self._utility_range if is_untried and chosen != baseline else 0.0,
        )

    def _utility(self, agent: str, own: Mapping[str, float], neighbours: Sequence[Mapping[str, float]]) -> float:
        tries = [by_agent[agent] for by_agent in neighbours if agent in by_agent]
        expected = (sum(tries) + _PRIOR_TRIES * self._overall_means[agent]) / (len(tries) + _PRIOR_TRIES)
        if agent not in own:
            return expected
        # Counting the case itself keeps the propensity above 0, and its inverse nearly unbiased.
        propensity = (len(tries) + 1) / (len(neighbours) + 1)
        return expected + (own[agent] - expected) / propensity


def _means_by_key(rows: Iterable[Mapping[K, float]]) -> dict[K, float]:
    """Each key's mean over the rows that have it."""
    columns: dict[K, list[float]] = {}
    for row in rows:
        for key, amount in row.items():
            columns.setdefault(key, []).append(amount)
    return {key: fmean(amounts) for key, amounts in columns.items()}
