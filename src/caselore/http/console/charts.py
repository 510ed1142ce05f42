"""Where things go in a chart, as shares of its width and height. templates/charts.html draws them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from caselore import Schema
from caselore.cases.confidence import moving_average

_TICKS = 5
_COLUMNS = 36
_POINTS = 200


class Point(NamedTuple):
    x: float
    y: float
    value: float
    label: str


class Scale(NamedTuple):
    ticks: list[float]

    def __call__(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Course(NamedTuple):
    """A standing over time. Each point has what was observed as its `value`, and the standing after it as `y`."""

    start: float
    points: list[Point]
    first: str
    last: str


def along(share: float) -> str:
    return f"{100 * min(max(share, 0), 1):.2f}%"


def spanning(*amounts: float | None) -> Scale:
    """An axis with round ticks that holds all of `amounts`.

    >>> spanning(120, None, 790).ticks, spanning(0, 0).ticks
    ([0, 200, 400, 600, 800], [-1.0, -0.5, 0.0, 0.5, 1.0])
    """
    known = [each for each in amounts if each is not None and math.isfinite(each)]
    low, high = min(known), max(known)
    if high - low <= max(abs(high) * 1e-9, 1e-300):
        margin = abs(high) / 2 if abs(high) > 1e-300 else 1
        low, high = low - margin, high + margin
    least = (high - low) / _TICKS
    power = 10 ** math.floor(math.log10(least))
    step = next(each * power for each in (1, 2, 5, 10, 20) if each * power >= least)
    return Scale([place * step for place in range(math.floor(low / step), math.ceil(high / step) + 1)])


def stacked(amounts: Mapping[str, float], scale: Scale) -> list[Point]:
    """A dot for each labelled amount, piled up where they would hide each other."""
    columns = {label: round(scale(amount) * _COLUMNS) for label, amount in amounts.items()}
    tallest = max([5, *Counter(columns.values()).values()])
    piles: Counter[int] = Counter()
    dots = []
    for label, amount in amounts.items():
        dots.append(Point(scale(amount), piles[columns[label]] / (tallest - 1), amount, label))
        piles[columns[label]] += 1
    return dots


def course(log: Sequence[tuple[datetime | None, float | None]], schema: Schema) -> Course | None:
    """The latest stretch of a log of times and verdicts, which is in order."""
    judged = [(at, float(verdict)) for at, verdict in log if at is not None and verdict is not None]
    if not judged:
        return None
    start = level = moving_average((verdict for _, verdict in judged[:-_POINTS]), schema.prior, schema.learning_rate)
    judged, points = judged[-_POINTS:], []
    first, last = judged[0][0], judged[-1][0]
    for place, (at, verdict) in enumerate(judged):
        level = moving_average([verdict], level, schema.learning_rate)
        share = (at - first) / (last - first) if last > first else (place + 1) / (len(judged) + 1)
        points.append(Point(0.05 + 0.9 * share, level, verdict, at.date().isoformat()))
    return Course(start, points, points[0].label, points[-1].label)
