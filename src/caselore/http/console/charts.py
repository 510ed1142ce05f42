"""The geometry of the console's charts, in shares of their width and height. templates/charts.html draws them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from caselore import Schema
from caselore.cases.confidence import moving_average

# An axis has about this many steps between its ticks.
_TICK_STEPS = 5
# A dot plot is this many dots wide, and at least this many tall.
_DOT_COLUMNS, _MIN_DOT_ROWS = 36, 5
_MAX_TIMELINE_POINTS = 200
# The share of a timeline's width that is left empty at each end.
_TIMELINE_MARGIN = 0.05


class Point(NamedTuple):
    """A mark at `x` and `y`, each from 0 to 1, with the value and label that its tooltip shows."""

    x: float
    y: float
    value: float
    label: str


class Scale(NamedTuple):
    """A linear axis. Called with a value, it gives that value's position from 0 to 1."""

    ticks: list[float]

    def __call__(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Timeline(NamedTuple):
    """A case's confidence or usefulness over time.

    Attributes:
        start: Its level before the first point.
        points: One for each verdict, with the verdict as `value` and the level after it as `y`.
        first: The date of the first point.
        last: The date of the last point.
    """

    start: float
    points: list[Point]
    first: str
    last: str


class Period(NamedTuple):
    """The mean of `n_values` values in the period from `start`, and the address parameters that list its cases."""

    start: datetime
    label: str
    mean: float
    n_values: int
    params: Mapping[str, list[str]]


def trend_points(periods: Sequence[Period], scale: Scale) -> list[Point]:
    """A point for each period, placed by its date and its mean."""
    first, span = periods[0].start, periods[-1].start - periods[0].start
    shares = [(period.start - first) / span if span else 0.5 for period in periods]
    return [
        Point(_inside_margins(share), scale(period.mean), period.mean, period.label)
        for share, period in zip(shares, periods, strict=True)
    ]


def _inside_margins(share: float) -> float:
    return _TIMELINE_MARGIN + (1 - 2 * _TIMELINE_MARGIN) * share


def svg_percent(share: float) -> str:
    """A position as an SVG length, kept inside the chart."""
    return f"{100 * min(max(share, 0), 1):.2f}%"


def tick_label(number: float) -> str:
    """A number in few characters.

    >>> [tick_label(number) for number in (0.30000000000000004, 2025, 25_000, 1_500_000)]
    ['0.3', '2025', '25k', '1.5M']
    """
    for threshold, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(number) >= threshold:
            return f"{number / unit:g}{suffix}"
    return f"{number:g}"


def nice_scale(*values: float | None) -> Scale:
    """An axis that holds all of `values`, with ticks at "nice numbers": 1, 2 or 5 times a power of ten.

    >>> nice_scale(120, None, 790).ticks, nice_scale(0, 0).ticks
    ([0, 200, 400, 600, 800], [-1.0, -0.5, 0.0, 0.5, 1.0])
    """
    finite = [value for value in values if value is not None and math.isfinite(value)]
    low, high = min(finite), max(finite)
    is_one_value = high - low <= max(abs(high) * 1e-9, 1e-300)
    if is_one_value:
        margin = abs(high) / 2 if abs(high) > 1e-300 else 1
        low, high = low - margin, high + margin
    min_step = (high - low) / _TICK_STEPS
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10, 20) if factor * magnitude >= min_step)
    return Scale([index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)])


def dot_plot(values: Mapping[str, float], scale: Scale) -> list[Point]:
    """A dot for each labelled value, stacked where they would hide each other."""
    columns = {label: round(scale(value) * _DOT_COLUMNS) for label, value in values.items()}
    n_rows = max([_MIN_DOT_ROWS, *Counter(columns.values()).values()])
    heights: Counter[int] = Counter()
    dots = []
    for label, value in values.items():
        dots.append(Point(scale(value), heights[columns[label]] / (n_rows - 1), value, label))
        heights[columns[label]] += 1
    return dots


def timeline(log: Sequence[tuple[datetime | None, float | None]], schema: Schema) -> Timeline | None:
    """The moving average of the latest verdicts in a log of `(time, verdict)` in time order. None if it has none."""
    judged = [(at, float(verdict)) for at, verdict in log if at is not None and verdict is not None]
    if not judged:
        return None
    earlier, latest = judged[:-_MAX_TIMELINE_POINTS], judged[-_MAX_TIMELINE_POINTS:]
    start = level = moving_average((verdict for _, verdict in earlier), schema.prior, schema.learning_rate)
    first_time, last_time = latest[0][0], latest[-1][0]
    points = []
    for index, (at, verdict) in enumerate(latest):
        level = moving_average([verdict], level, schema.learning_rate)
        # Verdicts that all have the same time are spread evenly.
        share = (
            (at - first_time) / (last_time - first_time) if last_time > first_time else (index + 1) / (len(latest) + 1)
        )
        points.append(Point(_inside_margins(share), level, verdict, at.date().isoformat()))
    return Timeline(start, points, points[0].label, points[-1].label)
