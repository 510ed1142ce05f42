"""Columns of values that have a structure: places in a taxonomy, locations, series and graphs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from caselore.cases.features.graphs import squared_norm
from caselore.cases.features.series import warping_distances
from caselore.cases.features.spatial import EARTH_RADIUS
from caselore.cases.validation import from_token
from caselore.retrieve.arrays import Array, GrowableArray
from caselore.retrieve.columns.base import Column, Population, Rows, Scores, dense_scores, steps
from caselore.retrieve.columns.labels import PairwiseColumn
from caselore.retrieve.columns.numbers import apply_curve
from caselore.retrieve.columns.sets import TokenColumn

# Series are warped this many cells at a time, which keeps the three diagonals in the processor's cache.
_BLOCK_CELLS = 1 << 15
# More than single precision can be out by, in a product of two unit vectors.
_ROUNDING = 2e-6


class TaxonomyColumn(PairwiseColumn):
    """Scores each distinct value once, from an inverted list for each ancestor. Those are built when first needed."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self._below: defaultdict[str, list[int]] = defaultdict(list)
        # The first code is that of a missing value, which has no ancestors.
        self._depths = [0]

    def scores(self, value: Any) -> Scores:
        for code, key in enumerate(self.vocabulary.tokens[len(self._depths) :], len(self._depths)):
            stored = from_token(key)
            ancestors = self.feature.ancestors(stored) if self._fits(stored, code) else []
            for ancestor in ancestors:
                self._below[ancestor].append(code)
            self._depths.append(len(ancestors))
        ours, shared = self.feature.ancestors(value), np.zeros(len(self._depths))
        for ancestor in ours:
            shared[self._below.get(ancestor, [])] += 1
        by_code, codes = 2 * shared / (len(ours) + np.array(self._depths)), self.codes.data

        def add(levels: Array, units: float) -> float:
            levels += steps(by_code, units).take(codes)
            return float(by_code.max())

        return Scores(lambda rows: by_code[codes[rows]], add)


class LocationColumn(Column):
    """Points on the unit sphere, end to end, with NaN for a missing one. `rough` has them in single precision."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.points, self.rough = GrowableArray(np.float64), GrowableArray(np.float32)

    def extend(self, values: Sequence[Any]) -> None:
        points = self.feature.unit_vectors([value or [math.nan, math.nan] for value in values]).ravel()
        self.points.extend(points)
        self.rough.extend(points)

    def scores(self, value: Any) -> Scores:
        feature, point = self.feature, self.feature.unit_vectors(value)[0]
        points, rough = self.points.data.reshape(-1, 3), self.rough.data.reshape(-1, 3)

        def at(rows: Rows) -> Array:
            chords = np.sqrt(np.square(points[rows] - point).sum(axis=1))
            return apply_curve(feature.curve, 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / 2, 1)), feature.scale)

        def add(levels: Array, units: float) -> float:
            # The way through the Earth is never longer than that over it, and takes only a dot product.
            squared_chords = (2 - _ROUNDING) - rough @ (2 * point).astype(np.float32)
            chords = np.sqrt(np.maximum(squared_chords, 0, out=squared_chords), out=squared_chords)
            bounds = apply_curve(feature.curve, chords, max(feature.scale / EARTH_RADIUS, _ROUNDING))
            levels += (bounds * units).astype(np.uint8) + 1
            return min(float(bounds.max(initial=0)) + _ROUNDING, 1)

        return Scores(at, add)


class SeriesColumn(Column):
    """Series end to end. A row with no value has a length of 0."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.flat, self.starts = GrowableArray(np.float64), GrowableArray(np.int64)
        self.lengths = GrowableArray(np.int32)

    def extend(self, values: Sequence[Any]) -> None:
        lengths = np.array([len(value or ()) for value in values], np.int64)
        self.starts.extend(len(self.flat.data) + np.cumsum(lengths) - lengths)
        self.lengths.extend(lengths)
        self.flat.extend(np.array([number for value in values for number in value or ()], np.float64))

    def scores(self, value: Any) -> Scores:
        query, lengths = np.array(value, np.float64), self.lengths.data
        known = np.where(lengths > 0, np.nan, 0.0)

        def at(rows: Rows) -> Array:
            wanted = np.arange(len(lengths))[rows]
            new = np.unique(wanted[np.isnan(known[wanted])])
            # Series of about one length go together, since each block is padded to its longest.
            new = new[np.argsort(lengths[new], kind="stable")]
            size = max(_BLOCK_CELLS // len(query), 8)
            for start in range(0, len(new), size):
                block = new[start : start + size]
                padded = self.flat.data.take(
                    self.starts.data[block] + np.arange(lengths[block[-1]])[:, None], mode="clip"
                )
                distances = warping_distances(query, padded, lengths[block])
                known[block] = apply_curve(self.feature.curve, distances, self.feature.scale)
            return np.asarray(known[wanted])

        return Scores(at)


class GraphColumn(TokenColumn):
    """An inverted list for each subtree pattern, with its count in each graph that has it."""

    counted = np.float32

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.squared_norms = GrowableArray(np.float64)

    def extend(self, values: Sequence[Any]) -> None:
        bags: list[dict[str, int]] = [{} if value is None else self.feature.patterns(value) for value in values]
        self._add(bags, [len(bag) or -1 for bag in bags], [count for bag in bags for count in bag.values()])
        self.squared_norms.extend([squared_norm(bag) or 1 for bag in bags])

    def scores(self, value: Any) -> Scores:
        patterns = self.feature.patterns(value)
        known = {code: count for key, count in patterns.items() if (code := self.vocabulary.code(key)) is not None}
        owners, rows, counts = self.postings.of_each(np.fromiter(known, np.int64))
        shared = np.bincount(rows, np.fromiter(known.values(), float)[owners] * counts, len(self.sizes.data))
        return dense_scores(np.minimum(shared / np.sqrt(self.squared_norms.data * squared_norm(patterns)), 1))
