"""routing-*: every agent tried every case, so each choice can be scored exactly."""

import json
from operator import itemgetter
from statistics import fmean

import numpy as np
from baselines.naive import utility

from kinds.contest import answers
from kinds.data import by_fold, load

# From this size one draw varies too little to be worth repeating.
LARGE = 5000


def measure(folder, options):
    cases = load(folder / "cases.jsonl.gz")
    costs = json.loads((folder / "routing.json").read_text(encoding="utf-8"))["costs"]
    agents = sorted(outcome["agent"] for outcome in cases[0]["outcomes"])
    truth = {case["id"]: {outcome["agent"]: outcome for outcome in case["outcomes"]} for case in cases}
    draws = range(1 if len(cases) >= LARGE else options.draws)
    regimes = {
        "every agent a case": [cases],
        "one agent a case": (thinned(cases, len(agents), seed) for seed in draws),
    }
    figures = {}
    for regime, histories in regimes.items():
        utilities, brier_scores = zip(*(score(history, truth, agents, costs) for history in histories), strict=True)
        figures[f"utility, {regime}"] = list(zip(*utilities, strict=True))
        figures[f"Brier score, {regime}"] = list(zip(*brier_scores, strict=True))
    return figures


def score(history, truth, agents, costs):
    """Each contestant's mean utility, and each one's mean Brier score, when trained on this history."""
    columns = answers(by_fold(history), lambda who, case: who.route(case, agents, costs), "route", costs=costs)
    return (
        [fmean(utility(truth[case["id"]][chosen], costs) for case, (chosen, _) in column) for column in columns],
        [fmean(brier(chances, truth[case["id"]]) for case, (_, chances) in column) for column in columns],
    )


def brier(chances, outcomes):
    return fmean((chances[agent] - outcome["success"]) ** 2 for agent, outcome in outcomes.items())


def thinned(cases, agents, seed):
    """Each case with the outcome of one random agent, which is all that live use records."""
    kept = np.random.default_rng(seed).integers(agents, size=len(cases))
    ordered = (sorted(case["outcomes"], key=itemgetter("agent")) for case in cases)
    return [case | {"outcomes": [each[place]]} for case, each, place in zip(cases, ordered, kept, strict=True)]
