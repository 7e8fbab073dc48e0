import numpy as np
from numpy.testing import assert_allclose

from skitr import QLearner, make_target
from tests.nuisance.outcome.support import compute_relative_regret


def test_boosting_model_has_low_regret_with_high_frequency_cate():
    def compute_cate(x):
        return 3 * np.sign(np.sin(9 * x[2]))

    assert compute_relative_regret(compute_cate, 6_000, 3, estimator="boosting") < 0.1


def test_boosting_model_predicts_probabilities_for_binary_outcome():
    rng = np.random.default_rng(0)
    X, arm = rng.uniform(-1, 1, size=(1500, 2)), rng.integers(2, size=1500)
    outcome = (np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1]) > 0).astype(float)
    y = make_target(outcome, arm, propensity="randomized")
    predicted = QLearner("boosting").fit(X, y).predict_outcomes(X)
    assert 0 <= predicted.min() < 0.1
    assert 0.9 < predicted.max() <= 1


def test_boosting_model_predicts_arm_means_with_constant_covariates():
    rng = np.random.default_rng(0)
    X, arm = np.ones((300, 1)), rng.integers(2, size=300)
    y = make_target(arm + rng.normal(size=300) / 10, arm, propensity="randomized")
    predicted = QLearner("boosting").fit(X, y).predict_outcomes(X[:1])
    assert_allclose(predicted, [[0, 1]], atol=0.05)
