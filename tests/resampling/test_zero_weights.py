import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

from skitr import (
    SuperLearner,
    SuperLearnerClassifier,
    TunedElasticNet,
    cross_validate_super_learner,
)
from tests.regressors.super_learner.support import CLASSIFIERS, MEMBERS, WEIGHTS, X, y

KEPT = np.arange(len(y)) % 7 > 0


@pytest.mark.parametrize(
    ("model", "outcome", "sentinel"),
    [
        (SuperLearner(cv=2), y, -1e9),
        (SuperLearner(MEMBERS, cv=KFold(3)), y, 1e300),
        (SuperLearnerClassifier(CLASSIFIERS, cv=2), y > 14, -1),
        (TunedElasticNet(), y, -1e300),
    ],
)
def test_fit_with_zero_weights_equals_fit_without_those_rows(model, outcome, sentinel):
    expected = clone(model).fit(X[KEPT], outcome[KEPT], WEIGHTS[KEPT]).predict(X)
    model.fit(X, np.where(KEPT, outcome, sentinel), WEIGHTS * KEPT)
    assert_allclose(model.predict(X), expected)


def test_predefined_folds_and_fitted_attributes_keep_original_row_indices():
    fold = np.arange(len(y)) % 3
    model = SuperLearner(MEMBERS, cv=PredefinedSplit(fold)).fit(X, y, WEIGHTS * KEPT)
    assert_array_equal(model.folds_, np.where(KEPT, fold, -1))
    assert_array_equal(np.isfinite(model.cv_predictions_).all(axis=1), KEPT)


def test_cross_validate_super_learner_ignores_rows_of_zero_weight():
    model, outcome = SuperLearner(MEMBERS), np.where(KEPT, y, -1e9)
    assert_allclose(
        cross_validate_super_learner(model, X, outcome, cv=3, sample_weight=KEPT),
        cross_validate_super_learner(model, X[KEPT], y[KEPT], cv=3),
        atol=1e-9,
    )
