"""The halfspace maximum, against integer programming and brute force."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize

from skitr import adaptive_interval
from skitr.evaluation.generalization import halfspaces
from skitr.evaluation.generalization.halfspaces import Halfspaces
from tests.evaluation.generalization.support import add_intercept


def solve_integer_program(points, weights):
    """Maximize by a big-M program; small integer points keep margins above 1 / M."""
    (n, rank), big_m = points.shape, 2000
    rows = np.hstack([points, -big_m * np.eye(n)])
    solution = optimize.milp(
        np.r_[np.zeros(rank), -2 * weights],
        constraints=optimize.LinearConstraint(rows, 1 - big_m, -1),
        integrality=np.r_[np.zeros(rank), np.ones(n)],
        bounds=optimize.Bounds(
            np.r_[np.full(rank, -np.inf), np.zeros(n)],
            np.r_[np.full(rank, np.inf), np.ones(n)],
        ),
        options={"mip_rel_gap": 0},
    )
    return weights @ (2 * solution.x[rank:].round() - 1)


def make_lattice_points(p, seed, n=14):
    """Return distinct points, many of them collinear or coplanar, and weights."""
    rng = np.random.default_rng(seed)
    points = add_intercept(np.unique(rng.integers(-2, 2, size=(n, p)), axis=0))
    return points, rng.normal(size=len(points))


@given(st.integers(1, 2), st.integers(0, 10_000))
def test_compute_maxima_is_exact_for_one_and_two_covariates_with_ties(p, seed):
    points, weights = make_lattice_points(p, seed)
    actual = Halfspaces(points).compute_maxima(weights[:, None])[0]
    assert actual == pytest.approx(solve_integer_program(points, weights))


@pytest.mark.parametrize(("p", "budget"), list(product([2, 3, 4], [0, 200, 10**6])))
def test_compute_maxima_returns_upper_bound_for_any_budget(p, budget, monkeypatch):
    monkeypatch.setattr(halfspaces, "MAX_CROSSINGS", budget)
    points, weights = make_lattice_points(p, p, n=20)
    actual = Halfspaces(points).compute_maxima(weights[:, None])[0]
    assert solve_integer_program(points, weights) - 1e-9 <= actual
    assert actual <= np.abs(weights).sum() + 1e-9


def test_compute_maxima_is_exact_for_three_covariates_in_general_position():
    rng = np.random.default_rng(0)
    points, weights = add_intercept(rng.normal(size=(12, 3))), rng.normal(size=(12, 9))
    sums = []
    for pivots in map(list, combinations(range(12), 3)):
        # Perturbing a plane through three points gives each of them either sign.
        signs = np.sign(points @ linalg.null_space(points[pivots])[:, 0])
        signs[pivots] = 0
        sums.append(np.abs(signs @ weights) + np.abs(weights[pivots]).sum(axis=0))
    np.testing.assert_allclose(
        Halfspaces(points).compute_maxima(weights), np.max(sums, axis=0)
    )


def test_adaptive_interval_over_budget_contains_exact_interval_within_factor_two(
    monkeypatch,
):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 2)), rng.integers(2, size=400)
    exact = adaptive_interval(X, y)
    for budget in (0, 40_000):
        monkeypatch.setattr(halfspaces, "MAX_CROSSINGS", budget)
        bounded = adaptive_interval(X, y)
        assert bounded.ci_low < exact.ci_low < exact.ci_high < bounded.ci_high
        assert bounded.ci_high - bounded.ci_low < 2 * (exact.ci_high - exact.ci_low)
