import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skitr import (
    DecisionList,
    MultiStageRule,
    QLearner,
    TableEncoder,
    predict_effect_interval,
    predict_effects,
)
from skitr.datasets import make_smart
from skitr.utils.records import convert_records
from tests.support import make_mixed_trial, to_shuffled_records

X, Y = make_mixed_trial(150)
X["smoker"] = X["smoker"].astype(object).mask(X.index % 7 == 1, None)
X["grade"] = pd.Categorical(np.where(X.index % 5, X.index % 3, None))
RECORDS = to_shuffled_records(X)
LINEAR = QLearner("linear").fit(X, Y)
ONE_HOT = make_column_transformer((OneHotEncoder(), ["site", "stage"]))


@pytest.mark.parametrize(
    "estimator",
    [
        "linear",
        LGBMRegressor(n_estimators=3, min_child_samples=3, verbose=-1),
        make_pipeline(ONE_HOT, Ridge()),
        make_pipeline(TableEncoder(), Ridge()),
    ],
    ids=["built_in", "lightgbm", "one_hot", "table_encoder"],
)
def test_predict_outcomes_of_records_equals_that_of_frame(estimator):
    rule = QLearner(estimator).fit(X, Y)
    expected = rule.predict_outcomes(X)
    assert_allclose(rule.predict_outcomes(RECORDS), expected)
    # Alone, a missing value does not show its column's type.
    for row in {0, *X.isna().to_numpy().argmax(axis=0)}:
        assert_allclose(rule.predict_outcomes(RECORDS[row]), expected[[row]])


def test_records_keep_categorical_dtype_for_supplied_estimator():
    table = X[["v1", "stage"]]
    model = HistGradientBoostingRegressor(max_iter=3, min_samples_leaf=3)
    rule = QLearner(model, "interactions").fit(table, Y)
    expected = rule.predict_outcomes(table[:1])
    assert_allclose(rule.predict_outcomes(to_shuffled_records(table)[0]), expected)


def test_effect_functions_accept_records_through_scikit_learn_steps():
    rule = make_pipeline(ONE_HOT, QLearner("linear")).fit(X, Y)
    for function in (predict_effects, predict_effect_interval):
        for fitted in (rule, LINEAR):
            expected = function(fitted, X[:1], reference="drug")
            assert_allclose(function(fitted, RECORDS[0], reference="drug"), expected)


def test_predict_effects_passes_records_unchanged_to_dict_vectorizer():
    records = X[["v1", "stage"]].to_dict("records")
    rule = make_pipeline(DictVectorizer(), QLearner(Ridge())).fit(records, Y)
    expected = rule[-1].predict_effects(rule[0].transform(records), reference="drug")
    assert_allclose(predict_effects(rule, records, reference="drug"), expected)


def test_predict_accepts_records_after_fit_on_polars_with_dates():
    days = [datetime.date(2020, 1, 1 + row % 28) for row in range(150)]
    table = pl.DataFrame({"v0": X["v0"].to_numpy(), "day": days})
    rule = QLearner("linear").fit(table, Y)
    assert_allclose(
        rule.predict_outcomes(table.to_dicts()), rule.predict_outcomes(table)
    )


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT], ids=repr)
def test_convert_records_gives_missing_value_its_training_dtype(missing):
    days = pd.to_timedelta(X.index, "D")
    table = X[["v0", "site", "stage"]].assign(delay=days, day=days + pd.Timestamp(0))
    frame = convert_records(dict.fromkeys(table, missing), TableEncoder().fit(table))
    assert frame.dtypes.equals(table.dtypes)
    assert frame.isna().all(axis=None)


def test_predict_accepts_records_for_rule_loaded_from_json():
    rule = DecisionList(QLearner("linear"), 2).fit(X, Y)
    loaded = DecisionList.from_json(rule.to_json())
    assert_array_equal(loaded.predict(RECORDS), rule.predict(X))


def test_multi_stage_predict_accepts_records():
    trial = make_smart(100)
    rule = MultiStageRule(QLearner("linear")).fit(trial.X, trial.y)
    records = to_shuffled_records(trial.X)
    assert_array_equal(rule.predict(records, stage=2), rule.predict(trial.X, stage=2))
    assert_array_equal(rule.predict(records[0], stage=1), rule.predict(trial.X, 1)[:1])


RECORD = RECORDS[0]


@pytest.mark.parametrize(
    "rule", [LINEAR, DecisionList(LINEAR, 1).fit(X, Y)], ids=["without_frame", "frame"]
)
@pytest.mark.parametrize(
    ("records", "error", "message"),
    [
        ({"v0": 1}, ValueError, "Record 0 of X lacks the keys .*'v1'"),
        (
            [RECORD, RECORD | {"id": 3}],
            ValueError,
            "Record 1 .* unexpected keys .*'id'",
        ),
        ([RECORD, [1, 2]], TypeError, "entry 1 is a list"),
        (X.to_dict("list"), TypeError, "got a mapping of columns"),
    ],
)
def test_predict_rejects_malformed_records(rule, records, error, message):
    with pytest.raises(error, match=message):
        rule.predict(records)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v1": "1.5"}, "'v1' of X held numbers in training, but now holds text"),
        ({"site": 3}, "'site' of X held text in training, but now holds numbers"),
        ({"site": "North"}, "'site' of X has categories that look alike"),
        ({"v1": np.inf}, "'v1' of X is infinite"),
    ],
)
def test_predict_rejects_invalid_record_values(change, message):
    with pytest.raises(ValueError, match=message):
        LINEAR.predict(RECORD | change)


def test_predict_rejects_records_without_fitted_column_names():
    with pytest.raises(NotFittedError):
        QLearner().predict(RECORD)
    rule = QLearner("linear").fit(X[["v0"]].to_numpy(), Y)
    with pytest.raises(TypeError, match="was fitted on an array"):
        rule.predict({"x0": 1})
