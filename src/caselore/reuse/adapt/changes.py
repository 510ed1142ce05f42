"""Changes to the casebook's typical plan, each with its reason: steps added, moved, dropped or given to another agent.

A reason is a rate, such as how often a step failed. It is quoted for the subgroup of cases where it stands out most
(subgroup discovery, by a z-test of two proportions), or else for the cases closest to the query.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.features import LabelMeasure, measure_of
from caselore.cases.query import weight_shares
from caselore.cases.records import PASS_MARK, Value
from caselore.retrieve.arrays import Array
from caselore.retrieve.leave_one_out import in_stored_order, sample_positions
from caselore.retrieve.view import Found, View
from caselore.reuse.adapt.library import Actions, PlanLibrary, Steps
from caselore.reuse.neighbours import NO_AGENT

# Cases from the whole casebook to compare the neighbours with: enough for a rate within about five points.
_BACKGROUND_CASES = 400
# As many cases as a reader will look up.
_MAX_CITED = 5
# "Similar cases" have at least this share of the nearest one's similarity.
_SIMILAR = 0.8
# A subgroup stands out at this many standard errors (p = 0.001, since many are tested), and with this many cases.
_MIN_Z_SCORE, _MIN_SUBGROUP = 3.3, 3
# The similar cases speak for the query if they are a quarter of all, held between these two counts.
_MIN_SIMILAR_SHARE, _MIN_SIMILAR_FLOOR, _MIN_SIMILAR_CEILING = 0.25, 2, 5
# Similar cases that do not stand out are shrunk toward all cases, each of which counts as this much of one.
_OTHER_CASES_WEIGHT = 0.1
# Once may be chance, so a step or an agent must fail, or succeed, this often for it to count.
_MIN_REPEATS = 2
# A step is dropped when its expected success is at most this, unless some agent would probably pass it.
_FAILING_RATE = 0.35
# How many tries on such cases an agent's record elsewhere is worth.
_ELSEWHERE_STRENGTH = 4
# An agent is replaced for doing badly only below this chance of success, and by one this much better.
_GOOD_RATE, _MIN_IMPROVEMENT = 0.7, 0.2
# The most practised agents who are considered for a step, since each costs a subgroup search.
_MAX_AGENTS = 20
# The kernel's power when counting who usually takes a step: narrow, so that the closest cases decide.
_PRACTICE_POWER = 8


@dataclass(frozen=True, kw_only=True, slots=True)
class PlanChange(Value):
    """One way in which a plan differs from the casebook's typical plan and its usual agents.

    Attributes:
        kind: "add", "drop", "move" or "substitute".
        action: The action of the step concerned.
        agent: Who now has the step, or None if it was dropped or has no agent.
        reason: Why, as a sentence with its figures.
        precedents: The ids of the cases behind the reason.
    """

    kind: str
    action: str
    agent: str | None = None
    reason: str
    precedents: tuple[str, ...] = ()


class Rate(NamedTuple):
    """How often something held in a subgroup of the evidence's cases.

    Attributes:
        total: How many times it held.
        tries: Out of how many.
        expected: The rate, shrunk to allow for how few the tries are.
        label: The subgroup in words, such as "similar cases".
        group: The subgroup, as a mask over the evidence's cases.
        others: The total and tries outside the subgroup, if the contrast is worth quoting.
    """

    total: float
    tries: int
    expected: float
    label: str
    group: Array
    others: tuple[float, int] | None

    @property
    def is_majority(self) -> bool:
        return 2 * self.total > self.tries

    def describe(self, *, failures: bool = False) -> str:
        """Such as "9 of 10 similar cases". With `failures`, it counts the times that it did not hold."""

        def fraction(total: float, tries: int) -> str:
            return f"{round(tries - total if failures else total):,} of {tries:,}"

        against = f", against {fraction(*self.others)} others" if self.others else ""
        return f"{fraction(self.total, self.tries)} {self.label}{against}"


class Evidence:
    """The cases that reasons draw on: the query's neighbours, failed ones too, and then a sample of the others.

    Attributes:
        library: The plans.
        rows: The cases' rows, the nearest first. Everywhere else, a case is a position in this array.
        closeness: Each case's similarity relative to the nearest one's, and 0 for the sample.
        is_voter: Which cases did not fail, and so had a vote.
        steps: The steps of all the cases.
    """

    def __init__(self, view: View, library: PlanLibrary, neighbours: Found) -> None:
        def sample() -> Array:
            rows = in_stored_order(view, library.planned_rows(view))
            return np.asarray(rows[sample_positions(len(rows), _BACKGROUND_CASES)][::-1])

        background = view.cached("background plans", sample)
        self._view, self.library = view, library
        self.rows = np.concatenate([neighbours.rows, background[~np.isin(background, neighbours.rows)]])
        self.closeness = np.zeros(len(self.rows))
        self.closeness[: len(neighbours.rows)] = neighbours.similarities / neighbours.similarities.max(initial=1e-300)
        self.is_voter = library.voting_rows(view)[self.rows]
        self.steps = library.steps(self.rows)

    def action_name(self, action: int) -> str:
        return self.library.action_names.tokens[action]

    def steps_of(self, action: int) -> Steps:
        return self.steps.take((self.steps.actions == action).nonzero()[0])

    def cite(self, cases: Array, group: Array | None = None) -> tuple[str, ...]:
        """The ids of the nearest of `cases`, within `group`."""
        distinct = np.unique(cases if group is None else cases[group[cases]])
        return tuple(self._view.ids(self.rows[distinct[:_MAX_CITED]]))

    def rate(self, cases: Array, values: Array, *, only_higher: bool = False) -> Rate:
        """The mean of `values` in the subgroup that stands out most, or else in the similar cases, or else in all.

        Args:
            cases: The case of each value.
            values: Numbers from 0 to 1.
            only_higher: Whether a subgroup can stand out only by a mean above the others'.
        """
        labels, groups = self._subgroups
        values = values.astype(np.float64)
        members, tries, mean = groups[:, cases], len(cases), float(values.mean())
        counts, totals = members.sum(axis=1), members @ values
        z_scores = (totals - counts * mean) / np.sqrt(mean * (1 - mean) * counts * (1 - counts / tries) + 1e-9)
        z_scores = np.where(counts >= _MIN_SUBGROUP, z_scores if only_higher else np.abs(z_scores), 0)
        # The posterior mean under Jeffreys' prior.
        overall = (mean * tries + 0.5) / (tries + 1)

        def subgroup_rate(group: int, prior_strength: float, contrast: bool) -> Rate:
            total, count = float(totals[group]), int(counts[group])
            expected = (total + prior_strength * overall) / (count + prior_strength)
            others = (mean * tries - total, tries - count) if contrast else None
            return Rate(total, count, expected, labels[group], groups[group], others)

        if z_scores[best := _last_argmax(z_scores)] > _MIN_Z_SCORE:
            return subgroup_rate(best, prior_strength=1, contrast=True)
        if counts[0] >= np.clip(_MIN_SIMILAR_SHARE * tries, _MIN_SIMILAR_FLOOR, _MIN_SIMILAR_CEILING):
            return subgroup_rate(0, prior_strength=max(0.5, _OTHER_CASES_WEIGHT * tries), contrast=False)
        return Rate(mean * tries, tries, overall, "cases", np.ones(len(self.rows), bool), None)

    def support(self, cases: Array, agrees: Array) -> Rate:
        """The rate that speaks for a change: the usual one, or else that of a small subgroup in which most agree."""
        rate, (labels, groups) = self.rate(cases, agrees, only_higher=True), self._subgroups
        counts, totals = groups[:, cases].sum(axis=1), groups[:, cases] @ agrees.astype(np.float64)
        majorities = 2 * totals - counts
        if rate.others or rate.is_majority or majorities.max() <= 0:
            return rate
        best = _last_argmax(majorities)
        total, count = float(totals[best]), int(counts[best])
        others = (float(agrees.sum()) - total, len(cases) - count) if count < len(cases) else None
        return Rate(total, count, total / count, labels[best], groups[best], others)

    @cached_property
    def _subgroups(self) -> tuple[list[str], Array]:
        """Labels and masks: first the similar cases, then for each part of the query the cases that share it."""
        view, labels, masks = self._view, ["similar cases"], [self.closeness >= _SIMILAR]
        for name, share in weight_shares(view.query.parts, view.schema, None).items():
            if share:
                measure, value = measure_of(view.schema.parts[name]), view.query.parts[name]
                is_exact = isinstance(measure, LabelMeasure) and measure.exact
                labels.append(f"cases with {name} {quote(value)}" if is_exact else f"cases with similar {name}")
                scores = view.scores[name].at(self.rows)
                masks.append(scores > scores.max() / 2)
        return labels, np.array(masks)


def _last_argmax(scores: Array) -> int:
    """Of equal subgroups the last wins, since a named part says more than "similar"."""
    return len(scores) - 1 - int(scores[::-1].argmax())


# Steps that the vote added, left out or moved.


def explain_differences(evidence: Evidence, typical: Actions, chosen: Actions) -> Iterator[PlanChange]:
    """A change for each action that occurs more or less often in `chosen` than in `typical`, or elsewhere."""
    from rapidfuzz.distance import Indel

    before, after = Counter(typical), Counter(chosen)
    edited = (
        typical[edit.src_pos] if edit.tag == "delete" else chosen[edit.dest_pos]
        for edit in Indel.editops(typical, chosen)
    )
    for action in dict.fromkeys(edited):
        if before[action] == after[action]:
            yield _explain_move(evidence, action, chosen)
        else:
            yield _explain_count(evidence, action, before[action], after[action])


def _explain_count(evidence: Evidence, action: int, before: int, after: int) -> PlanChange:
    name, is_added, times = evidence.action_name(action), after > before, min(before, after) + 1
    occurrences = np.bincount(evidence.steps_of(action).cases, minlength=len(evidence.rows))
    if times == 1:
        how = "taken" if is_added else "left out"
    else:
        how = f"taken {'at least' if is_added else 'fewer than'} {times} times"
    figures, cited = _agreement(evidence, (occurrences >= times) == is_added)
    reason = f"{quote(name)} was {how} in {figures}."
    return PlanChange(kind="add" if is_added else "drop", action=name, reason=reason, precedents=cited)


def _explain_move(evidence: Evidence, action: int, chosen: Actions) -> PlanChange:
    name, steps, position = evidence.action_name(action), evidence.steps, chosen.index(action)
    # -1 stands for the start of a plan.
    predecessor = chosen[position - 1] if position else -1
    predecessors = np.where(np.diff(steps.cases, prepend=-1) == 0, np.roll(steps.actions, 1), -1)
    agrees = np.zeros(len(evidence.rows), bool)
    agrees[steps.cases[(steps.actions == action) & (predecessors == predecessor)]] = True
    figures, cited = _agreement(evidence, agrees)
    where = f"after {quote(evidence.action_name(predecessor))}" if position else "first"
    return PlanChange(kind="move", action=name, reason=f"{quote(name)} came {where} in {figures}.", precedents=cited)


def _agreement(evidence: Evidence, agrees: Array) -> tuple[str, tuple[str, ...]]:
    """How many of the voters agree, in words, and the ids of the nearest that do."""
    voters = evidence.is_voter.nonzero()[0]
    rate, agreeing = evidence.support(voters, agrees[voters]), voters[agrees[voters]]
    return rate.describe(), evidence.cite(agreeing, rate.group) or evidence.cite(agreeing)


# Steps that fail.


def drop_if_failing(evidence: Evidence, action: int) -> PlanChange | None:
    """The change that drops an action, if it fails on such cases whoever takes it."""
    steps = evidence.steps_of(action).last_judged()
    if np.count_nonzero(steps.failed) < _MIN_REPEATS:
        return None
    rate = evidence.rate(steps.cases, steps.successes)
    in_group = steps.take(rate.group[steps.cases])
    if rate.expected > _FAILING_RATE or _best_agents_chance(steps, in_group) > PASS_MARK:
        return None
    name, cited = evidence.action_name(action), evidence.cite(in_group.cases[in_group.failed])
    reason = f"{quote(name)} failed in {rate.describe(failures=True)}."
    return PlanChange(kind="drop", action=name, reason=reason, precedents=cited)


def _best_agents_chance(steps: Steps, in_group: Steps) -> float:
    """The best agent's chance on the subgroup. Its prior is its record elsewhere, less how much harder these are."""
    passes, n_agents = np.bincount(steps.agents, steps.successes), int(steps.agents.max()) + 1
    overall = (passes + steps.successes.mean()) / (np.bincount(steps.agents) + 1)
    priors = overall + (in_group.successes - overall[in_group.agents]).mean()
    group_passes = np.bincount(in_group.agents, in_group.successes, n_agents)
    group_tries = np.bincount(in_group.agents, minlength=n_agents)
    chances = (group_passes + _ELSEWHERE_STRENGTH * priors) / (group_tries + _ELSEWHERE_STRENGTH)
    return float(chances[passes >= _MIN_REPEATS].max(initial=0))


# Who takes each step.


class Assignment(NamedTuple):
    """A step's agent, with the change if that is not the usual one, or a warning if the usual one does badly."""

    agent: str | None
    change: PlanChange | None = None
    note: str | None = None


def assign_agent(evidence: Evidence, action: int, available: Sequence[str] | None) -> Assignment:
    """The agent who usually takes this action on such cases, unless unavailable or clearly outdone."""
    steps, names, name = evidence.steps_of(action), evidence.library.agent_names.tokens, evidence.action_name(action)
    ranked = _rank_by_practice(evidence, steps)
    if not ranked or ranked[0] == NO_AGENT:
        return Assignment(None)
    usual = ranked[0]
    free = [code for code in ranked if code != NO_AGENT and (available is None or names[code] in available)]
    free = free[:_MAX_AGENTS]
    usual_failures = steps.cases[(steps.agents == usual) & steps.failed]
    usual_rate = _success_rate(evidence, steps, usual) if usual in free else None
    if usual in free and (usual_rate is None or len(usual_failures) < _MIN_REPEATS or usual_rate.expected > _GOOD_RATE):
        return Assignment(names[usual])

    def substitute(agent: str | None, reason: str, cited: tuple[str, ...]) -> Assignment:
        cited = tuple(dict.fromkeys(cited))
        change = PlanChange(kind="substitute", action=name, agent=agent, reason=reason, precedents=cited)
        return Assignment(agent, change)

    problem = f"{quote(names[usual])} usually takes {quote(name)} but is not available"
    if not free:
        reason = f"{problem}, and no available agent took it in the {len(evidence.rows):,} cases consulted."
        return substitute(available[0] if available else None, reason, evidence.cite(steps.cases))

    # The most practised agent who is not clearly worse than the best. One who was never judged has even odds.
    rates = {code: _success_rate(evidence, steps, code) for code in free}
    chances = {code: 0.5 if rate is None else rate.expected for code, rate in rates.items()}
    chosen = next(code for code in free if chances[code] > max(chances.values()) - _MIN_IMPROVEMENT)
    chosen_cases = steps.cases[(steps.agents == chosen) & ~steps.failed]
    cited = evidence.cite(chosen_cases if len(chosen_cases) else steps.cases)
    if usual_rate is not None:
        problem = f"{quote(names[usual])} failed {quote(name)} in {usual_rate.describe(failures=True)}"
        if chosen == usual:
            warning = f"{problem}, but no available agent has done clearly better."
            return Assignment(names[usual], note=warning if usual_rate.expected < PASS_MARK else None)
        cited = evidence.cite(usual_failures, usual_rate.group) + cited
    if rate := rates[chosen]:
        merit = f"succeeded in {rate.describe()}"
    else:
        merit = f"took it in {len(np.unique(chosen_cases)):,} of the {len(evidence.rows):,} cases consulted"
    return substitute(names[chosen], f"{problem}; {quote(names[chosen])} {merit}.", cited)


def _rank_by_practice(evidence: Evidence, steps: Steps) -> list[int]:
    """The agents of these steps, first those who took the most on the closest cases."""
    codes, first_seen, groups = np.unique(steps.agents, return_index=True, return_inverse=True)
    # Far cases count a little, so that they decide where no close case took the step.
    practice = np.bincount(groups, evidence.closeness[steps.cases] ** _PRACTICE_POWER + 1e-6)
    return list(codes[np.lexsort((first_seen, -practice))].tolist())


def _success_rate(evidence: Evidence, steps: Steps, agent: int) -> Rate | None:
    own = steps.take(steps.agents == agent).last_judged()
    return evidence.rate(own.cases, own.successes) if len(own.cases) else None
