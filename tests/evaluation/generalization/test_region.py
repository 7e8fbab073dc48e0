"""The branch and bound over the Wald region, against brute force."""

import numpy as np
import pytest
from scipy import stats

from skitr import projection_interval
from skitr.datasets import make_mixture
from tests.evaluation.generalization.support import add_intercept


def enumerate_wald_region_decisions(X, y, make_directions):
    """Return the decisions of the directions that intersect the 99% Wald region."""
    design, (n, p) = add_intercept(X), X.shape
    bread = np.linalg.inv(design.T @ design)
    coefficients = bread @ design.T @ y
    squares = (y - design @ coefficients) ** 2
    leverage = np.einsum("ij,jk,ik->i", design, bread, design)
    squares += leverage * squares.sum() / (n - p - 1)
    precision = np.linalg.inv(bread @ (design.T * squares) @ design @ bread)
    directions = make_directions(coefficients, np.linalg.inv(precision))
    projections = np.maximum(directions @ precision @ coefficients, 0)
    squared_norms = np.einsum("ij,jk,ik->i", directions, precision, directions)
    distance = coefficients @ precision @ coefficients - projections**2 / squared_norms
    limit = stats.f.ppf(0.99, p + 1, n - p - 1) * (p + 1) * n / (n - p - 1)
    return np.where(directions[distance <= limit] @ design.T > 0, 1, -1)


def compute_reference_interval_and_p_value(decisions, y, existing):
    errors, n = (decisions != y).sum(axis=1), len(y)
    low = stats.binomtest(errors.min(), n).proportion_ci(0.96).low
    high = stats.binomtest(errors.max(), n).proportion_ci(0.96).high
    excess = 1.0 * (decisions != y) - (existing != y)
    if excess.mean(axis=1).max() >= 0:
        return low, high, 1
    z = np.max(excess.mean(axis=1) / stats.sem(excess, axis=1))
    return low, high, 0.01 + stats.norm.cdf(z)


@pytest.mark.parametrize("delta", [0, 0.2, 0.35, 0.45])
def test_projection_interval_is_exact_for_one_covariate(delta):
    data = make_mixture(150, delta=delta, random_state=3)
    X = data.X.to_numpy().round(1)
    angles = np.linspace(0, 2 * np.pi, 20_000) + 1e-6
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    decisions = enumerate_wald_region_decisions(
        X, data.y, lambda coefficients, covariance: circle
    )
    result = projection_interval(X, data.y)
    actual = result.ci_low, result.ci_high, result.compare(lambda X: [1] * 150).p_value
    assert actual == pytest.approx(
        compute_reference_interval_and_p_value(decisions, data.y, 1)
    )


@pytest.mark.parametrize(("p", "max_width_ratio"), [(2, 1.05), (3, 1.15), (8, 3)])
def test_projection_interval_contains_interval_of_every_rule_in_region(
    p, max_width_ratio
):
    rng = np.random.default_rng(p)
    X = rng.normal(size=(300, p))
    y = np.where(2 * X[:, 0] + rng.normal(size=300) > 0, 1, -1)
    decisions = enumerate_wald_region_decisions(
        X,
        y,
        lambda coefficients, covariance: rng.multivariate_normal(
            coefficients, 3 * covariance, 20_000
        ),
    )
    low, high, p_value = compute_reference_interval_and_p_value(decisions, y, 1)
    result = projection_interval(X, y)
    assert result.ci_low <= low + 1e-9
    assert result.ci_high >= high - 1e-9
    assert result.ci_high - result.ci_low < max_width_ratio * (high - low)
    assert result.compare(lambda X: [1] * 300).p_value >= p_value - 1e-9


def test_bound_signed_sum_is_upper_bound_on_attained_sums():
    # The bound is tightest for weights that reward every sign flip of one extreme rule.
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    region = projection_interval(X, X[:, 0] + rng.normal(size=500) > 0)._region
    points = region._points
    for displacement in rng.normal(size=(20, 6)):
        direction = np.r_[
            1, displacement / np.linalg.norm(displacement) * region._cone_radius
        ]
        signs = np.sign(points @ direction)
        weights = signs * (signs != np.sign(points[:, 0]))
        assert region._bound_signed_sum(weights) >= weights @ signs
    flip_all_weights = -np.sign(points[:, 0])
    assert region._bound_signed_sum(flip_all_weights) < 0.6 * len(points)
