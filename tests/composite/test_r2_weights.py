"""The weights that maximize R²."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skitr.composite import r2_weights


def compute_relative_error(weights, outcomes, predictions):
    errors = (outcomes - predictions) @ weights.T
    return (errors**2).mean(axis=0) / (outcomes @ weights.T).var(axis=0)


def make_random_problem(seed, n_outcomes):
    rng = np.random.default_rng(seed)
    signal, noise = rng.normal(size=(2, 40, n_outcomes)) @ rng.normal(
        size=(2, n_outcomes, n_outcomes)
    )
    return signal + noise, signal


@given(seed=st.integers(0, 9999), n_outcomes=st.integers(1, 5))
def test_compute_r2_weights_minimizes_relative_error_on_simplex(seed, n_outcomes):
    problem = make_random_problem(seed, n_outcomes)
    weights = r2_weights.compute_r2_weights(*problem)
    others = np.random.default_rng(seed).dirichlet([0.3] * n_outcomes, 3000)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert (
        compute_relative_error(weights, *problem)
        <= compute_relative_error(others, *problem).min() + 1e-12
    )


def test_compute_r2_weights_multi_start_matches_exact_solution(monkeypatch):
    problem = make_random_problem(0, 13)
    multi_start = r2_weights.compute_r2_weights(*problem)
    monkeypatch.setattr(r2_weights, "_MAX_OUTCOMES_FOR_ALL_SUBSETS", 13)
    assert_allclose(multi_start, r2_weights.compute_r2_weights(*problem), atol=1e-5)
