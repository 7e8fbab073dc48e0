import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from skitr.nuisance.outcome import gaussian_process
from tests.support import make_numeric_trial


def test_gaussian_process_loss_and_gradient_match_references():
    X, y = make_numeric_trial(15, 2)
    Z, arm, outcome = X.to_numpy(), np.repeat([0, 1, 2], 5), y["outcome"]
    params = np.random.default_rng(0).uniform(0.2, 1, 11)

    def compute_kernel(c, scale, s, *relevance):
        return (
            c + scale * Z @ Z.T / 2 + s * np.exp(-((Z[:, None] - Z) ** 2) @ relevance)
        )

    specific = compute_kernel(*params[5:10]) * (arm[:, None] == arm)
    covariance = compute_kernel(*params[:5]) + specific + params[10] * np.eye(15)
    expected = -multivariate_normal(cov=covariance).logpdf(outcome)
    loss = gaussian_process._compute_block_loss(params, Z, arm, outcome, np.ones(15))[0]
    assert loss + 7.5 * np.log(2 * np.pi) == pytest.approx(expected)

    def compute_objective(log_params):
        return gaussian_process._compute_objective(
            [(Z, arm, outcome, np.linspace(0.1, 2, 15))] * 2, np.exp(log_params)
        )

    numeric = approx_fprime(
        np.log(params), lambda log_params: compute_objective(log_params)[0]
    )
    assert_allclose(compute_objective(np.log(params))[1], numeric, atol=1e-4)
