"""The feature type for series of numbers, and dynamic time warping."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from caselore.cases import validation
from caselore.cases.errors import InputError, quote
from caselore.cases.features.base import CERTAIN, SPECIALIZED, UNKNOWN_NOTATION, UNSUITED, Feature, Traits, name_words
from caselore.cases.features.measures import OverlapMeasure
from caselore.cases.features.numeric import SMALLEST, VECTOR_WORDS, check_curve, falloff, parse_numbers, three_digits
from caselore.cases.literals import Notation

# Comparing two takes time in proportion to the product of their lengths.
_MAX_POINTS = 2_000
_SERIES_WORDS = {"series", "timeseries", "readings", "signal", "trend", "curve", "hourly", "daily", "weekly", "monthly"}
_SET_WORDS = {"id", "ids", "tags", "labels", "codes", "versions", "set"}


@dataclass(frozen=True, kw_only=True)
class Series(Feature):
    """Numbers in order, compared by dynamic time warping, so that the same shape matches at another pace.

    The distance is the least sum of absolute differences over any alignment of the two, divided by the longer length.

    Args:
        weight: How much the feature counts beside the others.
        scale: The distance that counts as one unit on the curve, in the units of the numbers.
        curve: "exponential", "gaussian" or "linear".

    Examples:
        >>> Series().similarity([0, 1, 5, 1], [0, 0, 1, 5, 5, 1]), Series().distance([1, 2], [2, 3])
        (1.0, 1.0)
    """

    traits: ClassVar[Traits] = Traits(long=True, hint="numbers in order, with commas")
    scale: float = 1.0
    curve: str = "exponential"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_curve(self.curve)
        object.__setattr__(self, "scale", validation.number(self.scale, "scale", SMALLEST))

    def check(self, value: Any) -> None:
        if not _is_series(value):
            raise InputError(f"a series is a list of one or more numbers, not {quote(value)}.")
        if len(value) > _MAX_POINTS:
            raise InputError(f"the series has {len(value):,} numbers; the limit is {_MAX_POINTS:,}. Thin it out first.")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        return parse_numbers(text)

    def distance(self, one: Any, other: Any) -> float:
        """The mean difference between two series, as they are best aligned."""
        column = np.array(other, np.float64)[:, None]
        return float(warping_distances(np.array(one, np.float64), column, np.array([len(other)]))[0])

    def similarity(self, query: Any, case: Any) -> float:
        return falloff(self.curve, self.distance(query, case) / self.scale)

    def _measure(self) -> OverlapMeasure:
        return OverlapMeasure(_landmarks, cosine=True)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        """Lists of numbers that a set would lose something of, and that are not of one length as vectors are."""
        words = name_words(name)
        if not sample or words & (_SET_WORDS | VECTOR_WORDS):
            return UNSUITED
        if not all(_is_series(value) and len(value) <= _MAX_POINTS for value in sample):
            return UNSUITED
        if words & _SERIES_WORDS:
            return CERTAIN
        if any(type(number) is float for value in sample for number in value):
            return SPECIALIZED if len(set(map(len, sample))) > 1 else UNSUITED
        return SPECIALIZED if any(len(set(value)) < len(value) for value in sample) else UNSUITED

    def _fitted(self, sample: list[Any]) -> "Series":
        """With the median distance between some of the sample's series as the scale."""
        pairs = list(zip(sample, sample[len(sample) // 2 :], strict=False))[:25]
        distances = [distance for pair in pairs if (distance := self.distance(*pair)) > SMALLEST]
        spread = float(np.median(distances)) if distances else float(np.std(sample[0]))
        return replace(self, scale=three_digits(min(spread, 1e99))) if spread > 10 * SMALLEST else self


def warping_distances(query: Any, cases: Any, lengths: Any) -> Any:
    """`Series.distance` from a query to each column of `cases`, of which only the first `lengths` rows are in use.

    The cells on an anti-diagonal of the table of alignments depend only on the two diagonals before, so a whole
    diagonal is filled in at once, for all the cases.
    """
    points, (longest, count) = len(query), cases.shape
    # A diagonal is indexed by the query's point, from 1. Row 0 stands for the start of the alignment.
    before_last, last, current = np.full((3, points + 1, count), np.inf)
    before_last[0] = 0
    backward, costs, totals = cases[::-1], np.empty((points, count)), np.empty(count)
    ends = {length + points - 2: np.flatnonzero(lengths == length) for length in np.unique(lengths).tolist()}
    for diagonal in range(points + longest - 1):
        low, high = max(0, diagonal - longest + 1), min(points, diagonal + 1)
        cost, cells = costs[: high - low], current[low + 1 : high + 1]
        offset = longest - 1 - diagonal
        np.subtract(backward[offset + low : offset + high], query[low:high, None], out=cost)
        np.abs(cost, out=cost)
        np.minimum(last[low:high], last[low + 1 : high + 1], out=cells)
        np.minimum(cells, before_last[low:high], out=cells)
        cells += cost
        if diagonal in ends:
            totals[ends[diagonal]] = current[points, ends[diagonal]]
        if diagonal == 0:
            before_last[0] = np.inf
        before_last, last, current = last, current, before_last
    return totals / np.maximum(lengths, points)


def _is_series(value: Any) -> bool:
    return type(value) is list and bool(value) and all(map(validation.is_number, value))


def _landmarks(value: list[float]) -> list[str]:
    """What warping leaves about the same, each rounded to several precisions, for an approximate index."""
    thirds = [float(np.mean(part)) for part in np.array_split(np.array(value, np.float64), min(3, len(value)))]
    landmarks = [value[0], value[-1], min(value), max(value), *thirds]
    return [
        f"{index} {steps} {number > 0} {math.floor(math.log2(abs(number)) * steps) if number else ''}"
        for index, number in enumerate(landmarks)
        for steps in (0.5, 2, 8, 32)
    ]
