"""Who takes each step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from caselore.cases.errors import quote
from caselore.reuse.adapt.changes import PlanChange
from caselore.reuse.adapt.evidence import Evidence, Finding, settled
from caselore.reuse.adapt.library import NOBODY, Steps

_RIVALS = 20
# An agent is replaced for doing badly only below this chance of success, and by one this much better.
_GOOD, _BETTER = 0.7, 0.2


class Staffed(NamedTuple):
    agent: str | None
    change: PlanChange | None = None
    note: str | None = None


def staffed(evidence: Evidence, action: int, available: Sequence[str] | None) -> Staffed:
    """The agent who usually takes this action on such cases, unless unavailable or clearly outdone."""
    steps, names = evidence.of_action(action), evidence.library.agents.tokens
    name, ranked = evidence.library.actions.tokens[action], _by_practice(evidence, steps)
    if not ranked or ranked[0] == NOBODY:
        return Staffed(None)
    usual = ranked[0]
    free = [code for code in ranked if code != NOBODY and (available is None or names[code] in available)][:_RIVALS]
    failed = steps.cases[(steps.agents == usual) & (steps.verdicts < 0.5)]
    own = _record(evidence, steps, usual) if usual in free else None
    if usual in free and (own is None or len(failed) < 2 or own.expected > _GOOD):
        return Staffed(names[usual])

    def substituted(agent: str | None, reason: str, cited: tuple[str, ...]) -> Staffed:
        cited = tuple(dict.fromkeys(cited))
        return Staffed(agent, PlanChange(kind="substitute", action=name, agent=agent, reason=reason, precedents=cited))

    trouble = f"{quote(names[usual])} usually takes {quote(name)} but is not available"
    if not free:
        reason = f"{trouble}, and no available agent took it in the {len(evidence.rows):,} cases consulted."
        return substituted(available[0] if available else None, reason, evidence.cited(steps.cases))

    records = {code: _record(evidence, steps, code) for code in free}
    chances = {code: 0.5 if each is None else each.expected for code, each in records.items()}
    chosen = next(code for code in free if chances[code] > max(chances.values()) - _BETTER)
    record, theirs = records[chosen], steps.part((steps.agents == chosen) & ~(steps.verdicts < 0.5))
    cited = evidence.cited(theirs.cases if len(theirs.cases) else steps.cases)
    if own is not None:
        trouble = f"{quote(names[usual])} failed {quote(name)} in {own.figures(opposite=True)}"
        if chosen == usual:
            warning = f"{trouble}, but no available agent has done clearly better."
            return Staffed(names[usual], note=warning if own.expected < 0.5 else None)
        cited = evidence.cited(failed, own.group) + cited
    taken = f"took it in {len(np.unique(theirs.cases)):,} of the {len(evidence.rows):,} cases consulted"
    merit = f"succeeded in {record.figures()}" if record else taken
    return substituted(names[chosen], f"{trouble}; {quote(names[chosen])} {merit}.", cited)


def _by_practice(evidence: Evidence, steps: Steps) -> list[int]:
    """The agents of these steps, first those who took the most on the closest cases."""
    codes, first, group = np.unique(steps.agents, return_index=True, return_inverse=True)
    practice = np.bincount(group, evidence.closeness[steps.cases] ** 8 + 1e-6)
    return list(codes[np.lexsort((first, -practice))].tolist())


def _record(evidence: Evidence, steps: Steps, agent: int) -> Finding | None:
    own = settled(steps.part(steps.agents == agent))
    return evidence.finding(own.cases, own.verdicts) if len(own.cases) else None
