"""Dividing a history into what may be learned from and what is scored."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from random import Random
from typing import NamedTuple

from caselore.revise.evaluation.history import Past

MOST_SCORED = 2_000
_FOLDS = 5
_BLOCKS = 8
_WARM_UP = 0.2
_PEERS = 600


class Split(NamedTuple):
    """`peers` are the `test` cases and those around them, which show how work was handed out at the time."""

    train: Sequence[Past]
    test: Sequence[Past]
    peers: Sequence[Past]


def has_distinct_times(history: Sequence[Past]) -> bool:
    """False after an import without dates, which gives its cases one time."""
    return max(Counter(past.at for past in history).values()) <= _WARM_UP * len(history)


def folds(history: Sequence[Past]) -> list[Split]:
    order = Random(0).sample(history, len(history))
    splits = []
    for start, end in _spans(0, len(order), _FOLDS):
        held = {past.place for past in order[start:end]}
        train = [past for past in history if past.place not in held]
        splits.append(Split(train, order[start:end][: MOST_SCORED // _FOLDS], _around(order, start, end)))
    return splits


def replay(history: Sequence[Past]) -> list[Split]:
    order, rng = sorted(history, key=lambda past: past.at), Random(0)
    splits = []
    for start, end in _spans(int(_WARM_UP * len(order)), len(order), _BLOCKS):
        train = [known for past in order[:start] if (known := past.before(order[start].at))]
        test = rng.sample(order[start:end], min(end - start, MOST_SCORED // _BLOCKS))
        splits.append(Split(train, test, _around(order, start, end)))
    return splits


def _spans(start: int, end: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(sorted({start + (end - start) * part // count for part in range(count + 1)})))


def _around(order: Sequence[Past], start: int, end: int) -> Sequence[Past]:
    size = max(end - start, _PEERS)
    first = max(0, min((start + end - size) // 2, len(order) - size))
    return order[first : first + size]
