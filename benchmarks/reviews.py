"""Score reviewer suggestions beside baselines, as a markdown table: python benchmarks/reviews.py DATA_FOLDER...

A folder holds changes.jsonl.gz: the mappings that `Reviews.retain_many` takes, with ids, reviewers and both times in
UTC, in order of created_at. docs/benchmarks.md describes the figures.
"""

import argparse
import time
from collections import Counter, deque
from itertools import chain
from pathlib import Path
from statistics import fmean, median

from baselines import most_active
from decisions import row
from kinds.data import load

import caselore
from caselore.reviews import Reviews

ASKED = ("author", "title", "additions", "deletions", "repo")


class Suggester:
    def __init__(self, preset="default", tune=False, balance=0):
        self.balance = balance
        self.reviews, self.untuned = Reviews(caselore.open(":memory:"), "scored", preset=preset), tune

    def learn(self, changes):
        self.reviews.retain_many(changes)
        if self.untuned:
            self.reviews.tune()
            self.untuned = False

    def suggest(self, change):
        given = {name: change.get(name) for name in ASKED}
        advice = self.reviews.advise(change["files"], **given, as_of=change["created_at"], balance=self.balance)
        return [reviewer.name for reviewer in advice.reviewers]


METHODS = {
    "most-active": most_active.Suggester,
    "devtown": lambda: Suggester("devtown"),
    "default": Suggester,
    "balanced": lambda: Suggester(balance=0.5),
    "tuned": lambda: Suggester(tune=True),
}


def news(changes):
    """What became known and when: a change as it closed, and its revert only as that happened."""
    told = []
    for change in changes:
        if reverted := change.get("reverted_at"):
            told.append((change["closed_at"], change | {"outcome": "merged", "reverted_at": None}))
        told.append((max(change["closed_at"], reverted or ""), change))
    return deque(sorted(told, key=lambda pair: pair[0]))


def replayed(suggester, changes, last):
    """For each of the last changes, the rank of its first real reviewer, the processor time, and who came first."""
    untold = news(changes)
    for change in changes[-last:]:
        known = []
        while untold and untold[0][0] < change["created_at"]:
            known.append(untold.popleft()[1])
        suggester.learn(known)
        began = time.process_time()
        names = suggester.suggest(change)[:10]
        ranks = (rank for rank, name in enumerate(names, 1) if name in change["reviewers"])
        yield next(ranks, float("inf")), time.process_time() - began, names[:1]


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--last", type=int, default=1000, help="how many changes to predict")
    parser.add_argument("--method", action="append", choices=METHODS, help="score only this; may be repeated")
    options = parser.parse_args()
    for folder in options.folders:
        if not (folder / "changes.jsonl.gz").is_file():
            parser.error(f"{folder} has no changes.jsonl.gz")
    return options


def main(options):
    row("Set", "Method", "MRR", "Top 1", "Top 3", "Top 10", "Busiest", "Median ms")
    row(*["---"] * 8)
    for folder in options.folders:
        changes = load(folder / "changes.jsonl.gz")
        for method in options.method or METHODS:
            ranks, seconds, firsts = zip(*replayed(METHODS[method](), changes, options.last), strict=True)
            figures = [fmean(1 / rank for rank in ranks), *(fmean(rank <= top for rank in ranks) for top in (1, 3, 10))]
            figures.append(max(Counter(chain(*firsts)).values(), default=0) / len(firsts))
            row(folder.resolve().name, method, *(f"{each:.3f}" for each in figures), f"{1000 * median(seconds):.0f}")


if __name__ == "__main__":
    main(arguments())
