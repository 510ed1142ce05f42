"""What a casebook should hold, in plain Python, for `retain/test_model.py`."""

import math
from dataclasses import dataclass, field
from datetime import datetime

import pytest

from caselore import Category, Number, Schema


def standing(verdicts, prior):
    judged = [verdict for verdict in verdicts if verdict is not None]
    for verdict in judged:
        prior += 0.2 * (verdict - prior)
    return pytest.approx(prior), len(judged)


def in_order(log):
    """A correction keeps its place in the dictionary, and so among lines of the same time."""
    return sorted(log.values(), key=lambda line: line["at"])


def plain(value, names):
    return {name: getattr(value, name) for name in names}


@dataclass
class Expected:
    content: dict
    created_at: datetime
    revision: int = 1
    status: str = "active"
    successor: str | None = None
    outcomes: dict = field(default_factory=dict)
    feedback: dict = field(default_factory=dict)
    sources: set = field(default_factory=set)
    found: int = 0
    # The outcome that last came with the case. Bringing it again says nothing new.
    arrived: dict | None = None

    def check_version(self, entry):
        assert (entry.case.problem, entry.case.features) == (self.content["problem"], self.content["features"])
        assert (entry.revision, entry.status, entry.superseded_by) == (self.revision, self.status, self.successor)

    def check(self, entry, prior):
        self.check_version(entry)
        outcomes, feedback = in_order(self.outcomes), in_order(self.feedback)
        assert [plain(each, ("key", "at", "success", "agent", "results")) for each in entry.outcomes] == outcomes
        assert (entry.confidence, entry.outcome_count) == standing((each["success"] for each in outcomes), prior)
        assert (entry.usefulness, entry.feedback_count) == standing((each["helped"] for each in feedback), prior)


@dataclass
class Model:
    cases: dict = field(default_factory=dict)
    state: dict = field(default_factory=dict)
    weight: float = 1
    prior: float = 0.5

    @property
    def schema(self):
        return Schema({"rooms": Number(scale=2), "trade": Category(weight=self.weight)}, prior=self.prior)

    @property
    def active(self):
        return {id: case for id, case in self.cases.items() if case.status == "active"}

    def similarity(self, asked, case):
        held = case.content["features"]
        near = math.exp(-0.5 * ((asked["rooms"] - held["rooms"]) / 2) ** 2)
        return (near + self.weight * (asked["trade"] == held["trade"])) / (1 + self.weight)

    def ranked(self, asked, ids):
        """Ties go to the newer case, then the id."""
        newest = sorted(sorted(ids), key=lambda id: self.cases[id].created_at, reverse=True)
        return sorted(newest, key=lambda id: -self.similarity(asked, self.cases[id]))

    def leads_to(self, start, goal):
        seen = set()
        while start in self.cases and start != goal and start not in seen:
            seen.add(start)
            start = self.cases[start].successor
        return start == goal

    def records(self):
        """The active cases as a first import, with no past."""
        for id, case in self.active.items():
            logs = {"outcomes": in_order(case.outcomes), "feedback": in_order(case.feedback)}
            yield {"id": id, "created_at": case.created_at, **case.content, **logs}
