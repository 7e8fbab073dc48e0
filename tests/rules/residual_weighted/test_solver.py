import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from skitr.rules.residual_weighted import solver


def compute_ramp_loss(u):
    return np.select([u >= 1, u >= 0, u >= -1], [0, (1 - u) ** 2, 2 - (1 + u) ** 2], 2)


def compute_hinge_loss(u):
    return np.select([u >= 1, u >= 0], [0, (1 - u) ** 2], 1 - 2 * u)


def make_random_problem(seed, alpha, l1, n=80, p=6):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, p))])
    X[:, 2] += X[:, 1]
    label = np.sign(0.3 + X[:, 1] + rng.normal(size=n))
    weight = rng.dirichlet(np.ones(n))
    penalized = np.arange(p + 1) > 0
    design = np.ascontiguousarray(X.T * label)
    preconditioner = np.ones(p + 1)
    return solver.RampLossProblem(
        design, weight, alpha * penalized, l1 * penalized, preconditioner
    )


def compute_objective(problem, loss, coef):
    penalty = problem.ridge @ coef**2 / 2 + problem.lasso @ np.abs(coef)
    return problem.weight @ loss(coef @ problem.design) + penalty


@pytest.mark.parametrize("l1", [0.0, 0.08])
@pytest.mark.parametrize("seed", range(3))
def test_minimize_bound_matches_scipy(seed, l1):
    problem = make_random_problem(seed, 0.05, l1)
    anchor = np.random.default_rng(seed).normal(size=7)
    tangent = 2 * problem.weight * np.clip(-anchor @ problem.design, 0, 1)
    coef, margins = np.zeros(7), np.zeros(80)
    solver.minimize_bound(
        problem, tangent, coef, margins, solver.make_lbfgs_memory(7), 1e-15, 0.0
    )

    def compute_split_objective(parts):
        w = parts[:7] - parts[7:]
        u = w @ problem.design
        penalty = problem.ridge @ w**2 / 2 + np.tile(problem.lasso, 2) @ parts
        return problem.weight @ compute_hinge_loss(u) + tangent @ u + penalty

    parts = optimize.minimize(
        compute_split_objective,
        np.zeros(14),
        method="SLSQP",
        bounds=[(0, None)] * 14,
        options={"ftol": 1e-14, "maxiter": 500},
    ).x
    assert_allclose(coef, parts[:7] - parts[7:], atol=1e-4)
    assert_array_equal(coef == 0, np.abs(parts[:7] - parts[7:]) < 1e-7)
    assert_allclose(margins, coef @ problem.design)


@given(st.integers(0, 10**6), st.floats(1e-3, 4), st.sampled_from([0.0, 0.01, 0.2]))
def test_minimize_ramp_loss_converges_monotonically_to_local_minimum(seed, alpha, l1):
    problem, coef = make_random_problem(seed, alpha, l1), np.zeros(7)
    history = solver.minimize_ramp_loss(
        problem, coef, solver.make_lbfgs_memory(7), 1e-12
    )
    assert history[0] == pytest.approx(1)
    assert (np.diff(history) <= 1e-14).all()
    assert history[-1] == pytest.approx(
        compute_objective(problem, compute_ramp_loss, coef)
    )
    for perturbation in 1e-3 * np.vstack([np.eye(7), -np.eye(7)]):
        assert (
            compute_objective(problem, compute_ramp_loss, coef + perturbation)
            > history[-1] - 1e-8
        )
