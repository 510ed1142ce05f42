"""Composing a plan from precedents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from caselore.cases.errors import quote
from caselore.cases.records import Step, Value
from caselore.cases.results import Match
from caselore.retrieve.arrays import Array
from caselore.retrieve.view import Found, View
from caselore.reuse import notes
from caselore.reuse.adapt import caveats, voting
from caselore.reuse.adapt.changes import PlanChange, differences, failure
from caselore.reuse.adapt.consensus import median
from caselore.reuse.adapt.evidence import Evidence
from caselore.reuse.adapt.library import LONGEST, TOO_LONG, Course, Library
from caselore.reuse.adapt.staffing import staffed
from caselore.reuse.kernel import Tuned

_SHOWN = 10
# Ties are all heard up to this many, which is plenty to tell how they vote.
_TIES = 1000


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan(Value):
    """`changes` says how `steps` differ from the casebook's typical plan and its usual agents, and why."""

    id: str
    steps: tuple[Step, ...]
    changes: tuple[PlanChange, ...]
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


def adapt(view: View, agents: Sequence[str] | None, without: Sequence[str]) -> tuple[Plan, Array]:
    """The plan, and the rows of its precedents."""
    library, tuned = Library.of(view), voting.DEFAULTS.stored(view, voting.TUNING_KEY)
    planned, sound = library.planned(view), library.sound(view)
    said = list(view.cached("notes on plans", lambda: _about_casebook(view, library)))
    if not planned.any():
        return Plan(id=view.id, steps=(), changes=(), precedents=(), notes=tuple(said)), np.empty(0, np.int64)

    near = _neighbours(view, planned, tuned)
    voters = near if sound is planned else _neighbours(view, sound, tuned)
    typical = view.cached(("typical plan", library), lambda: median(library, voting.overall(view, library)))
    course = median(library, voting.poll(view, library, voters, tuned)) if len(voters.rows) else typical
    evidence = Evidence(view, library, _joined(near, voters))
    said += caveats.overruled(view, library, course)

    names = library.actions.tokens
    dropped = _dropped(evidence, typical, course, set(without))
    changes = [each for each in differences(evidence, typical, course) if each.action not in dropped]
    course = tuple(action for action in course if names[action] not in dropped)
    staff = {action: staffed(evidence, action, agents) for action in dict.fromkeys(course)}
    agent_of = {names[action]: each.agent for action, each in staff.items()}
    changes = [each if each.kind == "drop" else replace(each, agent=agent_of[each.action]) for each in changes]
    said += caveats.thin(changes)
    changes += [*dropped.values(), *(each.change for each in staff.values() if each.change)]

    nearest = near.part(slice(_SHOWN)) if len(near.rows) else view.nearest(_SHOWN, sound, tuned.weights)
    said += notes.query_notes(view, nearest.rows, tuned.weights)
    if view.query.parts and not len(voters.rows):
        said.append("No plan that worked has a case like this one, so this starts from the casebook's typical plan.")
    said += [each.note for each in staff.values() if each.note]
    said += caveats.failed(view, evidence, course) + caveats.unknown(view, library, without, agents or ())
    plan = Plan(
        id=view.id,
        steps=tuple(_steps(evidence, course, agent_of, view)),
        changes=tuple(changes),
        precedents=view.matches(nearest, tuned.weights),
        notes=tuple(said),
    )
    return plan, nearest.rows


def _neighbours(view: View, among: Array, tuned: Tuned) -> Found:
    """The nearest related rows and those that tie with them, the nearest first."""
    if not view.query.parts:
        return Found(np.empty(0, np.int64), np.empty(0))
    found = view.leaders(tuned.k, among, tuned.weights)
    found = found.part(found.similarities > 0)
    order = np.lexsort((-view.index.slots.data[found.rows], -view.index.created.data[found.rows], -found.similarities))
    return found.part(order[: tuned.k + _TIES])


def _joined(near: Found, voters: Found) -> Found:
    further = voters.part(~np.isin(voters.rows, near.rows))
    return Found(*map(np.concatenate, zip(near, further, strict=True)))


def _dropped(evidence: Evidence, typical: Course, course: Course, without: set[str]) -> dict[str, PlanChange]:
    dropped = {}
    for action in dict.fromkeys(course + typical):
        name = evidence.library.actions.tokens[action]
        if name in without:
            dropped[name] = PlanChange(kind="drop", action=name, reason=f"{quote(name)} was left out on request.")
        elif change := failure(evidence, action):
            dropped[name] = change
    return dropped


def _steps(evidence: Evidence, course: Course, agent_of: dict[str, str | None], view: View) -> Iterable[Step]:
    """Each step has the params of its turn in the nearest plan where that action ended well."""
    steps, names = evidence.steps, evidence.library.actions.tokens
    fine = steps.part(evidence.sound[steps.cases] & ~(steps.verdicts < 0.5))
    sources = np.unique([place for action in set(course) for place in fine.cases[fine.actions == action][:1]])
    params: dict[str, list[Any]] = {}
    for body in view.bodies(evidence.rows[sources.astype(np.int64)]):
        own: dict[str, list[Any]] = {}
        for step in body["plan"]:
            if step.get("success") is None or step["success"] >= 0.5:
                own.setdefault(step["action"], []).append(step.get("params", {}))
        params = own | params
    for name in (names[action] for action in course):
        turns = params.get(name, [{}])
        yield Step(action=name, agent=agent_of[name], params=turns.pop(0) if len(turns) > 1 else turns[0])


def _about_casebook(view: View, library: Library) -> list[str]:
    said, planned = [], library.planned(view)
    if skipped := np.count_nonzero(view.visible & (library.codes.data == TOO_LONG)):
        said.append(f"Plans of more than {LONGEST:,} steps are not used, which leaves out {skipped:,}.")
    if not planned.any():
        said.append(
            ("No case has a plan to go by." if view.visible.any() else "There are no cases to go by.")
            + notes.narrowed(view)
        )
    elif (view.observed(None)[planned] < 0.5).all():
        said.append("Every case with a plan failed, so this plan is drawn from failures.")
    return said
