"""The direction of a single index, against enumeration and closed forms."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy import special

from skitr.nuisance.outcome.adaptive import directions


def test_sample_support_frequencies_match_enumeration():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(10, 3)) + rng.normal(size=(10, 1))
    precision, products = design.T @ design + 2 * np.eye(3), np.array([9.0, 7, 2])
    expected = {}
    for support in list(product([False, True], repeat=3))[1:]:
        block, size = precision[np.ix_(support, support)], sum(support)
        selected = products[list(support)]
        likelihood = np.exp(selected @ np.linalg.solve(block, selected) / 2)
        prior = special.beta(size + 1, 4 - size)
        expected[support] = prior * likelihood / np.sqrt(np.linalg.det(block / 2))
    counts, is_active = Counter(), np.ones(3, dtype=bool)
    for _ in range(3_000):
        directions._sample_support(precision, products, is_active, 2.0, rng)
        counts[tuple(is_active.tolist())] += 1
    for support, weight in expected.items():
        probability = weight / sum(expected.values())
        assert counts[support] / 3_000 == pytest.approx(probability, abs=0.04)


def test_sample_direction_occam_factor_matches_closed_form():
    current, rng = np.full(4, 0.5), np.random.default_rng(0)
    precision = 396 * (np.eye(4) - np.outer(current, current))
    direction, factor = directions.sample_direction(
        precision, np.zeros(4), current, rng
    )
    assert direction @ current == pytest.approx(1, abs=0.05)
    # A full support has prior probability 1/5, and 3 SDs shrink from 1/2 to 1/20.
    assert factor == pytest.approx(1e-3 / 5, rel=0.01)


@pytest.mark.parametrize("is_contrast", [False, True])
@pytest.mark.parametrize("is_quadratic", [False, True])
def test_estimate_direction_separates_four_components(is_quadratic, is_contrast):
    z, sign = (
        np.random.default_rng(0).normal(size=(5, 4_000)),
        np.repeat([-1, 1], 2_000),
    )
    residuals = z[0] + sign * z[1] + z[2] ** 2 + sign * z[3] ** 2
    direction, _ = directions.estimate_direction(
        z, residuals, np.array([0, 2_000, 4_000]), is_quadratic, is_contrast
    )
    assert direction[2 * is_quadratic + is_contrast] > 0.95 * np.linalg.norm(direction)
