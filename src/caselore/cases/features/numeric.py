"""Feature types whose values lie on a line or in a space: numbers, dates and vectors."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features.base import (
    CERTAIN,
    SPECIALIZED,
    SUITED,
    UNKNOWN_NOTATION,
    UNSUITED,
    Feature,
    Traits,
    count_distinct,
    name_words,
)
from caselore.cases.features.measures import CosineMeasure, DistanceMeasure
from caselore.cases.literals import (
    Notation,
    is_serial_date,
    parse_date,
    parse_number,
    read_date,
    read_hours,
    read_list,
    read_unix_time,
    with_english_month,
)
from caselore.cases.times import DAY, to_micros, to_utc

HOURS, WORKING_HOURS = "hours", "working hours"
CURVES = ("gaussian", "linear", "exponential")
# A smaller scale, unit or vector would overflow what is divided by it.
SMALLEST = 1e-30
# Ranks run from 0 to 1 with a standard deviation of about this, which is what other scales are set to as well.
_RANK_SCALE = 0.3
# With fewer values than this, quantiles say more about the sample than about the feature.
_MIN_SAMPLE_FOR_RANKS = 100
# Above the first distortion, log space is tried. It is preferred to ranks if it brings that below the second.
_DISTORTED, _UNDISTORTED = 0.25, 0.12
_NUMBERING = re.compile(
    r"(?i:(?:^|[\W_])(?:key|code|no\.?|nr|num|number|index|row|record\w*|project|ref|seq)$|#$|^unnamed: \d)"
    r"|[a-z](?:Code|Key|No|Nr|Num|Number|Index)$"
)
VECTOR_WORDS = {"vector", "vec", "embedding", "embeddings", "rgb"}
_DAY_AND_MONTH = re.compile(r"\d{1,2}\W{1,2}[^\W\d]")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:)")


def falloff(curve: str, distance: float) -> float:
    """The similarity at a distance, which is in units of the scale."""
    if curve == "gaussian":
        return math.exp(-0.5 * distance * distance)
    return max(0.0, 1 - distance) if curve == "linear" else math.exp(-distance)


def parse_numbers(text: str) -> list[Any]:
    """A list of numbers, as JSON or between commas or spaces."""
    if (listed := read_list(text)) is not None:
        return listed
    return [parse_number(part, ".") for part in re.split(r"[\s,;|]+", text.strip("[]() ")) if part]


def check_curve(curve: str, known: Sequence[str] = CURVES) -> None:
    if validation.text(curve, "curve") not in known:
        raise InputError(f"There is no curve {quote(curve)}. {did_you_mean(curve, known)}")


@dataclass(frozen=True, kw_only=True)
class Number(Feature):
    """An amount, compared by a curve over the distance between two numbers.

    Args:
        weight: How much the feature counts beside the others.
        scale: The distance that counts as one unit on the curve. With none, and no `quantiles`, log space is used,
            since it suits numbers of any size.
        curve: "gaussian", "linear" or "exponential"; or "ratio", which is the smaller number over the larger.
        log: Whether to measure the distance in log space, between ln(1 + x / unit).
        unit: With `log`, the size below which numbers are about evenly spaced.
        quantiles: Sample values. With them, the distance is between the numbers' ranks among them, from 0 to 1.
        duration: "hours" or "working hours", if the numbers are lengths of time, which a query or a filter may then
            spell as "1:30" or "1w 2d". A working week has 5 days of 8 hours. A table's columns get this by themselves.

    Examples:
        >>> Number(scale=4, curve="linear").similarity(1, 2), Number(curve="ratio").similarity(50, 200)
        (0.75, 0.25)
    """

    traits: ClassVar[Traits] = Traits(numeric=True, ordered=True, hint="a number")
    scale: float | None = None
    curve: str = "gaussian"
    log: bool = False
    unit: float = 1.0
    quantiles: Sequence[float] = ()
    duration: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.duration not in (None, HOURS, WORKING_HOURS):
            raise InputError(f'duration must be "{HOURS}", "{WORKING_HOURS}" or None, not {quote(self.duration)}.')
        check_curve(self.curve, (*CURVES, "ratio"))
        unsorted = validation.iterable(self.quantiles, "quantiles")
        quantiles = tuple(sorted(validation.number(quantile, "A quantile") for quantile in unsorted))
        object.__setattr__(self, "quantiles", quantiles)
        object.__setattr__(self, "log", validation.boolean(self.log, "log"))
        if quantiles and (self.log or quantiles[-1] - quantiles[0] < SMALLEST):
            raise InputError("quantiles need at least two different values, and cannot be combined with log.")
        if self.curve == "ratio" and (self.log or quantiles):
            raise InputError('The curve "ratio" compares the numbers themselves, so it takes no log or quantiles.')
        if self.scale is None and self.curve != "ratio":
            object.__setattr__(self, "log", not quantiles)
            object.__setattr__(self, "scale", _RANK_SCALE if quantiles else 1.0)
        if self.scale is not None:
            object.__setattr__(self, "scale", validation.number(self.scale, "scale", SMALLEST))
        object.__setattr__(self, "unit", validation.number(self.unit, "unit", SMALLEST))

    def check(self, value: Any) -> None:
        if type(value) is not float and type(value) is not int:
            raise InputError(f"expected a number, not {quote(value)}.")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        hours = self._as_stored(text)
        return parse_number(text, notation.decimal) if isinstance(hours, str) else hours

    def _as_stored(self, value: Any) -> Any:
        if self.duration is None or type(value) is not str:
            return value
        hours = read_hours(value.strip(), working=self.duration == WORKING_HOURS)
        return value if hours is None else hours

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_dict().items() if name != "duration" or value}

    @cached_property
    def _ranks(self) -> tuple[Any, Any]:
        """The distinct quantiles, and the mean rank of each from 0 to 1."""
        distinct, first, repeats = np.unique(np.array(self.quantiles, float), return_index=True, return_counts=True)
        return distinct, (first + (repeats - 1) / 2) / (len(self.quantiles) - 1)

    def position(self, number: Any) -> Any:
        """Where a number, or an array of them, lies on the line along which distance is measured."""
        if self.log:
            return np.sign(number) * np.log1p(np.abs(number) / self.unit)
        if not self.quantiles:
            return number
        quantiles, ranks = self._ranks
        low, high = quantiles[0], quantiles[-1]
        # Past the outer quantiles the distance keeps growing slowly, so an outlier is not the same as the largest seen.
        beyond = (number - np.minimum(np.maximum(number, low), high)) / (high - low)
        return np.interp(number, quantiles, ranks) + 0.1 * np.arcsinh(beyond)

    def similarity(self, query: Any, case: Any) -> float:
        query, case = float(query), float(case)
        if self.scale is not None and self.curve != "ratio":
            return falloff(self.curve, abs(float(self.position(query) - self.position(case))) / self.scale)
        if query == case:
            return 1.0
        return min(abs(query), abs(case)) / max(abs(query), abs(case)) if (query > 0) == (case > 0) else 0.0

    def _measure(self) -> DistanceMeasure:
        return DistanceMeasure(self, float)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        return SUITED if sample and all(map(validation.is_number, sample)) else UNSUITED

    def _fitted(self, sample: list[Any]) -> "Number":
        """Ranks, which outliers and clusters cannot distort; but log space for amounts of very different sizes."""
        numbers = np.array(sample, float)
        if len(numbers) < 5 or np.ptp(numbers) < 1e-20:
            return Number(curve="exponential")
        can_rank, distortion = len(numbers) >= _MIN_SAMPLE_FOR_RANKS, _distortion(numbers)
        if numbers.min() >= 0 and distortion > _DISTORTED:
            unit = three_digits(max(float(np.quantile(numbers[numbers > 0], 0.02)), 1e-20))
            logs = np.log1p(numbers / unit)
            if _distortion(logs) < (_UNDISTORTED if can_rank else distortion):
                return Number(scale=_scale_of(logs), curve="exponential", log=True, unit=unit)
        if not can_rank:
            return Number(scale=_scale_of(numbers), curve="exponential")
        quantiles = np.quantile(numbers, np.linspace(0, 1, 21), method="nearest")
        return Number(scale=_RANK_SCALE, curve="exponential", quantiles=quantiles.tolist())

    def _is_uninformative(self, name: str, sample: list[Any]) -> bool:
        # "TaskNumber" numbers the cases if it seldom repeats.
        is_numbering = _NUMBERING.search(name) and len(sample) >= 3 and all(type(value) is int for value in sample)
        seldom_repeats = count_distinct(sample) > (0.75 * len(sample) if len(sample) >= 100 else len(sample) - 1)
        return bool(is_numbering and seldom_repeats) or super()._is_uninformative(name, sample)


def _distortion(numbers: Any) -> float:
    """1 less the squared correlation of numbers with their ranks: 0 if evenly spread, near 1 if outliers rule."""
    _, inverse, repeats = np.unique(numbers, return_inverse=True, return_counts=True)
    if len(repeats) < 2:
        return 1.0
    ranks = (np.cumsum(repeats) - repeats / 2)[inverse]
    return float(1 - np.corrcoef(ranks, numbers / np.ptp(numbers))[0, 1] ** 2)


def _scale_of(numbers: Any) -> float:
    """About the mean distance between two of the numbers, which is 1.1 standard deviations if they are normal."""
    return min(three_digits(1.1 * float(np.std(numbers))), limits.MAGNITUDE)


def three_digits(number: float) -> float:
    return float(f"{number:.3g}")


@dataclass(frozen=True, kw_only=True)
class Date(Feature):
    """A date or time, compared by a curve over the time between two of them.

    Args:
        weight: How much the feature counts beside the others.
        scale: The time that counts as one unit on the curve, in days or as a `timedelta`.
        curve: "gaussian", "linear" or "exponential".

    Examples:
        >>> Date(scale=10, curve="linear").similarity("2026-03-01", "2026-03-06T00:00:00Z")
        0.5
    """

    traits: ClassVar[Traits] = Traits(ordered=True, hint="year-month-day")
    scale: float | timedelta = 365.0
    curve: str = "gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_curve(self.curve)
        days = self.scale / timedelta(days=1) if isinstance(self.scale, timedelta) else self.scale
        object.__setattr__(self, "scale", validation.number(days, "scale", SMALLEST))

    def check(self, value: Any) -> None:
        to_utc(value, "it")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        return parse_date(text, notation.date_order)

    def _as_stored(self, value: Any) -> Any:
        """A spreadsheet's day count, a Unix time, or a day and a month's name, is read as in a table."""
        if validation.is_number(value) and is_serial_date(str(value)):
            return parse_date(str(value))
        if unix_time := read_unix_time(str(value)):
            return unix_time
        has_month_name = type(value) is str and _DAY_AND_MONTH.match(value)
        return (has_month_name and read_date(with_english_month(value), "dmy")) or value

    @staticmethod
    def days(value: Any) -> float:
        """The days since 1970."""
        return to_micros(to_utc(value)) / DAY

    def as_number(self, value: Any) -> float:
        return self.days(value)

    @cached_property
    def line(self) -> Number:
        """The same measure over days since 1970."""
        return Number(scale=validation.number(self.scale, "scale"), curve=self.curve)

    def similarity(self, query: Any, case: Any) -> float:
        return self.line.similarity(self.days(query), self.days(case))

    def _measure(self) -> DistanceMeasure:
        return DistanceMeasure(self.line, self.days)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        return SPECIALIZED if sample and all(map(_is_iso_date, sample)) else UNSUITED

    def _fitted(self, sample: list[Any]) -> "Date":
        days = np.array([self.days(value) for value in sample])
        return Date(scale=three_digits(float(np.std(days))) if np.ptp(days) else 365, curve="exponential")


def _is_iso_date(value: Any) -> bool:
    try:
        return type(value) is str and bool(_ISO_DATE.match(value) and to_utc(value))
    except InputError:
        return False


@dataclass(frozen=True, kw_only=True)
class Vector(Feature):
    """A list of numbers, such as an embedding, compared by cosine. Opposed vectors score 0.

    Args:
        weight: How much the feature counts beside the others.
        dimensions: How many numbers each vector has. With none, the first vector that is retained settles it.

    Examples:
        >>> Vector().similarity([3, 4], [1, 0])
        0.6
    """

    traits: ClassVar[Traits] = Traits(long=True, filterable=False, hint="numbers, with commas")
    dimensions: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dimensions is not None:
            validation.integer(self.dimensions, "dimensions", 1, limits.VECTOR_LENGTH)

    def check(self, value: Any) -> None:
        if type(value) is not list or not all(map(validation.is_number, value)):
            raise InputError(f"a vector is a list of numbers, not {quote(value)}.")
        if len(value) > limits.VECTOR_LENGTH:
            raise InputError(f"the vector has {len(value):,} numbers; the limit is {limits.VECTOR_LENGTH:,}.")
        if self.dimensions not in (None, len(value)):
            raise InputError(f"the vector has {len(value)} numbers, but this feature's have {self.dimensions}.")
        if max(map(abs, value), default=0) < SMALLEST:
            raise InputError("a vector of zeros has no direction to compare. Use None for a missing value.")

    def from_text(self, text: str, notation: Notation = UNKNOWN_NOTATION) -> Any:
        return parse_numbers(text)

    def similarity(self, query: Any, case: Any) -> float:
        dot_product: float = sum(a * b for a, b in zip(query, case, strict=True))
        return min(1.0, max(0.0, dot_product / math.hypot(*query) / math.hypot(*case)))

    @property
    def _is_settled(self) -> bool:
        return self.dimensions is not None

    def _settled_by(self, value: Any) -> "Vector":
        if self._is_settled or type(value) is not list or not value:
            return self
        return replace(self, dimensions=len(value))

    def _measure(self) -> CosineMeasure:
        return CosineMeasure(self.dimensions)

    def _replacing(self, stored: Feature) -> "Vector":
        if not isinstance(stored, Vector) or not stored._is_settled:
            return self
        if self.dimensions not in (None, stored.dimensions):
            raise InputError(f"holds vectors of {stored.dimensions} numbers, which is fixed.")
        return replace(self, dimensions=stored.dimensions)

    @classmethod
    def _suitability(cls, name: str, sample: list[Any]) -> int:
        """Lists of one length. Whole numbers are more likely a set of ids, unless the name says otherwise."""
        lists = [value for value in sample if type(value) is list]
        item_types = {type(item) for value in lists for item in value}
        if (
            not item_types
            or not item_types <= {int, float}
            or len(set(map(len, lists))) > 1
            or dict in map(type, sample)
        ):
            return UNSUITED
        if name_words(name) & VECTOR_WORDS and all(map(any, lists)):
            return CERTAIN
        return SPECIALIZED if float in item_types else UNSUITED

    def _fitted(self, sample: list[Any]) -> "Vector":
        return self._settled_by(sample[0])

    def _is_uninformative(self, name: str, sample: list[Any]) -> bool:
        return False
