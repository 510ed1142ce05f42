"""Feature types whose values lie on a line or in a space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.features.base import Feature
from caselore.cases.times import DAY, to_micros, to_utc

_CURVES = ("gaussian", "linear", "exponential")
_SMALLEST = 1e-30


def _falloff(curve: str, distance: float) -> float:
    if curve == "gaussian":
        return math.exp(-0.5 * distance * distance)
    return max(0.0, 1 - distance) if curve == "linear" else math.exp(-distance)


def _check_curve(curve: str, known: Sequence[str]) -> None:
    if validation.text(curve, "curve") not in known:
        raise InputError(f"There is no curve {quote(curve)}. {did_you_mean(curve, known)}")


@dataclass(frozen=True, kw_only=True)
class Number(Feature):
    """A `curve` over the distance between two numbers, in units of `scale`; or "ratio", the smaller over the larger.

    With `log`, the distance is between ln(1 + x / unit). With `quantiles`, it is between the numbers' places
    among them, from 0 to 1. With no `scale` at all, log space is used, since it suits numbers of any size.

    >>> Number(scale=4, curve="linear").similarity(1, 2), Number(curve="ratio").similarity(50, 200)
    (0.75, 0.25)
    """

    scale: float | None = None
    curve: str = "gaussian"
    log: bool = False
    unit: float = 1.0
    quantiles: Sequence[float] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_curve(self.curve, (*_CURVES, "ratio"))
        marks = tuple(
            sorted(validation.number(mark, "A quantile") for mark in validation.iterable(self.quantiles, "quantiles"))
        )
        object.__setattr__(self, "quantiles", marks)
        object.__setattr__(self, "log", validation.boolean(self.log, "log"))
        if marks and (self.log or marks[-1] - marks[0] < _SMALLEST):
            raise InputError("quantiles need at least two different values, and cannot be combined with log.")
        if self.curve == "ratio" and (self.log or marks):
            raise InputError('The curve "ratio" compares the numbers themselves, so it takes no log or quantiles.')
        if self.scale is None and self.curve != "ratio":
            object.__setattr__(self, "log", not marks)
            object.__setattr__(self, "scale", 0.3 if marks else 1.0)
        if self.scale is not None:
            object.__setattr__(self, "scale", validation.number(self.scale, "scale", _SMALLEST))
        object.__setattr__(self, "unit", validation.number(self.unit, "unit", _SMALLEST))

    def check(self, value: Any) -> None:
        if type(value) is not float and type(value) is not int:
            raise InputError(f"expected a number, not {quote(value)}.")

    @cached_property
    def _places(self) -> tuple[Any, Any]:
        marks, first, repeats = np.unique(np.array(self.quantiles, float), return_index=True, return_counts=True)
        return marks, (first + (repeats - 1) / 2) / (len(self.quantiles) - 1)

    def position(self, number: Any) -> Any:
        """Where a number, or an array of them, lies on the line along which distance is measured."""
        if self.log:
            return np.sign(number) * np.log1p(np.abs(number) / self.unit)
        if not self.quantiles:
            return number
        marks, places = self._places
        # Past the outer quantiles the distance keeps growing slowly, so an outlier is not the same as the largest seen.
        beyond = (number - np.minimum(np.maximum(number, marks[0]), marks[-1])) / (marks[-1] - marks[0])
        return np.interp(number, marks, places) + 0.1 * np.arcsinh(beyond)

    def similarity(self, query: Any, case: Any) -> float:
        query, case = float(query), float(case)
        if self.scale is not None and self.curve != "ratio":
            return _falloff(self.curve, abs(float(self.position(query) - self.position(case))) / self.scale)
        if query == case:
            return 1.0
        return min(abs(query), abs(case)) / max(abs(query), abs(case)) if (query > 0) == (case > 0) else 0.0


@dataclass(frozen=True, kw_only=True)
class Date(Feature):
    """A `curve` over the time between two dates, in units of `scale` days.

    >>> Date(scale=10, curve="linear").similarity("2026-03-01", "2026-03-06T00:00:00Z")
    0.5
    """

    scale: float | timedelta = 365.0
    curve: str = "gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_curve(self.curve, _CURVES)
        days = self.scale / timedelta(days=1) if isinstance(self.scale, timedelta) else self.scale
        object.__setattr__(self, "scale", validation.number(days, "scale", _SMALLEST))

    def check(self, value: Any) -> None:
        to_utc(value, "it")

    @staticmethod
    def days(value: Any) -> float:
        return to_micros(to_utc(value)) / DAY

    @cached_property
    def line(self) -> Number:
        """The same measure over days since 1970."""
        return Number(scale=validation.number(self.scale, "scale"), curve=self.curve)

    def similarity(self, query: Any, case: Any) -> float:
        return self.line.similarity(self.days(query), self.days(case))


@dataclass(frozen=True, kw_only=True)
class Vector(Feature):
    """Cosine, with opposed vectors scoring 0. With no `dimensions`, the first vector retained settles them.

    >>> Vector().similarity([3, 4], [1, 0])
    0.6
    """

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
        if max(map(abs, value), default=0) < _SMALLEST:
            raise InputError("a vector of zeros has no direction to compare. Use None for a missing value.")

    def similarity(self, query: Any, case: Any) -> float:
        return min(
            1.0, max(0.0, sum(a * b for a, b in zip(query, case, strict=True)) / math.hypot(*query) / math.hypot(*case))
        )
