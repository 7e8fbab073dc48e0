import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import (
    LinearRegression,
    Ridge,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skitr import QLearner, TableEncoder, make_target
from tests.support import make_mixed_trial, make_numeric_trial


def test_joint_model_interactions_match_per_arm_fits_with_text_columns():
    X, y = make_mixed_trial()
    X = X[["v1", "site", "stage", "smoker"]].fillna({"site": "east"})
    text = make_column_selector(dtype_exclude=["number", "bool"])
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), text), remainder="passthrough"
    )
    model = make_pipeline(encoder, LinearRegression())
    assert_allclose(
        QLearner(model, "interactions").fit(X, y).predict_outcomes(X),
        QLearner(model).fit(X, y).predict_outcomes(X),
        atol=1e-8,
    )


@pytest.mark.parametrize("missing_value", [None, np.nan])
def test_joint_model_interactions_predict_single_row_with_missing_text(missing_value):
    X, y = make_mixed_trial()
    rule = QLearner(make_pipeline(TableEncoder(), Ridge()), "interactions").fit(X, y)
    row = X["site"].isna().idxmax()
    scores = rule.decision_function(X.loc[[row]].assign(site=missing_value))
    assert_allclose(scores[0], rule.decision_function(X)[row])


def test_joint_model_sanitizes_arm_labels_for_lightgbm():
    X, y = make_numeric_trial()
    labels = pd.Series(y["treatment"]).replace({"drug": "x: 1", "surgery": "x, 1"})
    y = make_target(y["outcome"], labels, propensity="randomized")
    rule = QLearner(LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1), "interactions")
    assert rule.fit(X, y).estimators_[0].n_features_in_ == 3 + 2 + 2 * 3
