"""`retrieve(k=10)` on one structured feature, beside CBRkit's nearest equivalent. Both are timed in CPU seconds."""

import json
import random
import subprocess
import sys
import time
from itertools import accumulate
from pathlib import Path
from statistics import median

import caselore
from timings import ms

PEER = Path(__file__).parents[1] / "baselines" / "cbrkit_types.py"
LEVELS = ["lowest", "low", "medium", "high", "highest"]
TREE = {a: {a + b: {a + b + c: {} for c in "abcdefgh"} for b in "abcdefgh"} for a in "abcdefgh"}


def graph(chance):
    nodes = {str(node): chance.choice("ABCDE") for node in range(8)}
    return {"nodes": nodes, "edges": [[str(chance.randrange(node)), str(node)] for node in range(1, 8)]}


def series(chance):
    return list(accumulate(chance.gauss(0, 1) for _ in range(chance.randint(20, 30))))


def place(chance):
    return [chance.uniform(36, 60), chance.uniform(-9, 30)]


# Each feature, how to draw a value, the peer's measure, and what to divide the cases by, for the slow peers.
WORKLOADS = [
    (caselore.Ordinal(levels=LEVELS), lambda chance: chance.choice(LEVELS), "table", 1),
    (caselore.Taxonomy(tree=TREE), lambda chance: "".join(chance.choices("abcdefgh", k=3)), "Wu-Palmer", 1),
    (caselore.Location(), place, "haversine function", 1),
    (caselore.Series(), series, "DTW", 50),
    (caselore.Graph(), graph, "greedy matching", 100),
]


def rows(options):
    if not options.cbrkit_python:
        print("Skipped the feature types: pass --cbrkit-python.", file=sys.stderr)
        return
    for feature, draw, measure, share in WORKLOADS:
        chance = random.Random(0)
        cases, queries = ([draw(chance) for _ in range(count)] for count in (options.cases // share, 21))
        with caselore.open(":memory:") as lore:
            book, seconds = lore.casebook("speed", caselore.Schema({"x": feature})), []
            book.retain_many({"id": str(row), "features": {"x": case}} for row, case in enumerate(cases))
            for query in queries:
                start = time.process_time()
                book.retrieve(features={"x": query}, k=10)
                seconds.append(time.process_time() - start)
        given = json.dumps([feature.kind, feature.to_dict(), cases, queries[:3]]).encode()
        ours = median(seconds)
        theirs = median(map(float, subprocess.check_output([options.cbrkit_python, PEER], input=given).split()))
        what = f"`retrieve` by `{type(feature).__name__}` at {len(cases):,}"
        yield what, ms(ours), f"CBRkit's {measure} {ms(theirs)}", f"{theirs / ours:,.0f} times as fast"
