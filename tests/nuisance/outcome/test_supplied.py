import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import (
    LogisticRegression,
    Ridge,
)
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from skitr import QLearner
from tests.support import make_mixed_trial, make_numeric_trial, replace_target_outcome


@pytest.mark.parametrize("structure", ["per_arm", "joint", "interactions"])
def test_supplied_estimator_receives_column_names_and_dtypes(structure):
    X, y = make_mixed_trial()

    class DtypeCheckingRegressor(DummyRegressor):
        def fit(self, table, outcome):
            pd.testing.assert_series_equal(table.dtypes[: X.shape[1]], X.dtypes)
            return super().fit(table, outcome)

    assert QLearner(DtypeCheckingRegressor(), structure).fit(X, y).predict(X).shape == (
        len(X),
    )


@pytest.mark.parametrize("structure", ["per_arm", "joint", "interactions"])
@pytest.mark.parametrize("model", [LGBMRegressor, LGBMClassifier])
def test_supplied_lightgbm_predicts_optimal_arm_with_categories_and_missing_values(
    model, structure
):
    X, y = make_mixed_trial(600, n_arms=2, binary=True)
    rule = QLearner(model(n_estimators=30, verbose=-1, n_jobs=1), structure).fit(X, y)
    has_large_effect = (X["v0"].abs() / 1e4).between(0.3, 1)
    assert (
        np.mean(
            (rule.predict(X) == "drug")[has_large_effect]
            == (X["v0"] > 0)[has_large_effect]
        )
        > 0.7
    )


def test_supplied_classifier_probabilities_are_rescaled_to_outcome_units():
    X, y = make_numeric_trial(binary=True)
    rows = y["treatment"] == "drug"
    expected = LogisticRegression().fit(X[rows], y["outcome"][rows]).predict_proba(X)
    y = replace_target_outcome(
        y, np.where(y["treatment"] == "control", 1, 1 + y["outcome"])
    )
    outcomes = QLearner(LogisticRegression()).fit(X, y).predict_outcomes(X)
    assert_allclose(outcomes[:, 1], 1 + expected[:, 1])
    assert_array_equal(outcomes[:, 0], 1)


def test_supplied_classifier_without_predict_proba_raises_type_error():
    with pytest.raises(TypeError, match="no predict_proba"):
        QLearner(LinearSVC()).fit(*make_numeric_trial(binary=True))


def test_supplied_grid_search_receives_groups():
    X, y = make_numeric_trial(groups=np.arange(60) // 10)
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=GroupKFold(3))
    rule = QLearner(make_pipeline(StandardScaler(), search), "joint").fit(X, y)
    assert rule.estimators_[0][-1].n_splits_ == 3
