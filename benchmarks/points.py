"""Story points from a ticket's text alone: python benchmarks/points.py data/points-jira

Each project's test tickets are estimated from its training tickets. The figure is the absolute error over that of the
training median, so below 1 is better.
"""

import sys
from pathlib import Path
from statistics import fmean, median

from kinds.data import load

import caselore


def points(case):
    return case["outcomes"][0]["results"]["points"]


def error_ratio(cases):
    train, test = ([case for case in cases if case["meta"]["split"] == split] for split in ("train", "test"))
    usual = median(map(points, train))
    with caselore.open(":memory:") as lore:
        book = lore.casebook("tickets")
        book.retain_many(train)
        estimates = book.batch("calibrate", [{"problem": case["problem"]} for case in test])
    error = sum(abs(row["points"] - points(case)) for row, case in zip(estimates, test, strict=True))
    return error / sum(abs(usual - points(case)) for case in test)


if __name__ == "__main__":
    ratios = {path.name.partition(".")[0]: error_ratio(load(path)) for path in sorted(Path(sys.argv[1]).glob("*.gz"))}
    for name, ratio in {**ratios, "mean": fmean(ratios.values())}.items():
        print(f"{name} {ratio:.3f}")
