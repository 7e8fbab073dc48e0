"""Mixtures of posteriors, against the closed form of a two-point distribution."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

from skitr.nuisance.outcome.adaptive.mixture import Mixture, compute_effect_variance


def make_point_mass(coef):
    return SimpleNamespace(
        predict=lambda Z: Z * coef, iter_draws=lambda Z: [Z * coef] * 2_000
    )


def test_mixture_with_one_arm_component_has_two_point_mean_and_variance():
    Z, weights = np.array([[1.0], [2.0]]), np.array([0, 0.25, 0])
    mixture = Mixture(make_point_mass([1, 2, 3]), make_point_mass([6]), weights, seed=0)
    assert_allclose(mixture.predict(Z), Z * [1, 3, 3])
    expected = np.square(Z) * [0, 0.25 * 0.75 * 4**2, 0]
    assert_allclose(compute_effect_variance(mixture, Z, 0), expected, rtol=0.1)
