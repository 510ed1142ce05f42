"""The cases that an evaluation works on."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from random import Random
from typing import Any, NamedTuple

from caselore.cases.interchange import ACTIVE
from caselore.cases.records import Case, Outcome
from caselore.cases.results import Entry
from caselore.revise.rules import RuleChange

MOST_CASES = 10_000


class Past(NamedTuple):
    """A case with its outcomes. `place` is its position in the casebook.

    `unset` has the earlier values of the features that rules have since set from its outcomes.
    """

    place: int
    case: Case
    outcomes: tuple[Outcome, ...]
    unset: Mapping[str, Any]

    @property
    def asked(self) -> dict[str, Any]:
        """The features as they were before anyone knew how it would go."""
        return {name: value for name, value in {**self.case.features, **self.unset}.items() if value is not None}

    @property
    def at(self) -> datetime:
        assert self.case.created_at, "a stored case has a time"
        return self.case.created_at

    def before(self, moment: datetime) -> "Past | None":
        """What was known of this case before `moment`."""
        if self.at >= moment:
            return None
        known = tuple(each for each in self.outcomes if (each.at or self.at) < moment)
        # A plan has no time of its own, and work that is still under way has not finished writing it.
        if self.outcomes and not known:
            return None
        return self._replace(outcomes=known)

    def question(self) -> dict[str, Any]:
        """As an interchange mapping, with nothing of how it went."""
        return {"id": self.case.id, "problem": self.case.problem, "features": self.asked}

    def record(self) -> dict[str, Any]:
        return self.question() | {
            "features": self.case.features,
            "created_at": self.at,
            "plan": self.case.plan,
            "outcomes": self.outcomes,
        }


class Sample(NamedTuple):
    """An even sample of the `active` usable cases, in stored order, and how many usable ones are `hidden`."""

    history: list[Past]
    active: int
    hidden: int


def sampled(entries: Iterable[Entry], changes: Iterable[RuleChange], usable: Callable[[Past], bool]) -> Sample:
    earlier = _before_rules(changes)
    kept: list[Past] = []
    rng, count, hidden = Random(0), 0, 0
    for place, entry in enumerate(entries):
        if not usable(past := Past(place, entry.case, entry.outcomes, earlier.get(str(entry.case.id), {}))):
            continue
        if entry.status != ACTIVE:
            hidden += 1
            continue
        count += 1
        if len(kept) < MOST_CASES:
            kept.append(past)
        elif (replaced := rng.randrange(count)) < MOST_CASES:
            kept[replaced] = past
    return Sample(sorted(kept, key=lambda past: past.place), count, hidden)


def _before_rules(changes: Iterable[RuleChange]) -> dict[str, dict[str, Any]]:
    """By case id, each feature's value before the first change to it that still stands."""
    earlier: dict[str, dict[str, Any]] = {}
    for change in changes:
        if change.action == "set" and not change.undone:
            earlier[change.case_id] = {**change.before, **earlier.get(change.case_id, {})}
    return earlier
