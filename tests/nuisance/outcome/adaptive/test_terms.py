import numpy as np
from numpy.testing import assert_allclose

from skitr.nuisance.outcome.adaptive import terms


def test_compute_knots_returns_midpoints_and_separates_rare_value():
    knots = terms.compute_knots(np.array([[0.0] * 99 + [1], np.arange(100), [5] * 100]))
    assert set(knots[0]) == {0.5}
    assert_allclose(knots[1], np.arange(1, 32) / 32 * 100 - 0.5, atol=0.5)
    assert set(knots[1] % 1) == {0.5}
