import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skitr import SuperLearner, TableEncoder
from tests.regressors.super_learner.support import X, y


def assert_held_out_predictions_equal_refits(member, table):
    ensemble = SuperLearner([("member", member)], cv=3).fit(table, y)
    expected = cross_val_predict(member, table, y, cv=PredefinedSplit(ensemble.folds_))
    assert_allclose(ensemble.cv_predictions_[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Lasso(0.01, tol=1e-9)])
@pytest.mark.parametrize("scale", [1, -(2.0**20)])
@pytest.mark.parametrize("has_outlier", [False, True])
def test_column_constant_up_to_rounding_error_matches_refits(model, scale, has_outlier):
    column = scale * np.where(y > 14, 0.3, 0.1 + 0.2)
    column[5] += has_outlier
    member = make_pipeline(StandardScaler(), model)
    assert_held_out_predictions_equal_refits(member, np.column_stack([X, column]))


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_member_selects_encoded_columns_by_name_under_global_output_config(output):
    selector = make_column_transformer(("passthrough", ["x0", "x3"]))
    member = make_pipeline(TableEncoder(), selector, Ridge())
    table = pd.DataFrame(X).add_prefix("x")
    with config_context(transform_output=output):
        assert_held_out_predictions_equal_refits(member, table)
