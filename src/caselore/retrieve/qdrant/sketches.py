"""Sparse vectors whose dot product is close to a part's similarity. They choose candidates, and score nothing."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from qdrant_client import models

from caselore.cases import tokenize
from caselore.cases.features import (
    DistanceMeasure,
    Feature,
    KeywordMeasure,
    LabelMeasure,
    Number,
    OverlapMeasure,
    Rarity,
    measure_of,
)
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
        int.from_bytes(blake2b("".join(f"{len(name)}:{name}" for name in names).encode(), digest_size=8).digest()) >> 1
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
    if isinstance(measure_of(feature), DistanceMeasure):
        return {name: value for name, value in feature.to_dict().items() if name != "weight"}
    # A type of the user's own may filter as a set or a number, but only in a process that has registered it.
    return [feature.to_dict()["type"], feature.traits.members, feature.traits.ordered]


def of_text(text: str, bag: tokenize.Bag, rarity: Rarity) -> Sketch:
    """BM25's credit for each term, in the whole text or its best passage."""
    credit = {term: saturation(count, bag.length, rarity) for term, count in bag.counts.items()}
    for passage in tokenize.passages(text) if tokenize.passage_starts(bag.counts.total()) else ():
        length = float(passage_length(passage.length, rarity))
        for term, count in passage.counts.items():
            credit[term] = max(credit[term], saturation(count, length, rarity))
    return credit


def of_case(feature: Feature, value: Any) -> Sketch:
    """The sketch of a stored value other than a text. One of an unknown measure matches only an equal value."""
    measure = measure_of(feature)
    if isinstance(measure, OverlapMeasure):
        tokens = measure.tokens(value)
        return {**dict.fromkeys(tokens, max(len(tokens), 1) ** -0.5), _equality_key(tokens): 1.0}
    if not isinstance(measure, DistanceMeasure) or (placed := _place_on_line(measure, value)) is None:
        return {token(value): 1.0}
    side, position, _ = placed
    sketch: Sketch = {}
    for grid in _GRIDS:
        node, over = divmod(position * grid, 1)
        sketch |= {f"{side}{grid} {int(node)}": 1 - over, f"{side}{grid} {int(node) + 1}": over}
    return sketch


def of_query(feature: Feature, value: Any, rarity: Rarity) -> Sketch:
    """The sketch whose dot product with a case's is close to their similarity."""
    measure = measure_of(feature)
    if isinstance(measure, LabelMeasure):
        return measure.likes(value)
    if isinstance(measure, KeywordMeasure):
        weights, total = term_weights(tokenize.bag_of_words(value), rarity)
        return {term: weight / total for term, weight in weights.items()}
    if isinstance(measure, OverlapMeasure):
        return _of_tokens(measure, measure.tokens(value), rarity)
    if isinstance(measure, DistanceMeasure) and (placed := _place_on_line(measure, value)):
        return _curve(*placed)
    return {token(value): 1.0}


def _of_tokens(measure: OverlapMeasure, tokens: Collection[str], rarity: Rarity) -> Sketch:
    power = measure.rarity_power
    weights: Mapping[str, float] = {name: rarity(name) ** power for name in tokens} if power else Counter(tokens)
    equality_share = 1.0 if not tokens else 0.0 if measure.cosine else _EQUAL
    unit = (1 - equality_share) * math.sqrt(len(tokens)) / (sum(weights.values()) or 1)
    return {**{name: weight * unit for name, weight in weights.items()}, _equality_key(tokens): equality_share}


def _equality_key(tokens: Collection[str]) -> str:
    """A key that only values with just these tokens share."""
    return f"\0={hashed(*sorted(tokens))}"


def _place_on_line(measure: DistanceMeasure, value: Any) -> tuple[str, float, Number] | None:
    """Which line a value is on, where in units of the scale, and the curve along that line."""
    line, number = measure.line, measure.coordinate(value)
    if line.curve == "ratio" or line.scale is None:
        # The smaller over the larger is an exponential curve over their logarithms.
        return ("+" if number > 0 else "-", math.log(abs(number)), _RATIO) if number else None
    return "", float(line.position(number)) / line.scale, Number(scale=1, curve=line.curve)


def _curve(side: str, position: float, curve: Number) -> Sketch:
    """The curve on the coarsest grid. Near the query, each finer grid adds what the one before it misses."""

    def heights(apart: Array) -> Array:
        return np.array([curve.similarity(0, distance) for distance in apart.tolist()])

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
        sketch |= {f"{side}{grid} {first + step}": amount for step, amount in zip(steps.tolist(), amounts, strict=True)}
    return sketch
