"""scikit-learn estimators that predict from precedents. They need the `sklearn` extra.

They take arrays, and data frames whose columns may hold numbers, categories, text, dates and gaps. Nothing needs
scaling, encoding or imputing.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import caselore
from caselore.cases import validation
from caselore.cases.errors import InputError, did_you_mean, quote, requires_extra
from caselore.cases.features import Feature, infer_feature
from caselore.cases.schema import Schema
from caselore.files.formats.frames import frame_features, frame_rows, to_json
from caselore.retrieve.leave_one_out import sample_positions
from caselore.reuse.calibrate import DEFAULT_COVERAGE

with requires_extra("caselore.sklearn", "sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

__all__ = ["CaseClassifier", "CaseRegressor"]

# Columns are stored under their positions, as x0, x1 and so on, so none can clash with this or a reserved name.
_TARGET = "y"
# How many of a column's values its type is inferred from.
_SAMPLE_SIZE = 2000
_STORED_NAME = re.compile(r'Feature "x(\d+)"')

Row = dict[str, Any]


class _Cases:
    """A casebook in memory that can be pickled and copied."""

    def __init__(self, schema: Schema, records: Iterable[Mapping[str, Any]]) -> None:
        self.schema = schema
        self.book = caselore.open(":memory:").casebook("training", schema)
        self.book.retain_many(records)
        self._latest: tuple[str, list[Row]] = ("", [])

    def answer(self, job: str, rows: list[Row], options: Mapping[str, Any]) -> list[Row]:
        """A job's answer for each row. The latest are kept, since predictions, intervals and precedents share them."""
        question, latest = repr((job, rows, options)), self._latest
        if latest[0] != question:
            latest = self._latest = question, self.book.batch(job, [{"features": row} for row in rows], **options)
        return latest[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cases, (self.schema, list(self.book.export()))


class _CaseEstimator(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share: turning rows into cases and queries.

    Args:
        features: Feature types by column name, or by position for an array, such as `{"notes": caselore.Text()}`.
            The other columns' types are inferred.
        tune: Whether `fit` also learns how much each column counts, as `Casebook.tune` does.
    """

    def __init__(self, features: Mapping[str | int, Feature] | None = None, tune: bool = False) -> None:
        self.features = features
        self.tune = tune

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _store(self, X: Any, answers: list[Row]) -> caselore.Casebook:
        """Keep each row as a case, with its position as its id and the fields that `answers` has for it."""
        rows = self._rows(X, reset=True)
        check_consistent_length(rows, answers)
        records = [
            {"id": str(position), "features": row, **answer}
            for position, (row, answer) in enumerate(zip(rows, answers, strict=True))
            if row
        ]
        if not records:
            raise InputError("Every value of X is missing, so there is nothing to learn from.")
        with self._own_column_names():
            self._cases = _Cases(self._schema(X, rows), records)
        return self._cases.book

    def _schema(self, X: Any, rows: list[Row]) -> Schema:
        """The types that `features` gives, else those of a frame's categorical columns, else inferred ones."""
        names = list(map(str, getattr(X, "column_names", getattr(X, "columns", range(self.n_features_in_)))))
        stated = frame_features(X) if _is_frame(X) else {}
        for column, feature in (self.features or {}).items():
            if str(column) not in names:
                hint = did_you_mean(str(column), names)
                raise InputError(f"features names {quote(column)}, which is no column. {hint}")
            stated[str(column)] = feature
        features = {}
        for position, name in enumerate(names):
            key = f"x{position}"
            if name in stated:
                features[key] = stated[name]
            elif values := [row[key] for row in rows if key in row]:
                # The name tells an identifier from an amount, and a place from a vector.
                sample = [values[index] for index in sample_positions(len(values), _SAMPLE_SIZE)]
                features[key] = infer_feature(name, sample)
        return Schema(features)

    def _answers(self, X: Any, job: str, **options: Any) -> list[Row]:
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        with self._own_column_names():
            return self._cases.answer(job, rows, options)

    @contextmanager
    def _own_column_names(self) -> Iterator[None]:
        """Have errors name a column as the caller knows it."""
        try:
            yield
        except InputError as error:
            names = getattr(self, "feature_names_in_", range(self.n_features_in_))
            message = _STORED_NAME.sub(lambda match: f"Column {quote(names[int(match[1])])}", str(error), count=1)
            raise InputError(message) from None

    def _rows(self, X: Any, reset: bool) -> list[Row]:
        """Each row's values that are not missing, by feature name."""
        if _is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            # A named index comes first, as if it were a column.
            table = [list(map(_plain, row[len(row) - self.n_features_in_ :])) for row in frame_rows(X)[1]]
        else:
            X = [[text] for text in X] if _is_column_of_texts(X) else X
            # NumPy would turn the numbers in a list of mixed rows into text.
            dtype = object if isinstance(X, list) and np.asarray(X).dtype.kind == "U" else None
            array = validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite=False)
            table = [list(map(_plain, row)) for row in array] if array.dtype == object else array.tolist()
        return [{f"x{column}": value for column, value in enumerate(row) if not _is_missing(value)} for row in table]


class CaseClassifier(ClassifierMixin, _CaseEstimator):  # type: ignore[misc]
    """Classifies rows as `Casebook.suggest` does, with calibrated probabilities and the precedents behind them.

    >>> rows = [["the pipe is leaking", 2], ["a tile came off the roof", 1]]
    >>> model = CaseClassifier({0: caselore.Text()}).fit(rows, ["plumber", "roofer"])
    >>> model.predict([["leaking tap", None]]).tolist(), model.precedents([["leaking tap", None]])
    (['plumber'], [array([0])])

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the training rows as cases.

        Args:
            X: An array or a data frame, with a row for each case.
            y: Each row's class.
        """
        y = _targets(self, y, dtype=None)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self._class_shares = np.bincount(labels) / len(labels)
        book = self._store(X, [{"solution": label} for label in labels.tolist()])
        if self.tune:
            book.tune("suggest")
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest class of each row.

        Args:
            X: Rows with the columns that `fit` was given.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Each class's probability for each row. A row that resembles no case gets the classes' overall shares.

        Args:
            X: Rows with the columns that `fit` was given.
        """
        options_by_row = self._options(X)
        probabilities = np.zeros((len(options_by_row), len(self.classes_)))
        for row, options in zip(probabilities, options_by_row, strict=True):
            for option in options:
                row[option["value"]] = option["probability"]
            # A suggestion leaves room for other answers, but here the answer is always one of the classes.
            row += max(1 - row.sum(), 0) * (1 / len(row) if options else self._class_shares)
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def precedents(self, X: Any) -> list[NDArray[np.int64]]:
        """For each row, the positions of the training rows that speak most for its predicted class.

        Args:
            X: Rows with the columns that `fit` was given.
        """
        return [_positions(options[0]["precedents"] if options else ()) for options in self._options(X)]

    def _options(self, X: Any) -> list[list[Row]]:
        """For each row, the classes that some case speaks for, the likeliest first."""
        return [answer["options"] for answer in self._answers(X, "suggest")]


class CaseRegressor(RegressorMixin, _CaseEstimator):  # type: ignore[misc]
    """Estimates a number as `Casebook.calibrate` does, with prediction intervals and the precedents behind them.

    It aims at the typical value, as a median does, so its estimates of a skewed amount add up to less than the total.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the training rows as cases.

        Args:
            X: An array or a data frame, with a row for each case.
            y: Each row's number.
        """
        amounts = _targets(self, y, dtype=np.float64).tolist()
        book = self._store(X, [{"outcomes": [{"results": {_TARGET: amount}}]} for amount in amounts])
        if self.tune:
            book.tune("calibrate", _TARGET)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """The estimate for each row.

        Args:
            X: Rows with the columns that `fit` was given.
        """
        return np.array([row[_TARGET] for row in self._estimates(X)], np.float64)

    def predict_interval(self, X: Any, coverage: float = DEFAULT_COVERAGE) -> NDArray[np.float64]:
        """The low and high end of each row's interval, as two columns. They are NaN with under ten training rows.

        Args:
            X: Rows with the columns that `fit` was given.
            coverage: The share of the time that an interval should hold the true value.
        """
        coverage = validation.number(coverage, "coverage", 0.01, 0.999)
        ends = [(row[f"{_TARGET}.low"], row[f"{_TARGET}.high"]) for row in self._estimates(X, coverage)]
        return np.array(ends, np.float64).reshape(-1, 2)

    def precedents(self, X: Any) -> list[NDArray[np.int64]]:
        """For each row, the positions of the training rows that are most like it, the nearest first.

        Args:
            X: Rows with the columns that `fit` was given.
        """
        return [_positions(row["precedents"]) for row in self._estimates(X)]

    def _estimates(self, X: Any, coverage: float = DEFAULT_COVERAGE) -> list[Row]:
        return self._answers(X, "calibrate", result=_TARGET, coverage=coverage)


def _targets(estimator: _CaseEstimator, y: Any, dtype: Any) -> NDArray[Any]:
    if y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return np.asarray(column_or_1d(check_array(y, dtype=dtype, ensure_2d=False, input_name="y"), warn=True))


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns")


def _is_column_of_texts(X: Any) -> bool:
    """Whether `X` is a series or a list of texts, as scikit-learn's text models take."""
    is_flat = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    values = [value for value in map(_plain, X) if value is not None] if is_flat else []
    return bool(values) and all(isinstance(value, str) for value in values)


def _plain(value: Any) -> Any:
    """A cell as a JSON value, with a length of time in hours."""
    return value / timedelta(hours=1) if isinstance(value, timedelta) else to_json(value)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _positions(case_ids: Iterable[str]) -> NDArray[np.int64]:
    return np.array([int(case_id) for case_id in case_ids], np.int64)
