"""A simulated two-arm trial for tests of the built-in outcome models."""

import numpy as np

from skitr import QLearner, make_target


def compute_relative_regret(
    cate_function, n, p, sample_noise=None, estimator=None, seed=0
):
    """Return the regret in a two-arm trial, relative to that of the best fixed arm."""
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n + 3000, p)), rng.integers(2, size=n)
    cate, baseline = cate_function(X.T), X[:n, 0] + np.sin(2 * X[:n, 1])
    errors = rng.normal(size=n) if sample_noise is None else sample_noise(rng, n)
    y = make_target(baseline + arm * cate[:n] + errors, arm, propensity="randomized")
    recommended = QLearner(estimator).fit(X[:n], y).predict(X[n:])
    losses = [
        np.mean(np.abs(cate[n:]) * (d != (cate[n:] > 0))) for d in (recommended, 0, 1)
    ]
    return losses[0] / min(losses[1:])
