"""The cases that an evaluation works on."""

from collections.abc import Callable, Iterable
from datetime import datetime
from random import Random
from typing import Any, NamedTuple

from caselore.cases.interchange import ACTIVE
from caselore.cases.records import Case, Outcome
from caselore.cases.results import Entry

MOST_CASES = 10_000


class Past(NamedTuple):
    """A case with its outcomes. `place` is its position in the casebook."""

    place: int
    case: Case
    outcomes: tuple[Outcome, ...]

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
        return {"id": self.case.id, "problem": self.case.problem, "features": self.case.features}

    def record(self) -> dict[str, Any]:
        return self.question() | {"created_at": self.at, "plan": self.case.plan, "outcomes": self.outcomes}


def sampled(entries: Iterable[Entry], usable: Callable[[Past], bool]) -> tuple[list[Past], int]:
    """An even sample of the active, usable cases, in stored order, and how many there were."""
    kept: list[Past] = []
    rng, count = Random(0), 0
    for place, entry in enumerate(entries):
        if entry.status == ACTIVE and usable(past := Past(place, entry.case, entry.outcomes)):
            count += 1
            if len(kept) < MOST_CASES:
                kept.append(past)
            elif (replaced := rng.randrange(count)) < MOST_CASES:
                kept[replaced] = past
    return sorted(kept, key=lambda past: past.place), count
