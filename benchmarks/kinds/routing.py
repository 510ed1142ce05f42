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
        "every agent a case": by_fold(cases),
        "one agent a case": (split for seed in draws for split in by_fold(thinned(cases, len(agents), seed))),
    }
    figures = {}
    for regime, splits in regimes.items():
        columns = answers(splits, lambda who, case: who.route(case, agents, costs), "route", costs=costs)
        figures[f"utility, {regime}"] = [
            fmean(utility(truth[case["id"]][chosen], costs) for case, (chosen, _) in column) for column in columns
        ]
        figures[f"Brier score, {regime}"] = [
            fmean(brier(chances, truth[case["id"]]) for case, (_, chances) in column) for column in columns
        ]
    return figures


def brier(chances, outcomes):
    return fmean((chances[agent] - outcome["success"]) ** 2 for agent, outcome in outcomes.items())


def thinned(cases, agents, seed):
    """Each case with the outcome of one random agent, which is all that live use records."""
    kept = np.random.default_rng(seed).integers(agents, size=len(cases))
    ordered = (sorted(case["outcomes"], key=itemgetter("agent")) for case in cases)
    return [case | {"outcomes": [each[place]]} for case, each, place in zip(cases, ordered, kept, strict=True)]
