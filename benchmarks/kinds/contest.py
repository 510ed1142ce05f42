"""Putting the same questions to the baselines and to caselore."""

from baselines.five_neighbours import FiveNeighbours
from baselines.naive import Naive

import caselore


class Caselore:
    """A casebook behind the baselines' interface."""

    def __init__(self, book):
        self.book, self.known = book, book.schema.features.keys()

    def query(self, case):
        features = {name: value for name, value in case["features"].items() if name in self.known}
        return {"problem": case["problem"], "features": features, "track": False}

    def route(self, case, agents, costs):
        routing = self.book.route(**self.query(case), candidates=agents, costs=costs)
        return routing.agent, {option.agent: option.success for option in routing.options}

    def estimate(self, case, result):
        stat = self.book.calibrate(**self.query(case), coverage=0.8).stats[result]
        return stat.estimate, stat.low, stat.high

    def plan(self, case):
        return [step.action for step in self.book.adapt(**self.query(case)).steps]


def answers(splits, ask, job, **tuning):
    """For each column of the table, every held-out case paired with `ask(contestant, question)`."""
    columns = [[], [], [], []]
    for train, test in splits:
        questions = [{"problem": case.get("problem") or None, "features": case.get("features", {})} for case in test]
        with caselore.open(":memory:") as lore:
            book = lore.casebook("benchmark", caselore.Schema.infer(train))
            book.retain_many(train)
            ours = Caselore(book)
            given = [[ask(who, each) for each in questions] for who in (Naive(train), FiveNeighbours(train), ours)]
            given.append([ask(ours, each) for each in questions] if book.tune(job, **tuning).kept else given[-1])
        for column, answered in zip(columns, given, strict=True):
            column += zip(test, answered, strict=True)
    return columns
