import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline

from skitr import QLearner, SuperLearnerClassifier, estimate_propensity
from tests.support import make_numeric_trial


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_stacking_regressor_with_default_final_estimator_is_accepted(wrap):
    X, y = make_numeric_trial()
    default, explicit = (
        QLearner(wrap(StackingRegressor([("ridge", Ridge())], final))).fit(X, y)
        for final in (None, RidgeCV())
    )
    assert_allclose(default.predict_outcomes(X), explicit.predict_outcomes(X))


def test_stacking_classifier_with_default_final_estimator_is_accepted():
    X, y = make_numeric_trial(120, n_arms=2, binary=True)
    model = StackingClassifier([("logit", LogisticRegression())], cv=2)
    assert np.isfinite(QLearner(model).fit(X, y).predict_outcomes(X)).all()
    assert estimate_propensity(X, y["treatment"], estimator=model).shape == (120, 2)
    ensemble = SuperLearnerClassifier([("stack", model)], cv=2).fit(X, y["outcome"])
    assert ensemble.weights_.tolist() == [1]
