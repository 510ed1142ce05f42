"""What rules go by: a case with its logs, and the figures that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import takewhile
from statistics import fmean

from caselore.cases import values
from caselore.cases.records import Feedback
from caselore.cases.results import Entry
from caselore.retain import entries
from caselore.retain.books import Session

COUNTS = ("outcome_count", "successes", "failures", "failure_streak", "feedback_count", "helpful", "unhelpful")
RATES = ("success_rate", "confidence", "helpful_rate", "usefulness")
_GOOD = 0.5


@dataclass
class Subject:
    """A case as a run sees it. `entry` follows the run's changes before they are written."""

    slot: int
    entry: Entry
    feedback: Sequence[Feedback]

    @property
    def id(self) -> str:
        return str(self.entry.case.id)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        judged = [float(each.success) for each in self.entry.outcomes if each.success is not None]
        rated = [float(each.helped) for each in self.feedback]
        successes, helpful = (sum(value >= _GOOD for value in log) for log in (judged, rated))
        return {
            "outcome_count": len(judged),
            "successes": successes,
            "failures": len(judged) - successes,
            "failure_streak": len(list(takewhile(lambda value: value < _GOOD, reversed(judged)))),
            "success_rate": fmean(judged) if judged else None,
            "confidence": self.entry.confidence,
            "feedback_count": len(rated),
            "helpful": helpful,
            "unhelpful": len(rated) - helpful,
            "helpful_rate": fmean(rated) if rated else None,
            "usefulness": self.entry.usefulness,
        }

    @cached_property
    def seen(self) -> list[str]:
        """A digest of each verdict and result. Notes are left out, since rewording one is no new evidence."""
        told: list[object] = [[each.key, float(each.helped)] for each in self.feedback]
        for each in self.entry.outcomes:
            if each.success is not None or each.results:
                told.append([each.key, None if each.success is None else float(each.success), each.results])
        return [blake2b(values.token(each).encode(), digest_size=8).hexdigest() for each in told]

    def has_news_since(self, seen: Sequence[str]) -> bool:
        return not set(seen).issuperset(self.seen)


def subjects(session: Session, slots: Sequence[int]) -> list[Subject]:
    feedback = entries.feedback(session, slots)
    found = zip(slots, entries.entries(session, slots), strict=True)
    return [Subject(slot, entry, feedback[slot]) for slot, entry in found]
