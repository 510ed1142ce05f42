"""Escalation live from an empty casebook: python benchmarks/escalation.py data/routing-sat11-rand data/routing-routellm

Agents try in the routing's order until one succeeds, and every try is paid for. The second half of the cases is scored,
beside the fixed order of one or two agents that did best on that half in hindsight.
"""

import json
import sys
from itertools import permutations
from pathlib import Path
from statistics import fmean

import numpy as np
from kinds.data import load

import caselore

CASES = 3000


def tries(case, order):
    by_agent, made = {outcome["agent"]: outcome for outcome in case["outcomes"]}, []
    for agent in order:
        if not any(outcome["success"] for outcome in made):
            made.append(by_agent[agent])
    return made


def utility(made, costs):
    spent = sum(cost * outcome["results"][name] for outcome in made for name, cost in costs.items())
    return any(outcome["success"] for outcome in made) - spent


def measure(folder):
    cases = load(folder / "cases.jsonl.gz")
    cases = [cases[place] for place in np.random.default_rng(0).permutation(len(cases))[:CASES]]
    costs = json.loads((folder / "routing.json").read_text(encoding="utf-8"))["costs"]
    agents, earned = sorted(outcome["agent"] for outcome in cases[0]["outcomes"]), []
    with caselore.open(":memory:") as lore:
        book = lore.casebook("live", caselore.Schema.infer(cases))
        for seed, case in enumerate(cases):
            query = case.get("problem") or None, case.get("features")
            order = book.route(*query, candidates=agents, costs=costs, tries=2, explore=True, seed=seed).order
            book.retain(case | {"outcomes": (made := tries(case, order))})
            earned.append(utility(made, costs))
    half, orders = len(cases) // 2, [*permutations(agents, 1), *permutations(agents, 2)]
    return max(fmean(utility(tries(case, order), costs) for case in cases[half:]) for order in orders), fmean(
        earned[half:]
    )


if __name__ == "__main__":
    print("| Set | Best fixed order in hindsight | caselore |\n|---|---|---|")
    for path in map(Path, sys.argv[1:]):
        print("| {} | {:.3f} | {:.3f} |".format(path.name, *measure(path)), flush=True)
