"""How a course differs from the casebook's typical one, and why."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.records import Value
from caselore.retrieve.arrays import Array
from caselore.reuse.adapt.evidence import Evidence, settled
from caselore.reuse.adapt.library import Course, Steps

_FAILING, _WORKING = 0.35, 0.5
# How many tries on such cases an agent's record elsewhere is worth.
_ELSEWHERE = 4


@dataclass(frozen=True, kw_only=True, slots=True)
class PlanChange(Value):
    """`kind` is "add", "drop", "move" or "substitute". `agent` now has the step, and `precedents` are case ids."""

    kind: str
    action: str
    agent: str | None = None
    reason: str
    precedents: tuple[str, ...] = ()


def failure(evidence: Evidence, action: int) -> PlanChange | None:
    """The reason to drop an action that fails on such cases, whoever takes it."""
    steps = settled(evidence.of_action(action))
    if np.count_nonzero(steps.verdicts < 0.5) < 2:
        return None
    found = evidence.finding(steps.cases, steps.verdicts)
    inside = steps.part(found.group[steps.cases])
    if found.expected > _FAILING or _best_chance(steps, inside) > _WORKING:
        return None
    name, cited = evidence.library.actions.tokens[action], evidence.cited(inside.cases[inside.verdicts < 0.5])
    reason = f"{quote(name)} failed in {found.figures(opposite=True)}."
    return PlanChange(kind="drop", action=name, reason=reason, precedents=cited)


def _best_chance(steps: Steps, inside: Steps) -> float:
    """The best agent's chance on the cases `inside`. Its record elsewhere counts, less how much harder these are."""
    passed, size = np.bincount(steps.agents, steps.verdicts), int(steps.agents.max()) + 1
    overall = (passed + steps.verdicts.mean()) / (np.bincount(steps.agents) + 1)
    prior = overall + (inside.verdicts - overall[inside.agents]).mean()
    chances = (np.bincount(inside.agents, inside.verdicts, size) + _ELSEWHERE * prior) / (
        np.bincount(inside.agents, minlength=size) + _ELSEWHERE
    )
    return float(chances[passed >= 2].max(initial=0))


def differences(evidence: Evidence, typical: Course, course: Course) -> Iterator[PlanChange]:
    from rapidfuzz.distance import Indel

    before, after = Counter(typical), Counter(course)
    edited = (
        typical[edit.src_pos] if edit.tag == "delete" else course[edit.dest_pos]
        for edit in Indel.editops(typical, course)
    )
    for action in dict.fromkeys(edited):
        if before[action] == after[action]:
            yield _moved(evidence, action, course)
        else:
            yield _recounted(evidence, action, before[action], after[action])


def _recounted(evidence: Evidence, action: int, before: int, after: int) -> PlanChange:
    name, cases, adding = evidence.library.actions.tokens[action], evidence.sound.nonzero()[0], after > before
    times = min(before, after) + 1
    has = np.bincount(evidence.of_action(action).cases, minlength=len(evidence.rows))[cases] >= times
    if times == 1:
        how = "taken" if adding else "left out"
    else:
        how = f"taken {'at least' if adding else 'fewer than'} {times} times"
    figures, cited = _agreement(evidence, cases, has == adding)
    reason = f"{quote(name)} was {how} in {figures}."
    return PlanChange(kind="add" if adding else "drop", action=name, reason=reason, precedents=cited)


def _moved(evidence: Evidence, action: int, course: Course) -> PlanChange:
    tokens, steps, place = evidence.library.actions.tokens, evidence.steps, course.index(action)
    previous = np.where(np.diff(steps.cases, prepend=-1) == 0, np.roll(steps.actions, 1), -1)
    follows = steps.cases[(steps.actions == action) & (previous == (course[place - 1] if place else -1))]
    cases = evidence.sound.nonzero()[0]
    figures, cited = _agreement(evidence, cases, np.isin(cases, follows))
    position = f"after {quote(tokens[course[place - 1]])}" if place else "first"
    reason = f"{quote(tokens[action])} came {position} in {figures}."
    return PlanChange(kind="move", action=tokens[action], reason=reason, precedents=cited)


def _agreement(evidence: Evidence, cases: Array, agrees: Array) -> tuple[str, tuple[str, ...]]:
    found = evidence.support(cases, agrees)
    return found.figures(), evidence.cited(cases[agrees], found.group) or evidence.cited(cases[agrees])
