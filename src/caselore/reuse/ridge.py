"""The trend of a target with the features: ridge regression, with its penalty chosen by leave-one-out.

Numbers are standardised, on a log scale or as ranks where that suits them, and categories are one-hot encoded. Huber's
loss keeps wild targets from bending the line. Leave-one-out errors come in closed form from the leverages (the PRESS
statistic), so nothing is ever refitted.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from caselore.cases.validation import token
from caselore.retrieve.arrays import Array, LruCache
from caselore.retrieve.block import QueryBlock
from caselore.retrieve.columns import CategoryColumn, NumberColumn
from caselore.retrieve.leave_one_out import in_stored_order, sample_positions
from caselore.retrieve.view import View
from caselore.reuse.fit_cache import round_down

# More cases would hardly move the trend's few coefficients, and a new filter has to wait for it.
MAX_TREND_CASES = 2000
# Past this many cases, the newest join the trend only each time there are 3% more, so that most writes keep it.
_MAX_CASES_TO_FOLLOW, _GROWTH_STEP = 100, 0.03
# Controls are scaled up until the penalty hardly touches them, so that they take what a feature could equally explain.
_CONTROL_SCALE = 1000
# Enough for every pattern of gaps in a table.
_MAX_PATTERNS = 128
# From next to no penalty to next to no trend, three to a decade.
_PENALTIES = np.logspace(-3, 4, 22)
# The categories share this many one-hot columns, which keeps the eigendecomposition quick,
_MAX_LEVELS = 500
# though each may have this many.
_MIN_LEVELS_EACH = 16
# Zeros have no logarithm, so amounts with zeros are raised by this quantile of the positive ones.
_OFFSET_QUANTILE = 0.1
# A line through fewer points fits exactly, and so shows nothing.
_MIN_POINTS = 3
# Costs mostly go as a power of size, so a number leaves the log scale only on strong evidence: this gap in BIC.
_STRONG_BIC_GAP = 6
# A number whose effect is no line on either scale, or that has wild values, is ranked by its deciles instead.
_RANK_QUANTILES = np.linspace(0, 1, 11)
# A residual counts for no more than this many median absolute deviations. A few rounds are enough to settle that.
_HUBER_MADS, _HUBER_ROUNDS = 2, 3
# How far past the numbers seen the trend is followed, as a share of their range. Power laws hold further than lines.
_LOG_REACH, _LINEAR_REACH = 1.0, 0.5
# On a log scale 0 is infinitely far, so an extrapolation counts as at most this many reaches.
_MAX_REACHES = 3
# The exponential of much more overflows a float.
_MAX_EXPONENT = 700
# The code of a label that no case has: higher than any other.
_UNSEEN = 2**31


class Scale(NamedTuple):
    """The scale that numbers are modelled on: `log(number + offset)`, or the numbers as they are."""

    is_log: bool = False
    offset: float = 0.0

    @classmethod
    def for_values(cls, numbers: Array) -> "Scale":
        """A log scale for amounts that are never negative, since those differ by ratios."""
        if not len(numbers) or numbers.min() < 0 or numbers.max() == 0:
            return cls()
        offset = 0.0 if numbers.min() > 0 else float(np.quantile(numbers[numbers > 0], _OFFSET_QUANTILE))
        return cls(True, offset)

    @classmethod
    def for_sample(cls, sample: Array, population: Array) -> "Scale":
        """The scale for a sample, which also suits the extremes of the population that it is from."""
        return cls.for_values(np.append(sample, (population.min(), population.max())))

    def transform(self, numbers: Any) -> Any:
        return np.log(np.maximum(numbers + self.offset, 1e-300)) if self.is_log else numbers

    def invert(self, scaled: Array) -> Array:
        return np.maximum(np.exp(np.minimum(scaled, _MAX_EXPONENT)) - self.offset, 0) if self.is_log else scaled


class Extrapolation(NamedTuple):
    """How far each of some queries lies outside the numbers that the trend was fitted on.

    Attributes:
        distances: 0 within their range, rising to 1 where the trend is no longer followed.
        clipped: By a query's place, the features whose values lie further still, if any do.
        omitted: What following those would have added to the trend.
    """

    distances: Array
    clipped: Mapping[int, list[str]]
    omitted: Array


class _NumberRegressor(NamedTuple):
    """A numeric feature, scaled, clipped to `reach` beyond the values seen (`low` to `high`), and standardised.

    With `knots` it is encoded by its rank among those instead, and the trend is flat beyond the values seen.
    """

    name: str
    column: NumberColumn
    scale: Scale
    mean: float
    deviation: float
    low: float
    high: float
    reach: float
    knots: Array | None

    @classmethod
    def fit(cls, name: str, column: NumberColumn, rows: Array, targets: Array) -> "_NumberRegressor | None":
        """None if the feature or the target hardly varies."""
        numbers = column.numbers.data[rows]
        known = ~np.isnan(numbers)
        numbers, targets = numbers[known], targets[known]
        if len(numbers) < _MIN_POINTS or np.ptp(numbers) <= 1e-12 * np.abs(numbers).max() or not np.ptp(targets):
            return None
        scale = Scale.for_values(numbers)
        bic, linear_bic = _bic(scale.transform(numbers), targets), _bic(numbers, targets)
        if linear_bic < bic - _STRONG_BIC_GAP:
            scale, bic = Scale(), linear_bic
        knots = np.unique(np.sort(numbers)[(_RANK_QUANTILES * (len(numbers) - 1)).round().astype(int)])
        is_ranked = _bic(_ranks(numbers, knots), targets) < bic - _STRONG_BIC_GAP
        scaled = scale.transform(numbers)
        reach = float(np.ptp(scaled)) * (_LOG_REACH if scale.is_log else _LINEAR_REACH)
        low, high = scaled.min() - reach, scaled.max() + reach
        return cls(name, column, scale, scaled.mean(), scaled.std(), low, high, reach, knots if is_ranked else None)

    def encode(self, numbers: Any) -> Any:
        """A missing number is put at the mean."""
        if self.knots is not None:
            return np.nan_to_num(_ranks(numbers, self.knots))
        clipped = np.minimum(np.maximum(self.scale.transform(numbers), self.low), self.high)
        return np.where(np.isnan(clipped), 0, (clipped - self.mean) / self.deviation)

    def encode_rows(self, rows: Array) -> Array:
        return np.asarray(self.encode(self.column.numbers.data[rows])[:, None])


def _ranks(numbers: Any, knots: Array) -> Any:
    """Ranks, spread evenly with a mean of 0 and a variance of 1."""
    return np.interp(numbers, knots, np.linspace(-(3**0.5), 3**0.5, len(knots)))


def _bic(predictor: Array, targets: Array) -> float:
    """The Bayesian information criterion of a straight line, less what all lines on these targets have in common."""
    x, y = ((values - values.mean()) / np.ptp(values) for values in (predictor, targets))
    r_squared = (x @ y) ** 2 / ((x @ x) * (y @ y))
    return float(len(x) * np.log(1 + 1e-9 - r_squared))


class _CategoryRegressor(NamedTuple):
    """A category, one-hot encoded over the `codes` of its commonest values."""

    name: str
    column: CategoryColumn
    codes: Array

    @classmethod
    def fit(cls, name: str, column: CategoryColumn, rows: Array, max_levels: int) -> "_CategoryRegressor":
        codes, first_seen, counts = np.unique(column.codes.data[rows], return_index=True, return_counts=True)
        commonest = np.lexsort((first_seen, -counts))[:max_levels]
        return cls(name, column, codes[commonest[counts[commonest] > 1]])

    def encode_rows(self, rows: Array) -> Array:
        return np.asarray(self.column.codes.data[rows, None] == self.codes)


_Regressor = _NumberRegressor | _CategoryRegressor


def training_rows(view: View, eligible: Array) -> Array:
    """A sample of the eligible rows to fit a trend on, which most writes leave as it is."""
    rows = in_stored_order(view, eligible)
    count = len(rows) if len(rows) <= _MAX_CASES_TO_FOLLOW else round_down(len(rows), _GROWTH_STEP)
    return np.asarray(rows[sample_positions(count, MAX_TREND_CASES)])


class Trends:
    """The trends of one target on some cases, one for each set of features that queries give.

    Args:
        rows: The cases to fit on.
        targets: Their targets, already scaled.
        scale: That scale.
        controls: Further columns to adjust for, such as who did the work. Predictions hold them at their means.
    """

    def __init__(self, rows: Array, targets: Array, scale: Scale, controls: Array | None = None) -> None:
        self.rows, self.targets, self.scale = rows, targets, scale
        self.deviation = float(targets.std())
        self.controls = (
            np.empty((len(rows), 0)) if controls is None else _CONTROL_SCALE * (controls - controls.mean(axis=0))
        )
        self._regressors: dict[str, tuple[_Regressor, Array] | None] = {}
        self._by_features = LruCache(_MAX_PATTERNS)

    def on(self, view: View, parts: Iterable[str]) -> "Trend":
        """The trend on the numbers and categories among `parts`."""
        encoded = {
            name: found
            for name in sorted(parts)
            if view.schema.parts[name].weight and (found := self._regressor(view, name))
        }
        return self._by_features.get_or_make(tuple(encoded), lambda: Trend(self, list(encoded.values())))

    def _regressor(self, view: View, name: str) -> tuple[_Regressor, Array] | None:
        """A feature as a regressor, with its columns of the design matrix."""
        if name not in self._regressors:
            column = view.index.columns[name]
            regressor: _Regressor | None = None
            if isinstance(column, CategoryColumn):
                columns = view.index.columns.values()
                n_categories = sum(isinstance(other, CategoryColumn) for other in columns if other.feature.weight)
                max_levels = max(_MAX_LEVELS // n_categories, _MIN_LEVELS_EACH)
                regressor = _CategoryRegressor.fit(name, column, self.rows, max_levels)
            elif isinstance(column, NumberColumn):
                regressor = _NumberRegressor.fit(name, column, self.rows, self.targets)
            self._regressors[name] = (regressor, regressor.encode_rows(self.rows)) if regressor else None
        return self._regressors[name]


class Trend:
    """A ridge regression of a scaled target on some features. With none, it is just the mean.

    Attributes:
        scale: The scale that the target is modelled on.
        mean: The mean of the scaled targets. Predictions are relative to it.
        sorted_targets: The scaled targets in order, relative to that mean.
    """

    def __init__(self, data: Trends, encoded: Sequence[tuple[_Regressor, Array]]) -> None:
        encoded = sorted(encoded, key=lambda pair: isinstance(pair[0], _CategoryRegressor))
        self._numbers = [regressor for regressor, _ in encoded if isinstance(regressor, _NumberRegressor)]
        self._categories = [regressor for regressor, _ in encoded if isinstance(regressor, _CategoryRegressor)]
        self.scale, self.mean, self._n_cases = data.scale, float(data.targets.mean()), len(data.rows)
        design = np.hstack([*(block for _, block in encoded), data.controls], dtype=np.float64)
        n_columns = design.shape[1] - data.controls.shape[1]
        self._column_means = design[:, :n_columns].mean(axis=0)
        design[:, :n_columns] -= self._column_means
        path, centred = _RidgePath(design), data.targets - self.mean
        priors = [np.zeros(design.shape[1]), *self._proportional_prior(design, centred, self.scale.is_log)]
        coefficients, inverse_gram, leverages = path.solve(centred, priors)
        self._residual_bound = np.inf
        if design.shape[1]:
            centred, self._residual_bound = _huber_targets(design, centred, coefficients, inverse_gram)
            self.mean += float(centred.mean())
            centred -= centred.mean()
            coefficients, inverse_gram, leverages = path.solve(centred, priors)
        self.sorted_targets = np.sort(data.targets) - self.mean
        self._coefficients, self._inverse_gram = coefficients[:n_columns], inverse_gram[:n_columns, :n_columns]
        self._intercept, self._effects = -float(self._column_means @ self._coefficients), list(self._effects_by_code())
        self._left_out_residuals = (centred - design @ coefficients) / np.maximum(1 - leverages, 1e-9)
        self._rows, self._controls, self._control_inverse = (
            data.rows,
            data.controls,
            inverse_gram[n_columns:, :n_columns],
        )

    def predict_training_rows(self) -> Array:
        """The trend at each training case, had that case been left out."""
        features = self._design(self._rows)
        projected = features @ self._inverse_gram + self._controls @ self._control_inverse
        own_pull = (projected * features).sum(axis=1) * self._left_out_residuals
        return np.asarray(features @ self._coefficients - own_pull)

    @property
    def has_features(self) -> bool:
        return bool(len(self._coefficients))

    def predict_rows(self, rows: Array) -> Array:
        """The trend at these rows of the index, which may be an array of any shape."""
        distinct, positions = np.unique(rows, return_inverse=True)
        numbers = [number.column.numbers.data[distinct] for number in self._numbers]
        codes = [category.column.codes.data[distinct] for category in self._categories]
        return np.asarray(self._predict(numbers, codes, len(distinct))[positions].reshape(rows.shape))

    def predict_queries(self, block: QueryBlock) -> tuple[Array, Extrapolation]:
        """The trend at each query, and how far out that is."""
        numbers = [np.array(list(map(number.column.number, block.values(number.name)))) for number in self._numbers]
        codes = [
            np.array([column.vocabulary.code(token(value)) or _UNSEEN for value in block.values(name)])
            for name, column, _ in self._categories
        ]
        return self._predict(numbers, codes, len(block)), self._extrapolation(numbers, len(block))

    def _predict(self, numbers: Sequence[Array], codes: Sequence[Array], count: int) -> Array:
        """Added up a feature at a time, which needs no design matrix, and rounds a case alike in any company."""
        total = np.full(count, self._intercept)
        for number, values, coefficient in zip(self._numbers, numbers, self._coefficients, strict=False):
            total += coefficient * number.encode(values)
        for effects, own_codes in zip(self._effects, codes, strict=True):
            total += effects.take(own_codes, mode="clip")
        return total

    def _effects_by_code(self) -> Iterator[Array]:
        """For each category, what each code adds to the trend. The last element, 0, stands for all higher codes."""
        start = len(self._numbers)
        for category in self._categories:
            effects = np.zeros(int(category.codes.max(initial=0)) + 2)
            effects[category.codes] = self._coefficients[start : start + len(category.codes)]
            start += len(category.codes)
            yield effects

    def predict_left_out(self, rows: Array, targets: Array, neighbours: Array) -> tuple[Array, Array]:
        """Had each of `rows` been left out of the fit: the trend at that row, and at each of its `neighbours`.

        Both follow from the Sherman-Morrison formula.
        """
        design = self._design(rows)
        distinct, positions = np.unique(neighbours, return_inverse=True)
        neighbour_design, positions = self._design(distinct), positions.reshape(neighbours.shape)
        projected = design @ self._inverse_gram
        # The intercept adds 1/n to each entry of the hat matrix.
        leverage = (projected * design).sum(axis=1) + 1 / self._n_cases
        cross_leverage = np.stack(
            [np.einsum("ij,ij->i", neighbour_design[column], projected) for column in positions.T], axis=1
        )
        cross_leverage += 1 / self._n_cases
        fitted = design @ self._coefficients
        residuals = (targets - self.mean - fitted).clip(-self._residual_bound, self._residual_bound)
        left_out_residuals = residuals / np.maximum(1 - leverage, 1e-9)
        at_rows = fitted - leverage * left_out_residuals
        at_neighbours = (neighbour_design @ self._coefficients)[positions]
        return at_rows, at_neighbours - cross_leverage * left_out_residuals[:, None]

    def _extrapolation(self, numbers: Sequence[Array], count: int) -> Extrapolation:
        distances, clipped, omitted = np.zeros(count), defaultdict[int, list[str]](list), np.zeros(count)
        for number, values, coefficient in zip(self._numbers, numbers, self._coefficients, strict=False):
            scaled = number.scale.transform(values)
            past_limit = np.maximum(number.low - scaled, scaled - number.high)
            distances = np.maximum(distances, 1 + past_limit / number.reach)
            for place in (past_limit > 0).nonzero()[0].tolist():
                clipped[place].append(number.name)
                excess = math.copysign(min(past_limit[place], _MAX_REACHES * number.reach), scaled[place] - number.low)
                omitted[place] += coefficient * excess / number.deviation
        return Extrapolation(np.minimum(distances, 1), clipped, omitted)

    def _design(self, rows: Array) -> Array:
        blocks = [number.encode_rows(rows) for number in self._numbers]
        blocks += [category.encode_rows(rows) for category in self._categories]
        return np.asarray(np.hstack([np.empty((len(rows), 0)), *blocks]) - self._column_means)

    def _proportional_prior(self, design: Array, targets: Array, is_log: bool) -> list[Array]:
        """Coefficients by which the target simply follows one number, such as a size or someone's own estimate.

        The list is empty if no number does better that way than the mean.
        """
        variances = {
            position: float(np.var(targets - design[:, position] * number.deviation))
            for position, number in enumerate(self._numbers)
            if number.scale.is_log == is_log and number.knots is None
        }
        best = min(variances, key=variances.__getitem__, default=None)
        if best is None or variances[best] >= np.var(targets):
            return []
        return [(np.arange(design.shape[1]) == best) * self._numbers[best].deviation]


def _huber_targets(design: Array, targets: Array, coefficients: Array, inverse_gram: Array) -> tuple[Array, float]:
    """Targets with outlying residuals pulled in, on which least squares gives Huber's M-estimate; and their bound."""
    fitted, pulled_in, bound = design @ coefficients, targets, np.inf
    for _ in range(_HUBER_ROUNDS):
        residuals = targets - fitted
        if not (deviation := float(np.median(np.abs(residuals - np.median(residuals))))):
            break
        bound, previous = _HUBER_MADS * deviation, pulled_in
        pulled_in = fitted + residuals.clip(-bound, bound)
        change = pulled_in - previous
        fitted = fitted + change.mean() + design @ (inverse_gram @ (design.T @ change))
    return pulled_in.copy(), bound


class _RidgePath:
    """Ridge regressions on one design. One eigendecomposition serves every penalty, prior and set of targets."""

    def __init__(self, design: Array) -> None:
        eigenvalues, self._eigenvectors = np.linalg.eigh(design.T @ design)
        self._design, self._rotated = design, design @ self._eigenvectors
        self._inverse_eigenvalues = 1 / (np.maximum(eigenvalues, 0)[:, None] + _PENALTIES)
        # The intercept adds 1/n to each case's leverage.
        self._leverages = self._rotated**2 @ self._inverse_eigenvalues + 1 / len(design)

    def solve(self, targets: Array, priors: Sequence[Array]) -> tuple[Array, Array, Array]:
        """The coefficients, the inverse of the penalised Gram matrix and the leverages, for the best penalty and prior.

        A prior is a set of coefficients that the penalty shrinks toward.
        """
        unexplained = [targets - self._design @ prior for prior in priors]
        one_less_leverage, press = np.maximum(1 - self._leverages, 1e-9), []
        for rest in unexplained:
            fitted = self._rotated @ (self._inverse_eigenvalues * (self._rotated.T @ rest)[:, None])
            press.append((((rest[:, None] - fitted) / one_less_leverage) ** 2).mean(axis=0))
        prior, penalty = divmod(int(np.argmin(press)), len(_PENALTIES))
        inverse_gram = (self._eigenvectors * self._inverse_eigenvalues[:, penalty]) @ self._eigenvectors.T
        coefficients = priors[prior] + inverse_gram @ (self._design.T @ unexplained[prior])
        return coefficients, inverse_gram, self._leverages[:, penalty]
