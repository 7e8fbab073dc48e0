import numpy as np
from numpy.testing import assert_allclose

from skitr import QLearner, make_target
from tests.nuisance.outcome.support import compute_relative_regret


def test_forest_model_has_low_regret_with_threshold_cate():
    assert (
        compute_relative_regret(lambda x: 3 * np.sign(x[2]), 400, 4, estimator="forest")
        < 0.1
    )


def test_forest_model_predicts_the_mean_of_an_arm_too_small_to_split():
    X, arm = np.arange(39.0)[:, None], np.repeat([0, 1], [30, 9])
    y = make_target(X[:, 0] ** 2, arm, propensity="randomized")
    predicted = QLearner("forest").fit(X, y).predict_outcomes(X)
    assert_allclose(predicted[:, 1], np.mean(X[30:] ** 2), rtol=1e-5)
    assert np.ptp(predicted[:, 0]) > 500


def test_forest_model_resolves_the_tail_of_a_mostly_constant_covariate():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(4_000) < 0.95, 0, rng.uniform(1, 2, 4_000))
    y = make_target(x > 1.2, rng.integers(2, size=len(x)), propensity="randomized")
    rule = QLearner("forest").fit(x[:, None], y)
    assert_allclose(rule.predict_outcomes([[1.1], [1.3]]), [[0, 0], [1, 1]], atol=0.05)
