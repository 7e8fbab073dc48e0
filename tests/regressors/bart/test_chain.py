import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skitr.regressors.bart import chain


@given(
    n_rows=st.integers(1, 200),
    n_trees=st.sampled_from([1, 2, 30]),
    n_draws=st.integers(1, 400),
)
def test_sample_posterior_draws_match_sampler_residuals(n_rows, n_trees, n_draws):
    X = np.random.default_rng(n_rows).normal(size=(n_rows, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2]
    sampler = chain.Chain(X, y, n_trees, shrinkage=2.0, seed=0)
    posterior = sampler.sample_posterior(100, n_draws, verbose=False)
    draws = posterior.draws.evaluate_rows(X)
    residual = sampler._state.residual[:n_rows] * np.ptp(y) / 2**24
    assert_allclose(draws[:, -1], y - residual, atol=1e-5)
    assert_allclose(
        posterior.mean.evaluate_rows(X)[:, 0], draws.mean(axis=1), atol=1e-5
    )
    assert len(np.unique(posterior.mean.splits, axis=0)) == len(posterior.mean.splits)


def test_sample_posterior_fits_single_tree_at_max_depth():
    X = np.random.default_rng(0).random((2_000, 2))
    y = X.sum(axis=1)
    sampler = chain.Chain(X, y, 1, shrinkage=2.0, seed=0)
    posterior = sampler.sample_posterior(20_000, 10, verbose=False)
    assert sampler._state.leaf_ids.max() >= 2**7
    assert np.std(posterior.mean.evaluate_rows(X)[:, 0] - y) < 0.25 * y.std()


def simulate_friedman(noise_std):
    rng = np.random.default_rng(0)
    X = rng.random((1_000, 10))
    mean = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    mean += 10 * X[:, 3] + 5 * X[:, 4]
    return X, mean, mean + rng.normal(scale=noise_std, size=len(X))


def test_sample_posterior_intervals_cover_at_low_noise():
    X, mean, y = simulate_friedman(0.1)
    sampler = chain.Chain(X[:500], y[:500], 200, shrinkage=2.0, seed=0)
    posterior = sampler.sample_posterior(500, 1_000, verbose=False)
    draws = posterior.draws.evaluate_rows(X[500:])
    low, high = np.quantile(draws, [0.025, 0.975], axis=1)
    assert np.mean((low < mean[500:]) & (mean[500:] < high)) > 0.94


def test_sample_posterior_runs_one_chain_at_moderate_noise():
    X, _, y = simulate_friedman(1.0)
    short, long = (
        chain.Chain(X, y, 50, shrinkage=2.0, seed=0).sample_posterior(200, size, False)
        for size in (20, 100)
    )
    assert_allclose(short.noise_std, long.noise_std[:20], rtol=0)
