import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import caselore
from caselore.sklearn import CaseClassifier, CaseRegressor


def name_of(check):
    return getattr(check, "func", check).__name__


# A check that is repeated with other types of array runs once, since each predicts some thousands of rows.
CHECKS = {
    f"{type(estimator).__name__}-{name_of(check)}": (estimator, check)
    for model in (CaseClassifier(), CaseRegressor())
    for estimator, check in estimator_checks_generator(model)
    # This one needs SciPy to have been started with a switch, and is about arrays other than NumPy's.
    if name_of(check) != "check_array_api_input"
}


@pytest.mark.parametrize("name", CHECKS)
def test_scikit_learn_accepts_the_estimators(name):
    estimator, check = CHECKS[name]
    check(estimator)


def jobs(count, seed):
    """A frame of text, a category with gaps and a number with gaps; each job's trade; and its cost."""
    rng = np.random.default_rng(seed)
    texts = {"plumber": "the pipe is leaking in room {}", "roofer": "some tiles came off above room {}"}
    trades, size, is_urgent = rng.choice(list(texts), count), rng.uniform(1, 10, count), rng.random(count) < 0.5
    frame = pd.DataFrame(
        {
            "problem": [texts[trade].format(rng.integers(1000)) for trade in trades],
            "urgency": pd.Categorical(np.where(is_urgent, "high", "low")),
            "size": size,
            "empty": np.nan,
        },
        index=pd.Index(np.arange(count) + 500, name="ticket"),
    )
    frame.iloc[::15, 1], frame.iloc[1::20, 2] = None, np.nan
    return frame, trades, 100 * size * (1 + is_urgent) * rng.lognormal(0, 0.1, count)


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_frame_with_text_categories_and_gaps_is_classified(convert):
    (train, trades, _), (test, expected, _) = jobs(60, 0), jobs(20, 1)
    model = CaseClassifier().fit(convert(train), trades)
    assert list(model.feature_names_in_) == list(train.columns)
    assert list(model.predict(convert(test))) == list(expected)
    assert [set(trades[rows]) for rows in model.precedents(convert(test))] == [{trade} for trade in expected]


def test_intervals_hold_the_truth_and_survive_pickling():
    (train, _, costs), (test, _, actual) = jobs(200, 0), jobs(100, 1)
    model = CaseRegressor(tune=True).fit(train, costs)
    assert np.median(np.abs(np.log(model.predict(test) / actual))) < 0.15
    low, high = intervals = model.predict_interval(test, coverage=0.8).T
    assert np.mean((low <= actual) & (actual <= high)) == pytest.approx(0.8, abs=0.12)
    assert model.precedents(train[2:3])[0][0] == 2
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_interval(test).T, intervals, rtol=1e-5)


def test_it_works_in_a_pipeline_under_cross_validation():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    assert cross_val_score(make_pipeline(StandardScaler(), CaseClassifier()), rows, rows[:, 0] > 0, cv=3).mean() > 0.85


def test_a_columns_type_can_be_stated():
    frame = pd.DataFrame({"area": [10, 11, 12, 13] * 3})
    model = CaseClassifier({"area": caselore.Category()}).fit(frame, list("aaab") * 3)
    assert model.predict_proba(pd.DataFrame({"area": [14]})).tolist() == [[0.75, 0.25]]
    with pytest.raises(ValueError, match='Did you mean "area"'):
        CaseClassifier({"aera": caselore.Category()}).fit(frame, list("aaab") * 3)


def test_without_scikit_learn_the_error_names_the_extra():
    program = "import sys; sys.modules['sklearn'] = None; import caselore.sklearn"
    assert "[sklearn]" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


@pytest.mark.parametrize("convert", [pd.Series, list, pl.Series])
def test_a_column_of_texts_needs_no_frame(convert):
    frame, trades, _ = jobs(20, 0)
    model = CaseClassifier().fit(convert([*frame["problem"][1:], None]), [*trades[1:], "roofer"])
    assert model.predict(convert(["a leaking pipe", "loose tiles"])).tolist() == ["plumber", "roofer"]


@pytest.mark.parametrize("convert", [lambda frame: frame, lambda frame: frame.to_numpy(object)], ids=["frame", "array"])
def test_lengths_of_time_are_amounts_and_every_kind_of_gap_is_missing(convert):
    def frame(hours):
        return pd.DataFrame({"took": pd.to_timedelta(hours, "h"), "rooms": pd.array([None] * len(hours), "Int64")})

    model = CaseRegressor().fit(convert(frame([*range(1, 41), None])), [*range(10, 410, 10), 200])
    assert model.predict(convert(frame([30.5]))) == pytest.approx([305], rel=0.05)


def test_a_columns_name_tells_an_identifier_from_an_amount_and_is_given_in_errors():
    frame = pd.DataFrame({"customer_id": [10, 11, 12, 13] * 3, "size": 1.5})
    model = CaseClassifier().fit(frame[["customer_id"]], list("aaab") * 3)
    assert model.predict_proba(pd.DataFrame({"customer_id": [14]})).tolist() == [[0.75, 0.25]]
    with pytest.raises(ValueError, match='Row 1: Column "size": expected a number'):
        CaseRegressor().fit(frame, range(12)).predict(frame.assign(size="large"))
