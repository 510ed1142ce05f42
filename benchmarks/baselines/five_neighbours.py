"""The naive answer, from only the five most similar cases. In routing, each agent has its own five."""

import numpy as np
from baselines.gower import Gower
from baselines.naive import best_agent, common_plan, typical_amount


class FiveNeighbours:
    def __init__(self, cases):
        self.cases, self.similarities, self.tries = cases, Gower(cases), {}
        for row, case in enumerate(cases):
            for outcome in case.get("outcomes", ()):
                self.tries.setdefault(outcome.get("agent"), {})[row] = outcome
        self.rows = {agent: np.fromiter(tries, int) for agent, tries in self.tries.items()}

    def route(self, case, agents, costs):
        similarities, outcomes = self.similarities(case), {agent: [] for agent in agents}
        for agent, rows in self.rows.items():
            outcomes[agent] = [self.tries[agent][row] for row in rows[top(similarities[rows])]]
        return best_agent(outcomes, costs)

    def estimate(self, case, result):
        return typical_amount(self.nearest(case), result)

    def plan(self, case):
        return common_plan(self.nearest(case))

    def nearest(self, case):
        return [self.cases[row] for row in top(self.similarities(case))]


def top(similarities):
    return np.argsort(-similarities, kind="stable")[:5]
