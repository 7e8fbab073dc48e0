import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

from skitr import OnOutcome, QLearner, TableEncoder
from tests.support import make_mixed_trial, replace_target_outcome

COUNTS = np.arange(90) % 4
ROWS = np.arange(90).repeat(COUNTS)


@pytest.mark.parametrize("is_routed", [False, True])
def test_pipeline_with_integer_weights_equals_repeated_rows(is_routed):
    X, y = make_mixed_trial()
    X.loc[COUNTS == 0, "v1"] = 50 * X["v1"]
    selector = OnOutcome(SelectFromModel(LinearRegression()))
    pipeline = make_pipeline(TableEncoder(), selector, QLearner(Ridge(30)))
    expected = clone(pipeline).fit(X.iloc[ROWS], y[ROWS])
    if is_routed:
        with config_context(enable_metadata_routing=True):
            pipeline[-1].set_fit_request(sample_weight=True)
            pipeline.fit(X, y, sample_weight=COUNTS)
    else:
        pipeline.fit(X, make_mixed_trial(sample_weight=COUNTS)[1])
    assert_allclose(pipeline.decision_function(X), expected.decision_function(X))


def test_encoder_output_is_bitwise_invariant_to_weight_scale():
    X, weights = make_mixed_trial()[0], np.random.default_rng(0).lognormal(size=90)
    expected = TableEncoder().fit_transform(X, sample_weight=weights)
    actual = TableEncoder().fit_transform(X, sample_weight=1000 * weights)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_on_outcome_fit_transform_encodes_rows_of_weight_zero_in_order(output):
    X, y = make_mixed_trial(sample_weight=COUNTS)
    X, kept = X[["stage"]], COUNTS > 0
    y = replace_target_outcome(y, np.where(kept, y["outcome"], 1e9))
    step = OnOutcome(TargetEncoder().set_output(transform=output))
    actual = step.fit_transform(X, y)
    assert_allclose(np.asarray(actual)[kept], step.fit_transform(X[kept], y[kept]))
    assert_allclose(np.asarray(actual)[~kept], step.transform(X[~kept]))
    if isinstance(actual, pd.DataFrame):
        assert actual.index.equals(X.index)
