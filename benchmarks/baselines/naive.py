"""One answer for every case: the best single agent, the overall median, the most common plan."""

from collections import Counter
from statistics import fmean

import numpy as np


def utility(outcome, costs):
    return outcome["success"] - sum(cost * outcome["results"][name] for name, cost in costs.items())


def actions(case):
    return tuple(step["action"] for step in case["plan"])


def best_agent(outcomes, costs):
    """From outcomes by agent, the agent that earned most, and each one's success rate. None tried counts as all."""
    pooled = [outcome for each in outcomes.values() for outcome in each]
    earned = {agent: fmean(utility(outcome, costs) for outcome in each or pooled) for agent, each in outcomes.items()}
    rates = {agent: fmean(outcome["success"] for outcome in each or pooled) for agent, each in outcomes.items()}
    return max(earned, key=earned.get), rates


def typical_amount(cases, result):
    """The median, and the 10th and 90th percentiles."""
    return np.percentile([case["outcomes"][0]["results"][result] for case in cases], (50, 10, 90)).tolist()


def common_plan(cases):
    return Counter(map(actions, cases)).most_common(1)[0][0]


class Naive:
    """Made for one job, so its first answer serves for good."""

    def __init__(self, cases):
        self.cases, self.answer = cases, None

    def route(self, case, agents, costs):
        if self.answer is None:
            tries = [outcome for each in self.cases for outcome in each["outcomes"]]
            self.answer = best_agent(
                {agent: [one for one in tries if one["agent"] == agent] for agent in agents}, costs
            )
        return self.answer

    def estimate(self, case, result):
        self.answer = self.answer or typical_amount(self.cases, result)
        return self.answer

    def plan(self, case):
        self.answer = self.answer or common_plan(self.cases)
        return self.answer
