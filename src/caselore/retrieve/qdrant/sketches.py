"""Sparse vectors whose dot product is close to a part's similarity. They choose candidates, and score nothing."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from itertools import pairwise
from typing import Any

import numpy as np
from qdrant_client import models

from caselore.cases import tokenize
from caselore.cases.features import Category, Date, Feature, Number, Paths, Rarity, Sequence, Set, Text
from caselore.cases.features.text import passage_length, saturation, term_weights
from caselore.cases.validation import token
from caselore.retrieve.arrays import Array

Sketch = dict[str, float]

# A number is spread over the two nearest nodes of each of three grids, which have this many nodes to a scale.
_GRIDS, _FINER, _REACH = (4, 32, 256), 8, 8
# Jaccard rises faster than a cosine as two sets become the same, so being equal earns this share by itself.
_EQUAL = 0.3
_LONGEST_QUERY = 4096
_RATIO = Number(scale=1, curve="exponential")


def hashed(*names: str) -> int:
    """63 bits that stand for a name, so that Qdrant holds no text."""
    return (
        int.from_bytes(blake2b("".join(f"{len(each)}:{each}" for each in names).encode(), digest_size=8).digest()) >> 1
    )


def vector(parts: Iterable[tuple[str, float, Sketch]], is_query: bool = False) -> models.SparseVector:
    """The sketches of named parts, each times its weight, as one vector."""
    total: dict[int, float] = {}
    for name, weight, sketch in parts:
        for key, value in sketch.items():
            index = hashed(name, key) % 2**32
            total[index] = total.get(index, 0.0) + weight * value
    indices = [index for index, value in total.items() if abs(value) > 1e-30]
    if is_query:
        indices = heapq.nlargest(_LONGEST_QUERY, indices, key=lambda index: abs(total[index]))
    indices.sort()
    return models.SparseVector(indices=indices, values=[total[index] for index in indices])


def shape(feature: Feature) -> Any:
    """Those of a feature's settings that its cases' sketches depend on."""
    if type(feature) in (Number, Date):
        return {name: value for name, value in feature.to_dict().items() if name != "weight"}
    # A type of the user's own may filter as a set or a number, but only in a process that has registered it.
    return [feature.to_dict()["type"], isinstance(feature, Set), isinstance(feature, Number | Date)]


def members(feature: Feature, value: Any) -> Collection[str] | None:
    """The tokens of a value that is compared by what it shares, or else None."""
    if type(feature) is Paths:
        return feature.places(value)
    if type(feature) is Set:
        return feature.members(value)
    if type(feature) is Sequence:
        items = feature.items(value)
        return {*items, *(token(list(pair)) for pair in pairwise(items))}
    return None


def of_text(text: str, bag: tokenize.Bag, rarity: Rarity) -> Sketch:
    """BM25's credit for each term, in the whole text or its best passage."""
    credit = {term: saturation(count, bag.length, rarity) for term, count in bag.counts.items()}
    for passage in tokenize.passages(text) if tokenize.passage_starts(bag.counts.total()) else ():
        length = float(passage_length(passage.length, rarity))
        for term, count in passage.counts.items():
            credit[term] = max(credit[term], saturation(count, length, rarity))
    return credit


def of_case(feature: Feature, value: Any) -> Sketch:
    if (shared := members(feature, value)) is not None:
        return {**dict.fromkeys(shared, max(len(shared), 1) ** -0.5), _whole(shared): 1.0}
    if (placed := _placed(feature, value)) is None:
        return {token(value): 1.0}
    side, position, _ = placed
    sketch: Sketch = {}
    for grid in _GRIDS:
        node, over = divmod(position * grid, 1)
        sketch |= {f"{side}{grid} {int(node)}": 1 - over, f"{side}{grid} {int(node) + 1}": over}
    return sketch


def of_query(feature: Feature, value: Any, rarity: Rarity) -> Sketch:
    if type(feature) is Category:
        return feature.likes(value)
    if type(feature) is Text:
        weights, own = term_weights(tokenize.bag_of_words(value), rarity)
        return {term: weight / own for term, weight in weights.items()}
    if (shared := members(feature, value)) is not None:
        power = getattr(feature, "rarity", 0) * (2 if type(feature) is Paths else 1)
        worth: Mapping[str, float] = {each: rarity(each) ** power for each in shared} if power else Counter(shared)
        equal = 1.0 if not shared else 0.0 if type(feature) is Paths else _EQUAL
        unit = (1 - equal) * math.sqrt(len(shared)) / (sum(worth.values()) or 1)
        return {**{each: amount * unit for each, amount in worth.items()}, _whole(shared): equal}
    if (placed := _placed(feature, value)) is None:
        return {token(value): 1.0}
    return _curve(*placed)


def _whole(shared: Collection[str]) -> str:
    return f"\0={hashed(*sorted(shared))}"


def _placed(feature: Feature, value: Any) -> tuple[str, float, Number] | None:
    """Which line a number is on, where in units of the scale, and the curve along that line."""
    if type(feature) is Date:
        feature, value = feature.line, Date.days(value)
    if type(feature) is not Number:
        return None
    if feature.curve == "ratio" or feature.scale is None:
        # The smaller over the larger is an exponential curve over their logarithms.
        return ("+" if value > 0 else "-", math.log(abs(value)), _RATIO) if value else None
    return "", float(feature.position(float(value))) / feature.scale, Number(scale=1, curve=feature.curve)


def _curve(side: str, position: float, curve: Number) -> Sketch:
    """The curve on the coarsest grid. Near the query, each finer grid adds what the one before it misses."""

    def heights(apart: Array) -> Array:
        return np.array([curve.similarity(0, each) for each in apart.tolist()])

    sketch: Sketch = {}
    for grid in _GRIDS:
        coarse = grid if grid == _GRIDS[0] else grid // _FINER
        node, over = divmod(position * coarse, 1)
        if grid == coarse:
            steps = np.arange(-_REACH * grid, _REACH * grid + 2)
            first, amounts = int(node), heights((steps - over) / grid)
        else:
            steps, known = np.arange(-_FINER, 2 * _FINER), (np.arange(-1, 3) - over) / coarse
            apart = (steps / _FINER - over) / coarse
            first, amounts = int(node) * _FINER, heights(apart) - np.interp(apart, known, heights(known))
        sketch |= {f"{side}{grid} {first + step}": each for step, each in zip(steps.tolist(), amounts, strict=True)}
    return sketch
