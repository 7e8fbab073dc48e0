"""OnOutcome with supervised transformers."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from skitr import OnOutcome
from tests.support import (
    adapt_to_plain_y,
    assert_passes_common_checks,
    make_mixed_trial,
)


def test_on_outcome_passes_outcome_and_preserves_cross_fitting():
    X, y = make_mixed_trial()
    step = TargetEncoder(cv=KFold(3))
    wrapped, sites = OnOutcome(step).set_output(transform="pandas"), X[["site"]]
    cross_fitted = wrapped.fit_transform(sites, y)
    assert cross_fitted.columns.tolist() == ["site"]
    assert_allclose(cross_fitted, clone(step).fit_transform(sites, y["outcome"]))
    assert not np.allclose(cross_fitted, wrapped.transform(sites))


def test_on_outcome_passes_common_checks():
    assert_passes_common_checks(
        adapt_to_plain_y(OnOutcome(SelectKBest(f_regression, k=1)))
    )
