"""Columns of numbers, dates and vectors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from caselore.cases.features import Date, Number
from caselore.cases.filters import ORDERINGS, Condition
from caselore.cases.times import DAY, from_micros, to_iso
from caselore.retrieve.arrays import Array, GrowableArray, Persistent
from caselore.retrieve.columns.base import Column, Population, Rows, Scores, ValueCounts, count_values, steps

_COUNT = 256
# Of the year 9999, past which a time cannot be rounded.
_LAST_MILLISECOND = 253_402_300_799_999


class Buckets(Persistent):
    """Ranges that hold about equally many numbers. `lows` and `highs` are NaN for an empty one, and for the missing."""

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
        sample = numbers[:: 1 + len(numbers) // 20_000]
        sample = np.sort(sample[~np.isnan(sample)])
        # NaN sorts after infinity, which gives the missing a range of their own.
        self.edges.replace(np.append(sample[:: 1 + len(sample) // (_COUNT - 2)], np.inf))
        self.drawn_at.replace(np.array([len(numbers)], np.int64))
        self.codes.replace(np.empty(0, np.uint8))
        for extreme in (self.lows, self.highs):
            extreme.replace(np.full(_COUNT, np.nan))

    def spread(self, table: Array) -> Array:
        """For each row, its range's byte of `table`."""
        # Several times as fast as `take`, which first widens each code to eight bytes.
        return np.frombuffer(bytearray(self.codes.data.data).translate(table.data), np.uint8)


# Kept in single precision, a vector's cosine with itself can fall this far short of 1.
_PARALLEL = 1 - 2.0**-23


def filter_numbers(numbers: Array, condition: Condition) -> Array:
    """Which of `numbers` pass, where NaN is a missing value."""
    if condition.operator in ORDERINGS:
        return np.asarray(ORDERINGS[condition.operator](numbers, condition.operands[0]))
    equal = np.isin(numbers, [operand for operand in condition.operands if operand is not None])
    if None in condition.operands:
        equal |= np.isnan(numbers)
    return ~equal if condition.operator == "ne" else equal


class NumberColumn(Column):
    def __init__(self, feature: Any, population: Population) -> None:
        super().__init__(feature, population)
        self.numbers, self.buckets = GrowableArray(np.float64), Buckets()
        self._extent = (0, np.nan, np.nan)
        self._placed: tuple[Number | None, GrowableArray] = (None, GrowableArray(np.float64))

    @property
    def measure(self) -> Number:
        measure: Number = self.feature
        return measure

    @staticmethod
    def number(value: Any) -> float:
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
        measure, numbers = self.measure, self.numbers.data
        if not measure.log and not measure.quantiles:
            return numbers
        if self._placed[0] is not measure:
            self._placed = (measure, GrowableArray(np.float64))
        positions = self._placed[1]
        if len(positions.data) < len(numbers):
            positions.extend(measure.position(numbers[len(positions.data) :]))
        return positions.data

    def scores(self, value: Any) -> Scores:
        measure, buckets = self.measure, self.buckets
        positions, asked = self._positions(), float(measure.position(self.number(value)))

        def add(levels: Array, units: float) -> float:
            buckets.follow(self.numbers.data)
            # Every curve falls away on both sides, so a range's best number is the one nearest to that asked.
            lows, highs = measure.position(buckets.lows.data), measure.position(buckets.highs.data)
            best = _likeness(measure, asked, np.minimum(np.maximum(lows, asked), highs))
            levels += buckets.spread(steps(best, units))
            return float(best.max())

        return Scores(lambda rows: _likeness(measure, asked, positions[rows]), add)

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
        asked, held = (
            np.clip((positions[rows] - centre) / self.measure.scale, -1e18, 1e18).astype(np.float32)
            for rows in (ours, theirs)
        )
        return _falloff(self.measure.curve, asked[:, None] - held, 1.0), ~np.isnan(asked)


def _likeness(measure: Number, asked: float, held: Array) -> Array:
    if measure.scale is not None and measure.curve != "ratio":
        return _falloff(measure.curve, held - asked, measure.scale)
    if asked == 0:
        return np.asarray(held == 0, np.float64)
    if asked < 0:
        asked, held = -asked, -held
    # Clipped first, so that a number of the other sign, and a missing one, come to 0.
    ratio: Array = np.fmax(held, 0)
    larger = np.maximum(ratio, asked)
    np.minimum(ratio, asked, out=ratio)
    ratio /= larger
    return ratio


def _falloff(curve: str, apart: Array, scale: float) -> Array:
    """The curve over differences, in place. A missing value comes to 0."""
    if curve == "gaussian":
        apart *= apart
        apart *= -0.5 / scale**2
    else:
        np.abs(apart, out=apart)
        apart *= -1 / scale
    if curve == "linear":
        apart += 1
    else:
        np.exp(apart, out=apart)
    np.fmax(apart, 0, out=apart)
    return apart


class DateColumn(NumberColumn):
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
        given = np.array([value is not None for value in values], bool)
        places = np.full(len(values), -1)
        if given.any():
            vectors = np.array([value for value in values if value is not None], np.float64)
            places[given] = len(self.flat.data) // vectors.shape[1] + np.arange(len(vectors))
            self.flat.extend((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).ravel())
        self.places.extend(places)

    def scores(self, value: Any) -> Scores:
        asked = np.array(value, np.float64)
        asked /= np.linalg.norm(asked)
        held, places = self.flat.data.reshape(-1, len(asked)), self.places.data

        def at(rows: Rows) -> Array:
            if not len(held):
                return np.zeros(len(places[rows]))
            # Unlike a matrix product, einsum adds up each row alike, so equal vectors tie exactly.
            cosines = np.einsum("ij,j->i", held[places[rows]], asked)
            cosines[cosines > _PARALLEL] = 1
            return np.where(places[rows] < 0, 0, cosines.clip(0, 1))

        def add(levels: Array, units: float) -> float:
            levels += np.append(steps((held @ asked.astype(np.float32)).clip(0, 1), units), np.uint8(0))[places]
            return 1

        return Scores(at, add)
