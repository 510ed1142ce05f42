"""How a result changes with the features: a ridge regression, used to adjust each precedent to the query."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.validation import token
from caselore.retrieve.arrays import Array
from caselore.retrieve.columns import CategoryColumn, NumberColumn
from caselore.retrieve.view import View

_MOST_LEVELS = 250
_PENALTIES = np.logspace(-3, 4, 22)


class Scale(NamedTuple):
    """Log space for amounts that are never negative, where differences are ratios; else the numbers as they are."""

    logged: bool = False
    offset: float = 0.0

    @classmethod
    def suiting(cls, numbers: Array) -> "Scale":
        if not len(numbers) or numbers.min() < 0 or numbers.max() == 0:
            return cls()
        return cls(True, 0.0 if numbers.min() > 0 else float(np.quantile(numbers[numbers > 0], 0.1)))

    def forward(self, numbers: Any) -> Any:
        return np.log(np.maximum(numbers + self.offset, 1e-300)) if self.logged else numbers

    def back(self, position: float) -> float:
        return max(0.0, float(np.exp(min(position, 700))) - self.offset) if self.logged else float(position)


class _Slope(NamedTuple):
    """One number as a regressor: standardised, and held from `low` to `high`, which are `reach` past those seen."""

    scale: Scale
    mean: float
    deviation: float
    low: float
    high: float
    reach: float

    def of(self, numbers: Any) -> Any:
        placed = np.minimum(np.maximum(self.scale.forward(numbers), self.low), self.high)
        return np.where(placed == placed, (placed - self.mean) / self.deviation, 0)


def _slope(numbers: Array, targets: Array) -> _Slope | None:
    known = ~np.isnan(numbers)
    numbers, targets = numbers[known], targets[known]
    if len(numbers) < 3 or np.ptp(numbers) <= 1e-12 * np.abs(numbers).max() or not np.ptp(targets):
        return None

    def misfit(scale: Scale) -> float:
        return float(len(numbers) * np.log(1 + 1e-9 - np.corrcoef(scale.forward(numbers), targets)[0, 1] ** 2))

    # Costs mostly go as a power of size, so log space stays unless the plain numbers fit clearly better.
    scale = Scale.suiting(numbers)
    if misfit(Scale()) < misfit(scale) - 6:
        scale = Scale()
    placed = scale.forward(numbers)
    reach = float(np.ptp(placed)) * (1 if scale.logged else 0.5)
    return _Slope(scale, placed.mean(), placed.std(), placed.min() - reach, placed.max() + reach, reach)


class Stretch(NamedTuple):
    """How far a query lies past the numbers seen, where 1 is as far as the trend is followed.

    `held` names the numbers that lie further still, and `forgone` is what following them would have added.
    """

    distance: float
    held: list[str]
    forgone: float


class Trend:
    """Fitted on the numbers and categories among `names`. With neither, it is just the mean."""

    def __init__(self, view: View, names: Sequence[str], rows: Array, targets: Array, logged: bool) -> None:
        self._slopes: list[tuple[str, NumberColumn, _Slope]] = []
        self._levels: list[tuple[str, CategoryColumn, Array]] = []
        columns = {name: view.index.columns[name] for name in names}
        room = _MOST_LEVELS // max(1, sum(isinstance(column, CategoryColumn) for column in columns.values()))
        for name, column in columns.items():
            if isinstance(column, NumberColumn) and (slope := _slope(column.numbers.data[rows], targets)):
                self._slopes.append((name, column, slope))
            elif isinstance(column, CategoryColumn):
                codes, first, counts = np.unique(column.codes.data[rows], return_index=True, return_counts=True)
                common = np.lexsort((first, -counts))[: max(room, 8) * 2]
                self._levels.append((name, column, codes[common[counts[common] > 1]]))
        self._centre: Any = 0.0
        design = self.design(rows)
        self._centre, self.mean, self._count = design.mean(axis=0), float(targets.mean()), len(rows)
        design, targets = design - self._centre, targets - self.mean
        starts = [np.zeros(design.shape[1]), *self._proportional(design, targets, logged)]
        self._solve(design, targets, starts)

    def _proportional(self, design: Array, targets: Array, logged: bool) -> list[Array]:
        """Coefficients by which the target simply follows one number, such as a size or someone's own estimate."""
        misses = {
            place: float(np.var(targets - design[:, place] * slope.deviation))
            for place, (_, _, slope) in enumerate(self._slopes)
            if slope.scale.logged == logged
        }
        if not misses or misses[best := min(misses, key=misses.__getitem__)] >= np.var(targets):
            return []
        return [(np.arange(design.shape[1]) == best) * self._slopes[best][2].deviation]

    def _solve(self, design: Array, targets: Array, starts: list[Array]) -> None:
        """Choose the penalty, and the coefficients it pulls toward, by leave-one-out error, which has a closed form."""
        spectrum, axes = np.linalg.eigh(design.T @ design)
        turned = design @ axes
        gains = 1 / (np.maximum(spectrum, 0)[:, None] + _PENALTIES)
        freedom = np.maximum(1 - turned**2 @ gains - 1 / len(targets), 1e-9)
        rests = [targets - design @ start for start in starts]
        errors = [
            (((rest[:, None] - turned @ (gains * (turned.T @ rest)[:, None])) / freedom) ** 2).mean(axis=0)
            for rest in rests
        ]
        start, penalty = divmod(int(np.argmin(errors)), len(_PENALTIES))
        self._inverse = (axes * gains[:, penalty]) @ axes.T
        self.coefficients = starts[start] + self._inverse @ (design.T @ rests[start])

    def design(self, rows: Array) -> Array:
        blocks = [slope.of(column.numbers.data[rows])[:, None] for _, column, slope in self._slopes]
        blocks += [column.codes.data[rows, None] == codes for _, column, codes in self._levels]
        return np.asarray(np.hstack([np.empty((len(rows), 0)), *blocks]) - self._centre)

    def at_rows(self, rows: Array) -> Array:
        return np.asarray(self.design(rows) @ self.coefficients)

    def at_query(self, parts: Mapping[str, Any]) -> float:
        """How far above the mean the trend puts the query."""
        line = [[slope.of(column.number(parts[name]))] for name, column, slope in self._slopes]
        line += [codes == column.vocabulary.code(token(parts[name])) for name, column, codes in self._levels]
        return float((np.concatenate([[], *line]) - self._centre) @ self.coefficients)

    def stretch(self, parts: Mapping[str, Any]) -> Stretch:
        distance, held, forgone = 0.0, [], 0.0
        for (name, column, slope), coefficient in zip(self._slopes, self.coefficients, strict=False):
            placed = float(slope.scale.forward(column.number(parts[name])))
            distance = max(distance, min(1.0, 1 + max(slope.low - placed, placed - slope.high) / slope.reach))
            if excess := placed - min(max(placed, slope.low), slope.high):
                held.append(name)
                # Bounded, since in log space 0 is endlessly far.
                forgone += coefficient * min(max(excess, -3 * slope.reach), 3 * slope.reach) / slope.deviation
        return Stretch(distance, held, float(forgone))

    def without_each(self, rows: Array, targets: Array, neighbours: Array) -> tuple[Array, Array]:
        """Had each of `rows` been left out of the fit: the trend at that row, and at each of its neighbours."""
        own = self.design(rows)
        distinct, places = np.unique(neighbours, return_inverse=True)
        theirs, places = self.design(distinct), places.reshape(neighbours.shape)
        reach = own @ self._inverse
        leverage = (reach * own).sum(axis=1) + 1 / self._count
        fitted = own @ self.coefficients
        pull = (targets - self.mean - fitted) / np.maximum(1 - leverage, 1e-9)
        influence = np.stack([np.einsum("ij,ij->i", theirs[column], reach) for column in places.T], axis=1)
        influence += 1 / self._count
        return fitted - leverage * pull, (theirs @ self.coefficients)[places] - influence * pull[:, None]
