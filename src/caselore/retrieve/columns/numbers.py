"""Columns of numbers, dates and vectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from caselore.cases.features import Date, Number
from caselore.cases.filters import ORDERINGS, Condition
from caselore.cases.times import DAY, from_micros, to_iso
from caselore.retrieve.arrays import Array, GrowableArray, Persistent
from caselore.retrieve.columns.base import Column, Population, Rows, Scores, ValueCounts, count_values, steps

# As many as one byte can tell differences.
_BUCKETS = 256
# Kept in single precision, a vector's cosine with itself can fall this far short of 1.
_PARALLEL = 1 - 2.0**-23
# Of the year 9999, past which a time cannot be rounded.
_LAST_MILLISECOND = 253_402_300_799_999


class Buckets(Persistent):
    """Numbers quantized to a byte each, so that a bound on a whole column takes one look-up a row.

    Each bucket is a range that holds about equally many numbers. Its `lows` and `highs` are NaN if it is empty, and
    for the bucket of missing values.
    """

    def __init__(self) -> None:
        self.codes, self.edges, self.drawn_at = (
            GrowableArray(np.uint8),
            GrowableArray(np.float64),
            GrowableArray(np.int64),
        )
        self.lows, self.highs = GrowableArray(np.float64), GrowableArray(np.float64)

    def follow(self, numbers: Array) -> None:
        """Take in those of `numbers` that are new."""
        if len(numbers) == len(self.codes.data):
            return
        # Dates keep rising, and would all end up in the last range.
        if len(numbers) > 1.25 * self.drawn_at.data.sum():
            self._draw(numbers)
        new = numbers[len(self.codes.data) :]
        codes = np.searchsorted(self.edges.data, new, side="right")
        np.fmin.at(self.lows.data, codes, new)
        np.fmax.at(self.highs.data, codes, new)
        self.codes.extend(codes)

    def _draw(self, numbers: Array) -> None:
        """Choose the buckets' edges afresh, from a sample."""
        sample = numbers[:: 1 + len(numbers) // 20_000]
        sample = np.sort(sample[~np.isnan(sample)])
        # NaN sorts after infinity, which gives the missing a range of their own.
        self.edges.replace(np.append(sample[:: 1 + len(sample) // (_BUCKETS - 2)], np.inf))
        self.drawn_at.replace(np.array([len(numbers)], np.int64))
        self.codes.replace(np.empty(0, np.uint8))
        for extreme in (self.lows, self.highs):
            extreme.replace(np.full(_BUCKETS, np.nan))

    def spread(self, table: Array) -> Array:
        """For each row, its range's byte of `table`."""
        # Several times as fast as `take`, which first widens each code to eight bytes.
        return np.frombuffer(bytearray(self.codes.data.data).translate(table.data), np.uint8)


def filter_numbers(numbers: Array, condition: Condition) -> Array:
    """Which of `numbers` pass, where NaN is a missing value."""
    if condition.operator in ORDERINGS:
        return np.asarray(ORDERINGS[condition.operator](numbers, condition.operands[0]))
    equal = np.isin(numbers, [operand for operand in condition.operands if operand is not None])
    if None in condition.operands:
        equal |= np.isnan(numbers)
    return ~equal if condition.operator == "ne" else equal


class NumberColumn(Column):
    """Values on a line, with NaN for a missing one. A subclass says how its type's values map to numbers."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.numbers, self.buckets = GrowableArray(np.float64), Buckets()
        self._extent = (0, np.nan, np.nan)
        self._position_cache: tuple[Number | None, GrowableArray] = (None, GrowableArray(np.float64))

    @property
    def measure(self) -> Number:
        """The feature that compares two of the numbers."""
        measure: Number = self.feature
        return measure

    @staticmethod
    def number(value: Any) -> float:
        """The number that stands for a value."""
        return float(value)

    def extend(self, values: Sequence[Any]) -> None:
        self.numbers.extend(np.array(values, np.float64))

    def value_at(self, number: float) -> Any:
        """The value that `number` stands for."""
        return number

    def amounts(self) -> Array | None:
        return self.numbers.data if self.feature.traits.numeric else None

    def value_counts(self, mask: Array) -> ValueCounts:
        numbers = self.numbers.data[mask]
        distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        return count_values(zip(map(self.value_at, distinct.tolist()), counts.tolist(), strict=True))

    def extent(self) -> tuple[float, float]:
        """The smallest and the largest number ever stored, or NaN."""
        numbers, known = self.numbers.data, self._extent
        if known[0] < len(numbers):
            new = numbers[known[0] :]
            self._extent = len(numbers), np.fmin.reduce(new, initial=known[1]), np.fmax.reduce(new, initial=known[2])
        return self._extent[1:]

    def _positions(self) -> Array:
        """Each row's `Number.position`, cached until the feature is swapped."""
        measure, numbers = self.measure, self.numbers.data
        if not measure.log and not measure.quantiles:
            return numbers
        if self._position_cache[0] is not measure:
            self._position_cache = (measure, GrowableArray(np.float64))
        positions = self._position_cache[1]
        if len(positions.data) < len(numbers):
            positions.extend(measure.position(numbers[len(positions.data) :]))
        return positions.data

    def scores(self, value: Any) -> Scores:
        measure, buckets = self.measure, self.buckets
        positions, query = self._positions(), float(measure.position(self.number(value)))

        def add(levels: Array, units: float) -> float:
            buckets.follow(self.numbers.data)
            # Every curve falls away on both sides, so a range's best number is the one nearest to the query.
            lows, highs = measure.position(buckets.lows.data), measure.position(buckets.highs.data)
            best = _similarities(measure, query, np.minimum(np.maximum(lows, query), highs))
            levels += buckets.spread(steps(best, units))
            return float(best.max())

        return Scores(lambda rows: _similarities(measure, query, positions[rows]), add)

    def score_table(self, values: Sequence[Any], rows: Rows) -> Array | None:
        measure = self.measure
        if measure.scale is None or measure.curve == "ratio":
            return None
        queries = measure.position(np.array(list(map(self.number, values))))
        return apply_curve(measure.curve, self._positions()[rows] - queries[:, None], measure.scale)

    def arrays(self, path: str = "") -> Iterator[tuple[str, Array]]:
        self.buckets.follow(self.numbers.data)
        return super().arrays(path)

    def passing(self, condition: Condition) -> Array:
        return filter_numbers(self.numbers.data, condition)

    def between(self, ours: Array, theirs: Array, values: Callable[[], Sequence[Any]]) -> tuple[Array, Array]:
        if self.measure.curve == "ratio":
            return super().between(ours, theirs, values)
        positions = self._positions()
        centre = np.nan_to_num(positions[ours[:1]])
        query, stored = (
            np.clip((positions[rows] - centre) / self.measure.scale, -1e18, 1e18).astype(np.float32)
            for rows in (ours, theirs)
        )
        return apply_curve(self.measure.curve, query[:, None] - stored, 1.0), ~np.isnan(query)


def _similarities(measure: Number, query: float, stored: Array) -> Array:
    if measure.scale is not None and measure.curve != "ratio":
        return apply_curve(measure.curve, stored - query, measure.scale)
    if query == 0:
        return np.asarray(stored == 0, np.float64)
    if query < 0:
        query, stored = -query, -stored
    # Clipped first, so that a number of the other sign, and a missing one, come to 0.
    ratio: Array = np.fmax(stored, 0)
    larger = np.maximum(ratio, query)
    np.minimum(ratio, query, out=ratio)
    ratio /= larger
    return ratio


def apply_curve(curve: str, differences: Array, scale: float) -> Array:
    """The curve over differences, in place. A missing value comes to 0."""
    if curve == "gaussian":
        differences *= differences
        differences *= -0.5 / scale**2
    else:
        np.abs(differences, out=differences)
        differences *= -1 / scale
    if curve == "linear":
        differences += 1
    else:
        np.exp(differences, out=differences)
    np.fmax(differences, 0, out=differences)
    return differences


class DateColumn(NumberColumn):
    """Dates, as days since 1970."""

    @property
    def measure(self) -> Number:
        line: Number = self.feature.line
        return line

    number = staticmethod(Date.days)

    def value_at(self, number: float) -> Any:
        # A count of days is exact only to about a microsecond.
        milliseconds = round(number * DAY / 1000)
        return to_iso(from_micros(min(milliseconds, _LAST_MILLISECOND) * 1000)).removesuffix("T00:00:00Z")

    def extend(self, values: Sequence[Any]) -> None:
        super().extend([None if value is None else Date.days(value) for value in values])


class VectorColumn(Column):
    """Unit vectors, end to end. A row with no value has none, and its place is -1."""

    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.places, self.flat = GrowableArray(np.int32), GrowableArray(np.float32)

    def extend(self, values: Sequence[Any]) -> None:
        present = np.array([value is not None for value in values], bool)
        places = np.full(len(values), -1)
        if present.any():
            vectors = np.array([value for value in values if value is not None], np.float64)
            places[present] = len(self.flat.data) // vectors.shape[1] + np.arange(len(vectors))
            self.flat.extend((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).ravel())
        self.places.extend(places)

    def scores(self, value: Any) -> Scores:
        query = np.array(value, np.float64)
        query /= np.linalg.norm(query)
        stored, places = self.flat.data.reshape(-1, len(query)), self.places.data

        def at(rows: Rows) -> Array:
            if not len(stored):
                return np.zeros(len(places[rows]))
            # Unlike a matrix product, einsum adds up each row alike, so equal vectors tie exactly.
            cosines = np.einsum("ij,j->i", stored[places[rows]], query)
            cosines[cosines > _PARALLEL] = 1
            return np.where(places[rows] < 0, 0, cosines.clip(0, 1))

        def add(levels: Array, units: float) -> float:
            levels += np.append(steps((stored @ query.astype(np.float32)).clip(0, 1), units), np.uint8(0))[places]
            return 1

        return Scores(at, add)
