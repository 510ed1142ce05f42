"""Reading cases, and dividing them into training and test parts."""

import gzip
import json

REPLAYED, BLOCK = 2000, 200


def load(path):
    with gzip.open(path, "rb") as file:
        return list(map(json.loads, file))


def by_fold(cases):
    held_out = {}
    for case in cases:
        held_out.setdefault(case["meta"]["fold"], []).append(case)
    for fold, test in sorted(held_out.items()):
        yield [case for case in cases if case["meta"]["fold"] != fold], test


def by_time(cases):
    """The last cases of a table in time order, a block at a time, from the outcomes known when the block began."""
    for first in range(max(len(cases) - REPLAYED, BLOCK), len(cases), BLOCK):
        began = cases[first]["created_at"]
        yield [case for case in cases if case["outcomes"][0]["at"] < began], cases[first : first + BLOCK]
