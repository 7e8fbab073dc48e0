"""The default model on outcomes that are skewed away from a bound."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skitr import QLearner, make_target
from skitr.nuisance.outcome.adaptive.links import LogLink
from skitr.nuisance.outcome.adaptive.skewed import make_skewed_links

RNG = np.random.default_rng(0)
NOISE, SKEWED_MEAN = RNG.normal(size=500), RNG.lognormal(sigma=1.5, size=500)


@pytest.mark.parametrize(
    ("mean", "outcome", "n_links"),
    [
        pytest.param(0, NOISE, 0, id="normal"),
        pytest.param(0, RNG.standard_t(2, 500), 0, id="heavy tails"),
        pytest.param(0.5, RNG.random(500), 0, id="uniform"),
        pytest.param(SKEWED_MEAN, SKEWED_MEAN + NOISE, 0, id="skewed mean"),
        pytest.param(1, np.ones(500), 0, id="constant"),
        pytest.param(1.6, np.exp(NOISE), 2, id="lognormal"),
        pytest.param(-1.6, -np.exp(NOISE), 2, id="upper bound"),
        pytest.param(0, NOISE * (NOISE > 2.5), 1, id="zero-inflated"),
    ],
)
def test_make_skewed_links_detects_only_noise_skewed_away_from_a_bound(
    mean, outcome, n_links
):
    links = make_skewed_links(outcome, np.ones(500), 1.0, outcome - mean)
    assert len(links) == n_links


def test_log_link_is_exponential_then_continues_along_its_tangent():
    means = LogLink(3.0, 2.0, max_log_mean=1.0).compute_mean(np.array([0.0, 1, 3]))
    assert_allclose(means, 3 + 2 * np.array([1, np.e, 3 * np.e]))


def predict_outcomes(X, outcome):
    y = make_target(outcome, np.arange(len(X)) % 2, propensity="randomized")
    return QLearner().fit(X, y).predict_outcomes(X)


def test_adaptive_model_recovers_proportional_effect_within_the_outcome_range():
    rng, arm = np.random.default_rng(0), np.arange(600) % 2
    X = rng.normal(size=(600, 5))
    means = np.exp(0.5 * X[:, :3].sum(axis=1))[:, None] * [1, 0.5]
    outcome = rng.exponential(means[np.arange(600), arm])
    predicted = predict_outcomes(X, outcome)
    assert predicted.min() > 0
    effects = np.diff(means)
    assert np.mean(np.square(np.diff(predicted) - effects)) < 0.2 * effects.var()
    for k in 0, 1:
        expected = outcome[arm == k].mean()
        assert predicted[arm == k, k].mean() == pytest.approx(expected, rel=1e-3)


def test_adaptive_model_of_sparse_outcome_is_equivariant_to_origin_scale_and_sign():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 2))
    outcome = rng.poisson(0.3 * np.exp(X[:, 0]))
    expected = 7 - 3 * predict_outcomes(X, outcome)
    assert_allclose(predict_outcomes(X, 7 - 3 * outcome), expected, atol=1e-6)


def test_adaptive_model_does_not_shrink_noiseless_zero_inflated_outcome():
    X = np.random.default_rng(0).normal(size=(200, 2))
    means = np.maximum(X[:, :1] - 0.3, 0) * [1, 2]
    predicted = predict_outcomes(X, means[np.arange(200), np.arange(200) % 2])
    assert np.abs(predicted - means).mean() < 0.02
