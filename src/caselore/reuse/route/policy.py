"""Choosing among the candidates: who is eligible, their ranking, and exploration by Thompson sampling."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array
from caselore.reuse.neighbours import SUCCESS
from caselore.reuse.route.assignment import Shares
from caselore.reuse.route.escalation import AfterFailure, follow_ups
from caselore.reuse.route.forecast import Forecast, Forecasts

# However well it has gone, the next case may be the exception, so success stays this far from 0 and 1.
_MIN_DOUBT = 0.005
# Enough draws to give each candidate's chance within about a point.
_THOMPSON_DRAWS = 2000
# Drawing from half the true spread loses less work to poor agents, and still tries any with little evidence.
_THOMPSON_SHARPENING = 4
# An agent does such work if its share of it is at least this much of its overall share, and of the usual agent's.
_MIN_SHARE_LIFT, _MIN_SHARE_OF_USUAL = 0.2, 0.1
# This share of such work is ample evidence, however much else the agent does.
_AMPLE_SHARE = 0.05
# One agent is the usual one beside another if it takes this many times as much of such work.
_USUAL_RATIO = 2
# A lead of fewer standard errors may be chance, since it is the best of several.
_CHANCE_STANDARD_ERRORS = 2
# With fewer judged outcomes than this an agent is a newcomer, and exploring gives it any kind of work.
_NEWCOMER_OUTCOMES = 5
# Figures are rounded to this many significant digits. More are noise, which the log would have to keep for good.
_DIGITS = 7


class Prospects(NamedTuple):
    """What each agent can be expected to do. `spent` is its results' cost, in units of success."""

    success: Array
    evidence: Array
    results: Mapping[str, Array]
    spent: Array


class Policy:
    """The choice for one query. Arrays go by position among the agents: the candidates, and then those who failed.

    Args:
        forecasts: The query's forecasts.
        after_failure: From the agents' codes, chances and results, gives what they do once another has failed.
        prior: The chance of success when no outcome has been judged.
        codes: The agents' codes.
        n_failed: How many of them have failed.
        costs: What a unit of each result costs, in units of success.
        tries: How many may try in turn.

    Attributes:
        prospects: What each can be expected to do, allowing for those failures.
        tries: How many may try in turn.
        failed: Those who have failed.
        shares: Who takes such work, if that was needed.
        eligible: The mask of those who may be chosen.
        habit: Each one's share of such work, or 0 if that was not needed.
        bonus: The head start of whoever usually takes such work.
        worth: Each one's utility as the first choice, with its bonus and the tries that would follow.
        ranking: The candidates, the best first.
    """

    def __init__(
        self,
        forecasts: Forecasts,
        after_failure: Callable[[Array, Array, Mapping[str, Array]], AfterFailure],
        prior: float,
        codes: Array,
        n_failed: int,
        costs: Mapping[str, float],
        tries: int,
    ) -> None:
        self._codes, self.tries = codes, tries
        self._is_candidate = np.arange(len(codes)) < len(codes) - n_failed
        self.failed: list[int] = (~self._is_candidate).nonzero()[0].tolist()
        self._judged = judged = forecasts.get(SUCCESS)
        self._unclipped = judged.expected[codes] if judged else np.full(len(codes), prior)
        evidence = judged.evidence[codes] if judged else np.zeros(len(codes))
        results = {name: forecast.expected[codes] for name, forecast in forecasts.items() if name is not None}
        if self.failed or tries > 1:
            after = after_failure(codes, self._unclipped.clip(0, 1), results)
            self._later_success, self._later_spent = after.success, _spent(costs, after.results, after.success.shape)
            if self.failed:
                self._unclipped, evidence, results = after.given(self.failed)
        # Half an outcome of doubt, which fades as outcomes arrive.
        doubt = max(0.5 / (2 + judged.records.counts.sum()), _MIN_DOUBT) if judged else _MIN_DOUBT
        success = round_figures(self._unclipped.clip(doubt, 1 - doubt))
        results = {name: round_figures(expected) for name, expected in results.items()}
        self.prospects = Prospects(success, evidence, results, _spent(costs, results, success.shape))

    def rank(self, find_shares: Callable[[], Shares], *, is_open: bool, explore: bool) -> None:
        """Rank the candidates. `is_open` means that the caller named none, so experience decides who is eligible."""
        codes, prospects = self._codes, self.prospects
        self.shares: Shares | None = None
        self.eligible, self.habit, self.bonus = self._is_candidate, np.zeros(len(codes)), np.zeros(len(codes))
        if is_open or _may_yield_to_usual(prospects, self._judged, codes, self._is_candidate, explore):
            self.shares = shares = find_shares()
            if self._judged and self._judged.has_changed[shares.on_such_cases.argmax()]:
                # Habit is no guide once the usual agent has changed.
                shares = shares._replace(is_predictable=False)
            if is_open:
                self.eligible = _with_experience(shares, codes, self._is_candidate)
            self.habit = shares.on_such_cases[codes].round(6)
            self.bonus = _bonus_for_usual(shares, codes, prospects, self.eligible, self.tries)
        self._follow_up_worth = np.array([self._follow_ups(first)[1] for first in range(len(codes))])
        self.worth = prospects.success - prospects.spent + (1 - prospects.success) * self._follow_up_worth + self.bonus
        # Ties go to whoever usually takes such work, and then to the forecast before it was clipped.
        order = np.lexsort((-self._unclipped.round(12), -self.habit, -self.worth, ~self.eligible))
        self.ranking: list[int] = order[self._is_candidate[order]].tolist()

    def choose(self, rng: "np.random.Generator | None") -> tuple[list[int], Array]:
        """Whom to try in turn, and each agent's chance of being the first. With `rng`, the first is sampled."""
        first, chances = self.ranking[0], np.arange(len(self._codes)) == self.ranking[0]
        if rng is not None:
            success, evidence, _, spent = self.prospects
            is_newcomer = self._judged.records.counts[self._codes] < _NEWCOMER_OUTCOMES if self._judged else False
            offsets = np.where(self.eligible | (self._is_candidate & is_newcomer), self.bonus - spent, -np.inf)
            first, chances = _thompson_sample(rng, success, evidence, self._follow_up_worth, offsets)
        # Those who follow are not sampled: it is the work's last chance, and first tries teach enough about them.
        return [first, *self._follow_ups(first)[0]], chances

    def _follow_ups(self, first: int) -> tuple[list[int], float]:
        if self.tries == 1:
            return [], 0.0
        return follow_ups(self._later_success, self._later_spent, [*self.failed, first], self.eligible, self.tries - 1)


def _spent(costs: Mapping[str, float], results: Mapping[str, Array], shape: tuple[int, ...]) -> Array:
    return sum((cost * results[name] for name, cost in costs.items() if name in results), np.zeros(shape))


def _may_yield_to_usual(
    prospects: Prospects, judged: Forecast | None, codes: Array, is_candidate: Array, explore: bool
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


def _bonus_for_usual(shares: Shares, codes: Array, prospects: Prospects, eligible: Array, tries: int) -> Array:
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


def _posterior_draws(rng: "np.random.Generator", success: Array, evidence: Array, shape: tuple[int, ...]) -> Array:
    size = _THOMPSON_SHARPENING * evidence + 1
    # The halves are Jeffreys' prior.
    return np.asarray(rng.beta(success * size + 0.5, (1 - success) * size + 0.5, shape))


def _thompson_sample(
    rng: "np.random.Generator", success: Array, evidence: Array, follow_up_worth: Array, offsets: Array
) -> tuple[int, Array]:
    """The choice, and each agent's chance. The choice is one of many draws, so that its chance is known exactly."""
    draws = _posterior_draws(rng, success, evidence, (_THOMPSON_DRAWS, len(success)))
    winners = (draws + (1 - draws) * follow_up_worth + offsets).argmax(axis=1)
    return int(winners[0]), np.bincount(winners, minlength=len(success)) / _THOMPSON_DRAWS


def round_figure(figure: float) -> float:
    return float(f"{figure:.{_DIGITS}g}")


def round_figures(figures: Array) -> Array:
    return np.array(list(map(round_figure, figures.tolist())))
