"""Leave-one-covariate-out importance."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skitr import (
    CompositeOutcome,
    SuperLearner,
    variable_importance,
)
from skitr.composite.importance import _make_columns_constant
from skitr.datasets import make_birth_cohort, make_six_outcomes
from skitr.plotting import plot_importance
from tests.composite.cohort_support import (
    OLS,
    X,
    Y,
)
from tests.support import make_numeric_trial


def test_variable_importance_is_not_significant_on_noise_outcomes():
    stack = SuperLearner([("ols", LinearRegression()), ("mean", DummyRegressor())])
    for seed in range(4):
        cohort = make_six_outcomes(200, random_state=seed)
        noise = cohort.Y[["y1", "y2", "y3"]]
        table = variable_importance(CompositeOutcome(stack), cohort.X, noise, cv=5)
        assert (table["p_value"] > 0.05).all()
        assert (table["ci_low"] < 0).all()


def test_variable_importance_identifies_relevant_birth_cohort_features():
    cohort = make_birth_cohort()
    assert (cohort.X.shape, cohort.Y.shape) == ((2166, 31), (2166, 3))
    assert sorted(
        c for group in cohort.feature_groups.values() for c in group
    ) == sorted(cohort.X)
    assert 0.2 < cohort.best_r2([1, 0, 0]) < 0.3
    table = variable_importance(
        OLS, cohort.X, cohort.Y, features=cohort.feature_groups, cv=5
    )
    assert table.index[:2].tolist() == ["parents", "sex"]
    assert table["p_value"][:2].max() < 0.001
    null_features = table.loc[["smoking", "household", "gestation"]]
    assert (null_features["ci_low"] <= 0).all()
    assert (null_features["ci_high"] >= 0).all()


def test_variable_importance_is_invariant_to_table_type_pipeline_and_n_jobs():
    before = X.copy()
    expected = variable_importance(OLS, X, Y, cv=3)
    by_name = make_column_transformer(("passthrough", list(X)))
    for composite, table in [
        (OLS, X.to_numpy()),
        (OLS, pl.DataFrame(X.to_dict("list"))),
        (CompositeOutcome(make_pipeline(by_name, LinearRegression()), n_jobs=2), X),
    ]:
        assert_allclose(
            variable_importance(composite, table, Y, cv=3), expected, atol=1e-9
        )
    pd.testing.assert_frame_equal(X, before)
    with pytest.raises(ValueError, match="'age' must list columns of X"):
        variable_importance(OLS, X, Y, features=["age"])


@pytest.mark.parametrize(
    "columns", [[2, 1, 0], pd.MultiIndex.from_product([["a"], ["p", "q", "r"]])]
)
def test_make_columns_constant_preserves_pandas_labels_and_dtypes(columns):
    table = pd.DataFrame(
        {"p": pd.Categorical([None, "u", "v"]), "q": [np.nan, np.nan, 2], "r": range(3)}
    )
    expected = table.assign(p=pd.Categorical(["u"] * 3, ["u", "v"]), q=2.0)
    for frame in (table, expected):
        frame.columns, frame.index = columns, [7, 7, 5]
    pd.testing.assert_frame_equal(_make_columns_constant(table, [0, 1]), expected)


def test_variable_importance_is_labeled_prognostic_for_treatment_target():
    covariates, y = make_numeric_trial()
    table = variable_importance(CompositeOutcome(LinearRegression()), covariates, y)
    assert "prognostic, not effect modification" in str(table)
    assert "evaluate_heterogeneity" in str(table)
    ax = plot_importance(table, ax=Figure().subplots())
    assert "prognostic" in ax.get_xlabel()
